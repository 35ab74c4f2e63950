"""The examples that are light enough for CI, each through its own `run` command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.runtimes

REPOSITORY = Path(__file__).parents[2]
NEON_CASES = "--op=batch_norm", "--op=instance_norm", "--dtype=float32", "--layout=NC4HW4"
TWO_PASS = "vdivq_f32(sum(x, size, mean, true), count)"
ONE_PASS = "vfmsq_f32(vdivq_f32(sum(x, size, zero, true), count), mean, mean)"


@pytest.fixture
def run(tmp_path):
    def run(example, *arguments, repository=REPOSITORY):
        """The exit status and the JSON report. A missing runtime leaves no report, and fails."""
        report = tmp_path / "report.json"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [repository / "examples" / example / "run", *arguments, "--json", report.name],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "NORMCHECK_RUNTIMES": str(tmp_path / "run times")},
            capture_output=True,
            text=True,
        )
        assert report.exists(), done.stdout + done.stderr
        return done.returncode, json.loads(report.read_text())

    return run


def with_status(report, *statuses):
    return [case for case in report["cases"] if case["status"] in statuses]


def test_arm_nn_passes_every_case_of_its_upstream_spec(run):
    status, report = run("armnn")
    assert status == 0
    assert with_status(report, "pass") == report["cases"]
    assert {case["dtype"] for case in report["cases"]} == {"float32", "uint8"}


def test_arm_nn_passes_batch_norm_from_a_target_in_place_of_its_own_spec(run):
    status, report = run("armnn", REPOSITORY / "specs/paddle_lite_batch_norm.yaml", "-k", "C=7")
    assert status == 0
    assert report["summary"]["pass"] == len(report["cases"]) == 324 // 3
    assert max(case["derived_ratio"] for case in report["cases"]) <= 1


def test_neon_kernel_passes_the_nc4hw4_cases_of_its_upstream_spec_under_qemu(run):
    status, report = run("neon")
    nc4hw4 = [case for case in report["cases"] if case["layout"] == "NC4HW4"]
    assert status == 0
    assert nc4hw4 and with_status(report, "pass") == nc4hw4


def test_neon_kernel_passes_the_standard_suite_under_qemu(run):
    status, report = run("neon", "--suite", "standard", *NEON_CASES)
    assert status == 0
    assert {case["op"] for case in with_status(report, "pass")} == {"batch_norm", "instance_norm"}
    assert all(not case["id"].startswith("mindspore") for case in report["cases"])


def test_neon_kernel_with_a_one_pass_variance_is_caught_under_qemu(run, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY / "examples", copy / "examples")
    kernel = copy / "examples/neon/kernel.c"
    assert TWO_PASS in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(TWO_PASS, ONE_PASS))

    status, report = run("neon", "--suite", "standard", *NEON_CASES, repository=copy)
    assert status == 1
    assert {case["op"] for case in with_status(report, "fail", "error")} == {"instance_norm"}
    assert report["findings"][0]["code"] == "one-pass-variance"
