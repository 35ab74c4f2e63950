"""The C header, the wire format and bundles. The fixtures are never regenerated."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

CASES = 8  # in small.yaml


def assert_sound(project, *arguments):
    report = project.verify("small.yaml", *arguments, status=0)
    assert report["summary"]["pass"] == CASES
    return report


def assert_lacks_epsilon(project, *arguments):
    report = project.verify("small.yaml", *arguments, status=1)
    assert report["summary"]["fail"] == CASES
    assert report["findings"][0]["code"] == "epsilon"


@pytest.mark.parametrize("runner", ["python", "c"])
def test_released_answers_are_still_judged(project, runner):
    assert_lacks_epsilon(project, "--from", f"bundle/{runner}_faulty.wire")
    Path(f"bundle/{runner}_sound.wire").rename("bundle/answers.wire")
    assert_sound(project, "--from", "bundle")


def test_todays_worker_answers_the_released_bundle(project):
    project.run("export", "small.yaml", "--out", "new", status=0)
    files = ("bundle/cases.wire", "bundle/answers.wire")
    subprocess.run([sys.executable, "new/worker.py", "kernels.py", *files], check=True)
    assert_sound(project, "--from", "bundle")


def test_todays_header_answers_the_released_bundle(project):
    include = project.run("init", "--include-dir", status=0).stdout.strip()
    subprocess.run(["cc", "-std=c99", "-I", include, "kernel.c", "-lm", "-o", "runner"], check=True)
    subprocess.run(["./runner", "bundle/cases.wire", "bundle/answers.wire"], check=True)
    assert_sound(project, "--from", "bundle")


@pytest.mark.parametrize(("reply", "status"), [("unsupported", 2), ("error", 1)])
def test_a_kernel_that_gives_no_output(project, reply, status):
    flags = ("--impl", "kernel.c", "--impl-option", f"reply={reply}")
    assert project.verify("small.yaml", *flags, status=status)["summary"][reply] == CASES


def test_the_same_source_on_todays_header(project, monkeypatch):
    report = assert_sound(project, "--impl", "kernel.c")
    assert (report["device"], report["versions"]["mylib"]) == ("a board", "1.4")
    monkeypatch.setenv("CFLAGS", "-DFAULTY")
    assert_lacks_epsilon(project, "--impl", "kernel.c")


def test_the_same_source_as_cpp(project):
    Path("kernel.c").rename("kernel.cpp")
    assert_sound(project, "--impl", "kernel.cpp")


def test_a_runner_written_from_the_released_documentation(project):
    project.write("l2.yaml", "{op: l2_norm, shape: [4, 19]}")
    project.run(
        "verify", "l2.yaml", "--impl", f"cmd:{shlex.quote(sys.executable)} runner.py", status=0
    )
