"""A row passes exactly when its error is at most its allowed error, in every report."""

import html
import re

import pytest

TITLES = ["error", "allowed", "ratio", "verdict"]
NORM = "op: layer_norm\nshape: [9, 64]\ninputs: {gamma: null, beta: null}\n"
HARD = "op: layer_norm\nshape: [9, 64]\ndata: hard\n"
KERNEL = """
import numpy as np

def layer_norm(x, epsilon):
    wide = x.astype("f8")
    y = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + epsilon)
    {}
    return y.astype(x.dtype)
"""


def verify(folder, spec, kernel, *flags, status):
    """The one row, which the terminal, the Markdown and the page agree on, and all the output."""
    folder.write("s.yaml", spec)
    folder.write("k.py", kernel or "")
    files = ["--markdown", "r.md", "--html", "r.html", "--json", "r.json"]
    impl = "k.py" if kernel else "numpy"
    done = folder.run("verify", "s.yaml", "--impl", impl, *files, *flags, status=status)
    markdown, page = (read(folder, name) for name in ("r.md", "r.html"))
    titles, _, cells = (
        [cell.strip("* ").replace("\\", "") for cell in line.split("|")[-5:-1]]
        for line in markdown.splitlines()
        if line.startswith("|")
    )
    assert [title.removeprefix("worst element ") for title in titles] == TITLES
    row = dict(zip(TITLES, cells, strict=True))
    row["verdict"], _, row["remark"] = row["verdict"].replace("*", "").partition(": ")
    in_page = re.findall(r"<td[^>]*>([^<]*)", page.partition("</table>")[0])[-4:]
    assert [html.unescape(cell) for cell in in_page] == [row[title] for title in TITLES]
    line = "{error} {allowed} {ratio} {verdict} {remark}".format_map(row)
    assert line in done.text
    return row, done


def read(folder, name):
    return (folder.path / name).read_text(encoding="utf-8")


def figures(row):
    return row["error"], row["allowed"].removesuffix(" (spec)"), row["verdict"]


def test_a_passing_row_shows_no_error_above_its_allowed_error(folder):
    row, done = verify(folder, HARD, None, status=0)
    assert float(row["error"]) < float(row["allowed"])
    assert max(map(len, done.stdout.splitlines())) <= 80
    shown = folder.run("show", "layer", "s.yaml", "--impl", "numpy", status=0).text
    listed = folder.run("verify", "s.yaml", "--impl", "numpy", "-v", status=0).text
    for text in shown, listed:
        assert "{error} {allowed} {ratio} pass".format_map(row) in text


def test_the_rule_holds_for_every_case_of_many_ops(folder):
    arguments = ("--suite", "upstream", "--impl", "numpy", "--impl-option", "variance=one-pass")
    done = folder.run("verify", *arguments, "-v", status=1, env={"COLUMNS": "250"})
    figures_only = done.stdout.replace(" (spec)", "").replace(" steps", "")
    rows = re.findall(r"(\S+e\S+) +(\S+e\S+) +\S+ +(?:\d+ )?(pass|FAIL)$", figures_only, re.M)
    assert len(rows) > 30 and {verdict for *_, verdict in rows} == {"pass", "FAIL"}
    for error, allowed, verdict in rows:
        assert (float(error) <= float(allowed)) == (verdict == "pass")


@pytest.mark.parametrize(
    ("change", "atol", "expected"),
    [
        ("y[0, 0] += 0.12501", "0.125", ("1.26e-01", "1.25e-01", "FAIL")),
        ("y[0, 0] += 0.12499", "0.125", ("1.25e-01", "1.25e-01", "pass")),
        ("y[0, 0] = np.nan", "0.125", ("inf", "1.25e-01", "FAIL")),
        ("y[0, 0] = np.inf", "1.79e+308, rtol: 1.0e+308", ("inf", "finite", "FAIL")),
    ],
)
def test_at_the_edge_of_a_tolerance_and_beyond_the_numbers(folder, change, atol, expected):
    spec = f"{NORM}tolerance: {{atol: {atol}}}"
    row, _ = verify(folder, spec, KERNEL.format(change), status=int(expected[2] == "FAIL"))
    assert figures(row) == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [("x", ("0", "0", "pass")), ("x + 0.0", ("sign of 0", "0", "FAIL"))],
)
def test_an_exact_op(folder, result, expected):
    spec = """
        op: space_to_batch_nd
        shape: [1, 1, 2, 2]
        attrs: {block_shape: [2, 2]}
        inputs: {x: {values: [.nan, -0.0, .inf, 1]}}
        """
    kernel = f"def space_to_batch_nd(x, block_shape): return ({result}).reshape(4, 1, 1, 1)"
    row, _ = verify(folder, spec, kernel, status=int(expected[2] == "FAIL"))
    assert figures(row) == expected


def test_an_integer_output_is_in_steps(folder):
    spec = "op: l2_norm\nshape: [4, 16]\ndtype: int8\n"
    spec += "quantization: {x: {scale: 0.5}, y: {scale: 0.0078125}}"
    row, _ = verify(folder, spec, None, status=0)
    error, allowed = (float(row[title].removesuffix(" steps")) for title in TITLES[:2])
    assert 0.4 < error <= 0.5 < allowed < 1 and row["error"].endswith(" steps")


@pytest.mark.parametrize(
    ("change", "verdict", "remark"),
    [
        ("x[:] = 0", "FAIL", "x"),
        ("return y", "FAIL", "y has dtype float64, not float32"),
        ("assert x.shape[1] == 64", "1 ERROR", ""),
    ],
)
def test_no_figures_stand_beside_a_failure_that_has_no_element(folder, change, verdict, remark):
    row, _ = verify(folder, NORM + "matrix: {C: [33, 64]}", KERNEL.format(change), status=1)
    assert (*figures(row), row["ratio"]) == ("-", "-", verdict, "-")
    assert remark in row["remark"]


def test_side_by_side_says_whose_failure_has_no_element(folder):
    folder.write("s.yaml", NORM)
    folder.write("k.py", KERNEL.format("return y"))
    text = folder.run("verify", "s.yaml", "--impl", "numpy", "--impl", "k.py", status=1).text
    assert re.search(r"0\.\d\d pass - FAIL B: y has dtype float64", text)


def test_truncation_within_the_bound_is_named(folder):
    spec = NORM.replace("9, 64", "64, 64") + "dtype: bfloat16"
    change = 'y = (y.astype("f4").view("u4") >> 16 << 16).view("f4")'
    row, done = verify(folder, spec, KERNEL.format(change), status=1)
    assert row["verdict"] == "FAIL" and "--allow truncation" in done.text
    assert row["error"] == "-" or float(row["error"]) > float(row["allowed"])


def test_an_inconclusive_row_shows_no_limit_to_be_within(folder):
    row, _ = verify(folder, NORM, None, "--allow", "rsqrt-bits=1", status=2)
    assert figures(row) == ("-", "too wide", "inconclusive")


def test_a_gain_error_that_fails_is_not_called_one_pass_variance(folder):
    offset = "{name: offset, layout: NCW, shape: [3, 3, 64], inputs: {x: {normal: [100, 1]}}}"
    folder.write("s.yaml", NORM + f"cases: [{{name: plain, matrix: {{N: [3, 5, 7]}}}}, {offset}]")
    folder.write("k.py", KERNEL.format("y *= 1.01"))
    done = folder.run("verify", "s.yaml", "--impl", "k.py", "-v", "--json", "r.json", status=1)
    assert '"meets": ["one-pass-variance"' in read(folder, "r.json")
    assert "one-pass" not in done.text
