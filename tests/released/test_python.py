"""The Python API, and what a Python kernel is given. The fixtures are never regenerated."""

import importlib.util
import inspect
import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import normcheck


def parameters(function):
    """Each parameter's kind, and its default if it has one, as JSON would hold them."""
    described = {
        name: [p.kind.name] if p.default is p.empty else [p.kind.name, p.default]
        for name, p in inspect.signature(function).parameters.items()
    }
    return json.loads(json.dumps(described, default=str))


def test_names():
    names = "assert_correct generate verify diff Report DiffReport NormcheckError __version__"
    assert set(names.split()) <= set(normcheck.__all__)
    assert all(hasattr(normcheck, name) for name in names.split())


def test_version(folder):
    assert normcheck.__version__ in folder.run("--version", status=0).stdout.split()


@pytest.mark.parametrize("name", ["assert_correct", "generate", "verify", "diff"])
def test_signatures(released, name):
    then, now = released("signatures.json")[name], parameters(getattr(normcheck, name))
    assert {key: now.get(key) for key in then} == then
    positional = [key for key, (kind, *_) in then.items() if "POSITIONAL" in kind]
    assert list(now)[: len(positional)] == positional
    for kind, *default in (now[key] for key in now if key not in then):
        assert default or kind.startswith("VAR_")


def test_assert_correct():
    x = np.array([[3, 4]], np.float32)
    assert normcheck.assert_correct("l2_norm", x / 5, x=x, axes="C", epsilon=1e-12) is None
    with pytest.raises(AssertionError):
        normcheck.assert_correct("l2_norm", x / 4, x=x)
    with pytest.raises(normcheck.NormcheckError):
        normcheck.assert_correct("rms_norm", x, x=x, gamma=np.ones(3, np.float32))


def test_generate_verify_and_diff(project):
    assert normcheck.generate("small.yaml", out="made") == [Path("made/small.h5")]
    report = normcheck.verify("made/small.h5", impl="kernels.py", results="run.h5")
    assert isinstance(report, normcheck.Report)
    assert (report.exit_status, report.summary["pass"], report.summary["fail"]) == (0, 8, 0)
    assert not report.findings and not report.problems
    assert normcheck.diff("run.h5", "made/small.h5").exit_status == 0
    with pytest.raises(normcheck.NormcheckError):
        normcheck.verify("absent.yaml", impl="numpy")


def test_report_of_a_failure(project):
    project.write("l2.yaml", "{op: l2_norm, shape: [1, 2], inputs: {x: {values: [0, 4]}}}")
    project.write(
        "halved.py",
        """
        def l2_norm(x):
            return x / 8

        def describe(options):
            return {"versions": {"mylib": options["version"]}, "device": "a board"}
        """,
    )
    report = normcheck.verify("l2.yaml", impl="halved.py", impl_options={"version": "1.4"})
    assert (report.exit_status, report.summary["fail"]) == (1, 1)
    ran = report.implementation
    assert (ran.name, ran.versions["mylib"], ran.device) == ("halved.py", "1.4", "a board")

    [result] = report.cases
    assert (result.case.id, result.status, result.max_abs_error) == ("l2/l2_norm", "fail", 0.5)
    assert isinstance(result.reason, str) and result.max_ulp_error >= 2**22
    worst = result.worst
    assert (worst.output, worst.index, worst.offset) == ("y", {"N": 0, "C": 1}, 1)
    assert (worst.actual, worst.expected) == (0.5, 1)
    assert result.max_ratio == result.derived_ratio == pytest.approx(0.5 / worst.allowed)

    finding = report.findings[0]
    assert (finding.op, list(finding.cases)) == ("l2_norm", ["l2/l2_norm"])
    assert all(isinstance(text, str) for text in (finding.code, finding.message, finding.fix))


def test_report_of_too_little_checked(project):
    project.write("known.toml", '"small/bare" = "no epsilon"')
    project.write("rows_only.py", "from kernels import rms_norm")
    report = normcheck.verify("small.yaml", impl="rows_only.py", known_failures="known.toml")
    assert (report.exit_status, report.cases[-1].status) == (2, "unsupported")
    for sentences in (report.problems, report.notes):
        assert sentences and all(isinstance(sentence, str) for sentence in sentences)


def test_diff_report(project):
    with h5py.File("a.h5", "w") as a, h5py.File("b.h5", "w") as b:
        a["x"], b["x"] = [1.0], [1.0]
        a["y"], b["y"] = [1.0, 2.5], [1.0, 2.0]
    report = normcheck.diff("a.h5", "b.h5", atol=0.25)
    assert isinstance(report, normcheck.DiffReport)
    assert (report.exit_status, report.rule, report.tolerance["atol"]) == (1, "flags", 0.25)
    assert (report.a.path, report.b.kind, report.summary["differs"]) == ("a.h5", "plain", 1)
    assert report.smallest_tolerance["atol"] == 0.5 and not report.problems and not report.changes
    assert [(e.name, e.verdict) for e in report.entries] == [("/y", "differs"), ("/x", "equal")]
    assert list(report.differences) == [report.entries[0]]
    figures = report.entries[0].figures
    assert (figures.elements, figures.over, figures.max_abs_error) == (2, 1, 0.5)
    assert normcheck.diff("a.h5", "b.h5", exclude="y").exit_status == 0


def test_keywords_of_a_kernel(folder):
    folder.write("l2.yaml", "{op: l2_norm, shape: [2, 3, 4], layout: NWC, attrs: {axes: C}}")
    folder.write(
        "named.py",
        """
        import numpy as np

        def l2_norm(x, axes, axis_names, shape, layout, output_layout, output_dtype, param_dtype,
                    quantization, row_padding, options, out, epsilon, epsilon_mode):
            assert (axes, axis_names, shape) == ((2,), "C", {"N": 2, "C": 4, "W": 3})
            assert (layout, output_layout, quantization, row_padding) == ("NWC", "NWC", None, 0)
            assert (output_dtype, param_dtype, options) == ("float32", "float32", {"key": "1"})
            assert (epsilon, epsilon_mode) == (1e-12, "max_norm")
            out[...] = x / np.linalg.norm(x, axis=axes, keepdims=True)

        l2_norm.supports = {
            "dtype": ["float32"], "output_dtype": ["float32"], "param_dtype": ["float32"],
            "layout": ["NWC"], "output_layout": ["NWC"], "rank": [3], "in_place": [False],
            "input_padding": ["zero"], "output_padding": ["ignore"], "epsilon_mode": ["max_norm"],
        }
        """,
    )
    folder.run("verify", "l2.yaml", "--impl", "named.py", "--impl-option", "key=1", status=0)


def test_the_module_of_backward_of_is_there():
    assert importlib.util.find_spec("normcheck.libraries.torch")


@pytest.mark.runtimes
def test_backward_of(folder):
    folder.write("rows.yaml", "{op: layer_norm_backward, shape: [3, 16]}")
    folder.write(
        "torch_kernels.py",
        """
        import torch.nn.functional as F

        from normcheck.libraries.torch import backward_of

        def layer_norm(x, gamma, beta, epsilon):
            return F.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)

        layer_norm.tensors = "torch"
        layer_norm_backward = backward_of(forward=layer_norm)
        """,
    )
    assert (
        folder.verify("rows.yaml", "--impl", "torch_kernels.py", status=0)["summary"]["pass"] == 1
    )
