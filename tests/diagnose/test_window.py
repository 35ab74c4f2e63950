"""A group or a batch that is too large to hold is diagnosed in one box of it."""

import numpy as np
import pytest

from normcheck._bounds.error_model import STANDARD
from normcheck._diagnose import excerpt, sample, trials
from normcheck._diagnose.causes import conclude
from normcheck._diagnose.examination import with_clues
from normcheck._judge.verdict import judge
from normcheck._ops import all_ops
from tests.conftest import golden
from tests.judge.test_passes import SUMMING, boxes_of, load


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_ELEMENTS", 64)
    monkeypatch.setattr(excerpt, "_MOST_ELEMENTS", 256)
    monkeypatch.setattr(trials, "_TRIED_ELEMENTS", 256)
    with boxes_of(256):
        yield


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("op", [op for op in SUMMING if not op.endswith("_quant")])
def test_the_window_holds_the_error_and_the_right_formula_gives_the_reference(op):
    attrs = {"groups": 2} if "groups" in all_ops()[op].keywords else {}
    if "axes" in all_ops()[op].keywords:
        attrs["axes"] = "CW"
    data = load(op, [2, 4, 150], layout="NCW", attrs=attrs, data="ramp")
    right = golden(data)[0]
    for name in right:
        outputs = {n: values.astype(np.float32) for n, values in right.items()}
        outputs[name].flat[-2] = 1e6
        result = judge(data, outputs)
        with np.errstate(all="ignore"):
            found = sample.take_sample(data, outputs, result.worst)
            own = found.excerpt.completed(found.excerpt.right)
            for each, output in found.outputs.items():
                np.testing.assert_allclose(own[each].value, output.expected, 1e-9, 1e-15)
            assert found.excerpt.has_right_formula == (found.excerpt.norm_site is not None)
        assert found.excerpt.tensors["x"].size <= 300 and found.wrong_names == [name]
        wrong = found.outputs[name]
        assert wrong.actual[wrong.wrong].tolist() == [1e6]
        assert wrong.expected[wrong.wrong] == pytest.approx([right[name].flat[-2]], rel=1e-12)
    assert conclude([with_clues(data, outputs, result, STANDARD)])


@pytest.mark.parametrize("op", [op for op in SUMMING if op.endswith("_quant")])
@pytest.mark.parametrize("block", [0, 100])
def test_a_wrong_code_among_those_of_a_dynamic_scale(op, block):
    data = load(op, [2, 600], attrs={"block": block}, output_dtype="int8")
    right = golden(data)[0]
    outputs = {name: values.astype(np.float32) for name, values in right.items()}
    scales = outputs["scale"].reshape(2, -1).repeat(block or 600, 1)
    outputs["y"] = np.rint(right["y"] / scales).astype(np.int8)
    assert judge(data, outputs).status == "pass"
    outputs["y"][1, 598] ^= 16
    result = judge(data, outputs)
    assert result.worst.index == {"N": 1, "C": 598}
    assert conclude([with_clues(data, outputs, result, STANDARD)])


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("layer_norm", [1, 2000]),
        ("rms_norm_backward", [1, 2000]),
        ("softmax", [1, 2000]),
        ("layer_norm_backward", [64, 16]),
    ],
)
def test_a_window_rules_out_only_what_the_whole_case_shows(op, shape, monkeypatch):
    def shown():
        found = trials.trials(data, ())
        basics = {trial.mistake.name for trial in found if trial.mistake.basic}
        return {trial.mistake.name for trial in found if trial.ratio > 1}, basics

    data = load(op, shape, data="faint")
    in_window, basics = shown()
    monkeypatch.setattr(excerpt, "_MOST_ELEMENTS", 10_000)
    in_all, all_basics = shown()
    assert basics == all_basics and basics & in_all <= in_window <= in_all


def layer_norm(x, gamma, dy=None, beta=0, epsilon=1e-5, stretch=1, summed=None, **saved):
    rstd = 1 / np.sqrt(x.var(-1, keepdims=True) * stretch + epsilon)
    xhat = (x - x.mean(-1, keepdims=True)) * rstd
    if dy is None:
        return {"y": xhat * gamma + beta}
    g = dy * gamma
    dx = rstd * (g - g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))
    dgamma = (dy * (x if summed == "x" else xhat)).sum(0)
    return {"dx": dx, "dgamma": dgamma, "dbeta": dy.sum(0)}


@pytest.mark.parametrize(
    ("op", "shape", "fault", "code", "words"),
    [
        ("layer_norm", [1, 2000], {"beta": 0}, "affine", "beta is ignored"),
        ("layer_norm", [1, 2000], {"epsilon": 1e-3}, "epsilon", "epsilon = 0.001"),
        ("layer_norm", [1, 2000], {"stretch": 4}, "formula", "is 0.5"),
        ("layer_norm_backward", [64, 32], {"epsilon": 1e-3}, "epsilon", "epsilon = 0.001"),
        ("layer_norm_backward", [64, 32], {"summed": "x"}, "parameter-gradient", "dy * x"),
    ],
)
def test_a_fault_is_named(op, shape, fault, code, words):
    data = load(op, shape, inputs={"x": {"normal": [0.1, 0.05]}})
    inputs = {name: values.astype(float) for name, values in data.inputs.items()}
    outputs = {n: v.astype(np.float32) for n, v in layer_norm(**inputs | fault).items()}
    first = conclude([with_clues(data, outputs, judge(data, outputs), STANDARD)])[0]
    assert first.code == code and words in first.message
