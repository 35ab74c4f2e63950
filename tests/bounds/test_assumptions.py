"""--assume: what it catches, where it can be given, and the advice to use it."""

import json
import re
import shlex
import tomllib

import h5py
import ml_dtypes
import numpy as np
import pytest

import normcheck

BOTH = ("--assume", "one-rounding", "--assume", "depth=128")
KERNELS = """
import numpy as np

def layer_norm(x, gamma, beta, epsilon, options):
    style, n, wide = options["style"], np.float32(x.shape[-1]), x.astype("f4")

    def total(values):
        if style == "running":
            return np.cumsum(values, -1)[:, -1:]
        return (values[:, :-8] if style == "skips" else values).sum(-1, keepdims=True)

    centred = wide - total(wide) / n
    variance = total(centred * centred) / (n - 1 if style == "bessel" else n)
    y = centred / np.sqrt(variance + np.float32(epsilon))
    if style == "high":
        y *= np.float32(1.001)
    if style == "casts":
        y = y.astype(x.dtype).astype("f4")
    return (y * gamma.astype("f4") + beta.astype("f4")).astype(x.dtype)
"""


def rows(folder, dtype, width, more=""):
    folder.write("kernels.py", KERNELS)
    return folder.write("s.yaml", f"op: layer_norm\ndtype: {dtype}\nshape: [4, {width}]\n{more}")


def kernel(style):
    return "--impl", "kernels.py", "--impl-option", f"style={style}"


@pytest.mark.parametrize("width", [4096, 16384])
@pytest.mark.parametrize(
    ("style", "dtype"),
    [("high", "bfloat16"), ("skips", "bfloat16"), ("skips", "float32"), ("bessel", "float32")],
)
def test_small_faults_fail_at_real_widths(folder, style, dtype, width):
    spec = rows(folder, dtype, width)
    folder.verify(spec, *kernel(style), *BOTH, status=1)
    folder.verify(spec, *kernel("sound"), *BOTH, status=0)


@pytest.mark.runtimes
def test_torch_meets_both_in_float32(folder):
    spec = "op: layer_norm\nshape: [16, 4096]\nmatrix: {C: [4096, 16384]}"
    report = folder.verify(folder.write("s.yaml", spec), "--impl", "torch", *BOTH, status=0)
    assert report["summary"]["pass"] == 2


def test_a_fault_that_only_an_assumption_shows_is_named(folder):
    spec = rows(folder, "float32", 16384)
    folder.verify(spec, *kernel("bessel"), status=0)
    assert folder.verify(spec, *kernel("bessel"), *BOTH)["findings"][0]["code"] == "bessel"


def test_a_sound_kernel_that_breaks_an_assumption_is_told_so(folder):
    report = folder.verify(rows(folder, "bfloat16", 512), *kernel("casts"), *BOTH, status=1)
    [finding] = report["findings"]
    assert finding["code"] == "low-precision"
    assert "is rounded to bfloat16: that reproduces" in finding["message"]
    assert report["cases"][0]["meets"][:2] == ["tight", "standard"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_one_rounding_admits_the_nearest_value_alone(dtype):
    x = np.array([[3, 4]], dtype)
    nearest = np.array([[0.6, 0.8]]).astype(dtype)
    normcheck.assert_correct("l2_norm", nearest, x=x, assume="one-rounding")
    for step in (-1, 1):
        beside = (nearest.view(np.int16) + np.int16(step)).view(dtype)
        with pytest.raises(AssertionError):
            normcheck.assert_correct("l2_norm", beside, x=x, assume=["one-rounding"])


def test_the_same_strings_everywhere(folder, monkeypatch):
    folder.run("generate", rows(folder, "bfloat16", 4096), status=0)
    folder.write("normcheck.toml", 'assume = ["one-rounding", "depth=128"]')
    done = folder.run("verify", "golden", *kernel("high"), "--results", "r.h5", status=1)
    assert "model one-rounding+depth=128" in done.text
    with h5py.File(folder.path / "r.h5") as file:
        assert json.loads(file[".normcheck/header"][()])["model"] == "one-rounding+depth=128"
    assert "at most 128 additions deep" in folder.run("explain", "s/", "golden", status=0).text

    (folder.path / "normcheck.toml").unlink()
    printed = folder.run("verify", "golden", *kernel("high"), *BOTH, status=1).stdout
    [command] = re.findall(r"normcheck (verify .*)", printed.replace("\\\n", ""))
    folder.run(*shlex.split(command), status=1)
    monkeypatch.chdir(folder.path)
    keywords = {"impl": "kernels.py", "impl_options": {"style": "high"}}
    assert normcheck.verify("golden", **keywords).exit_status == 0
    assert normcheck.verify("golden", **keywords, assume="one-rounding,depth=128").exit_status == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--assume one-ronding", "one-rounding"),
        ("--assume depth", "depth=N takes a whole number from 1 up"),
        ("--assume depth=0", "not '0'"),
        ("--assume depth=1.5", "not '1.5'"),
        ("--assume one-rounding=1", "takes no value"),
        ("--assume depth=8 --assume depth=9", "depth=8 contradicts depth=9"),
        ("--assume one-rounding --allow half-arithmetic", "contradicts --allow half-arithmetic"),
        ("--assume truncation", "belongs to --allow"),
        ("--allow depth=8", "belongs to --assume"),
        ("--allow rsqrt-bits=99", "from 1 to 52"),
        ("--allow steps=-1", "from 0 to 65535"),
    ],
)
def test_wrong_values(folder, flags, message):
    assert message in folder.run("verify", *flags.split(), status=2).text


@pytest.mark.parametrize(
    ("style", "once", "shallow"),
    [("sound", True, True), ("casts", False, True), ("running", True, False)],
)
def test_the_advice_holds_on_other_seeds_and_for_any_jobs(folder, style, once, shallow):
    matrix = "matrix: {dtype: [float32, float16], C: [7, 600, 8192], x: [{normal: [0, 1]}, "
    spec = rows(folder, "float32", 8, matrix + "{choice: [0.7, 1.1]}]}")
    done = folder.run("verify", spec, *kernel(style), "-v", "--markdown", "r.md", status=0)
    [line] = re.findall(r"assume = .*", done.stdout)
    advised = tomllib.loads(line)["assume"]
    assert ("one-rounding" in advised, "depth=32" in advised) == (once, shallow)
    assert line in (folder.path / "r.md").read_text()
    for jobs in (1, 3):
        assert folder.verify(spec, *kernel(style), "--jobs", jobs)["assume"] == advised

    folder.write("normcheck.toml", line)
    assert "assume =" not in folder.run("verify", spec, *kernel(style), "-v", status=0).text
    for seed in (1, 2):
        folder.verify(spec, *kernel(style), "--seed", seed, status=0)


def test_no_advice_after_a_failure_or_without_evidence(folder):
    assert folder.verify(rows(folder, "float32", 64), *kernel("high"), status=1)["assume"] is None
    assert folder.verify(rows(folder, "float16", 16), *kernel("sound"), status=0)["assume"] == []
