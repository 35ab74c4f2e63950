"""The examples that are light enough for CI, each through its own `run` command."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from normcheck._runners.compiler import HEADER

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


@pytest.fixture
def board(tmp_path):
    def run(*changes):
        source = (REPOSITORY / "examples/cortex_m4/kernel.c").read_text()
        assert all(old in source for old in changes[:1])
        (tmp_path / "kernel.c").write_text(source.replace(*changes) if changes else source)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "NORMCHECK_RUNTIMES": str(tmp_path), "KERNEL": "kernel.c"}
        command = REPOSITORY / "examples/cortex_m4/run"
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )

    return run


def test_an_int8_kernel_judges_itself_on_a_cortex_m4_without_a_heap(board, tmp_path):
    done = board()
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.match(r"PASSED: (\d+) passed", done.stdout)[1]) >= 10
    symbols = subprocess.check_output(["arm-none-eabi-nm", tmp_path / "cortex_m4/image.elf"])
    assert b"layer_norm" in symbols or b" kernel" in symbols
    assert not re.search(rb"malloc|sbrk", symbols)


def test_a_faulty_one_fails_there_in_the_same_cases_as_on_the_host(board, folder):
    done = board("int64_t sum = 0, squares = 0", "int16_t sum = 0;\n int64_t squares = 0")
    cases = "--suite=standard", "--op=layer_norm", "--dtype=int8", "--max-elements=2000"
    failed = with_status(folder.verify(*cases, "--impl=kernel.c", status=1), "fail")
    assert done.returncode == 1 and "y at N=" in done.stdout
    assert re.findall(r"(.*)\n  fail", done.stdout) == [case["id"] for case in failed]


SMALL_AND_LARGE = """
    op: layer_norm
    dtype: int8
    quantization: {x: {scale: 0.05}, y: {scale: 0.03}}
    matrix: {shape: [4x64, 90x64, 2x16]}
"""
HEAP = """
    #include <stddef.h>
    void *_sbrk(ptrdiff_t more) {
        static char heap[8192] __attribute__((aligned(8))), *end = heap;
        return end + more > heap + sizeof heap ? (void *)-1 : (end += more) - more;
    }
"""


def test_the_wire_works_with_newlib_nano_and_8_kib_of_heap(folder):
    example = REPOSITORY / "examples/cortex_m4"
    flags = ["-mcpu=cortex-m4", "-Os", "--specs=nano.specs", "--specs=nosys.specs", "-nostartfiles"]
    sources = [example / "kernel.c", example / "board.c", folder.write("heap.c", HEAP)]
    build = ["arm-none-eabi-gcc", *flags, "-I", HEADER.parent, "-T", example / "board.ld"]
    subprocess.run([*build, *sources, "-lm", "-o", folder.path / "image.elf"], check=True)
    folder.write("spec.yaml", SMALL_AND_LARGE)
    qemu = "qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -semihosting"
    report = folder.verify("spec.yaml", f"--impl=cmd:{qemu} -kernel image.elf", "--timeout=30")
    small, large, after = report["cases"]
    assert [case["status"] for case in (small, large, after)] == ["pass", "unsupported", "pass"]
    assert re.fullmatch(r"out of memory: its tensors need 1[34] KiB", large["reason"])
