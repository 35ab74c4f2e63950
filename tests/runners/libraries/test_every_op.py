"""On everyday data each library takes its ops and gets them right, in any declared version."""

import pytest

SPEC = """
    layout: NCHW
    shape: [4, 6, 4, 4]
    matrix: {dtype: [float32, float16, bfloat16, float64]}
    cases:
      - {name: batch, op: batch_norm, attrs: {activation: clamp, activation_args: [0, 1]}}
      - {name: train, op: batch_norm_train}
      - {name: unbiased, op: batch_norm_train, attrs: {running_variance: unbiased}}
      - {name: instance, op: instance_norm}
      - {name: group, op: group_norm, attrs: {groups: 2}}
      - {name: layer, op: layer_norm, attrs: {axes: HW}}
      - {name: rms, op: rms_norm, attrs: {axes: HW}}
      - {name: add_layer, op: add_layer_norm, attrs: {axes: HW}}
      - {name: add_rms, op: add_rms_norm, attrs: {axes: HW}}
      - {name: l2, op: l2_norm, attrs: {axes: C}}
      - {name: lrn, op: lrn, attrs: {size: 3}}
      - {name: spread, op: batch_to_space_nd, attrs: {block_shape: [2, 2]}}
      - {name: gather, op: space_to_batch_nd, attrs: {block_shape: [2, 2]}}
      - {name: d_layer, op: layer_norm_backward, attrs: {axes: HW}}
      - {name: d_rms, op: rms_norm_backward, attrs: {axes: HW}}
      - {name: d_add_layer, op: add_layer_norm_backward, attrs: {axes: HW}}
      - {name: d_add_rms, op: add_rms_norm_backward, attrs: {axes: HW}}
      - {name: d_batch, op: batch_norm_backward}
      - {name: d_l2, op: l2_norm_backward, attrs: {axes: C}}
      - {name: d_softmax, op: softmax_backward, attrs: {axes: C}}
      - {name: d_log_softmax, op: log_softmax_backward, attrs: {axes: HW}}
      - {name: d_gated, op: gated_rms_norm_backward, attrs: {axes: HW}}
      - {name: d_modulated, op: modulated_layer_norm_backward, attrs: {axes: HW}}
"""
TAKEN = {
    "onnxruntime": "batch train instance group layer rms add_layer add_rms l2 lrn",
    "torch": "batch unbiased instance group layer rms l2 lrn d_layer d_rms d_add_layer "
    "d_add_rms d_batch d_l2 d_softmax d_log_softmax d_gated d_modulated",
    "litert": "l2 lrn spread gather",
}


@pytest.mark.parametrize(
    "library",
    [
        "onnxruntime",
        *(pytest.param(name, marks=pytest.mark.runtimes) for name in ("torch", "litert")),
    ],
)
def test_float32_passes_and_no_type_ends_in_an_error(bench, library):
    outcomes = bench.run(library, SPEC)
    assert {name: o.reason for name, o in outcomes.items() if o.status == "error"} == {}
    passed = [name for name, o in outcomes.items() if o.status == "pass" and "float32" in name]
    assert passed == [f"{name}[dtype=float32]" for name in TAKEN[library].split()]
