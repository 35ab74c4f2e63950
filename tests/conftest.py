import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@dataclass
class Folder:
    """An empty folder in which the real command line runs."""

    path: Path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def run(self, *arguments, status=None, env=None):
        """Run normcheck. The result's `text` is all that it printed, on one line."""
        done = subprocess.run(
            [sys.executable, "-m", "normcheck", *map(str, arguments)],
            cwd=self.path,
            env={**os.environ, "COLUMNS": "80", "NORMCHECK_DEBUG": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        done.text = " ".join((done.stdout + done.stderr).split())
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def verify(self, *arguments, status=None, env=None):
        """Run `verify` and return its JSON report."""
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        done = self.run("verify", *arguments, "--json", report, status=status, env=env)
        assert report.exists(), done.text
        return json.loads(report.read_text(encoding="utf-8"))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent
