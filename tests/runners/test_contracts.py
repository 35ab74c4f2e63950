"""Saved statistics, outputs written over inputs, and kernels that give only some outputs."""

import json
import sys

import numpy as np
import pytest

import normcheck

KERNELS = """
import numpy as np

def declared(function, **contract):
    vars(function).update(contract)
    return function

def moments(x, epsilon):
    wide = x.astype(np.float32)
    mean, var = wide.mean(-1, keepdims=True), wide.var(-1, keepdims=True)
    return wide, mean, var, 1 / np.sqrt(var + np.float32(epsilon))

def saving(save, **contract):
    def layer_norm(x, gamma, beta, epsilon):
        wide, mean, var, rstd = moments(x, epsilon)
        y = ((wide - mean) * rstd * gamma + beta).astype(x.dtype)
        return {"y": y, **save(mean, var, rstd)}
    return {"layer_norm": declared(layer_norm, **contract)}

def fused(rows=None, **contract):
    def add_rms_norm(x, residual, gamma, epsilon):
        total = x.astype(np.float32) + residual
        residual[:rows] = total[:rows]
        x[...] = total / np.sqrt((total * total).mean(-1, keepdims=True) + epsilon) * gamma
        return None if contract else {"y": x, "residual_out": residual}
    return {"add_rms_norm": declared(add_rms_norm, **contract)}

def backward(names, slope=1, **contract):
    def layer_norm_backward(x, dy, gamma, epsilon):
        wide, mean, _, rstd = moments(x, epsilon)
        xhat, g = (wide - mean) * rstd, dy.astype(np.float32) * gamma
        dx = g - g.mean(-1, keepdims=True) - slope * xhat * (g * xhat).mean(-1, keepdims=True)
        found = {"dx": rstd * dx, "dgamma": (dy * xhat).sum(0)}
        return {name: found[name].astype(x.dtype) for name in names}
    return {"layer_norm_backward": declared(layer_norm_backward, **contract)}

BOTH = {"y": "x", "residual_out": "residual"}
"""
ROWS = "shape: [5, 24]\nattrs: {epsilon: 0.01}\nmatrix: {dtype: [float32, float16]}\n"
FORWARD, FUSED, BACKWARD = (
    f"op: {op}\n{ROWS}" for op in ("layer_norm", "add_rms_norm", "layer_norm_backward")
)
SAVES = "saving(lambda mean, var, rstd: {'mean': mean, 'rstd': rstd})"


@pytest.fixture
def verify(folder, monkeypatch):
    monkeypatch.chdir(folder.path)

    def run(kernel, spec, target="spec.yaml", **settings):
        monkeypatch.delitem(sys.modules, "contracts", raising=False)
        folder.write("contracts.py", f"{KERNELS}kernel = {kernel}\n")
        folder.write("spec.yaml", spec)
        return normcheck.verify(target, impl="contracts.py:kernel", in_process=True, **settings)

    return run


@pytest.fixture
def verify_c(folder, build):
    def run(fault, spec=FUSED):
        impl = f"cmd:{build('contracts.c')}"
        return normcheck.verify(
            folder.write("s.yaml", spec), impl=impl, impl_options={"fault": fault}
        )

    return run


def statuses(report):
    return [case.status for case in report.cases]


def first_finding(report):
    assert report.exit_status == 1
    return report.findings[0]


@pytest.mark.parametrize("form", ["v", "v[:, 0]", "v.astype(np.float64)"])
def test_saved_statistics_pass_in_any_shape_of_their_size(verify, form):
    save = f"lambda m, _, r: dict(zip(['mean', 'rstd'], ({form} for v in (m, r))))"
    report = verify(f"saving({save})", FORWARD)
    assert statuses(report) == ["pass", "pass"]
    assert [case.elements for case in report.cases] == [5 * 24 + 2 * 5] * 2


def test_a_kernel_that_saves_nothing_is_judged_on_y_alone(verify):
    report = verify("saving(lambda *_: {})", FORWARD, require_all=True)
    assert [(c.status, c.elements, c.unjudged) for c in report.cases] == [("pass", 5 * 24, ())] * 2


@pytest.mark.parametrize(
    ("saved", "formula"),
    [
        ("{'rstd': var}", "rstd holds the variance"),
        ("{'rstd': 1 / rstd}", "rstd holds the standard deviation, not its reciprocal"),
        ("{'rstd': var**-0.5}", "the saved rstd lacks epsilon"),
        ("{'mean': mean * 24}", "mean holds the sum"),
        ("{'mean': rstd, 'rstd': mean}", "mean and rstd are swapped"),
    ],
)
def test_a_wrong_saved_statistic_is_named(verify, saved, formula):
    report = verify(f"saving(lambda mean, var, rstd: {saved})", FORWARD)
    assert statuses(report) == ["fail", "fail"] and first_finding(report).formula == formula


def test_a_statistic_that_is_declared_must_come(verify):
    report = verify("saving(lambda m, v, r: {'mean': m}, gives=['y', 'mean', 'rstd'])", FORWARD)
    assert {case.reason for case in report.cases} == {"output rstd is missing"}


def test_a_golden_file_judges_saved_statistics_and_diff_does_too(verify, folder):
    folder.write("spec.yaml", FORWARD)
    normcheck.generate("spec.yaml", out="golden")
    for kernel, status in ((SAVES, 0), (SAVES.replace(": rstd", ": rstd * 1.001"), 1)):
        assert verify(kernel, FORWARD, "golden", results="r.h5").exit_status == status
        assert normcheck.diff("golden/spec.h5", "r.h5").exit_status == status


def test_assert_correct_judges_saved_statistics():
    x = np.array([[1, 2, 3, 6], [0, 0, 4, 4]], np.float32)
    mean, rstd = np.float32([3, 2]), np.float32([3.5**-0.5, 0.5])
    y = (x - mean[:, None]) * rstd[:, None]
    normcheck.assert_correct("layer_norm", (y, mean, rstd), x=x, epsilon=0)
    with pytest.raises(AssertionError, match="rstd holds the standard deviation"):
        normcheck.assert_correct("layer_norm", (y, mean, 1 / rstd), x=x, epsilon=0)


def test_a_declared_kernel_may_write_over_its_inputs(verify):
    spec = FUSED.replace("matrix: {", "matrix: {in_place: [false, true], ")
    assert statuses(verify("fused(in_place=BOTH)", spec)) == ["pass"] * 4


def test_an_undeclared_one_fails_and_is_told_what_to_declare(verify):
    finding = first_finding(verify("fused()", FUSED))
    assert finding.code == "input-modified"
    assert 'add_rms_norm.in_place = {"y": "x", "residual_out": "residual"}' in finding.fix


def test_a_row_that_is_not_written_back_is_named(verify):
    finding = first_finding(verify("fused(rows=-1, in_place=BOTH)", FUSED))
    assert (finding.code, "still hold residual" in finding.message) == ("unwritten", True)


def test_a_case_that_cannot_be_done_in_place_is_unsupported(verify):
    spec = FUSED + "output_dtype: float32"
    report = verify("fused(in_place=BOTH)", spec)
    assert statuses(report) == ["pass", "unsupported"]
    assert report.cases[1].reason == "it writes y over x, which has another dtype here"


@pytest.mark.parametrize(
    ("contract", "message"),
    [
        ("in_place={'x': 'y'}", "names the input first"),
        ("in_place={'y': 'x', 'residual_out': 'x'}", "names x twice"),
        ("in_place=['x']", "must be a dict by output"),
        ("gives=['y', 'residual_ot']", "Did you mean 'residual_out'"),
        ("gives=['y'], in_place=BOTH", "which `gives` leaves out"),
    ],
)
def test_a_slip_in_a_declaration_ends_the_run(verify, contract, message):
    with pytest.raises(normcheck.NormcheckError, match=message):
        verify(f"fused({contract})", FUSED)


@pytest.mark.parametrize(
    ("names", "unjudged"), [(["dx"], ("dgamma", "dbeta")), (["dx", "dgamma"], ("dbeta",))]
)
def test_outputs_may_be_left_out_only_by_declaration(verify, names, unjudged):
    report = verify(f"backward({names}, gives={names})", BACKWARD)
    assert [(case.status, case.unjudged) for case in report.cases] == [("pass", unjudged)] * 2
    assert statuses(verify(f"backward({names})", BACKWARD)) == ["fail"] * 2
    report = verify(f"backward({names}, gives={names})", BACKWARD, require_all=True)
    assert statuses(report) == ["fail"] * 2


def test_what_is_given_is_still_diagnosed(verify):
    report = verify("backward(['dx'], slope=0, gives=['dx'])", BACKWARD)
    assert first_finding(report).formula == "dx lacks the term xhat * mean(g * xhat)"


def test_every_report_says_what_was_not_judged(folder):
    folder.write("k.py", f"{KERNELS}kernel = backward(['dx'], gives=['dx'])")
    files = {"--html": "r.html", "--markdown": "r.md", "--junit": "r.xml", "--json": "r.json"}
    flags = [word for pair in files.items() for word in pair]
    spec = folder.write("s.yaml", BACKWARD)
    done = folder.run("verify", spec, "--impl", "k.py:kernel", "--in-process", *flags, status=0)
    *pages, script = ((folder.path / name).read_text(encoding="utf-8") for name in files.values())
    for text in (done.text, *pages):
        assert "dgamma, dbeta of layer_norm_backward, which" in text.replace("\\", "")
    report = json.loads(script)
    assert [case["unjudged"] for case in report["cases"]] == [["dgamma", "dbeta"]] * 2
    [mistakes] = report["mistakes"]
    assert "dx lacks the factor rstd" in mistakes["ruled_out"]
    assert "dgamma sums dy * x" not in mistakes["ruled_out"]


def test_an_output_of_an_unknown_name_is_reported(verify):
    report = verify("saving(lambda mean, var, rstd: {'invstd': var})", FORWARD)
    assert [case.unknown for case in report.cases] == [("invstd",)] * 2


@pytest.mark.parametrize(
    ("fault", "elements", "unjudged"),
    [("none", 245, ()), ("no_gives", 240, ("rstd",)), ("y_alone", 120, ("residual_out",))],
)
def test_a_sound_c_kernel_is_judged_on_what_it_declares(verify_c, fault, elements, unjudged):
    report = verify_c(fault, FUSED + "row_padding: 3")
    assert {(c.status, c.elements, c.unjudged) for c in report.cases} == {
        ("pass", elements, unjudged)
    }


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("rms", "wrong-statistics", "rstd holds the RMS, not its reciprocal"),
        ("no_rstd", "unwritten", "rstd"),
        ("last_row", "unwritten", "still hold residual"),
        ("undeclared", "input-modified", 'nc_in_place(call, "residual_out", "residual");'),
        ("overrun", "out-of-bounds", "past the end of residual"),
        ("gap", "out-of-bounds", "between"),
    ],
)
def test_a_faulty_c_kernel_is_named(verify_c, fault, code, words):
    finding = first_finding(verify_c(fault, FUSED + "row_padding: 3"))
    assert finding.code == code and words in finding.message + finding.fix


def test_a_c_kernel_refuses_only_the_case_that_cannot_be_in_place(verify_c):
    spec = FUSED.replace("float32, float16", "float16, float32") + "output_dtype: float32"
    assert statuses(verify_c("none", spec)) == ["unsupported", "pass"]


def test_a_slip_in_nc_gives_ends_the_run(verify_c):
    with pytest.raises(normcheck.NormcheckError, match="Did you mean 'rstd'"):
        verify_c("typo")
