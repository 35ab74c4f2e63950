"""What the docs say that a formula admits, it admits; and what no evaluation gives, it does not."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from normcheck._bounds.error_model import STANDARD
from normcheck._diagnose.trials import trials
from normcheck._judge.intervals import intervals
from normcheck._judge.verdict import judge
from normcheck._spec.loader import plan_case
from tests.bounds.test_formulas import Eager, functions, inputs_of, planned
from tests.conftest import golden

F32 = np.float32
SHAPE = (9, 300)
REGROUPED = {
    "rms(x, 1e-5) * (1 + g)": ["rms(x, 1e-5) + rms(x, 1e-5) * g"],
    "standardize(x, 1e-5) * (1 + g) + z": [
        "(standardize(x, 1e-5) + z) + standardize(x, 1e-5) * g",
        "standardize(x, 1e-5) + (z + standardize(x, 1e-5) * g)",
    ],
    "x + g + z + r": [" + ".join(order) for order in permutations("xgzr")],
    "(x - z) * g + r": ["(x * g + r) - z * g"],
    "x * g + z * g": ["(x + z) * g"],
    "rms(x, 1e-5) * g + z * g": ["(rms(x, 1e-5) + z) * g"],
    "rms(x, 1e-5) * g + g": ["(rms(x, 1e-5) + 1) * g"],
    "rms(x, 1e-5) * g * silu(z)": ["rms(x, 1e-5) * (g * silu(z))", "silu(z) * rms(x, 1e-5) * g"],
    "(x + z) / (g + 1) + r": ["(x / (g + 1) + r) + z / (g + 1)"],
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("formula", REGROUPED)
def test_a_kernel_may_regroup_with_every_step_in_the_half_type(formula, dtype):
    data = planned(formula, SHAPE, dtype=dtype)
    half = data.case.dtype.numpy
    if "(1 + g)" in formula:  # where it cancels
        data = replace(data, inputs={**data.inputs, "g": -data.inputs["g"]})
    names = {name: Eager(values, half) for name, values in inputs_of(data).items()}
    for name, function in functions(SHAPE, F32, False).items():
        names[name] = lambda v, *more, f=function: v.apply(f, *more)
    for form in (formula, *REGROUPED[formula]):
        y = eval(form, names).values
        assert judge(data, {"y": y.astype(half)}).status != "fail", form
    assert judge(data, {"y": (y * F32(1.06)).astype(half)}).status == "fail"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("mask", ["x * 0.125 + z", "(x + z) * 0.125", "(x + z) / 8", "x / 8 - -z"])
@pytest.mark.parametrize(
    "function", ["softmax({})", "log_softmax({})", "exp({0} - logsumexp({0}))"]
)
def test_a_mask_is_carried_through_sums_and_products(function, mask, dtype):
    data = planned(function.format(mask), SHAPE, dtype=dtype)
    z = np.where(np.arange(SHAPE[1]) % 3 == np.arange(SHAPE[0])[:, None] % 3, -np.inf, 0)
    data = replace(data, inputs={**data.inputs, "z": z.astype(data.case.dtype.numpy)})
    powers = np.exp(data.inputs["x"].astype(float) / 8 + z)
    with np.errstate(divide="ignore"):
        y = powers / powers.sum(-1, keepdims=True)
        y = np.log(y) if function.startswith("log") else y
    result = judge(data, {"y": data.case.dtype.round(y)})
    # Spelt out in bfloat16, the exponent may be stored with too few digits for a verdict.
    is_coarse = function.startswith("exp") and dtype == "bfloat16"
    assert result.status == ("inconclusive" if is_coarse else "pass")
    assert result.left_out_elements == 0
    for wrong in (np.nan, 1e-3):
        y[0, 0] = wrong  # a masked element
        assert judge(data, {"y": data.case.dtype.round(y)}).status == "fail"


@pytest.mark.parametrize(
    ("formula", "x", "sound", "wrong"),
    [
        ("log(1 + exp(x))", 100, [100, np.inf], [np.nan, -np.inf, 88.7, 500, 0]),
        ("log(1 + exp(x))", 800, [800, np.inf], [np.nan, 88.7]),
        ("1 / (1 + exp(-x))", -100, [0, 3.7e-44], [np.nan, 1, 1e-30, np.inf]),
        ("tanh(exp(x)) * 3", 100, [3], [np.nan, 0, np.inf]),
        ("sqrt(x * x)", 1e25, [1e25, np.inf], [np.nan, 0, 1.8e19]),
        ("x * x * 4", 1e19, [np.inf, np.finfo(F32).max], [np.nan, -np.inf, 1e38]),
        ("exp(x) / (1 + exp(x))", 100, [1, np.nan], []),
    ],
)
def test_an_overflow_admits_only_what_some_evaluation_gives(formula, x, sound, wrong):
    data = planned(formula, (1, 4))
    data = replace(data, inputs={"x": F32([[1, 2, 3, x]])})
    right = golden(data)[0]["y"][0, :3]
    for value in (*sound, *wrong):
        status = judge(data, {"y": F32([[*right, value]])}).status
        assert status == ("pass" if value in sound else "fail"), value
    # A kernel that judges itself has one interval for each element.
    [exported] = intervals(data, STANDARD)
    low, high = exported.low[0, 3], exported.high[0, 3]
    assert np.isnan(low) == (not wrong) and not any(
        low > v or v > high for v in F32(sound) if wrong
    )


TWINS = {
    "layer_norm": "standardize(x, epsilon) * gamma + beta",
    "rms_norm": "rms(x, epsilon) * gamma",
    "mean_stddev_norm": "standardize(x, epsilon)",
    "gated_rms_norm": "rms(x, epsilon) * gamma * silu(z)",
    "softmax": "softmax(x)",
    "rms_norm_backward": "rms(x, epsilon) * gamma",
    "gated_rms_norm_backward": "rms(x, epsilon) * gamma * silu(z)",
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", TWINS)
def test_an_op_and_its_formula_have_the_same_bound_mistakes_and_limits(op, dtype):
    keys = {"shape": [9, 70], "dtype": dtype, "data": "mixed"}
    built_in = plan_case({"op": op, **keys}).data()
    over = {"x": "all", "z": "all", "gamma": "axes", "beta": "axes"}
    define = {
        "inputs": {name: axes for name, axes in over.items() if name in built_in.inputs},
        "attrs": {key: value for key, value in built_in.case.attrs.items() if key == "epsilon"},
        "outputs": {"y": TWINS[op]},
        "backward": op.endswith("backward"),
    }
    twin = plan_case({"op": "twin", "define": define, **keys}).data()
    twin = replace(twin, inputs={name: built_in.inputs[name] for name in twin.inputs})
    for ours, theirs in zip(intervals(twin, STANDARD), intervals(built_in, STANDARD), strict=True):
        np.testing.assert_array_equal(ours.low, theirs.low)
        np.testing.assert_array_equal(ours.high, theirs.high)
    ours, theirs = ({t.mistake.name for t in trials(data, ())} for data in (twin, built_in))
    assert theirs - ours <= {"gate acts as 'first'"}


def test_a_formula_has_one_sided_limits():
    """The bound of so long a row with so large a mean admits zeros, but no rounding gives them."""
    data = planned("standardize(x, 1e-5) * g", (2, 4096), inputs={"x": {"normal": [2000, 1]}})
    y = golden(data)[0]["y"].astype(F32)
    assert judge(data, {"y": y}).status == "inconclusive"
    assert judge(data, {"y": y * 0}).status == "fail"


@pytest.mark.parametrize(
    ("keys", "output"),
    [
        ({"op": "rms_norm_backward", "dtypes": {"dgamma": "bfloat16"}}, "dgamma"),
        ({"op": "gated_rms_norm_backward", "dtypes": {"dz": "bfloat16"}}, "dz"),
        ({"op": "own", "output_dtype": "bfloat16"}, "y"),
        ({"op": "own", "dtypes": {"y": "bfloat16"}}, "y"),
    ],
)
def test_a_reduced_output_or_a_gradient_may_be_a_half_type(keys, output):
    define = {"inputs": {"x": "all"}, "outputs": {"y": "logsumexp(x)"}}
    data = plan_case(
        {"shape": [9, 64], **keys, **({"define": define} if output == "y" else {})}
    ).data()
    outputs = {name: values.astype(F32) for name, values in golden(data)[0].items()}
    assert "has dtype float32, not bfloat16" in judge(data, outputs).reason
    for gain, status in ((1, "pass"), (1.01, "fail")):
        half = (outputs[output] * F32(gain)).astype("bfloat16")
        assert judge(data, outputs | {output: half}).status == status
