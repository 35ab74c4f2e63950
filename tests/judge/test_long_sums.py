"""Sums so long that the worst order of summation would admit nearly anything."""

from dataclasses import replace

import numpy as np
import pytest

from normcheck import assert_correct
from normcheck._judge.verdict import judge

F32 = np.float32
VOLUME = """
op: instance_norm
shape: [1, 1, 224, 224, 160]
dtype: uint8
quantization: {x: {scale: 0.1, zero_point: 128}, y: {scale: 0.02, zero_point: 128}}
"""


def wrapping(x, gamma, beta):
    """An instance norm that sums the squares of its codes in eight int32 lanes."""
    codes = x.reshape(-1, 8).astype(np.int32)
    lanes = (codes * codes).sum(0, dtype=np.int32)
    variance = max(lanes.sum(dtype="f8") / x.size - codes.mean() ** 2, 0) * 0.01
    y = (x - codes.mean()) * 0.1 / np.sqrt(variance + 1e-5) * gamma + beta
    return np.clip(np.rint(y / 0.02) + 128, 0, 255).astype(np.uint8)


def backward(x, dy, rows=slice(None)):
    """With running sums over the rows."""
    wide, g = x.astype(F32), dy.astype(F32)
    centred = wide - wide.mean(-1, keepdims=True)
    rstd = 1 / np.sqrt((centred * centred).mean(-1, keepdims=True) + F32(1e-5))
    xhat = centred * rstd
    dx = rstd * (g - g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))
    sums = {"dgamma": np.cumsum((g * xhat)[rows], 0)[-1], "dbeta": np.cumsum(g[rows], 0)[-1]}
    return {"dx": dx.astype(x.dtype), **sums}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_dropped_row_of_a_sparse_dy(folder, dtype):
    rows, width = 131072, 32
    [data] = folder.cases(f"""
        op: layer_norm_backward
        shape: [{rows}, {width}]
        dtype: {dtype}
        param_dtype: float32
        inputs: {{gamma: {{constant: 1}}}}
    """)
    x = data.inputs["x"]
    dy = np.zeros_like(x)
    dy[np.arange(rows), np.arange(rows) % width] = np.random.default_rng(0).choice([-1, 1], rows)
    data = replace(data, inputs={**data.inputs, "dy": dy}, memo={})
    assert judge(data, backward(x, dy)).status == "pass"
    dropped = {**backward(x, dy), "dgamma": backward(x, dy, slice(-1))["dgamma"]}
    assert judge(data, dropped).status == "fail"


def test_wrapped_squares_fail(folder):
    [data] = folder.cases(VOLUME)
    result = judge(data, {"y": wrapping(**data.inputs)})
    assert result.status == "fail" and result.max_ratio > 1 and "standard" not in result.meets


def test_the_report_says_which_assumption_would_decide(folder):
    spec = folder.write(
        "s.yaml", "{op: layer_norm, shape: [2, 8192], inputs: {x: {normal: [1000, 1]}}}"
    )
    done = folder.run("verify", spec, "--impl", "numpy", status=2)
    assert "--assume depth=256 would decide it, and the output would pass" in done.text
    folder.run("verify", spec, "--impl", "numpy", "--assume", "depth=256", status=0)


@pytest.mark.parametrize(("n", "mean"), [(1_000_000, 0), (4096, 6000), (100_000, 300)])
def test_zeros_for_a_whole_output_fail(folder, n, mean):
    inputs = f"{{x: {{normal: [{mean}, 1]}}, gamma: null, beta: null}}"
    [data] = folder.cases(f"{{op: layer_norm, shape: [1, {n}], inputs: {inputs}}}")
    x = data.inputs["x"].astype(float)
    assert judge(data, {"y": ((x - x.mean()) / x.std()).astype(F32)}).status == "inconclusive"
    assert judge(data, {"y": np.zeros((1, n), F32)}).status == "fail"


@pytest.mark.parametrize(("op", "small"), [("layer_norm", 0.999), ("rms_norm", 1.001)])
def test_the_worst_running_sum_is_within_the_one_sided_limits(op, small):
    """After the first square, each of the others is lost or doubled."""
    x = np.full((1, 3_000_000), small, F32)
    x[0, 0] = 4096
    x[0, 1::2] *= -1
    y = x / np.sqrt(np.cumsum(x * x)[-1] / F32(x.size) + F32(1e-5))
    with pytest.raises(AssertionError, match=": inconclusive"):
        assert_correct(op, y, x=x)


def test_where_no_argument_fails_an_error_the_reason_names_the_assumption():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((131072, 4), F32)
    dy = 1 + rng.standard_normal(x.shape, F32) / 8
    outputs = backward(x, dy)
    outputs["dgamma"] *= F32(0.5)
    inputs = {"x": x, "dy": dy, "gamma": np.ones(4, F32)}
    wanted = r'inconclusive\s.*assume="depth=\d+" would decide it, and the output would fail'
    with pytest.raises(AssertionError, match=wanted):
        assert_correct("layer_norm_backward", outputs, **inputs)
    with pytest.raises(AssertionError, match=": fail"):
        assert_correct("layer_norm_backward", outputs, **inputs, assume="depth=4096")
