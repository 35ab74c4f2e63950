"""Each model admits the arithmetic that it names, and the standard one does not."""

import pytest

KERNELS = """
import numpy as np

def _flush(values, dtype):
    return np.where(abs(values) < np.finfo(dtype).tiny, 0, values)

def layer_norm(x, gamma, beta, epsilon, options):
    style, dtype, n = options["style"], x.dtype, x.shape[-1]
    work = dtype if style == "half-arithmetic" else np.dtype("f4")
    x = (_flush(x, dtype) if style == "flush-to-zero" else x).astype(work)

    def mean(values):
        if style in ("running", "half-arithmetic"):
            return np.cumsum(values, -1, work)[..., -1:] / work.type(n)
        return values.mean(-1, keepdims=True)

    centre = mean(x)
    if style == "half-statistics":
        centre = centre.astype(dtype).astype(work)
    variance = mean((x - centre) ** 2)
    if style == "one-pass-variance":
        variance = np.maximum(mean(x * x) - centre * centre, 0)
    rstd = 1 / np.sqrt(variance + work.type(epsilon))
    if style == "approximate-rsqrt":
        rstd = (rstd.view("u4") & 0xFFFF8000).view("f4")
    y = (x - centre) * rstd
    if gamma is not None:
        y = y * gamma.astype(work) + beta.astype(work)
    if style == "truncating":
        y = (y.view("u4") & 0xFFFF0000).view("f4")
    return y.astype(dtype)
"""
BARE = "gamma: null, beta: null"
EXPOSING = {
    "one-pass-variance": "shape: [8, 16]\ninputs: {x: {normal: [100, 1]}}",
    "half-statistics": "dtype: float16\nshape: [8, 16]\ninputs: {x: {normal: [20, 1]}}",
    "half-arithmetic": "dtype: float16\nshape: [400, 16]\ninputs: {x: {normal: [0.5, 1]}}",
    "approximate-rsqrt": "shape: [8, 16]",
    "flush-to-zero": f"dtype: f16\nshape: [8, 16]\ninputs: {{x: {{normal: [0, 1e-3]}}, {BARE}}}",
}


def verify(folder, style, *flags, status):
    folder.write("kernels.py", KERNELS)
    arguments = ("golden/s.h5", "--impl", "kernels.py", "--impl-option", f"style={style}")
    return folder.verify(*arguments, *flags, status=status)


def generate(folder, spec):
    folder.run("generate", folder.write("s.yaml", f"op: layer_norm\n{spec}"), status=0)


@pytest.mark.parametrize("name", EXPOSING)
def test_a_relaxation_admits_its_arithmetic_on_an_existing_golden_file(folder, name):
    generate(folder, EXPOSING[name])
    [case] = verify(folder, name, status=1)["cases"]
    assert case["meets"][0] == name
    [case] = verify(folder, name, "--allow", name, status=None)["cases"]
    assert case["max_ratio"] <= 1
    other = "flush-to-zero" if name != "flush-to-zero" else "one-pass-variance"
    verify(folder, name, "--allow", other, status=1)


def test_tight_rejects_a_running_sum(folder):
    x = "{choice: [-0.68, 0.68], set: [{at: {C: 0}, value: 4104}]}"
    generate(folder, f"shape: [1, 20000]\ninputs: {{x: {x}, {BARE}}}")
    assert verify(folder, "running", status=0)["cases"][0]["meets"][0] == "standard"
    assert verify(folder, "running", "--tight", status=1)["findings"][0]["code"] == "low-precision"
    assert verify(folder, "pairwise", "--tight", status=0)["cases"][0]["meets"][0] == "tight"


@pytest.mark.parametrize("flags", [(), ("--tight",), ("--assume", "one-rounding")])
@pytest.mark.parametrize("inputs", [f"{{{BARE}}}", "{}"])
def test_truncation_fails_unless_it_is_allowed(folder, inputs, flags):
    generate(folder, f"dtype: bfloat16\nshape: [40, 64]\ninputs: {inputs}")
    report = verify(folder, "truncating", *flags, status=1)
    [finding] = report["findings"]
    assert finding["code"] == "low-precision"
    assert "truncated" in finding["message"] and "--allow truncation" in finding["fix"]
    assert report["cases"][0]["meets"] == ["truncation"]
    verify(folder, "truncating", *flags, "--allow", "truncation", status=0)
    verify(folder, "pairwise", *flags, status=0)


def test_a_bound_that_means_nothing_is_no_pass(folder):
    generate(folder, "shape: [2, 4096]\ninputs: {x: {normal: [10000, 1]}}")
    assert verify(folder, "pairwise", status=2)["cases"][0]["status"] == "inconclusive"
