"""Whatever is typed, a spec gives usable cases or a message with a line."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._spec.loader import load_spec

pytestmark = pytest.mark.filterwarnings("error")

SAMPLES = [
    """op: batch_norm
layout: NHWC
shape: [2, 2, 1, 3]
seed: 1
attrs: {activation: clamp, activation_args: [0, 6]}
inputs:
  x: &x {normal: [1, 2], scale: {C: [1, 2]}, shift: {N: [3]}, set: [{at: {C: -1}, value: 7}]}
  var: {values: [1, 2, 3]}
  mean: {choice: [0, 1], clip: [0, 1]}
tolerance: {atol: 1e-3, float16: {ulp: 2}}
matrix: {layout: [NHWC, NC4HW4], gamma: [null, {ramp: [0, 1]}], N: [1], epsilon: [1e-5]}
""",
    """op: batch_to_space_nd
shape: 4x1x1x2
dtype: uint8
quantization: {x: {scale: 0.5, zero_point: 3}}
cases:
  - &a {name: a, attrs: {block_shape: [2, 2], crops: [[0, 1], [1, 0]]}}
  - {<<: *a, name: b, inputs: {x: {integers: [0, 9]}}, row_padding: 1, output_padding: zero}
---
op: layer_norm_backward
shape: [2, 2]
attrs: {axes: [-1]}
in_place: true
inputs: {dy: {constant: 0}, x: {uniform: [0, 1]}}
expected: {dx: {values: [[0, 0], [0, 0]]}}
""",
]
TOKEN = re.compile(r"[\w.+-]+|\s+|.")
WORDS = sorted(set(TOKEN.findall("".join(SAMPLES))))
ODD = [
    *("''", "~", "[]", "{}", "[[]]", "[~]", "{a: b}", "[1, [2]]", "*x", "*a", "nan", "-inf", "0"),
    *("-1", "1e308", "1e-320", "9" * 25, "9" * 5000, "0x1p899", "\u0663", "\u00b2", "\u00df", "\t"),
    *("!!binary", "? ", "|", "file", '"\\0"', "half", "int8", "e4m3", "lrn", "NC9999HW9999"),
]
SMALL = Limits(tensor_bytes=1 << 16)


def outcome(path):
    try:
        for plan in load_spec(path, SMALL).cases:
            assert all(fill.array().shape == fill.shape for fill in plan.fills.values())
            plan.data()
    except NormcheckError as error:
        assert re.match(rf"{re.escape(str(path))}:\d+: \S", str(error))
        return "refused"
    return "loaded"


@pytest.mark.parametrize("sample", SAMPLES, ids=["floats", "codes"])
def test_mutated_specs(folder, sample):
    assert outcome(folder.write("s.yaml", sample)) == "loaded"
    chance, outcomes = random.Random(0), []
    for _ in range(1000):
        tokens = TOKEN.findall(sample)
        words = [at for at, token in enumerate(tokens) if token[-1].isalnum()]
        for _ in range(chance.choice([1, 1, 2])):
            at = chance.choice(words if chance.random() < 0.8 else range(len(tokens)))
            tokens[at] = chance.choice(chance.choice([WORDS, ODD, ["", "1", "2", "3"]]))
        outcomes.append(outcome(folder.write("s.yaml", "".join(tokens))))
    assert min(outcomes.count("loaded"), outcomes.count("refused")) > 30


@given(st.binary(max_size=80) | st.text(max_size=80).map(lambda text: text.encode("utf-16")))
def test_arbitrary_bytes(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "arbitrary.yaml"
    path.write_bytes(content)
    assert outcome(path) == "refused"
