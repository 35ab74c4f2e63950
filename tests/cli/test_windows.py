"""The real command line, in a Python from which POSIX has been taken. Windows is only simulated."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target

PATH = [str(Path(__file__).parent / "windows"), *filter(None, [os.environ.get("PYTHONPATH")])]
# The default encoding there is not UTF-8, so none may be left to it.
WINDOWS = {"PYTHONPATH": os.pathsep.join(PATH), "PYTHONWARNDEFAULTENCODING": "1"}


@pytest.fixture
def run(project):
    def on_windows(command, status=0):
        text = project.run(*command.split(), status=status, env=WINDOWS).text
        for sign in ("internal error", "sitecustomize", "while it is open", "EncodingWarning"):
            assert sign not in text
        return text

    return on_windows


def test_the_simulation_bites(project):
    for code in ("import fcntl", "os.fork", "f = open('kernels.py', 'rb'); os.remove(f.name)"):
        command = [sys.executable, "-c", f"import os; {code}"]
        assert subprocess.run(command, env=os.environ | WINDOWS, capture_output=True).returncode


def test_generate_verify_in_process_and_diff_need_no_posix(project, run):
    run("generate --jobs 2 --out drive_d")
    run("generate --out drive_d")  # replaces the file
    verify = (
        "verify drive_d --in-process --json r.json --junit r.xml --html r.html --impl kernels.py"
    )
    assert "6 passed" in run(f"{verify} --results a.h5")
    project.path.joinpath("b.h5").write_bytes(project.path.joinpath("a.h5").read_bytes())
    assert "2 failed" in run(f"{verify}:wrong_tail --results b.h5", status=1)
    assert "C=9" in run("diff a.h5 b.h5 --json d.json --html d.html", status=1)
    assert "use `verify --in-process`" in run("verify specs --impl kernels.py", status=2)


def test_a_bundle_needs_no_posix(project, run):
    run("export specs --out bundle")
    answer = "bundle/worker.py kernels.py bundle/cases.wire bundle/answers.wire"
    subprocess.run([sys.executable, *answer.split()], env=os.environ | WINDOWS, check=True)
    assert "6 passed" in run("verify specs --from bundle")


@pytest.mark.parametrize(
    "target", [Target("cmd:true"), Target("kernel.c"), Target("kernels.py", python="python3")]
)
def test_what_cannot_work_names_the_way_round(project, monkeypatch, target):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(NormcheckError, match=r"needs a POSIX system.*export"), open_adapter(target):
        pass
