from dataclasses import replace

import numpy as np
import pytest

from benchmarks.verdicts.golden import whole_bound
from normcheck._bounds.error_model import TIGHT
from normcheck._judge.verdict import judge
from tests.conftest import golden

BARE = "gamma: null, beta: null"


def status(data, values):
    with np.errstate(over="ignore"):
        y = np.array(values, data.case.output_dtype.numpy).reshape(data.case.shape)
    return judge(data, {"y": y}).status


def test_tight_is_narrower_only_along_contiguous_memory(folder):
    along, across = folder.cases("""
        op: instance_norm
        shape: [1, 2, 64, 64]
        matrix: {layout: [NCHW, NHWC]}
    """)
    standard = golden(along)[1]["y"]
    assert np.array_equal(golden(across)[1]["y"], standard)
    assert np.array_equal(golden(across, TIGHT)[1]["y"], standard)
    assert (golden(along, TIGHT)[1]["y"] < standard / 3).all()


def test_nan_fails_even_under_a_bound_that_admits_any_number(folder):
    [data] = folder.cases(
        "{op: rms_norm, shape: [1, 3], inputs: {x: {values: [-1e30, 0, 1e30]}, gamma: null}}"
    )
    assert status(data, [0, 0, 0]) == "inconclusive"
    assert status(data, [0, np.nan, 0]) == "fail"
    assert status(data, [0, 0, np.inf]) == "fail"


def test_a_nan_must_show_and_stay_in_its_row(folder):
    [data] = folder.cases(f"""
        op: layer_norm
        shape: [3, 2]
        attrs: {{epsilon: 0}}
        inputs: {{x: {{values: [1, 3, nan, 0, inf, 0]}}, {BARE}}}
    """)
    nan = np.nan
    assert status(data, [-1, 1, nan, nan, nan, nan]) == "pass"
    assert status(data, [-1, 1, nan, nan, nan, -np.inf]) == "pass"
    assert status(data, [-1, 1, 0, 0, nan, nan]) == "fail"
    assert status(data, [-1, nan, nan, nan, nan, nan]) == "fail"


def test_an_answer_beyond_the_range_may_overflow_or_saturate(folder):
    [data] = folder.cases(f"""
        op: batch_norm
        dtype: float16
        shape: [2, 1]
        attrs: {{epsilon: 0}}
        inputs: {{x: {{values: [40000, 30000]}}, mean: {{constant: 0}}, var: {{constant: 0.25}},
                 {BARE}}}
    """)
    assert status(data, [np.inf, 60000]) == status(data, [65504, 60000]) == "pass"
    for wrong in ([-np.inf, 60000], [np.nan, 60000], [60000, 60000], [np.inf, np.inf]):
        assert status(data, wrong) == "fail"


def test_moved_data_keeps_the_sign_of_zero(folder):
    [data] = folder.cases("""
        op: space_to_batch_nd
        shape: [1, 1, 2]
        attrs: {block_shape: [1]}
        inputs: {x: {values: [-0.0, nan]}}
    """)
    assert status(data, [-0.0, np.nan]) == "pass"
    assert status(data, [0.0, np.nan]) == "fail"


def test_a_zero_row_is_conclusive_and_a_large_constant_one_is_not(folder):
    zeros, large = folder.cases(f"""
        op: layer_norm
        shape: [1, 256]
        inputs: {{{BARE}}}
        matrix: {{x: [{{constant: 0}}, {{constant: 1234}}]}}
    """)
    assert status(zeros, np.zeros(256)) == "pass"
    assert status(zeros, np.full(256, 1e-6)) == "fail"
    assert status(large, np.zeros(256)) == "inconclusive"


@pytest.mark.parametrize("mean", [0, 100])
def test_long_rows_are_tighter_than_the_textbook_bound(folder, mean):
    """The textbook bound takes n roundings of the sum of magnitudes, for mean and variance."""
    n, u = 4096, 2.0**-24
    [data] = folder.cases(
        f"{{op: layer_norm, shape: [1, {n}], inputs: {{x: {{normal: [{mean}, 1]}}, {BARE}}}}}"
    )
    x = data.inputs["x"].astype(float)
    shift = n * u * abs(x).mean() / x.std()
    textbook = shift + abs(x - x.mean()) / x.std() * (n * u + shift) / 2
    assert (golden(data)[1]["y"] < 0.8 * textbook).all()


def test_a_constant_without_epsilon_is_not_judged(folder):
    [data] = folder.cases(f"""
        op: layer_norm
        dtype: float64
        shape: [1, 19]
        attrs: {{epsilon: 0}}
        inputs: {{x: {{constant: 100.1}}, {BARE}}}
    """)
    assert np.isnan(golden(data)[0]["y"]).all()
    assert status(data, np.full(19, np.nan)) == status(data, np.ones(19)) == "inconclusive"


def test_a_cast_before_a_wider_gamma_is_sound(folder):
    spec = "{op: rms_norm, dtype: bf16, param_dtype: f32, output_dtype: f32, shape: [4, 64]}"
    [data] = folder.cases(spec)
    x = data.inputs["x"].astype(np.float32)
    cast = (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)).astype(data.inputs["x"].dtype)
    assert status(data, cast * data.inputs["gamma"]) == "pass"


def test_a_gross_fault_on_a_long_row_meets_no_model(folder):
    [data] = folder.cases("{op: rms_norm, shape: [1, 4096]}")
    y = golden(data)[0]["y"].astype(np.float32)
    y[0, 1024:] *= 2
    assert judge(data, {"y": y}).meets == frozenset()


def test_only_tight_sees_an_rstd_in_half_precision(folder):
    [data] = folder.cases("{op: rms_norm, dtype: bf16, shape: [8, 19], inputs: {gamma: null}}")
    half, x = data.inputs["x"].dtype, data.inputs["x"].astype(np.float32)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + np.float32(1e-5))
    assert "tight" in judge(data, {"y": (x * rstd).astype(half)}).meets
    coarse = {"y": data.inputs["x"] * rstd.astype(half)}
    assert judge(data, coarse).status == "pass"
    assert "tight" not in judge(data, coarse).meets
    assert judge(data, coarse, TIGHT).status == "fail"


def test_an_output_that_is_not_given_cannot_make_a_stored_case_inconclusive(folder):
    [data] = folder.cases("{op: rms_norm_backward, shape: [60000, 4]}")
    data = replace(data, stored=whole_bound(data))
    x, dy, gamma = (data.inputs[name].astype(np.float64) for name in ("x", "dy", "gamma"))
    rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    dx = rstd * (dy * gamma - x * rstd**2 * (dy * gamma * x).mean(-1, keepdims=True))
    outputs = {"dx": dx.astype(np.float32)}
    assert not data.stored.conclusive
    assert judge(data, outputs).reason == "output dgamma is missing"
    result = judge(data, outputs, may_lack=["dgamma"])
    assert (result.status, result.unjudged) == ("pass", ("dgamma",))
    assert judge(data, {}, may_lack=["dx", "dgamma"]).status == "fail"
