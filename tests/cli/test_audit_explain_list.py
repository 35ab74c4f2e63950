import re

import pytest

from normcheck._ops import all_ops

WITHOUT_EPSILON = """
import numpy as np

def batch_norm(x, mean, var, gamma, beta, epsilon):
    mean, var, gamma, beta = (p[:, None, None] for p in (mean, var, gamma, beta))
    return (x - mean) / np.sqrt(var) * gamma + beta
"""


def additions(done):
    return done.stdout[done.stdout.index("---") : done.stdout.rindex("\n\n")]


def test_paddle_lite_lets_a_kernel_without_epsilon_through(folder, repository):
    text = (repository / "specs/paddle_lite_batch_norm.yaml").read_text()
    spec, kernel = folder.write("s.yaml", text), folder.write("k.py", WITHOUT_EPSILON)
    done = folder.run("audit", spec, status=1)
    assert "a kernel passes in which epsilon is left out" in done.text
    assert "gamma is ignored" not in done.text
    folder.run("verify", spec, "--impl", kernel, status=0)

    folder.write("s.yaml", text + additions(done))
    folder.run("verify", spec, "--impl", kernel, status=1)
    assert "NO GAPS" in folder.run("audit", spec, status=0).text


@pytest.mark.parametrize(
    "spec",
    [
        "{op: layer_norm, dtype: float16, shape: [1, 64], tolerance: {atol: 0.01}}",
        "{op: group_norm, layout: NHWC, shape: [1, 4, 4, 8], attrs: {groups: 2}}",
        "{op: batch_to_space_nd, shape: [4, 1, 2, 2], attrs: {block_shape: [2, 2]}}",
    ],
)
def test_the_suggested_cases_close_the_gaps(folder, spec):
    done = folder.run("audit", folder.write("s.yaml", spec), status=1)
    folder.write("s.yaml", f"{spec}\n{additions(done)}")
    folder.run("audit", "s.yaml", status=0)
    folder.run("verify", "s.yaml", "--impl", "numpy", status=0)


def test_the_terms_add_up_to_what_verify_allows(folder):
    spec = folder.write(
        "s.yaml", "{op: layer_norm, shape: [4, 19], inputs: {x: {normal: [100, 1]}}}"
    )
    worst = folder.verify(spec, "--impl", "numpy", status=0)["cases"][0]["worst"]
    done = folder.run("explain", "layer_norm", spec, "--impl", "numpy", status=0)
    terms = {
        name: float(size)
        for name, size in re.findall(r"^  ([a-z -]+?)  +(\d\.\d\de.\d+)", done.stdout, re.M)
    }
    assert terms.pop("allowed") == pytest.approx(worst["allowed"], rel=0.01)
    assert sum(terms.values()) == pytest.approx(worst["allowed"], rel=0.01)
    assert max(terms, key=terms.get) == "mean"
    assert "N={N} C={C}".format(**worst["index"]) in done.text


@pytest.mark.parametrize("name", ["nine_rows[dtype=float16", "crop_left"])
def test_explain_needs_no_kernel(folder, name):
    assert (
        "the largest allowed error"
        in folder.run("explain", name, "--suite", "upstream", status=0).text
    )


def test_list(folder):
    text = folder.run("list", status=0).text
    for word in (*all_ops(), "NC4HW4-compact", "standard", "onnxruntime installed"):
        assert word in text
    assert "epsilon default 1e-12" in folder.run("list", "L2Norm", status=0).text
    assert "Did you mean 'layouts'?" in folder.run("list", "layots", status=2).text
