"""A list excuses the failures that it recorded, and no others."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import normcheck
from normcheck import NormcheckError

KERNELS = """
import os, types
import numpy as np

def kernel(*faults):
    def layer_norm(x, gamma, beta, epsilon):
        w = x.astype(np.float32)
        mean = w.mean(-1, keepdims=True, dtype=np.float64).astype(np.float32)
        variance = np.square(w - mean).mean(-1, keepdims=True, dtype=np.float64).astype(np.float32)
        if "one_pass" in faults:
            variance = np.abs((w * w).mean(-1, keepdims=True) - mean * mean)
        root = np.sqrt(variance + np.float32(epsilon))
        if "epsilon" in faults:
            root = np.sqrt(variance) + np.float32(epsilon)
        y = (w - mean) / root * (1 if gamma is None else gamma)
        y = y if beta is None or ("no_beta" in faults and x.shape[-1] > 8) else y + beta
        if x.shape[-1] % 8:
            for fault in set(faults) & set(ON_ODD_ROWS):
                y = ON_ODD_ROWS[fault](y.copy())
        return y.astype(x.dtype)
    layer_norm.supports = {"dtype": ["float32"]}
    return types.SimpleNamespace(layer_norm=layer_norm)

def with_last(y, value):
    y[..., -1] = value
    return y

ON_ODD_ROWS = {
    "gain": lambda y: y * np.float32(1.001),
    "less_gain": lambda y: y * np.float32(1.0007),
    "more_gain": lambda y: y * np.float32(1.02),
    "nan": lambda y: y * np.nan,
    "tail": lambda y: with_last(y, 100),
    "garbage": lambda y: y * 0 + 100,
    "key_error": lambda y: {}["tile"],
    "index_error": lambda y: [][0],
    "abort": lambda y: os.abort(),
}

def __getattr__(name):
    if not name.startswith("with_"):
        raise AttributeError(name)
    return kernel(*name.removeprefix("with_").split("_and_"))
"""
OWN = ["own.yaml"]
SUITE = ["--suite=standard", "--op=layer_norm", "--dtype=float32", "--layout=NC"]
SUITE += ["--max-elements=2000"]


@pytest.fixture
def listed(project):
    """Writes the list for one kernel, and gives a function that holds another kernel to it."""
    project.write("k.py", KERNELS)
    project.write("own.yaml", "op: layer_norm\nshape: [4, 8]\nmatrix: {C: [8, 67]}")

    def write(fault, cases):
        flags = [f"--impl=k.py:with_{fault}", "--write-known-failures=known.toml"]
        project.run("verify", *cases, *flags, status=1)
        return lambda fault, *flags, status: project.verify(
            *cases,
            f"--impl=k.py:with_{fault}",
            "--known-failures=known.toml",
            *flags,
            status=status,
        )

    return write


@pytest.mark.parametrize(
    ("before", "now", "remark"),
    [
        ("gain", "nan", "got worse: y is off by a NaN or an infinity, and was 0.1% off"),
        ("gain", "more_gain", "got worse: y is 2% off, and was 0.1% off"),
        ("tail", "garbage", "got worse: 100% of the elements are wrong, and 1.49% were"),
        ("no_beta", "gain", "fails in another way: no listed formula reproduces it"),
        ("gain", "key_error", "fails in another way: KeyError"),
        ("key_error", "index_error", "fails in another way: IndexError"),
        ("key_error", "abort", "fails in another way: killed by SIGABRT"),
        ("key_error", "gain", "fails in another way: y is 0.1% off on everyday data"),
    ],
)
def test_an_own_case_is_excused_only_while_it_fails_as_it_did(listed, before, now, remark):
    verify = listed(before, OWN)
    assert verify(before, status=0)["summary"]["known"] == 1
    report = verify(now, status=1)
    assert remark in report["cases"][1]["reason"]
    assert "own/layer_norm[C=67]" in report["notes"][0]


def test_a_smaller_error_is_excused_and_a_worse_one_can_be_accepted(listed):
    Path("known.toml").write_text('["other/*"]\nreason = "written as a table"\n')
    verify = listed("gain", OWN)
    verify("less_gain", status=0)
    first = Path("known.toml").read_text()
    listed("gain", OWN)
    assert Path("known.toml").read_text() == first
    listed("nan", OWN)("nan", status=0)
    assert set(first.splitlines()) < set(Path("known.toml").read_text().splitlines())


def test_new_lines_do_not_land_inside_a_long_reason(listed):
    Path("known.toml").write_text('"other/*" = """\n[BUG-1] to be mended\n"""\n')
    listed("gain", OWN)("gain", status=0)
    assert tomllib.loads(Path("known.toml").read_text())["other/*"] == "[BUG-1] to be mended\n"


@pytest.mark.parametrize(
    ("fault", "further"),
    [("epsilon", "gain"), ("one_pass", "gain"), ("tail", "no_beta"), ("no_beta", "epsilon")],
)
def test_a_suite_needs_a_few_lines_that_hold_for_other_data_and_no_other_fault(
    listed, fault, further
):
    verify = listed(fault, SUITE)
    entries = tomllib.loads(Path("known.toml").read_text())
    assert len(entries) <= 3 and "/" not in "".join(entries)
    assert all("case" not in entry for entry in entries.values())
    assert verify(fault, "--seed=7", status=0)["summary"]["known"] > 10
    verify(f"{fault}_and_{further}", status=1)


def test_lines_from_some_families_excuse_the_fault_in_others(listed, project):
    listed("epsilon", [*SUITE, "-k", "/model"])
    flags = ["--skip=/model", "--impl=k.py:with_epsilon", "--known-failures=known.toml"]
    assert project.verify(*SUITE, *flags, status=0)["summary"]["known"] > 10


def test_a_line_for_a_suite_excuses_no_own_case_and_says_when_it_is_idle(listed, project):
    verify = listed("no_beta", SUITE)
    assert "no case of this run fails so: layer_norm: " in verify("nothing", status=0)["notes"][0]
    project.verify(*OWN, "--impl=k.py:with_no_beta", "--known-failures=known.toml", status=1)


def test_shards_python_and_pytest_excuse_the_same_cases(listed, project):
    verify, impl = listed("epsilon", SUITE), "k.py:with_epsilon_and_gain"
    whole = {c["id"]: c["status"] for c in verify("epsilon_and_gain", status=1)["cases"]}
    assert {"known", "fail"} < set(whole.values())
    shards = [verify("epsilon_and_gain", f"--shard={i}/2", status=1)["cases"] for i in (1, 2)]
    assert {case["id"]: case["status"] for shard in shards for case in shard} == whole

    filters = {"op": "layer_norm", "dtype": "float32", "layout": "NC", "max_elements": 2000}
    report = normcheck.verify(suite="standard", impl=impl, known_failures="known.toml", **filters)
    assert {result.case.id: result.status for result in report.cases} == whole

    keys = {"suite": "standard", "impl": impl, "known_failures": "known.toml", **filters}
    project.write("normcheck.toml", "".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    command = [sys.executable, "-m", "pytest", "--normcheck", "-q", "--tb=no", "-rN"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert f"{report.summary['fail']} failed" in printed
    assert f"{report.summary['known']} xfailed" in printed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("share = 1", "needs a reason"),
        ('reason = "r", erors = {}', "Did you mean 'errors'"),
        ('reason = "r", errors = {y = 1}', "needs a table of numbers"),
        ('reason = "r", errors = {y.usual = 1}', "needs a table of numbers"),
        ('reason = "r", share = nan', "needs a number"),
        ('reason = "r", symptoms = "padding"', "needs a list"),
        ('reason = "r", when = ["dtype>8"]', "has the condition 'dtype>8'"),
    ],
)
def test_a_mistaken_line_is_refused(project, keys, message):
    project.write("known.toml", f'"rms/*" = {{{keys}}}')
    with pytest.raises(NormcheckError, match=rf"known\.toml: 'rms/\*' .*{message}"):
        normcheck.verify("specs", impl="numpy", known_failures="known.toml")
