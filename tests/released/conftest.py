"""What was written against the first release, commit 6f57417, has to work in every later one.

The files in fixtures/ were made by that release, or written for it and run with it. They are never
regenerated or edited: a failure here means that a change breaks its users. Additions are free, so
the tests demand at least what was released, and nothing of bounds or wording.
"""

import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def released():
    """Read a JSON fixture."""
    return lambda name: json.loads((FIXTURES / name).read_text(encoding="utf-8"))


@pytest.fixture
def project(folder, monkeypatch):
    """The current folder, with a copy of the fixtures."""
    shutil.copytree(FIXTURES, folder.path, dirs_exist_ok=True)
    monkeypatch.chdir(folder.path)
    return folder
