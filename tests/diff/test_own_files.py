"""Golden and result files, as generate and verify write them."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest

import normcheck
from normcheck._core.errors import NormcheckError
from normcheck._store.writer import CaseWriter

SPEC = """
op: instance_norm
shape: [2, 5, 3, 4]
matrix: {layout: [NCHW, NHWC, NC4HW4, NC4HW4-compact]}
cases: [{name: plain}, {name: offset, inputs: {x: {normal: [3, 1]}}}]
"""
KERNELS = """
import numpy as np

class Kernel:
    def __init__(self, finish, dtype=np.float64):
        def instance_norm(x, gamma, beta, epsilon):
            wide = x.astype(dtype)
            centred = wide - wide.mean((2, 3), keepdims=True)
            y = centred / np.sqrt((centred**2).mean((2, 3), keepdims=True) + epsilon)
            return finish((y * gamma[:, None, None] + beta[:, None, None]).astype(x.dtype))
        self.instance_norm = instance_norm

def spoil(y):
    y[1, 4, 2, 3] += 0.5
    return y

sound = Kernel(lambda y: y)
spoilt = Kernel(spoil)
crashing = Kernel(lambda y: 1 / 0)
flat = Kernel(np.ravel)
double = Kernel(lambda y: y.astype(np.float64))
"""
PLAIN = "norm/plain[layout=NCHW]"


class Runs:
    """Result files of one spec, each made when it is first asked for."""

    def __init__(self, path):
        self.path = path
        (path / "norm.yaml").write_text(SPEC)
        (path / "kernels.py").write_text(KERNELS)
        normcheck.generate(path / "norm.yaml", out=path)
        self.golden = path / "norm.h5"

    def __call__(self, kernel="numpy", **options):
        file = self.path / ("-".join(map(str, [kernel, *options.values()])) + ".h5")
        impl = kernel if kernel == "numpy" else f"{self.path / 'kernels.py'}:{kernel}"
        if not file.exists():
            spec = self.path / "norm.yaml"
            normcheck.verify(spec, impl=impl, results=file, in_process=True, **options)
        return file


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("runs"))


def counts(report):
    return {verdict: number for verdict, number in report.summary.items() if number}


def golden_and_results(folder, spec):
    path = folder.write("s.yaml", spec)
    normcheck.generate(path, out=folder.path)
    report = normcheck.verify(path, impl="numpy", results=folder.path / "r.h5", in_process=True)
    assert report.summary["pass"] == len(report.cases)
    return folder.path / "s.h5", folder.path / "r.h5"


def test_a_golden_file_equals_its_repacked_copy(runs, tmp_path):
    copy = tmp_path / "copy.h5"
    if shutil.which("h5repack"):
        subprocess.run(["h5repack", "-f", "GZIP=1", runs.golden, copy], check=True)
    else:
        shutil.copy(runs.golden, copy)
    assert counts(normcheck.diff(runs.golden, copy, exact=True)) == {"equal": 8}


def test_a_passing_run_is_no_difference_from_its_golden_file(runs):
    for files in ((runs(), runs.golden), (runs.golden, runs())):
        report = normcheck.diff(*files)
        assert (report.exit_status, report.rule, counts(report)) == (0, "stored", {"within": 8})
    assert counts(normcheck.diff(runs(), runs.golden, atol=0)) == {"differs": 8}


@pytest.mark.parametrize(
    "spec",
    [
        "{op: layer_norm, shape: [3, 9], matrix: {dtype: [float16, bfloat16, float64]}}",
        "{op: layer_norm_backward, shape: [3, 9]}",
        "{op: l2_norm, shape: [3, 9], dtype: uint8, quantization: {y: {scale: 0.0078125}}}",
        "{op: rms_norm, shape: [3, 9], output_dtype: float8_e4m3fn}",
        "{op: batch_to_space_nd, shape: [4, 3, 2, 2], attrs: {block_shape: [2, 2]}}",
        "{op: batch_norm, shape: [2, 5, 3, 4], output_layout: NC4HW4}",
        "{op: layer_norm, shape: [3, 9], inputs: {x: {set: [{at: {N: 1, C: 0}, value: nan}]}}}",
        # The answer, 1.2e5, overflows.
        "{op: batch_norm, shape: [1, 9], dtype: float16, inputs: {mean: {constant: 0}, var: "
        "{constant: 1}, gamma: {constant: 2}, x: {values: [6e4, 1, 2, 3, 4, 5, 6, 7, 8]}}}",
    ],
)
def test_any_passing_run_is_no_difference(folder, spec):
    golden, results = golden_and_results(folder, spec)
    assert normcheck.diff(results, golden).exit_status == 0
    assert normcheck.diff(golden, results).exit_status == 0
    assert set(counts(normcheck.diff(results, results))) == {"equal"}


def test_a_literal_and_the_spec_s_tolerance_judge_as_in_verify(folder):
    spec = """
        op: l2_norm
        shape: [1, 2]
        inputs: {x: {values: [3, 4]}}
        expected: {y: {values: [0.61, 0.8]}}
        tolerance: {atol: 0.02}
    """
    golden, results = golden_and_results(folder, spec)
    (entry,) = normcheck.diff(results, golden).entries
    assert (entry.verdict, entry.figures.worst.b) == ("within", 0.61)
    assert entry.figures.max_ratio == pytest.approx(0.5, abs=1e-4)


def test_a_faulty_run_differs_where_the_fault_is(runs):
    report = normcheck.diff(runs("spoilt"), runs.golden, include=PLAIN)
    (entry,) = report.entries
    assert (entry.name, entry.verdict, entry.axes) == (f"{PLAIN}/y", "differs", "NCHW")
    assert (entry.figures.over, entry.figures.worst.index) == (1, (1, 4, 2, 3))


def test_two_runs_sum_their_allowed_errors_and_show_what_got_worse(runs):
    report = normcheck.diff(runs("sound"), runs("spoilt"))
    assert (report.exit_status, counts(report)) == (1, {"differs": 2, "unsupported": 6})
    with h5py.File(runs.golden) as file:
        allowed = file[PLAIN]["allowed.y"][1, 4, 2, 3]
    (entry,) = (entry for entry in report.entries if entry.name == f"{PLAIN}/y")
    assert entry.figures.worst.allowed == pytest.approx(2 * allowed, rel=1e-6)
    changes = [(c.trend, c.by, c.a.status, c.b.status) for c in report.changes]
    assert changes == [("worse", "status", "pass", "fail")] * 2
    assert {c.trend for c in normcheck.diff(runs("spoilt"), runs("sound")).changes} == {"better"}


def test_a_correctly_rounded_kernel_is_better_than_one_in_float32(runs):
    report = normcheck.diff(runs(), runs("sound"), include="*layout=NCHW]")
    assert report.exit_status == 0
    assert [(c.trend, c.by) for c in report.changes] == [("better", "max_ratio")] * 2


def test_a_wider_model_is_no_improvement(runs):
    assert normcheck.diff(runs(), runs(allow="half-statistics")).changes == ()


@pytest.mark.parametrize("layout", ["NHWC", "NC4HW4", "NC4HW4-compact"])
def test_runs_in_different_layouts_are_compared_in_logical_order(runs, layout):
    report = normcheck.diff(runs("spoilt", layout="NCHW"), runs(layout=layout))
    assert counts(report) == {"differs": 2}
    for entry in report.entries:
        assert (entry.figures.over, entry.figures.worst.index) == (1, (1, 4, 2, 3))
        assert entry.paired_with.endswith(f"[layout={layout}]")


def test_a_layout_that_only_one_run_has_is_a_difference(runs):
    assert counts(normcheck.diff(runs(layout="NCHW"), runs())) == {"equal": 2, "missing": 6}


@pytest.mark.parametrize(
    ("a", "b", "verdict", "reason"),
    [
        ("crashing", "crashing", "error", "ZeroDivisionError"),
        ("sound", "crashing", "error", "error in B"),
        ("flat", "sound", "shape", "A was returned in a wrong shape, [120]"),
        ("double", "sound", "status", "fail in A, pass in B"),
    ],
)
def test_cases_that_went_wrong(runs, a, b, verdict, reason):
    (entry,) = normcheck.diff(runs(a), runs(b), include=PLAIN).differences
    assert entry.verdict == verdict
    assert reason in entry.reason


def test_unsupported_cases(runs):
    report = normcheck.diff(runs("sound"), runs("sound"))
    assert (report.exit_status, counts(report)) == (0, {"equal": 2, "unsupported": 6})
    assert normcheck.diff(runs("sound"), runs("sound"), include="*NHWC*").exit_status == 2
    assert normcheck.diff(runs("sound"), runs()).summary["missing"] == 6


def test_unequal_inputs_are_refused(runs):
    for other in (runs(), runs.golden):
        with pytest.raises(NormcheckError, match=r"unequal inputs.* and 7 more"):
            normcheck.diff(runs(seed=7), other, atol=1e9)


def test_a_bound_that_means_nothing_is_no_pass(folder):
    spec = "{op: layer_norm, shape: [2, 64], inputs: {x: {normal: [1e7, 1]}}}"
    path, results = folder.write("s.yaml", spec), folder.path / "r.h5"
    normcheck.generate(path, out=folder.path)
    assert normcheck.verify(path, impl="numpy", results=results).summary["inconclusive"] == 1
    report = normcheck.diff(results, folder.path / "s.h5")
    assert (report.exit_status, counts(report)) == (2, {"inconclusive": 1})


@pytest.mark.parametrize("layout", ["NCHW", "NC4HW4"])
def test_a_plain_file_is_judged_by_the_bounds_of_an_own_one(runs, files, layout):
    name = f"norm/plain[layout={layout}]/y"
    with h5py.File(runs()) as file:
        y, attributes = file[name][()], dict(file[name].attrs)
    for own in (runs.golden, runs()):
        for values, verdict in ((np.nextafter(y, 9), "within"), (y + 0.01, "differs")):
            files.write(
                lambda f, v=values: f.create_dataset(name, data=v).attrs.update(attributes), 0
            )
            for both in ((files.a, own), (own, files.a)):
                assert counts(normcheck.diff(*both, include=name)) == {verdict: 1}
        assert normcheck.diff(files.a, own).summary["missing"] > 8


@pytest.mark.parametrize("tensor", ["x", "expected.y", "allowed.y"])
def test_a_changed_value_in_a_golden_file_is_damage(runs, files, tensor):
    files.write(0, 0)
    shutil.copy(runs.golden, files.a)
    with h5py.File(files.a, "r+") as file:
        file[PLAIN][tensor][0, 0, 0, 0] += 1
    for other in (files.a, runs.golden, files.b):
        with pytest.raises(NormcheckError, match=r"a\.h5 is damaged.*checksum"):
            normcheck.diff(files.a, other)


@pytest.mark.parametrize("part", [PLAIN, f"{PLAIN}/y"])
def test_damage_on_either_side_shows_when_parts_are_compared(runs, files, part):
    shutil.copy(runs(), files.a)
    with h5py.File(files.a, "r+") as file:
        y = file[PLAIN]["y"]
        y[0, 0, 0, 0] = np.nextafter(y[0, 0, 0, 0], np.float32(9))
    for a, b in ((files.a, runs()), (runs(), files.a)):
        with pytest.raises(NormcheckError, match=r"a\.h5 is damaged.*checksum"):
            normcheck.diff(f"{a}:/{part}", f"{b}:/{part}")


def test_a_part_has_the_allowed_errors_of_the_whole(runs):
    wide = runs("spoilt", allow="relaxed-math")
    for both in ((wide, runs()), (wide, runs.golden), (runs.golden, wide)):
        (whole,) = normcheck.diff(*both, include=PLAIN).entries
        (part,) = normcheck.diff(*(f"{file}:/{PLAIN}" for file in both), include="y").entries
        assert part.figures == whole.figures


def test_the_report_of_two_runs(runs, folder):
    arguments = [runs("sound"), runs("spoilt"), "--html", "d.html"]
    done = folder.run("diff", *arguments, status=1)
    for words in (
        "Worse in B: 2 cases",
        "pass -> fail",
        "at N=1 C=4 H=2 W=3",
        "6 cases unsupported",
    ):
        assert words in done.text
    assert "<svg" in (folder.path / "d.html").read_text()


def test_a_changed_status_is_a_difference_and_the_header_tells_why(folder):
    spec = folder.write("s.yaml", "{op: l2_norm, shape: [1, 2], inputs: {x: {values: [3, 4]}}}")
    kernel = """
        def l2_norm(x, options):
            y = x / x.dtype.type(5)
            if options.get("scratch") == "x":
                x.flags.writeable = True
                x[:] = 0
            return y
    """
    impl, a, b = folder.write("k.py", kernel), folder.path / "a.h5", folder.path / "b.h5"
    assert normcheck.verify(spec, impl=impl, results=a, tight=True).summary["pass"] == 1
    failed = normcheck.verify(spec, impl=impl, results=b, impl_options={"scratch": "x"})
    assert failed.summary["fail"] == 1
    text = folder.run("diff", "a.h5", "b.h5", status=1).text
    assert "k.py), with --tight B: b.h5" in text
    assert "k.py), with --impl-option scratch=x Tolerance:" in text
    assert "pass in A, fail in B" in text
    assert "DIFFERENT: 1 case with another status, 1 output equal" in text
    (entry,) = normcheck.diff(b, a, atol=1).differences
    assert (entry.name, entry.reason) == ("s/l2_norm", "fail in A, pass in B")
    same = normcheck.diff(b, b)
    assert (same.exit_status, same.a.apart, same.b.apart) == (0, (), ())


def test_an_op_that_is_only_inconclusive_is_no_pass_beside_another(folder):
    wide = "{op: layer_norm, shape: [2, 64], inputs: {x: {normal: [1e7, 1]}}}"
    specs = folder.write("wide.yaml", wide), folder.write("s.yaml", "{op: l2_norm, shape: [2, 4]}")
    zeros = """
        def layer_norm(x, gamma, beta, epsilon):
            return x * 0

        def l2_norm(x):
            return x / (x * x).sum(-1, keepdims=True) ** 0.5
    """
    kernel = folder.write("zeros.py", zeros)
    a, b = folder.path / "a.h5", folder.path / "b.h5"
    normcheck.verify(*specs, impl=kernel, results=a, in_process=True)
    normcheck.verify(*specs, impl="numpy", results=b, in_process=True)
    report = normcheck.diff(a, b)
    assert (report.exit_status, report.summary["inconclusive"], len(report.entries)) == (2, 1, 2)
    assert [problem.partition(":")[0] for problem in report.problems] == ["layer_norm"]
    assert normcheck.diff(a, b, include="s").exit_status == 0


@pytest.mark.parametrize("rows", [2, 1100])
def test_the_bound_of_an_older_revision_does_not_judge(files, monkeypatch, rows):
    spec = files.folder.write("s.yaml", f"{{op: l2_norm, shape: [{rows}, 1000]}}")
    write = CaseWriter.write

    def with_a_wide_bound(self, name, dtype, shape, box, values):
        write(self, name, dtype, shape, box, values + 1 if name == "allowed.y" else values)

    with monkeypatch.context() as older_release:
        older_release.setattr("normcheck._jobs.generate.REVISION", 1)
        older_release.setattr(CaseWriter, "write", with_a_wide_bound)
        [golden] = normcheck.generate(spec, out=files.folder.path)
    with h5py.File(golden) as file:
        y = file["s/l2_norm/expected.y"][()].astype(np.float32)
        assert file["s/l2_norm/allowed.y"][0, 0] >= 1
    files.write({"s/l2_norm/y": y}, 0)
    assert counts(normcheck.diff(files.a, golden, include="y")) == {"within": 1}
    y[-1, -1] += 0.01
    files.write({"s/l2_norm/y": y}, 0)
    (entry,) = normcheck.diff(files.a, golden, include="y").entries
    assert (entry.figures.over, entry.figures.worst.index) == (1, (rows - 1, 999))


def test_an_error_that_grows_within_its_bound_is_told_and_can_fail_the_comparison(folder):
    kernel = """
        def l2_norm(x, epsilon):
            wide = x.astype("f8")
            return (wide / (wide * wide).sum(-1, keepdims=True) ** 0.5 * %r).astype(x.dtype)
        """
    folder.write("s.yaml", "op: l2_norm\nshape: [4, 4096]")
    for name, gain in {"a": 1, "rounded": 1 + 1e-7, "drifting": 1 + 5e-6}.items():
        folder.write(f"{name}.py", kernel % gain)
        folder.run("verify", "s.yaml", f"--impl={name}.py", f"--results={name}.h5", status=0)
    assert (
        "SAME: 1 output within tolerance; but worse in B"
        in folder.run("diff", "a.h5", "drifting.h5").text
    )
    assert "WORSE" in folder.run("diff", "a.h5", "drifting.h5", "--fail-worse=4", status=1).text
    folder.run("diff", "a.h5", "drifting.h5", "--fail-worse=1000", status=0)
    folder.run("diff", "drifting.h5", "a.h5", "--fail-worse=4", status=0)
    folder.run("diff", "a.h5", "rounded.h5", "--fail-worse=1.1", status=0)
    files = folder.path / "a.h5", folder.path / "drifting.h5"
    assert [normcheck.diff(*files, fail_worse=x).exit_status for x in (None, 4)] == [0, 1]
