import json

import h5py
import pytest

from normcheck._diff import diff


class Files:
    """Two HDF5 files, a.h5 and b.h5, in the folder where the command line runs."""

    def __init__(self, folder):
        self.folder = folder
        self.a, self.b = folder.path / "a.h5", folder.path / "b.h5"

    def write(self, a, b):
        """Each side is a dict of datasets, a function of the open file, or the values of /x."""
        for path, content in ((self.a, a), (self.b, b)):
            with h5py.File(path, "w") as file:
                if callable(content):
                    content(file)
                else:
                    file.update(content if isinstance(content, dict) else {"x": content})
        return self

    def diff(self, **options):
        return diff(self.a, self.b, **options)

    def only(self, **options):
        (entry,) = self.diff(**options).entries
        return entry

    def verdicts(self, **options):
        return {entry.name: entry.verdict for entry in self.diff(**options).entries}

    def run(self, *arguments, status, env=None):
        return self.folder.run("diff", "a.h5", "b.h5", *arguments, status=status, env=env)

    def json(self, *arguments, status):
        self.run(*arguments, "--json", "diff.json", status=status)
        text = (self.folder.path / "diff.json").read_text(encoding="utf-8")
        return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def files(folder):
    return Files(folder)
