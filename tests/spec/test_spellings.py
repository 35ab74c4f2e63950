"""Specs as people write them give the same cases as a clean one."""

import math

import pytest

from normcheck._core.spellings import accepted_name, meant_name
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import spec_hash

CLEAN = """\
op: batch_norm
name: caf\u00e9 au lait
layout: NHWC
shape: [2, 3, 4, 5]
dtype: float16
attrs:
  activation: clamp
  activation_args: [0.0, .inf]
inputs:
  gamma: {uniform: [-0.5, 0.5]}
  beta: null
matrix:
  epsilon: [0.0001, 0.00001]
  C: [5, 1000]
"""


def meaning(path):
    return [
        (plan.case, {name: fill.array().tobytes() for name, fill in plan.fills.items()})
        for plan in load_spec(path).cases
    ]


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        ("0.00001", "1e-5"),
        ("0.00001", "1.0E-05"),
        ("0.00001", "'1e-5'"),
        ("0.00001", "!!float 1e-5"),
        ("0.0001,", "1e-4f,"),
        ("[-0.5, 0.5]", "[-.5,+.5F]"),
        ("[-0.5, 0.5]", "[\u22120.5, 0x1p-1f]"),
        ("[0.0, .inf]", "[0, inf]"),
        ("[0.0, .inf]", "[0.f, +INFINITY]"),
        ("1000", "1_000"),
        ("1000", "1e3"),
        ("1000", "0x3E8"),
        ("float16", "FP16"),
        ("float16", "half"),
        ("batch_norm", "batchnorm"),
        ("batch_norm", "BatchNormalization"),
        ("NHWC", "bhwc"),
        ("NHWC", "channels_last"),
        ("clamp", "Clamp"),
        ("epsilon", "EPS"),
        ("gamma", "weight"),
        ("beta: null", "Bias: None"),
        ("beta: null", "beta: ~"),
        ("beta: null", "beta:"),
        ("op:", "OP:"),
        ("matrix:", "Matrix:"),
        ("uniform", "Uniform"),
        ("C:", "c:"),
        ("[2, 3, 4, 5]", "2x3x4x5"),
        ("[2, 3, 4, 5]", "2 \u00d7 3 X 4 x 5"),
        ("[2, 3, 4, 5]", "\n- 2\n- 3\n- 4\n- 5"),
        ("caf\u00e9", "cafe\u0301"),
        ("op:", "# a comment\n%YAML 1.1\n---\n---\nop:"),
        ("dtype: float16", "dtype:\tfloat16  \t# half"),
        ("dtype: float16", "x-a: &a {dtype: float16, Layout: NCHW}\n<<: [*a, {dtype: int8}]"),
        ("dtype: float16", "dtype: float16\n<<: {DType: int8}"),
    ],
)
def test_another_spelling(folder, clean, written):
    assert clean in CLEAN
    other = folder.write("other/s.yaml", CLEAN.replace(clean, written))
    assert meaning(other) == meaning(folder.write("s.yaml", CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_neither_cases_nor_hash(folder, encoding, line_end):
    clean, other = folder.write("s.yaml", CLEAN), folder.write("m\u00e9s specs/s.yml", "")
    other.write_bytes(CLEAN.replace("\n", line_end).encode(encoding))
    assert meaning(other) == meaning(clean)
    assert spec_hash(other) == load_spec(other).sha256 == spec_hash(clean)


def test_several_documents(load):
    plans = load("op: l2_norm\nshape: [2]\n---\nop: LayerNorm\nshape: [3]\n---\n")
    assert [(p.case.id, p.where[-2:]) for p in plans] == [
        ("s/l2_norm", ":1"),
        ("s/layer_norm", ":4"),
    ]


def test_names_stay_text(load):
    plans = load("""
        op: l2_norm
        shape: [2]
        cases: [{name: no}, {name: 010}, {name: null}, {name: "../[red]\\e"}]
    """)
    assert [p.case.id for p in plans] == ["s/no", "s/010", "s/null", "s/../[red]\x1b"]


def test_special_values(load):
    (plan,) = load("op: l2_norm\nshape: [4]\ninputs: {x: {values: [-0, -.Inf, NaN, 1e-45]}}")
    zero, infinity, nan, tiny = plan.fills["x"].array().tolist()
    assert (math.copysign(1, zero), infinity, tiny) == (-1, -math.inf, 2.0**-149)
    assert math.isnan(nan)


def test_a_name_that_is_known_beats_a_synonym():
    assert accepted_name("Bias", ["beta", "bias"]) == "bias"
    assert accepted_name("bias", ["gamma", "beta"]) == "beta"
    assert accepted_name("axis", ["axes"]) is None
    assert meant_name("axis", ["axes"]) == "axes"
    assert meant_name("eps", ["x"]) is None
