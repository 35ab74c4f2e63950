"""Every page's examples run, in an empty folder for each page, and print what the page shows."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
FILE = re.compile(r"(?:#|/\*|//) file: (\S+)")
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.M)


def run(command, folder):
    """What a command prints. Its standard error counts only alone, as progress goes there too."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=folder.path,
        env={**os.environ, "PATH": path, "COLUMNS": "80", "FORCE_COLOR": "", "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    stated = re.search(r"# exits (\d+)", command)
    status = int(stated[1]) if stated else 0
    assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout or done.stderr


def matches(shown, printed):
    """`...` alone on a line stands for any lines, and within a line for any part of it."""
    pattern = ""
    for line in shown.splitlines():
        if line == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r" *\n"
    return re.fullmatch(pattern, printed) is not None


def follow(page, folder):
    """Write each named file, run each example, and compare a `text` block that comes next."""
    printed = None
    for language, text in BLOCK.findall(page):
        if language == "text" and printed is not None:
            assert matches(text, printed), f"The page shows:\n{text}\nIt printed:\n{printed}"
        printed = None
        if named := FILE.match(text):
            folder.write(named[1], text)
        elif language == "python":
            folder.write("example.py", text)
            printed = run(shlex.join([sys.executable, "example.py"]), folder)
        elif language == "console":
            printed = "".join(run(command, folder) for command in COMMAND.findall(text))


def example(name):
    code = [text for kind, text in BLOCK.findall(PAGES[name]) if kind in ("python", "console")]
    needs_runtimes = re.search(r"import torch|--impl (torch|litert)", "".join(code))
    marks = [pytest.mark.runtimes] if needs_runtimes else []
    if "import triton" in "".join(code):
        marks.append(pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed"))
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", [example(name) for name in PAGES])
def test_examples(folder, name):
    follow(PAGES[name], folder)


@pytest.mark.parametrize(
    "source",
    ["```console\n$ echo a 1.5\n$ echo b; echo c\n```", "```python\nprint('a 1.5\\nb\\nc')\n```"],
    ids=["console", "python"],
)
def test_a_wrong_output_is_noticed(folder, source):
    def page(shown):
        return f"{source}\n\nIt prints:\n\n```text\n{shown}\n```\n"

    for right in ("a 1.5\nb\nc", "a ...\n...", "...\nb\n...\nc"):
        follow(page(right), folder)
    for wrong in ("a 1.6\nb\nc", "a  1.5\nb\nc", "a 1.5\nb", "b\nc", "a ...\nc", "a .*\n..."):
        with pytest.raises(AssertionError, match="The page shows"):
            follow(page(wrong), folder)


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    page = ROOT / name
    prose = BLOCK.sub("", PAGES[name])
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            text = BLOCK.sub("", linked.read_text(encoding="utf-8"))
            headings = re.findall(r"^#+ (.*)", text, re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_the_readme_lists_every_page():
    assert set(PAGES) - {"README.md"} <= set(re.findall(r"\]\(([^)#]*)", PAGES["README.md"]))
