"""Every page's examples run, in an empty folder for each page."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
FILE = re.compile(r"(?:#|/\*|//) file: (\S+)")


def steps(page):
    """(file, text) to write, or (None, command) to run."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if named := FILE.match(text):
            yield named[1], text
        elif language == "python":
            yield "example.py", text
            yield None, f"'{sys.executable}' example.py"
        elif language == "console":
            yield from ((None, line) for line in re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.M))


def needs_runtimes(page):
    return any(re.search(r"import torch|--impl (torch|litert)", text) for _, text in steps(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.runtimes] * needs_runtimes(page))
        for page in PAGES
        if any(steps(page))
    ],
)
def test_examples(folder, page):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for file, text in steps(page):
        if file:
            folder.write(file, text)
            continue
        done = subprocess.run(
            ["bash", "-c", text],
            cwd=folder.path,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        status = re.search(r"# exits (\d+)", text)
        assert done.returncode == (int(status[1]) if status else 0), (
            text,
            done.stdout,
            done.stderr,
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
