"""The JSON, JUnit and Markdown reports of real runs."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

ONE_CASE = "op: layer_norm\nshape: [2, 8]\ninputs: {gamma: null, beta: null}\n"


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json_follows_the_contract(sample):
    report = strict(sample.read("r.json"))
    assert (report["format"], report["exit_status"]) == (1, 1)
    assert (report["implementation"], report["model"]) == ("my kernel.py", "standard")
    counts = {"pass": 1, "fail": 3, "error": 1, "unsupported": 1, "inconclusive": 0, "known": 0}
    assert report["summary"] == counts
    names = ["plain", "tail", "tail2", sample.name, "crash", "last"]
    assert [case["id"] for case in report["cases"]] == [f"s/{name}" for name in names]
    plain, tail, _, _, crash, last = report["cases"]
    assert plain["meets"][:2] == ["tight", "standard"] and plain["reason"] is None
    assert (tail["op"], tail["dtype"], tail["layout"]) == ("instance_norm", "float32", "NC4HW4")
    assert (tail["rule"], tail["meets"]) == ("derived", [])
    assert (tail["wrong_elements"], tail["elements"]) == (3 * 15, 2 * 19 * 15)
    assert tail["max_abs_error"] == pytest.approx(0.5, abs=1e-5)
    worst = tail["worst"]
    n, c, h, w = (worst["index"][axis] for axis in "NCHW")
    assert (n, c // 4) == (1, 4)
    assert worst["offset"] == (((n * 5 + c // 4) * 3 + h) * 5 + w) * 4 + c % 4
    error = abs(worst["actual"] - worst["expected"])
    assert tail["max_ratio"] == tail["derived_ratio"] == pytest.approx(error / worst["allowed"])
    for case in crash, last:
        assert case["max_ratio"] is case["derived_ratio"] is case["worst"] is None
        assert sample.markup in case["reason"]
    assert {"op", "code", "message", "fix", "cases"} <= set(report["findings"][0])


def test_json_hides_no_failure_of_a_later_implementation(pair):
    report = strict(pair.read("r.json"))
    assert (report["summary"]["pass"], report["summary"]["fail"]) == (7, 3)
    assert report["exit_status"] == 1
    owners = [case["implementation"] for case in report["cases"]]
    assert owners == ["numpy"] * 6 + ["my kernel.py"] * 6
    sides = [(side["name"], side["exit_status"]) for side in report["implementations"]]
    assert sides == [("numpy", 0), ("my kernel.py", 1)]
    assert {finding["implementation"] for finding in report["findings"]} == {"my kernel.py"}


def test_json_spells_out_what_is_not_finite(folder):
    folder.write("s.yaml", ONE_CASE)
    folder.write("k.py", "def layer_norm(x, epsilon): return x * 0 - float('inf')")
    folder.run("verify", "s.yaml", "--impl", "k.py", "--json", "r.json", status=1)
    (case,) = strict((folder.path / "r.json").read_text())["cases"]
    assert (case["max_ratio"], case["worst"]["actual"]) == ("inf", "-inf")


def test_junit(sample):
    root = ElementTree.parse(sample.folder.path / "r.xml").getroot()
    totals = {"tests": "6", "failures": "3", "errors": "1", "skipped": "1"}
    assert totals.items() <= root[0].attrib.items()
    # Jenkins's xUnit schema allows no other attributes at the root.
    allowed = ("tests", "failures", "errors", "time")
    assert root.attrib == {"name": "normcheck", **{name: root[0].get(name) for name in allowed}}
    tests = list(root.iter("testcase"))
    times = [float(test.get("time")) for test in tests]
    assert 0 < float(root.get("time")) == pytest.approx(sum(times), abs=0.004)
    outcomes = [[child.tag for child in test] for test in tests]
    assert outcomes == [[], ["failure"], ["failure"], ["failure"], ["error"], ["skipped"]]
    assert tests[3].get("name") == f"s/{sample.markup}\\x1b[2J\\nend"
    assert "y at N=1" in tests[2][0].get("message")
    assert tests[2][0].text.endswith("normcheck verify s.yaml --impl 'my kernel.py' -k s/tail2")
    assert f"{sample.markup}\\x1b[2J\nend" in tests[4][0].text
    assert sample.markup in tests[5][0].get("message")


def test_junit_keeps_the_last_output_out_of_an_errors_message(folder):
    folder.write("s.yaml", ONE_CASE)
    folder.write("k.py", "import os\ndef layer_norm(**given): print('so far'); os._exit(3)")
    folder.run("verify", "s.yaml", "--impl", "k.py", "--junit", "r.xml", status=1)
    error = ElementTree.parse(folder.path / "r.xml").find(".//error")
    assert error.get("message") == "exited with status 3"
    assert "last output:\nso far" in error.text


def test_junit_keeps_implementations_apart(pair):
    root = ElementTree.parse(pair.folder.path / "r.xml").getroot()
    assert [suite.get("failures") for suite in root] == ["0", "3"]
    assert len({(test.get("classname"), test.get("name")) for test in root.iter("testcase")}) == 12


@pytest.mark.parametrize("impl", [["--impl", "k.py"], []], ids=["unsupported", "refused"])
def test_no_report_of_a_run_that_checked_nothing_looks_green(folder, impl):
    folder.write("s.yaml", ONE_CASE)
    folder.write("k.py", "def layer_norm(x): raise NotImplementedError")
    files = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    report = folder.verify("s.yaml", *impl, *files, status=2)
    assert report["exit_status"] == 2 and report["problems"]
    assert int(ElementTree.parse(folder.path / "r.xml").getroot().get("errors")) > 0
    for name in "r.md", "r.html":
        assert "INCOMPLETE" in (folder.path / name).read_text(encoding="utf-8")


def test_markdown_has_the_table_and_keeps_names_as_text(sample):
    tokens = MarkdownIt().enable("table").parse(sample.read("r.md"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {
        "text",
        "strong_open",
        "strong_close",
        "html_inline",
    }
    assert {child.content for child in inline if child.type == "html_inline"} == {"<br>", "<!---->"}
    assert "html_block" not in {token.type for token in tokens}
    text = "".join(child.content for child in inline if child.type == "text")
    assert f"s/{sample.markup}\\x1b[2J\\nend" in text and f"ValueError: {sample.markup}" in text
    assert "FAILED: 3 failed, 1 ended in error, 1 passed, 1 unsupported" in text
    assert sum(token.type == "tr_open" for token in tokens) == 1 + 5
    commands = [token.content for token in tokens if token.info == "sh"]
    assert len(commands) == 4 and all(command in sample.stdout for command in commands)
