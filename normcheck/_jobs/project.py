"""The project that a command runs in: its settings file, its specs and its golden files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from normcheck._spec.suites import spec_files

OWN_FILE, SHARED_FILE = "normcheck.toml", "pyproject.toml"
_OUR_TABLE = re.compile(rb"""^\s*\[?\s*tool\s*\.\s*["']?normcheck\b""", re.MULTILINE)


@dataclass(frozen=True)
class Project:
    root: Path  # from the current folder

    @property
    def specs(self) -> Path:
        return self.root / "specs"

    @property
    def golden(self) -> Path:
        return self.root / "golden"

    def has_cases(self) -> bool:
        return self.golden.is_dir() or bool(spec_files(self.specs))


def folders_above() -> Iterator[Path]:
    """The current folder and those above it, up to the top of the Git checkout."""
    start = Path.cwd()
    for above in (start, *start.parents):
        yield Path(os.path.relpath(above))
        if (above / ".git").exists():
            return


def find_project() -> Project:
    """The nearest folder with settings or with both folders of cases; else the current one.

    Elsewhere than here, a lone specs/ or golden/ may well be another tool's.
    """
    for project in map(Project, folders_above()):
        enough = any if project.root == Path() else all
        if enough(path.is_dir() for path in (project.specs, project.golden)):
            return project
        shared = project.root / SHARED_FILE
        if (project.root / OWN_FILE).is_file() or (shared.is_file() and has_our_table(shared)):
            return project
    return Project(Path())


def has_our_table(pyproject: Path) -> bool:
    return _OUR_TABLE.search(pyproject.read_bytes()) is not None
