"""Choices, movements, whole numbers and groups, against kernels written in NumPy."""

import numpy as np
import pytest
import yaml

import normcheck
from normcheck._diagnose.excerpt import Excerpt
from normcheck._diagnose.mistakes import known_mistakes
from normcheck._ops import op_for
from normcheck._spec.loader import load_spec, plan_case


def silu(v):
    return v / (1 + np.exp(-v))


def grouped_rms(x):
    groups = x.reshape(len(x), 4, -1)
    return (groups / np.sqrt((groups**2).mean(-1, keepdims=True) + 1e-6)).reshape(x.shape)


def picked(logits, target):
    found = np.take_along_axis(logits, np.maximum(target, 0)[:, None], -1)[:, 0]
    return np.where(target != -100, found, 0)


ROWS = {"x": "all"}
# For each: its definition, a sound kernel, and a faulty one.
OPS = {
    "clamped_gate": (
        {
            "inputs": {"x": "all", "z": "all"},
            "let": {"g": "clamp(z, -7, 7)"},
            "outputs": {"y": "x * where(g > 0, g ** 2, 0)"},
        },
        lambda x, z: x * np.where(z > 0, np.minimum(z, 7) ** 2, 0),
        lambda x, z: x * np.where(z > 0, z**2, 0),
    ),
    "waves": (
        {"inputs": ROWS, "outputs": {"y": "sin(x) * sign(x) + maximum(cos(x), 0.25)"}},
        lambda x: np.sin(x) * np.sign(x) + np.maximum(np.cos(x), 0.25),
        lambda x: np.sin(x) * np.sign(x) + np.cos(x),
    ),
    "soft": (
        {"inputs": ROWS, "outputs": {"y": "softplus(x)"}},
        lambda x: np.logaddexp(x, 0),
        lambda x: np.log1p(np.exp(x)),
    ),
    "packed": (
        {"inputs": {"h": "all"}, "outputs": {"y": "silu(h[..., :C // 2]) * chunk(h, 2)[1]"}},
        lambda h: silu(h[:, : h.shape[1] // 2]) * h[:, h.shape[1] // 2 :],
        lambda h: silu(h[:, ::2]) * h[:, 1::2],
    ),
    "rotated": (
        {"inputs": ROWS, "outputs": {"y": "cat([-x[..., 1::2], x[..., ::2]]) + x"}},
        lambda x: np.concatenate([-x[:, 1::2], x[:, ::2]], -1) + x,
        lambda x: np.concatenate([x[:, ::2], -x[:, 1::2]], -1) + x,
    ),
    "grouped": (
        {"inputs": ROWS, "attrs": {"groups": 4}, "outputs": {"y": "rms(x, 1e-6, G)"}},
        lambda x: grouped_rms(x),
        lambda x: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6),
    ),
    "masked": (
        {
            "inputs": {"x": "all", "kept": "all"},
            "dtypes": {"kept": "bool"},
            "outputs": {"y": "where(kept, x, 0) * 2"},
        },
        lambda x, kept: np.where(kept, x, 0) * 2,
        lambda x, kept: x * 2,
    ),
    "picked": (
        {
            "inputs": {"logits": "all", "target": "rest"},
            "dtypes": {"target": "int64"},
            "outputs": {"y": "where(target != -100, gather(logits, target), 0)"},
        },
        picked,
        lambda logits, target: picked(logits, np.maximum(target, 0)),
    ),
    "biased": (
        {
            "inputs": {"x": "all", "bias": {"over": "axes", "optional": True}},
            "outputs": {"y": "x * 2 + bias"},
        },
        lambda x, bias=None: x * 2 + (0 if bias is None else bias),
        lambda x, bias=None: x * 2,
    ),
}


def write_spec(folder, name, define, **keys):
    path = folder / f"{name}.yaml"
    keys = {"shape": [9, 48], "data": "hard"} | keys
    path.write_text(yaml.safe_dump({"op": name, "define": define, **keys}))
    return path


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", OPS)
def test_a_sound_kernel_passes_and_a_faulty_one_fails(tmp_path, name):
    define, sound, faulty = OPS[name]
    spec = write_spec(tmp_path, name, define, matrix={"C": [48, 200]})
    normcheck.verify(spec, impl=sound).assert_passed()
    assert normcheck.verify(spec, impl=faulty).exit_status == 1


@pytest.mark.parametrize("name", ["picked", "rotated"])
def test_such_an_op_goes_through_golden_files(tmp_path, name):
    define, sound, faulty = OPS[name]
    golden = normcheck.generate(write_spec(tmp_path, name, define), out=tmp_path / "golden")
    normcheck.verify(golden, impl=sound).assert_passed()
    assert normcheck.verify(golden, impl=faulty).exit_status == 1


@pytest.mark.parametrize("name", ["picked", "packed", "grouped", "biased"])
def test_such_an_op_gets_the_standard_cases(tmp_path, name):
    define, sound, _ = OPS[name]
    keys = {"cases": "standard", "dtype": "float32", "param_dtype": "float32"}
    spec = write_spec(tmp_path, name, define, **keys)
    with np.errstate(all="ignore"):
        report = normcheck.verify(spec, impl=sound, max_elements=2000)
    report.assert_passed()
    assert len({result.case.shape for result in report.cases if result.status == "pass"}) > 30


def test_the_gradient_of_a_pick_returns_to_its_place(tmp_path):
    def picked_backward(logits, target, dy):
        is_target = np.arange(logits.shape[1]) == target[:, None]
        return {"dlogits": np.where(is_target, dy[:, None], 0)}

    def shifted(logits, target, dy):
        return picked_backward(logits, target + 1, dy)

    spec = write_spec(tmp_path, "picked_backward", OPS["picked"][0] | {"backward": True})
    normcheck.verify(spec, impl=picked_backward).assert_passed()
    assert normcheck.verify(spec, impl=shifted).exit_status == 1


def test_a_gradient_may_arrive_for_each_group(tmp_path):
    def sums_backward(x, dy):
        return {"dx": dy.repeat(16, 1)[:, : x.shape[1]]}

    define = {"inputs": ROWS, "attrs": {"block": 16}, "outputs": {"y": "sum(x, G)"}}
    spec = write_spec(tmp_path, "sums_backward", define | {"backward": True}, shape=[9, 40])
    normcheck.verify(spec, impl=sums_backward).assert_passed()
    wrong = normcheck.verify(spec, impl=lambda x, dy: sums_backward(x, dy[:, ::-1]))
    assert wrong.exit_status == 1


def test_the_gradient_of_a_parameter_before_a_norm_is_diagnosed():
    inputs = {"x": "all", "w": "axes"}
    define = {"inputs": inputs, "outputs": {"y": "rms(x * w, 1e-5)"}, "backward": True}
    plan = plan_case({"op": "early_backward", "define": define, "shape": [3, 8]})
    case = plan.case
    tensors = {name: np.atleast_2d(each).astype(float) for name, each in plan.data().inputs.items()}
    with np.errstate(all="ignore"):
        for mistake in known_mistakes(Excerpt(case, tensors)):
            assert mistake.compute().keys() == {"dx", "dw"}


@pytest.mark.parametrize("name", ["activation", "activation_args", "groups", "block"])
def test_an_attribute_may_have_the_name_of_a_built_in_one(tmp_path, name):
    define = {"inputs": ROWS, "attrs": {name: 2.5}, "outputs": {"y": f"x * {name}"}}
    case = plan_case({"op": "scaled", "define": define, "shape": [3, 8]}).case
    assert op_for(case).cut_down(case, (slice(0, 1), slice(0, 8))).attrs == case.attrs
    spec = write_spec(tmp_path, "scaled", define)
    normcheck.verify(spec, impl=lambda x, **_: x * np.float32(2.5)).assert_passed()


def test_whole_numbers_may_be_compared_with_infinity_but_not_reach_it(tmp_path):
    def spec(high):
        inputs = {"x": "all", "count": {"over": "rest", "values": [0, high]}}
        outputs = {"y": "where(count != inf, x, 0)"}
        return write_spec(tmp_path, "counted", {"inputs": inputs, "outputs": outputs})

    normcheck.verify(spec(9), impl=lambda x, count: x.copy()).assert_passed()
    with pytest.raises(normcheck.NormcheckError, match=r"counted.yaml:\d+.*not finite"):
        normcheck.verify(spec("C - -inf"), impl=lambda x, count: x.copy())


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"values": [5, 2]}, "the range of n is empty"),
        ({"values": [1, "C - 9"]}, "the range of n is empty"),
        ({"values": [0, "1e30"]}, "huge"),
        ({"values": [0, "H"]}, "names the axis H"),
        ({"values": [0, 1], "sizes": {"C": "H"}}, "names the axis H"),
        ({"values": "positive"}, "so it needs a range"),
    ],
)
def test_a_range_or_a_length_that_cannot_be_met_is_refused(tmp_path, details, words):
    inputs = {"x": "all", "n": {"over": "all", **details}}
    define = {"inputs": inputs, "dtypes": {"n": "int32"}, "outputs": {"y": "x * sum(n)"}}
    with pytest.raises(normcheck.NormcheckError, match=rf"counted.yaml:\d+.*{words}"):
        load_spec(write_spec(tmp_path, "counted", define, shape=[3, 8]))


def test_drawn_cases_are_wide_enough_for_a_range(tmp_path):
    inputs = {"x": "all", "n": {"over": "rest", "values": [1, "C - 9"]}}
    define = {"inputs": inputs, "outputs": {"y": "x * n"}}
    spec = write_spec(tmp_path, "counted", define, cases="standard", dtype="float32")
    assert min(plan.case.sizes["C"] for plan in load_spec(spec).cases) == 10


def test_a_floor_division_of_sizes_drops_the_remainder(tmp_path):
    define = {"inputs": ROWS, "outputs": {"y": "x * (C // 3)"}}
    spec = write_spec(tmp_path, "thirds", define, shape=[3, 8])
    normcheck.verify(spec, impl={"thirds": lambda x: x * 2}).assert_passed()


def test_a_formula_with_a_billion_paths_is_read_at_once():
    power = "square(" * 30 + "x" + ")" * 30
    define = {"inputs": ROWS, "outputs": {"y": f"{power} + {power}"}}
    assert plan_case({"op": "power", "define": define, "shape": [2, 3]}).case.shape == (2, 3)


def test_a_comparison_that_is_within_its_error_admits_both_branches(tmp_path):
    define = {"inputs": ROWS, "outputs": {"y": "where(x * 0.1 > 0.3, x, -x)"}}
    inputs = {"x": {"values": [3, 1, 5, 7]}}
    spec = write_spec(tmp_path, "edge", define, shape=[1, 4], inputs=inputs)
    for first in (3, -3):
        y = np.float32([[first, -1, 5, 7]])
        normcheck.verify(spec, impl=lambda x, y=y: y).assert_passed()
    assert normcheck.verify(spec, impl=lambda x: x.copy()).exit_status == 1


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x[..., :3] + x", "one operand has 3 elements along C, and another 48"),
        ("x[..., :C // 5]", "where a whole number is needed"),
        ("x @ x", "matrix products"),
        ("x ^ 2", r"written with \*\*"),
        ("chunk(x, 2)[2]", "there is no piece 2"),
    ],
)
def test_a_formula_that_cannot_be_meant_is_refused(tmp_path, formula, words):
    spec = write_spec(tmp_path, "wrong", {"inputs": ROWS, "outputs": {"y": formula}})
    with pytest.raises(normcheck.NormcheckError, match=words):
        normcheck.verify(spec, impl=lambda x: x)
