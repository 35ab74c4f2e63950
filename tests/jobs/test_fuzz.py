import re
import shlex

import pytest
import yaml

from tests.counted_fuzz import fuzz_for

KERNEL = """
import numpy as np

def rms_norm(x, gamma, epsilon, seen={{}}):
    wide, width = x.astype(np.float32), x.shape[-1]
    gain = np.float32(1) if gamma is None else gamma.astype(np.float32)
    {fault}
    rstd = 1 / np.sqrt((wide * wide).sum(-1, keepdims=True) / width + np.float32(epsilon))
    return (x.astype(np.float32) * rstd * gain).astype(x.dtype)
"""


@pytest.fixture
def fuzz(folder):
    def run(fault, calls, status, *flags):
        folder.write("k.py", KERNEL.format(fault=fault))
        printed = fuzz_for(folder, calls, "--impl=k.py", "--op=rms_norm", *flags, status=status)
        for command in re.findall(r"^ +normcheck (.*)", printed, re.M):
            folder.run(*shlex.split(command), status=1)
        return " ".join(printed.split())

    return run


def specs(folder):
    return [list(yaml.safe_load_all(path.read_text())) for path in folder.path.glob("fuzz/*")]


def test_a_fault_between_the_suites_widths_is_found_and_shrunk(folder, fuzz):
    text = fuzz("if 700 <= width <= 1000: wide = wide[..., 1:]", 1500, 1)
    assert re.search("only where [CW] is above 699", text)
    assert "--allow" not in text
    assert all(sorted(case["shape"])[-2:] == [1, 700] for [case] in specs(folder))


def test_a_formula_that_fits_one_shrunk_row_by_chance_is_not_named(fuzz):
    unlucky = ("--dtype", "float32", "--seed", "6")  # the fourth last element is near 0
    text = fuzz("if width >= 600: wide = wide[..., :-3]", 100, 1, *unlucky)
    assert "leave out the last" not in text  # no known formula drops 3 of 600
    assert "wrong-statistics" in text


def test_a_crash_is_a_fault_too(folder, fuzz):
    assert "ValueError: too wide" in fuzz("if width > 99: raise ValueError('too wide')", 100, 1)
    assert [max(case["shape"]) for [case] in specs(folder)] == [100]


def test_a_fault_that_needs_an_earlier_call_is_written_with_it(folder, fuzz):
    assert "rms_norm: state" in fuzz("gain = seen.setdefault(width, gain)", 100, 1)
    assert [len(spec) for spec in specs(folder)] == [2]


def test_a_sound_kernel_that_declines_most_widths_passes(folder, fuzz):
    text = fuzz("if width % 128: raise NotImplementedError", 1000, 0)
    assert "PASSED: 0 faults found" in text
    assert not (folder.path / "fuzz").exists()


def test_a_kernel_that_takes_nothing_is_no_pass(fuzz):
    assert "The kernel took no case" in fuzz("raise NotImplementedError", 100, 2)


def test_the_search_ends_when_its_time_is_up(folder):
    folder.write("k.py", KERNEL.format(fault="raise NotImplementedError"))
    done = folder.run("fuzz", "--impl=k.py", "--op=rms_norm", "--time=0.2", status=2)
    assert "The kernel took no case" in done.text


def test_no_file_is_replaced(folder, fuzz):
    mine = folder.write("fuzz/rms_norm_unexplained.yaml", "# mine")
    fuzz("raise ValueError", 10, 1)
    assert mine.read_text() == "# mine"
    assert mine.with_stem("rms_norm_unexplained_2").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Name it with --impl"),
        (("--impl", "numpy", "--time", "0"), "--time takes seconds above 0"),
        (("--impl", "numpy", "--out", "file"), "Name a folder"),
    ],
)
def test_wrong_use(folder, flags, message):
    folder.write("file", "")
    assert message in folder.run("fuzz", *flags, status=2).text


def own_spec(folder, fault, spec, calls, status):
    folder.write("k.py", KERNEL.format(fault=fault))
    folder.write("s.yaml", spec)
    return " ".join(fuzz_for(folder, calls, "s.yaml", "--impl=k.py", status=status).split())


def test_a_large_case_of_your_own_is_not_dropped(folder):
    cases = "[{name: small, shape: [4, 64]}, {name: large, shape: [80, 4096], dtype: float16}]"
    fault = "if x.dtype == np.float16 and x.size > 300_000: gain = -gain"
    own_spec(folder, fault, f"{{op: rms_norm, cases: {cases}}}", 200, status=1)
    assert [case["dtype"] for [case] in specs(folder)] == ["float16"]


def test_a_fault_that_needs_your_own_data_is_rerun_on_them(folder):
    spec = "{op: rms_norm, shape: [2, 8], inputs: {x: {set: [{at: {N: 0, C: 0}, value: 1234}]}}}"
    text = own_spec(folder, "if (x == 1234).any(): gain = -gain", spec, 20, status=1)
    assert "normcheck verify s.yaml --case s/rms_norm --impl k.py" in text


@pytest.mark.parametrize(("factor", "status"), [(1.001, 0), (1.1, 1)])
def test_your_tolerance_is_kept(folder, factor, status):
    spec = "{op: rms_norm, shape: [4, 64], tolerance: {atol: 0.01, rtol: 0.01}}"
    own_spec(folder, f"gain = gain * np.float32({factor})", spec, 200, status)
    kept = [case["tolerance"] for [case] in specs(folder)]
    assert {str(each) for each in kept} == ({"{'atol': 0.01, 'rtol': 0.01}"} if status else set())


def test_a_narrow_tolerance_fails_no_sound_kernel_on_other_data(folder):
    spec = """
        op: rms_norm
        shape: [1, 4]
        attrs: {epsilon: 0}
        inputs: {x: {constant: 2}, gamma: null}
        tolerance: {atol: 0}
    """
    own_spec(folder, "", spec, 200, status=0)


def test_shrinking_stays_within_the_filters(folder, fuzz):
    fuzz("if x.dtype == np.float32 or width > 20: gain = -gain", 50, 1, "--dtype=float16")
    assert {case["dtype"] for [case] in specs(folder)} == {"float16"}
