"""With no flag, hard data show a small error of scale at real sizes, and sound kernels pass."""

from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from normcheck._judge.verdict import judge
from normcheck._spec.loader import plan_case

F32, BF16 = np.float32, ml_dtypes.bfloat16
EPSILON = F32(1e-5)


@cache
def hard(op, columns, dtype="float32", rows=64):
    data = plan_case({"op": op, "shape": [rows, columns], "dtype": dtype, "data": "hard"}).data()
    return replace(data, memo={})


def pairwise(rows):
    return rows.sum(-1, keepdims=True)


def forward(rows):
    return np.cumsum(rows, -1)[:, -1:]


def backward(rows):
    return forward(rows[:, ::-1])


def in_lanes(rows):
    return forward(np.cumsum(rows.reshape(len(rows), -1, 8), 1)[:, -1])


def welford(x, lanes):
    """A running mean and variance in each lane, and then the lanes merged one after another."""
    mean = squares = np.zeros((len(x), lanes), F32)
    for count, values in enumerate(np.moveaxis(x.reshape(len(x), -1, lanes), 1, 0), 1):
        step = values - mean
        mean = mean + step / F32(count)
        squares = squares + step * (values - mean)
    total_mean, total = mean[:, 0], squares[:, 0]
    for lane in range(1, lanes):
        step, share = mean[:, lane] - total_mean, F32(1 / (lane + 1))
        total_mean = total_mean + step * share
        total = total + squares[:, lane] + step * step * share * F32(lane * count)
    return total_mean[:, None], total[:, None] / F32(x.shape[1])


def kernel(data, gain=1.0, total=pairwise, moments=None, kept=lambda name, values: values):
    """In float32, but for the steps that `kept` rounds. The gain leaves beta alone."""
    x, gamma, beta = (data.inputs.get(name, F32(0)).astype(F32) for name in ("x", "gamma", "beta"))
    if data.case.op == "softmax":
        exponentials = np.exp(x - x.max(-1, keepdims=True))
        return {"y": exponentials / total(exponentials) * F32(gain)}
    count = F32(x.shape[1])
    mean, variance = moments(x) if moments else (total(x) / count, None)
    if data.case.op == "rms_norm":
        mean, variance = F32(0), variance + mean * mean if moments else None
    deviation = kept("deviation", x - mean)
    if variance is None:
        variance = total(kept("squares", deviation * deviation)) / count
    root = kept("root", np.sqrt(kept("variance", variance) + EPSILON))
    rstd = kept("rstd", 1 / root) * F32(gain)
    first, second, third = kept("order", (deviation, rstd, gamma))
    y = kept("product", kept("pair", first * second) * third) + beta
    return {"y": y.astype(data.case.dtype.numpy)}


FLOAT32_SIZES = [(op, n) for op in ("rms_norm", "layer_norm", "softmax") for n in (4096, 16384)]


@pytest.mark.parametrize(("op", "columns"), [*FLOAT32_SIZES, ("softmax", 128256)])
def test_a_gain_of_2e_5_fails_in_float32_and_any_order_of_the_sums_passes(op, columns):
    data = hard(op, columns, rows=64 if columns < 100_000 else 9)
    for gain in (1 - 2e-5, 1 + 2e-5):
        assert judge(data, kernel(data, gain), ranks=False).status == "fail"
    for total in (pairwise, forward, backward, in_lanes):
        assert judge(data, kernel(data, total=total), ranks=False).status == "pass"


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("lanes", [1, 8, 64, 512])
@pytest.mark.parametrize("direction", [1, -1])
def test_welford_passes_in_any_number_of_lanes(op, lanes, direction):
    data = hard(op, 4096, rows=9)
    outputs = kernel(data, moments=lambda x: welford(x[:, ::direction], lanes))
    assert judge(data, outputs).status == "pass"


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_a_gain_of_3e_3_fails_in_bfloat16(op):
    data = hard(op, 4096, "bfloat16")
    statuses = [judge(data, kernel(data, gain)).status for gain in (1 - 3e-3, 1, 1 + 3e-3)]
    assert statuses == ["fail", "pass", "fail"]


STEPS = ("deviation", "squares", "variance", "root", "rstd", "pair")


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_any_two_steps_of_a_norm_may_be_stored_in_the_half_type(op, dtype, order):
    """Rounding x - mean counts twice, as it also enters the variance."""
    spec = {"op": op, "shape": [200, 250], "dtype": dtype, "inputs": {"x": {"normal": [0.5, 2]}}}
    ordinary = plan_case(spec).data()
    pairs = [(a, b) for a in STEPS[1:] for b in STEPS[1:] if a <= b] + [("deviation",)]
    for data in (ordinary, hard(op, 1000, dtype, 9))[: 1 + (dtype == "bfloat16")]:
        for stored in pairs:

            def kept(name, values, stored=stored, half=data.case.dtype.numpy):
                if name == "order":
                    return values[order:] + values[:order]
                return values.astype(half).astype(F32) if name in (*stored, "product") else values

            result = judge(data, kernel(data, kept=kept), ranks=False)
            assert result.status == "pass", (stored, result.worst)


@pytest.mark.parametrize("op", ["l2_norm", "softmax"])
def test_zeros_and_masked_elements_cost_no_depth_wherever_they_lie(op):
    data = plan_case({"op": op, "shape": [1, 50_000]}).data()
    x = np.full((1, 50_000), -np.inf if op == "softmax" else 0, F32)
    x[0, [7, 20_000, 49_000]] = 1, 2, -2
    data = replace(data, inputs={"x": x})
    y = np.exp(x) / np.exp(x).sum() if op == "softmax" else x / 3
    assert judge(data, {"y": y}).status == "pass"
    assert judge(data, {"y": y * F32(1 + 2e-5)}).status == "fail"


def test_a_running_mean_is_admitted_where_zeros_follow_the_values():
    data = plan_case(
        {"op": "rms_norm", "shape": [1, 20_000], "inputs": {"gamma": {"constant": 1}}}
    ).data()
    x = np.zeros((1, 20_000), F32)
    x[0, 0] = 977
    data = replace(data, inputs={**data.inputs, "x": x})
    assert judge(data, kernel(data, moments=lambda x: welford(x, 1))).status == "pass"
