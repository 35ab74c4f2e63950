import tracemalloc
from collections import Counter

import numpy as np
import pytest
import yaml

import normcheck._runners.numpy_kernels as kernels
from normcheck._ops import all_ops

ATTRIBUTES = {
    "group_norm": {"groups": 5},
    "group_norm_backward": {"groups": 5},
    "lrn": {"size": 4, "alpha": 1},
    "batch_to_space_nd": {"block_shape": [2, 3], "crops": [[1, 0], [2, 4]]},
    "space_to_batch_nd": {"block_shape": [2, 3], "paddings": [[1, 0], [3, 4]]},
}
WITH_AXES = [op for op in all_ops() if "axes" in all_ops()[op].keywords]
MOVEMENT = ["batch_to_space_nd", "space_to_batch_nd"]
LAYOUTS = ["NCHW", "NHWC", "CHWN", "NC4HW4", "NC4HW4-compact", "NC16HW16-compact"]


def spec(ops, **keys):
    cases = [
        {
            "name": op,
            "op": op,
            "attrs": {"axes": "CW"} if op in WITH_AXES else ATTRIBUTES.get(op, {}),
        }
        for op in ops
    ]
    return yaml.safe_dump({"layout": "NCHW", "shape": [6, 10, 3, 5], "cases": cases, **keys})


def assert_all_pass(folder, text, count):
    folder.write("spec.yaml", text)
    report = folder.verify("spec.yaml", "--impl", "numpy", "--tight")
    assert [case["id"] for case in report["cases"] if case["status"] != "pass"] == []
    assert len(report["cases"]) == count


def test_every_op_from_every_layout_to_every_other(folder):
    matrix = {"layout": LAYOUTS, "output_layout": ["NHWC", "NC8HW8", "NC3HW3-compact"]}
    text = spec(all_ops(), matrix=matrix, input_padding="poison", output_padding="zero")
    assert_all_pass(folder, text, len(all_ops()) * 18)


def test_every_op_in_every_float_type_with_gaps_between_rows(folder):
    matrix = {"dtype": ["float64", "float32", "float16", "bfloat16"], "layout": LAYOUTS[1::3]}
    assert_all_pass(folder, spec(all_ops(), matrix=matrix, row_padding=3), len(all_ops()) * 8)


def test_in_place(folder):
    ops = [op for op in all_ops() if op not in MOVEMENT and "quant" not in op]
    assert_all_pass(folder, spec(ops, matrix={"layout": LAYOUTS}, in_place=True), len(ops) * 6)


def test_tensors_of_several_tiles(bench):
    matrix = {"layout": ["NHWC", "NC4HW4-compact"]}
    outcomes = bench.run("numpy", spec(all_ops(), shape=[12, 130, 9, 11], matrix=matrix))
    assert [outcome.status for outcome in outcomes.values()] == ["pass"] * len(all_ops()) * 2


def test_quantized_inputs_and_outputs(folder):
    matrix = {"dtype": ["int8", "uint8"], "output_dtype": ["int8", "uint8", "float8_e4m3fn"]}
    quantization = {"x": {"scale": 0.02, "zero_point": 3}, "y": {"scale": 0.01}}
    ops = ["batch_norm", "layer_norm", "rms_norm", "l2_norm", "group_norm", "lrn"]
    assert_all_pass(folder, spec(ops, matrix=matrix, quantization=quantization), 6 * 6)


def test_quantized_space_to_batch_pads_with_the_zero_point(folder):
    codes = {"scale": 0.5, "zero_point": 7}
    keys = {"dtype": "uint8", "quantization": {"x": codes, "y": codes}, "output_padding": "zero"}
    assert_all_pass(folder, spec(MOVEMENT, matrix={"layout": LAYOUTS}, **keys), 2 * 6)


def test_activations_and_conventions(folder):
    text = """
        shape: [3, 6, 2, 5]
        cases:
          - {name: plain, op: batch_norm, matrix: {activation: [relu, silu, leaky_relu]}}
          - {name: clamp, op: instance_norm, attrs: {activation: clamp, activation_args: [-1, 0.5]}}
          - {name: slope, op: batch_norm, attrs: {activation: leaky_relu, activation_args: [0.3]}}
          - name: train
            op: batch_norm_train
            matrix: {momentum_weighs: [old, new], running_variance: [biased, unbiased]}
          - name: l2
            op: l2_norm
            attrs: {axes: C, epsilon: 3}
            matrix: {epsilon_mode: [max_norm, max_square, add]}
          - {name: window, op: lrn, attrs: {size: 9, alpha: 2}, matrix: {before: [0, 3, 8]}}
          - {name: offset, op: rms_norm_backward, attrs: {axes: W, gamma_offset: 1}}
          - {name: bare, op: rms_norm, attrs: {axes: W, gamma_offset: 1}, inputs: {gamma: null}}
          - {name: only_dx, op: layer_norm_backward, attrs: {axes: W}, inputs: {gamma: null}}
    """
    assert_all_pass(folder, text, 18)


@pytest.mark.parametrize(
    ("option", "message"),
    [("variance=welford", "two-pass, one-pass"), ("varianse=one-pass", "Did you mean 'variance'")],
)
def test_unknown_options_are_refused(folder, option, message):
    done = folder.run("verify", "--suite", "upstream", "--impl-option", option, status=2)
    assert message in done.text


def mean_stddev(x, variance):
    y = np.empty_like(x)
    kernels.mean_stddev_norm(
        x=x,
        out=y,
        axis_names="C",
        epsilon=1e-8,
        shape=dict(zip("NC", x.shape, strict=True)),
        layout="NC",
        output_layout="NC",
        output_dtype=x.dtype.name,
        quantization=None,
        scale_axes={},
        options={"variance": variance},
    )
    return y


@pytest.mark.parametrize("variance", ["two-pass", "one-pass"])
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 2.53e-5), (np.float16, 3.57e-4)])
def test_tflites_nine_rows(variance, dtype, limit):
    pairs = [(0, 0), (0, 0.01), (0, 100), (0.01, 0), (0.01, 0.01), (1, 100)]
    mean, step = np.array([*pairs, (100, 0), (100, 1), (100, 100)]).T[:, :, None]
    steps = np.array([-2, -1, 1, 2])
    y = mean_stddev((mean + step * steps).astype(dtype), variance)
    assert np.abs(y - (step > 0) * steps / np.sqrt(2.5)).max() <= limit


def test_only_two_passes_get_tflites_long_vector_right():
    steps = np.array([[0, *[1, -1] * 136]])
    x, expected = (100 + steps).astype(np.float32), steps * np.sqrt(273 / 272)
    assert np.abs(mean_stddev(x, "two-pass") - expected).max() <= 5e-7
    # The mean square is near 1e4, where float32's spacing of 1e-3 goes whole into the variance.
    assert 1e-5 < np.abs(mean_stddev(x, "one-pass") - expected).max() < 1e-3


def test_memory_beyond_the_output_does_not_grow_with_the_tensor():
    x = np.ones((4096, 2048), np.float32)
    tracemalloc.start()
    mean_stddev(x, "two-pass")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - x.nbytes < x.nbytes / 8


@pytest.mark.parametrize("suite", ["standard", "guards", "serving", "edge"])
def test_the_built_in_kernels_pass_a_suite_and_few_cases_are_inconclusive(folder, suite):
    cases = folder.verify("--suite", suite, status=0)["cases"]
    assert {case["status"] for case in cases} <= {"pass", "inconclusive"}
    assert {case["meets"][0] for case in cases} == {"tight"}
    total = Counter(case["op"] for case in cases)
    undecided = Counter(case["op"] for case in cases if case["status"] == "inconclusive")
    assert undecided.total() < 0.01 * total.total()
    if suite == "standard":
        assert {op: count for op, count in undecided.items() if count >= 0.03 * total[op]} == {}
