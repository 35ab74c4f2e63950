"""The wording and the evidence of findings. How often the first one is right is a benchmark."""

import pytest

KERNEL = """
import numpy as np

def group_norm(x, gamma, beta, groups, epsilon):
    n, c = x.shape[:2]
    rows = x.reshape(n, groups, -1)
    mean = rows.mean(-1, keepdims=True)
    var = ((rows - mean) ** 2).mean(-1, keepdims=True)
    std = np.sqrt(var + epsilon)
    {statistics}
    y = ((rows - mean) / std).reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    {output}
    return y.astype(x.dtype)
"""
SPEC = """
op: group_norm
shape: [3, 19, 2, 5]
attrs: {groups: 1, epsilon: 1e-6}
matrix:
  C: [16, 19]
  x: [{normal: [1, 1]}, {normal: [0, 0.003]}, {normal: [300, 1]}]
"""
FAULTS = [
    (
        "std = np.sqrt(var) + epsilon",
        "",
        "epsilon",
        "outside the square root: that reproduces the outputs in 2 of 2",
    ),
    (
        "std = np.sqrt(var + 1e-5)",
        "",
        "epsilon",
        "behaves as epsilon = 1e-05 where the case says 1e-06",
    ),
    ("std = np.sqrt(var + 3.7e-6)", "", "epsilon", "behaves as epsilon = 3.7e-06"),
    ("std = np.sqrt(rows.var(-1, keepdims=True, ddof=1) + epsilon)", "", "bessel", "n - 1"),
    (
        "std = np.sqrt(np.cumsum(rows**2, -1)[..., -1:] / rows.shape[-1] - mean**2 + epsilon)",
        "",
        "one-pass-variance",
        "as much as a variance in one pass",
    ),
    ("std = np.sqrt(1.21 * var + epsilon)", "", "formula", "* gamma is 0.909"),
    (
        "mean = np.median(rows, -1, keepdims=True)",
        "",
        "wrong-statistics",
        "standardize(x, epsilon) is off by one offset",
    ),
    (
        "",
        "y[:, c - c % 8 :] = x[:, c - c % 8 :]",
        "tail",
        "only the last 3 of 19 positions along C are wrong",
    ),
    ("", "y[:, c - c % 8 :] = 0", "tail", "only the last 3 of 19 positions along C are wrong"),
    ("", "y = y.transpose(0, 2, 3, 1).reshape(x.shape)", "layout", "right if read as NHWC"),
    (
        "",
        "y += (beta[::-1] - beta)[:, None, None]",
        "affine",
        "passes once beta is the same at every position",
    ),
    ("", "y[1, 2, 0, 3] += 5", "unexplained", "only at N=1, C=2, H=0, W=3"),
    ("", "y = y[:, :, 0]", "interface", "y has shape"),
]


@pytest.mark.parametrize(("statistics", "output", "code", "evidence"), FAULTS)
def test_the_first_finding(folder, statistics, output, code, evidence):
    folder.write("k.py", KERNEL.format(statistics=statistics, output=output))
    report = folder.verify(folder.write("s.yaml", SPEC), "--impl", "k.py", status=1)
    first = report["findings"][0]
    assert (first["op"], first["code"]) == ("group_norm", code)
    assert evidence in first["message"]
    failed = {case["id"] for case in report["cases"] if case["status"] == "fail"}
    assert {case for finding in report["findings"] for case in finding["cases"]} == failed


def test_two_faults_give_two_findings(folder):
    faults = {"statistics": "std = np.sqrt(var) + epsilon", "output": "y[:, 16:] = x[:, 16:]"}
    folder.write("k.py", KERNEL.format(**faults))
    report = folder.verify(folder.write("s.yaml", SPEC), "--impl", "k.py", status=1)
    assert [finding["code"] for finding in report["findings"][:2]] == ["epsilon", "tail"]
    # The first fault shows at every size, which must not be said of the second.
    assert "not tied" not in report["findings"][1]["trigger"]


def test_a_fault_that_only_the_specs_tolerance_shows_is_named(folder):
    report = folder.verify(
        *("--suite", "upstream", "--op", "mean_stddev_norm"),
        *("--impl", "numpy", "--impl-option", "variance=one-pass"),
        status=1,
    )
    assert [finding["code"] for finding in report["findings"]] == ["one-pass-variance"]
