"""JSON keys and finding codes. The fixtures are never regenerated."""

import json
from collections import defaultdict

import h5py
import numpy as np
import pytest

TYPES = {dict: "object", list: "array", str: "string", bool: "bool", int: "int", float: "float"}
FAULTS = """
import numpy as np

def sound(x, epsilon, ddof=0):
    variance = x.var(-1, keepdims=True, ddof=ddof, dtype=np.float64)
    return ((x - x.mean(-1, keepdims=True)) / np.sqrt(variance + epsilon)).astype(x.dtype)

def epsilon(x, gamma, epsilon):
    return sound(x, 0) * gamma

def bessel(x, gamma, epsilon):
    return sound(x, epsilon, ddof=1) * gamma

def affine(x, gamma, epsilon):
    return sound(x, epsilon)

def unwritten(x, gamma, epsilon, out):
    out[1:] = (sound(x, epsilon) * gamma)[1:]

def input_modified(x, gamma, epsilon):
    y = sound(x, epsilon) * gamma
    x[0, 0] = 9
    return y

class Kernels:
    layer_norm = staticmethod(FAULT)
"""


def key_types(*documents):
    """The types found at each path, such as `.cases[].worst.offset`. Null says nothing."""
    found = defaultdict(set)

    def visit(path, value):
        if value is not None:
            found[path].add(TYPES[type(value)])
        if isinstance(value, dict):
            for key, child in value.items():
                visit(f"{path}.{key}", child)
        elif isinstance(value, list):
            for child in value:
                visit(f"{path}[]", child)

    for document in documents:
        visit("", document)
    return {path: " ".join(sorted(types)) for path, types in sorted(found.items())}


def verify_reports(project):
    """Between them, these have a value for every key."""
    project.write("known.toml", '"small/bare" = "no epsilon"')
    project.write("rows_only.py", "from kernels import rms_norm")
    flags = ("--known-failures", "known.toml", "--jobs", 1)
    return [
        project.verify("small.yaml", "--impl", "kernels.py:Faulty", *flags, status=1),
        project.verify("small.yaml", "--impl", "rows_only.py", *flags, status=2),
    ]


def test_verify_json(project, released):
    faulty, partial = verify_reports(project)
    then, now = released("verify_keys.json"), key_types(faulty, partial)
    assert {path: now.get(path) for path in then} == then
    assert (faulty["format"], faulty["exit_status"], partial["exit_status"]) == (1, 1, 2)
    assert {case["status"] for case in faulty["cases"]} == {"fail", "known"}
    assert {case["status"] for case in partial["cases"]} == {"pass", "unsupported"}
    nothing_compared = partial["cases"][-1]
    for key in ("rule", "max_abs_error", "max_ulp_error", "max_ratio", "derived_ratio", "worst"):
        assert nothing_compared[key] is None


def diff_reports(project):
    """Of two result files, and of two plain files."""
    for name, impl in (("sound.h5", "kernels.py"), ("faulty.h5", "kernels.py:Faulty")):
        project.run("verify", "small.yaml", "--impl", impl, "-k", "floats", "--results", name)
    with h5py.File("a.h5", "w") as a, h5py.File("b.h5", "w") as b:
        a["equal"], b["equal"] = [1.0], [1.0]
        a["within"], b["within"] = [1.0], [1.01]
        a["differs"], b["differs"] = [1.0], [np.nan]
        a["shape"], b["shape"] = [1.0], [1.0, 2.0]
        a["type"], b["type"] = [1.0], ["one"]
        a["missing"] = [1.0]
    project.run("diff", "sound.h5", "faulty.h5", "--json", "runs.json", status=1)
    flags = ("--atol", 0.1, "--rtol", 0.01, "--ulp", 1)
    project.run("diff", "a.h5", "b.h5", *flags, "--json", "plain.json", status=1)
    return [json.loads((project.path / f"{name}.json").read_text()) for name in ("runs", "plain")]


def test_diff_json(project, released):
    runs, plain = diff_reports(project)
    then, now = released("diff_keys.json"), key_types(runs, plain)
    assert {path: now.get(path) for path in then} == then
    assert (runs["format"], runs["rule"], runs["a"]["kind"]) == (1, "stored", "results")
    assert {(change["trend"], change["by"]) for change in runs["changes"]} == {("worse", "status")}
    assert (plain["rule"], plain["a"]["kind"], len(plain["datasets"])) == ("flags", "plain", 6)
    for entry in plain["datasets"]:
        assert entry["name"] == f"/{entry['status']}"
        assert entry["paired_with"] is None
    [differs] = (entry for entry in plain["datasets"] if entry["status"] == "differs")
    assert (differs["worst"]["b"], differs["max_abs_error"]) == ("nan", "inf")


@pytest.mark.parametrize("code", ["epsilon", "bessel", "affine", "unwritten", "input-modified"])
def test_a_fault_keeps_its_code(folder, code):
    folder.write("faults.py", FAULTS.replace("FAULT", code.replace("-", "_")))
    folder.write(
        "rows.yaml", "{op: layer_norm, shape: [4, 16], attrs: {eps: 0.01}, inputs: {beta: null}}"
    )
    report = folder.verify("rows.yaml", "--impl", "faults.py:Kernels", status=1)
    assert report["findings"][0]["code"] == code


def test_every_code_is_still_documented(repository, released):
    pages = [page.read_text(encoding="utf-8") for page in (repository / "docs").rglob("*.md")]
    text = "".join(page for page in pages if "finding" in page.lower())
    assert [code for code in released("codes.json") if f"`{code}`" not in text] == []
