import numpy as np
import pytest

from normcheck._core.boxes import split
from normcheck._judge import reference
from normcheck._ops import all_ops
from tests.conftest import golden
from tests.ops import oracle

ACTIVATIONS = """
cases:
  - {name: plain, matrix: {gamma+beta: [random, null], activation: [null, relu, silu]}}
  - {name: clamp, attrs: {activation: clamp, activation_args: [-0.2, 0.7]}}
  - {name: leaky, attrs: {activation: leaky_relu, activation_args: [0.3]}}
"""
IMAGE = "layout: NCHW\nshape: [2, 4, 2, 3]\n"
AXES = IMAGE + "matrix: {axes: [C, W, HW, CHW, NH, NCHW]}\n"
LINES = "layout: NCW\nshape: [2, 3, 3]\n"
FEW_AXES = LINES + "matrix: {axes: [C, CW], gamma: [random, null]}\n"
QUANT = "shape: [3, 8]\nmatrix: {block: [0, 4], upper: [null, 1.25], least: [0, 0.0125]}"
VARIANTS = """
cases:
  - {name: plain}
  - {name: heads, attrs: {gamma_offset: 1}, matrix: {axes: [W], param_axes: [CW]}}"""
SPECS = {
    **dict.fromkeys(["rms_norm_quant", "add_rms_norm_quant", "layer_norm_quant"], QUANT),
    "batch_norm": IMAGE + ACTIVATIONS,
    "instance_norm": "shape: [2, 3, 2, 1, 3]" + ACTIVATIONS,
    "group_norm": IMAGE + "matrix: {groups: [1, 2, 4]}" + ACTIVATIONS,
    "layer_norm": AXES + VARIANTS,
    "rms_norm": AXES + "attrs: {gamma_offset: 1}",
    "mean_stddev_norm": AXES,
    "l2_norm": IMAGE
    + "matrix: {axes: [C, HW], epsilon_mode: [max_norm, max_square, add], epsilon: [1e-12, 5, 30]}",
    "lrn": "shape: [2, 6, 3]\nattrs: {alpha: 0.7, beta: 0.6, bias: 2}\n"
    "cases: [{name: a, matrix: {size: [1, 2, 3, 4, 13]}}, {name: b, attrs: {size: 4, before: 3}}]",
    "batch_to_space_nd": """shape: [12, 2, 3, 4]
cases:
  - {name: a, attrs: {block_shape: [2, 3], crops: [[0, 1], [2, 0]]}}
  - {name: b, attrs: {block_shape: [4], crops: [[3, 2]]}}
  - {name: c, shape: [12, 1, 2, 1, 2], attrs: {block_shape: [3, 1, 2]}}""",
    "space_to_batch_nd": """shape: [2, 2, 5, 4]
cases:
  - {name: a, attrs: {block_shape: [2, 3], paddings: [[0, 1], [2, 0]]}}
  - {name: b, attrs: {block_shape: [4], paddings: [[1, 2]]}}
  - {name: c, shape: [2, 1, 3, 1, 4], attrs: {block_shape: [3, 1, 2]}}""",
    "batch_norm_train": IMAGE
    + "matrix: {momentum_weighs: [old, new], running_variance: [biased, unbiased]}",
    "softmax": AXES,
    "log_softmax": AXES,
    "gated_rms_norm": FEW_AXES + "cases: [{name: a, matrix: {gate: [last, first]}}]",
    "modulated_layer_norm": AXES + "cases: [{name: a, matrix: {modulation: [sample, token]}}]",
    "add_rms_norm": AXES + "cases: [{name: a, matrix: {beta: [null, random]}}]",
    "add_layer_norm": AXES,
    "layer_norm_backward": FEW_AXES + VARIANTS,
    "rms_norm_backward": FEW_AXES + "attrs: {gamma_offset: 1}",
    "add_layer_norm_backward": "shape: [2, 3]\nmatrix: {gamma: [random, null]}",
    "add_rms_norm_backward": "shape: [2, 3]\nattrs: {gamma_offset: 1}",
    "group_norm_backward": "shape: [2, 4, 3]\nmatrix: {groups: [1, 2]}",
    "instance_norm_backward": "shape: [2, 2, 2, 3]",
    "batch_norm_backward": "shape: [3, 2, 3]",
    "softmax_backward": LINES + "matrix: {axes: [C, CW]}",
    "log_softmax_backward": LINES + "matrix: {axes: [C, CW]}",
    "l2_norm_backward": LINES
    + "matrix: {epsilon_mode: [max_norm, max_square, add], epsilon: [1e-12, 4, 16]}",
    "gated_rms_norm_backward": FEW_AXES + "cases: [{name: a, matrix: {gate: [last, first]}}]",
    "modulated_layer_norm_backward": LINES + "matrix: {axes: [W, CW], modulation: [sample, token]}",
}


def cases_of(folder, op, dtype):
    return folder.cases(
        f"op: {op}\ndtype: {dtype}\ninputs: {{x: {{normal: [2, 1.5]}}}}\n{SPECS[op]}"
    )


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("op", all_ops())
def test_reference_agrees_with_the_scalar_oracle(folder, op, dtype):
    compute = oracle.backward if op.endswith("backward") else oracle.forward
    for data in cases_of(folder, op, dtype):
        tensors = {name: oracle.exact(values) for name, values in data.inputs.items()}
        wanted = compute(op, tensors, data.case.attrs)
        expected, allowed = golden(data)
        assert expected.keys() == wanted.keys()
        for name, values in wanted.items():
            np.testing.assert_allclose(expected[name], values.astype(float), rtol=1e-12, atol=1e-13)
            # A float64 case's bound leaves room for the reference's own error.
            assert (abs(oracle.exact(expected[name]) - values) <= allowed[name] / 2 + 1e-25).all()


@pytest.mark.parametrize("op", all_ops())
def test_the_smallest_boxes_give_what_one_box_gives(folder, op):
    for data in cases_of(folder, op, "float16"):
        case = data.case
        expected, allowed = golden(data)
        steps = all_ops()[op].independent_axes(case)
        for box in split(case.shape, [steps.get(a, n) for a, n in case.sizes.items()], limit=1):
            for piece in reference.evaluate(case, data.inputs, box):
                whole = expected[piece.output][piece.box]
                np.testing.assert_allclose(piece.expected, whole, rtol=1e-12, atol=1e-13)
                np.testing.assert_allclose(piece.allowed, allowed[piece.output][piece.box], 1e-6)


def test_saved_statistics_are_those_of_the_forward_pass(folder):
    [data] = folder.cases("""
        op: group_norm_backward
        shape: [1, 4, 1]
        attrs: {groups: 2, epsilon: 0}
        inputs: {x: {values: [1, 3, 10, 18]}}
    """)
    assert data.inputs["mean"].tolist() == [[2, 14]]
    assert data.inputs["rstd"].tolist() == [[1, 0.25]]


def test_quantized_outputs_are_codes_that_saturate(folder):
    [data] = folder.cases("""
        op: l2_norm
        dtype: uint8
        shape: [2, 2]
        inputs: {x: {values: [13, 6, 19, 10]}}
        quantization: {x: {scale: 0.5, zero_point: 10}, y: {scale: 0.0078125, zero_point: 128}}
    """)
    expected, allowed = golden(data)
    np.testing.assert_allclose(expected["y"], [[128 + 76.8, 128 - 102.4], [255, 128]])
    assert 0.75 < allowed["y"][0, 0] < 0.76
