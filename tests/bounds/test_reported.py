"""Inputs from public bug reports: the right value, and no false alarm on sound kernels."""

import numpy as np
import pytest

from tests.conftest import golden

FOUR = [-1.341635, -0.447212, 0.447212, 1.341635]  # (-1.5, -0.5, 0.5, 1.5) / sqrt(1.25 + 1e-5)
LARGE = "x: {values: [40000, 40001, 40002, 40003]}, gamma: null, beta: null"


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def lrn(x):
    windows = [x[:, max(c - 2, 0) : c + 3] for c in range(x.shape[1])]
    return x / (1 + np.stack([(w**2).sum(1) for w in windows], 1) / 5) ** 0.75


def uneven_blocks(x):
    y = x.reshape(2, 3, 2, 3, 3, 4).transpose(2, 3, 4, 0, 5, 1).reshape(2, 3, 6, 12)
    return y[:, :, :5, 2:]


REPORTS = {
    "one-pass variance (ONNX Runtime, TVM)": (
        f"op: layer_norm, shape: [1, 4], inputs: {{{LARGE}}}",
        lambda x: [FOUR],
    ),
    "a constant row (ONNX Runtime)": (
        "op: layer_norm, shape: [1, 256], inputs: {x: {constant: 1234}, gamma: null, beta: null}",
        np.zeros_like,
    ),
    "channels_last groups (torch)": (
        f"op: group_norm, shape: [1, 2, 1, 2], attrs: {{groups: 1}}, inputs: {{{LARGE}}}, "
        "matrix: {layout: [NCHW, NHWC]}",
        lambda x: np.reshape(FOUR, x.shape),
    ),
    "squares in float16 (torch)": (
        "op: rms_norm, dtype: f16, shape: [2, 64], inputs: {x: {normal: [0, 400]}, gamma: null}",
        lambda x: x * 8 / np.linalg.norm(x, axis=1, keepdims=True),
    ),
    "epsilon in float16 (torch)": (
        "op: l2_norm, dtype: float16, shape: [1, 4], inputs: {x: {constant: 0}}",
        np.zeros_like,
    ),
    "masked lanes (Liger Kernel, Unsloth)": (
        "op: layer_norm, shape: [4, 1000], inputs: {x: {normal: [3, 1]}, gamma: null, beta: null}",
        lambda x: standardized(x, 1),
    ),
    "three channels a group (FlagGems)": (
        "op: group_norm, shape: [1, 48, 8, 8], attrs: {groups: 16}, "
        "inputs: {gamma: null, beta: null}",
        lambda x: standardized(x.reshape(16, -1), 1).reshape(x.shape),
    ),
    "a wrong axis (ONNX)": ("op: lrn, shape: [2, 7, 3, 4], attrs: {size: 5, alpha: 1}", lrn),
    "early crops (Arm NN)": (
        "op: batch_to_space_nd, layout: NHWC, shape: [12, 3, 4, 3], "
        "attrs: {block_shape: [2, 3], crops: [[0, 1], [2, 0]]}",
        uneven_blocks,
    ),
}


@pytest.mark.parametrize("report", REPORTS)
def test_the_right_value(folder, report):
    spec, right = REPORTS[report]
    for data in folder.cases(f"{{{spec}}}"):
        wanted = right(data.inputs["x"].astype(float))
        np.testing.assert_allclose(golden(data)[0]["y"], wanted, rtol=0, atol=1e-6)


def test_the_built_in_kernels_fail_none(folder):
    documents = (f"{{name: c{n}, {spec}}}" for n, (spec, _) in enumerate(REPORTS.values()))
    report = folder.verify(
        folder.write("s.yaml", "\n---\n".join(documents)),
        "--impl",
        "numpy",
        "--allow-inconclusive",
        status=0,
    )
    assert report["summary"]["pass"] + report["summary"]["inconclusive"] == len(REPORTS) + 1
