import shutil
import subprocess
import sys

import pytest

from benchmarks.blind.triggers import holds


def score(repository, *arguments):
    command = [sys.executable, "-m", "benchmarks.blind", *arguments]
    return subprocess.run(command, cwd=repository, capture_output=True, text=True)


def test_a_fault_that_is_missed_fails_the_benchmark_by_name(repository, tmp_path):
    """This copy lacks its second fault."""
    kernels = repository / "benchmarks/blind/kernels"
    shutil.copy(kernels / "common_b.h", tmp_path)
    source = (kernels / "s2b_copy.c").read_text()
    (tmp_path / "moved.c").write_text(f"#if FAULT == 2\n#undef FAULT\n#endif\n{source}")
    faults = '[{what = "real", codes = []}, {what = "absent", codes = []}]'
    (tmp_path / "faults.toml").write_text(f'[moved]\nop = "space_to_batch_nd"\nfaults = {faults}')
    done = score(repository, "--folder", tmp_path)
    assert done.returncode == 1
    assert "missed: moved 2: absent" in done.stdout
    assert "Faults caught:    1 of 2" in done.stdout
    assert "False alarms:     0 of 1" in done.stdout


@pytest.mark.parametrize(
    ("clause", "is_true"),
    [
        ("only where C is above 599 and not a multiple of 16", True),
        ("only where C is above 600", False),
        ("only where N * C is below 1,200", False),
        ("only where the number of groups is a multiple of 2", True),
        ("only in bfloat16 or float16, not in float32", True),
        ("only in NHWC, not in NCHW", False),
        ("only without gamma", False),
        ("only with a non-default epsilon", False),
        ("only on Tuesdays", False),
    ],
)
def test_a_trigger_is_held_against_a_case(folder, clause, is_true):
    [data] = folder.cases("{op: rms_norm, shape: [2, 600], dtype: float16}")
    assert holds(clause, data.case) == is_true
