"""What was not judged is not a pass, and every report says how much that was."""

import numpy as np
import pytest

import normcheck
from tests.api.test_pytest_plugin import run_pytest

# An infinity leaves its row of 8 unjudged.
WITH_INFINITY = (
    "{op: layer_norm, shape: [4, 8], inputs: {x: {set: [{at: {N: 1, C: 2}, value: inf}]}}}"
)
HARD = "{op: layer_norm, shape: [1, 1024], data: hard}"


def layer_norm(x):
    wide = x.astype(np.float64)
    centred = wide - wide.mean(-1, keepdims=True)
    return (centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def test_nothing_but_nan_decides_nothing():
    x = np.full((4, 64), np.nan, np.float32)
    with pytest.raises(normcheck.Inconclusive, match="nothing to compare in y"):
        normcheck.assert_correct("layer_norm", x * 3, x=x)
    with pytest.raises(AssertionError, match="fail"):
        normcheck.assert_correct("layer_norm", np.zeros_like(x), x=x)


def test_rows_of_nan_neither_decide_a_case_nor_spoil_it():
    x = np.full((8, 8192), np.nan, np.float32)
    x[0] = np.random.default_rng(0).normal(size=8192)
    normcheck.assert_correct("layer_norm", layer_norm(x), x=x)
    x[0] += 1000
    with pytest.raises(normcheck.Inconclusive, match="too wide"):
        normcheck.assert_correct("layer_norm", layer_norm(x), x=x)


def test_a_golden_file_and_a_tolerance_change_nothing_about_that(folder):
    spec = """
        op: rms_norm
        shape: [2, 8]
        inputs: {x: {constant: nan}}
        cases: [{name: a}, {name: b, tolerance: {atol: 1}}]
    """
    folder.write("specs/s.yaml", spec)
    folder.run("generate", status=0)
    report = folder.verify("--impl=numpy", status=2)
    assert [case["status"] for case in report["cases"]] == ["inconclusive"] * 2


@pytest.mark.parametrize("target", ["specs", "golden"])
def test_an_inconclusive_case_names_the_output_that_made_it_so(folder, target):
    folder.write("specs/s.yaml", "{op: rms_norm_backward, shape: [32768, 2]}")
    folder.run("generate", status=0)
    [case] = folder.verify(target, "--impl=numpy", status=2)["cases"]
    assert case["reason"].startswith("the allowed error of dgamma is too wide")
    worst = case["worst"]
    assert worst["output"] == "dgamma" and worst["allowed"] > abs(worst["expected"]) / 16


def test_of_the_cases_that_hard_data_made_of_one_most_have_to_decide(folder):
    folder.write("s.yaml", HARD)
    folder.write("normcheck.toml", 'allow = "one-pass-variance"')  # which an offset leaves open
    cases = folder.verify("s.yaml", "--impl=numpy", status=0)["cases"]
    by_status = {case["status"]: case["id"] for case in cases}
    assert by_status.keys() == {"pass", "inconclusive"}
    half = [f"--case={id}" for id in by_status.values()]
    [problem] = folder.verify("s.yaml", "--impl=numpy", *half, status=2)["problems"]
    assert by_status["inconclusive"] in problem
    for shard in ("1/2", "2/2"):
        folder.verify("s.yaml", "--impl=numpy", "--shard", shard, status=0)


def test_every_report_counts_the_elements_that_were_left_out(project):
    project.write("s.yaml", WITH_INFINITY)
    files = {"--junit": "r.xml", "--markdown": "r.md", "--html": "r.html"}
    done = project.run("verify", "s.yaml", "--impl=numpy", *map("=".join, files.items()), status=0)
    texts = [(project.path / name).read_text() for name in files.values()]
    for text in (done.text, str(normcheck.verify("s.yaml", impl="numpy"))):
        assert "; 8 elements not judged" in text
    for text in (project.run("verify", "s.yaml", "--impl=numpy", "-v").text, *texts):
        assert "8 of the 32 elements in 1 case" in text
    assert project.verify("s.yaml", "--impl=numpy")["cases"][0]["left_out_elements"] == 8
    printed = run_pytest("--normcheck-target=s.yaml", "--normcheck-impl=numpy").stdout
    assert "not judged: 8 elements in 1 passing case" in printed


def test_a_setting_without_effect_gets_a_note(project):
    flags = ["--skip=C=77", "--in-process", "--timeout=5"]
    notes = " ".join(project.verify("specs", "--impl=kernels.py", *flags, status=0)["notes"])
    assert "--skip C=77 leaves out no case" in notes and "--timeout had no effect" in notes
