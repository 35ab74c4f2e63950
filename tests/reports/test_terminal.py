"""The table's layout on made-up results, and its content through the command line."""

import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from normcheck._core.case import Case, Tolerance
from normcheck._core.dtypes import parse_dtype
from normcheck._core.findings import Finding
from normcheck._core.layouts import parse_layout
from normcheck._judge.results import CaseResult, Implementation, Report, Worst
from normcheck._reports.console import make_console
from normcheck._reports.rerun import Rerun
from normcheck._reports.verify import print_reports


def result(name="s/a", status="pass", op="layer_norm", dtype="float32", layout="NCHW", **figures):
    dtype, layout = parse_dtype(dtype), parse_layout(layout)
    case = Case(name, op, dtype, layout, (2, 4, 1, 10), dtype, layout, dtype, {}, ("x",))
    if status in ("unsupported", "error"):
        return CaseResult(case, status, **figures)
    ratio = figures.pop("ratio", 41.0 if status == "fail" else 0.37)
    defaults = {
        "max_abs_error": 0.53,
        "max_ulp_error": 212.0,
        "max_ratio": ratio,
        "derived_ratio": ratio,
        "worst": Worst("y", {"N": 1, "C": 3, "H": 0, "W": 9}, 79, 3.61, 3.32, 0.007),
        "elements": 80,
        "wrong_elements": 5 * (ratio > 1),
        "meets": frozenset({"standard"} if ratio <= 1 else ()),
    }
    return CaseResult(case, status, **defaults | figures)


def report(*results, name="k.py", **rest):
    return Report(Implementation(name), "s.yaml", results, **rest)


def printed(*reports, width=80, verbose=False):
    console = make_console(file=io.StringIO())
    console.width = width
    rerun = Rerun(["s.yaml"], [result.case.id for result in reports[0].cases])
    print_reports(console, reports, [rerun] * len(reports), verbose)
    return re.sub(r"\x1b\[[0-9;]*m", "", console.file.getvalue())


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_row_holds_its_worst_element():
    closest = Worst("y", {"N": 0}, 0, 1.0000024, 1.0, 3e-6)
    lines = squeezed(
        printed(
            report(
                result("s/a"),
                result("s/b", layout="NHWC", status="fail"),
                result("s/c", ratio=0.8, max_abs_error=1e-6, worst=closest),
                result("s/d", layout="NHWC"),
            ),
            width=120,
        )
    )
    assert "layer_norm float32 NCHW 2 2.40e-06 3.00e-06 0.80 pass" in lines
    assert "layer_norm float32 NHWC 2 2.90e-01 7.00e-03 41x 1 FAIL" in lines


@pytest.mark.parametrize("width", [70, 80, 90, 100, 140])
def test_the_longest_names_and_figures_fit_uncut(width):
    long = {"op": "modulated_layer_norm", "dtype": "bfloat16", "layout": "NC16HW16-compact"}
    text = printed(
        report(
            result("s/a", "fail", **long, ratio=1.234e12),
            result("s/b", "inconclusive", **long | {"dtype": "float16"}, rule="spec"),
        ),
        width=width,
    )
    assert max(map(len, text.splitlines())) <= width
    table = text.partition("Inconclusive")[0]
    wanted = "2.90e-01 7.00e-03 >1e6x FAIL inconclusive"
    assert [word for word in [*long.values(), *wanted.split()] if word not in table] == []


def test_thousands_of_cases_fit_one_screen_and_verbose_lists_each():
    results = [result(f"s/c[n={n}]", "fail", ratio=2.0 + n) for n in range(3000)]
    text = printed(report(*results))
    assert len(text.splitlines()) <= 24
    assert re.findall(r"-k 's/c\[n=(\d+)]'", text) == ["2999"]
    assert "1 of 3,000" in text and text.endswith("FAILED: 3,000 failed\n")
    listed = printed(report(*results[:40]), verbose=True).partition("Worst failures")[0]
    assert all(result.case.id in listed for result in results[:40])


def test_a_failure_names_its_element_and_how_to_run_it_again():
    lines = squeezed(printed(report(result("s/a[C=4]", "fail"))))
    assert lines[lines.index("Worst failures") + 1 :][:4] == [
        "s/a[C=4]",
        "y at N=1 C=3 H=0 W=9, offset 79; 5 of 80 elements wrong",
        "actual 3.61, expected 3.32, allowed error 7.00e-03",
        "normcheck verify s.yaml -k 's/a[C=4]'",
    ]


def test_one_broken_op_does_not_hide_another():
    results = [result(f"s/a{n}", "fail", ratio=1e6) for n in range(9)]
    results.append(result("s/mild", "fail", op="lrn", ratio=1.5))
    findings = [Finding("layer_norm", "tail", f"hint {n}", "", ()) for n in range(9)]
    findings.append(Finding("lrn", "window", "off by one", "Shift it.", ("s/mild",)))
    text = printed(report(*results, findings=tuple(findings)))
    assert "-k s/mild" in text
    assert text.index("hint 0") < text.index("hint 1") < text.index("off by one")
    assert "Fix: Shift it." in text and "hint 8" not in text


def test_the_same_error_in_another_layout_gives_way_to_a_different_one():
    results = [result(f"s/twin{n}", "fail", ratio=9.0) for n in range(4)]
    text = printed(report(*results, result("s/other", "fail", ratio=2.0)), verbose=True)
    assert re.findall(r"-k (\S+)", text)[:3] == ["s/twin0", "s/other", "s/twin1"]


def test_many_ops_are_summed_up():
    missing = [result(f"s/{op}", "unsupported", op, lacks_function=True) for op in ("a", "b")]
    ran = [result("s/1", "fail"), result("s/2"), result(op="lrn"), result(op="softmax")]
    lines = squeezed(printed(report(*missing, *ran), verbose=True))
    assert "2 cases: there is no function for a, b" in lines
    assert "1 of 3 ops: layer_norm (1/2)" in lines


def test_both_kinds_of_disagreement_are_told():
    lenient = result("s/a", rule="spec", ratio=0.1, derived_ratio=8.0)
    strict = result("s/b", "fail", rule="spec", ratio=3.0, derived_ratio=0.2)
    strict = replace(strict, case=replace(strict.case, tolerance=Tolerance(atol=1e-9)))
    text = printed(report(lenient, strict, result("s/c", rule="spec")))
    assert "s/a\n    meets the spec's tolerance (0.10) but exceeds the derived bound (8x)" in text
    assert "s/b\n    fails the spec's tolerance (3x) but meets the derived bound (0.20)" in text
    assert "(spec: atol 1e-09)" in text and "s/c" not in text


def test_what_did_not_run_is_counted_by_reason_and_problems_come_last():
    results = [result(f"s/{n}", "unsupported", reason="ab"[n % 3 > 0]) for n in range(6)]
    results.append(result("s/k", "known", ratio=9.0, reason="bug 12"))
    lines = squeezed(printed(report(*results, notes=("a note",), problems=("a problem",))))
    assert lines[lines.index("Unsupported") + 1 :][:2] == ["4 cases: b", "2 cases: a"]
    assert "1 case: bug 12" in lines
    assert lines[-3:] == [
        "INCOMPLETE: 1 known to fail, 6 unsupported",
        "Note: a note",
        "Problem: a problem",
    ]


def test_four_implementations_fit_side_by_side():
    long = {"op": "modulated_layer_norm", "dtype": "bfloat16", "layout": "NC16HW16-compact"}
    statuses = ["pass", "fail", "unsupported", "error"]
    text = printed(*(report(result(status=s, **long), name=f"{s}.py") for s in statuses))
    assert max(map(len, text.splitlines())) <= 80
    assert any(line.endswith("0.37 pass 41x FAIL - declined - ERROR") for line in squeezed(text))
    assert "FAILED: 1 failed (B: fail.py)" in text


def test_the_first_line_says_which_cases_and_which_implementation(sample, pair):
    assert sample.stdout.splitlines()[0] == "Verifying my kernel.py on s.yaml"
    assert pair.stdout.splitlines()[0] == "Verifying numpy, my kernel.py on s.yaml"


def test_names_and_a_kernels_output_stay_text(sample):
    assert "\x1b" not in sample.stdout
    assert f"s/{sample.markup}\\x1b[2J\\nend\n" in sample.stdout
    assert f"    | {sample.markup}\\x1b[2J\n    | end\n" in sample.stdout
    assert f"ValueError: {sample.markup}" in " ".join(sample.stdout.split())


def test_each_printed_command_reruns_just_its_case(sample):
    commands = re.findall(r"^ +normcheck (verify .*)$", sample.stdout, re.MULTILINE)
    rerun = []
    for command in commands:
        done = subprocess.run(
            ["sh", "-c", f'"$PYTHON" -m normcheck {command} --json again.json'],
            cwd=sample.folder.path,
            env={**os.environ, "PYTHON": sys.executable},
            capture_output=True,
        )
        assert done.returncode == 1, done.stderr
        (case,) = json.loads(sample.read("again.json"))["cases"]
        rerun.append(case["id"])
    assert sorted(rerun) == [f"s/{sample.name}", "s/crash", "s/tail", "s/tail2"]
    assert not (sample.folder.path / "hit").exists()


@pytest.mark.parametrize(
    ("case_id", "choice"),
    [
        ("rms/a[C=1]", ["--case", "rms/a[C=1]"]),
        ("add_rms/a[C=1]", ["-k", "add_rms/a[C=1]"]),
        ("x/*", ["--case", "x/*"]),
        ("x/b\x1bc\\", ["-k", "x/b*c*"]),
        ("x/\n", ["--case", "x/\n"]),
    ],
)
def test_k_is_used_only_where_it_selects_one_case(case_id, choice):
    rerun = Rerun([], ["rms/a[C=1]", "add_rms/a[C=1]", "x/*", "x/b\x1bc\\", "x/\n"])
    assert rerun.command(case_id) == ["normcheck", "verify", *choice]


def test_a_long_table_folds_its_passing_rows_first(folder):
    layouts = "[NCHW, NHWC, NHCW, NCWH, NWHC, NWCH, CNHW, CHWN, HWCN, HWNC]"
    folder.write(
        "s.yaml",
        f"""
        shape: [2, 3, 4, 5]
        attrs: {{axes: C}}
        matrix: {{dtype: [float32, float16, bfloat16], layout: {layouts}}}
        cases: [{{name: a, op: l2_norm}}, {{name: b, op: mean_stddev_norm}}]
        """,
    )
    folder.write(
        "k.py",
        """
        import numpy as np

        def l2_norm(x, axes, layout):
            wide = x.astype("f4") + (layout == "CHWN" and x.dtype == "f2")
            return (wide / np.linalg.norm(wide, axis=axes, keepdims=True)).astype(x.dtype)

        def mean_stddev_norm(x, axes):
            wide = x.astype("f4") - x.astype("f4").mean(axes, keepdims=True)
            return (wide / np.sqrt((wide**2).mean(axes, keepdims=True) + 1e-8)).astype(x.dtype)
        """,
    )
    text = folder.run("verify", "s.yaml", "--impl", "k.py", status=1).text
    for row in ("9 layouts 9 ", "float16 CHWN 1 ", "float32 10 layouts 10 "):
        assert row in text
    assert "10 layouts" not in folder.run("verify", "s.yaml", "--impl", "k.py", "-v").text


def test_a_pass_takes_twelve_lines_and_says_what_it_covers(folder):
    folder.write(
        "k.py",
        """
        def rms_norm(x, gamma, epsilon):
            y = x / ((x * x).mean(-1, keepdims=True) + epsilon) ** 0.5
            return y if gamma is None else y * gamma

        rms_norm.supports = {"dtype": ["float32"], "layout": ["NC"]}
        """,
    )
    flags = ("--suite", "standard", "--op", "rms_norm", "--max-elements", 2000)
    done = folder.run("verify", *flags, "--impl", "k.py", status=0)
    assert len(done.stdout.splitlines()) <= 12
    assert re.search(r"passed \(rms_norm in float32\), \S+ unsupported \(.*float16", done.text)


def test_errors_are_told_apart_by_the_line_that_raised_them(folder):
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8], matrix: {C: [4, 5, 6, 7]}}")
    source = """
        def rms_norm(x, gamma):
            assert x.shape[1] > 5, f"width {x.shape[1]}"
            assert x.shape[1] < 6, f"width {x.shape[1]}"
    """
    folder.write("my kernel.py", source)
    assert folder.run("verify", "s.yaml", "--impl=my kernel.py", status=1).text.count("1 more") == 2
