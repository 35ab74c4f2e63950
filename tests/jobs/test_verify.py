"""The exit status, rule by rule, and what a run writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest

import normcheck
from normcheck import NormcheckError


def verify(*targets, impl="kernels.py", **options):
    return normcheck.verify(*targets, impl=impl, in_process=True, **options)


def statuses(report):
    return {status: number for status, number in report.summary.items() if number}


def test_generate_and_verify_in_an_empty_folder(folder):
    assert "paddle_lite_batch_norm.h5: 324 cases" in folder.run("generate", status=0).text
    done = folder.run("verify", status=0)
    first, *_ = done.stdout.splitlines()
    assert "golden" in first and "numpy" in first
    assert "self-test" in done.text.rpartition("PASSED")[2]


@pytest.mark.parametrize(
    ("impl", "options", "expected", "status"),
    [
        ("", {}, {"pass": 6}, 0),
        (":wrong_tail", {}, {"pass": 4, "fail": 2}, 1),
        (":raises", {}, {"pass": 4, "error": 2}, 1),
        (":no_half", {}, {"pass": 3, "unsupported": 3}, 2),
        (":no_half", {"allow_unsupported": True}, {"pass": 3, "unsupported": 3}, 0),
        (":no_half", {"dtype": "float32"}, {"pass": 3}, 0),
        (":no_half", {"require_all": True}, {"pass": 3, "fail": 3}, 1),
        (":nothing", {"allow_unsupported": True}, {"unsupported": 6}, 2),
        ("", {"op": ["rms_norm", "lrn"]}, {"pass": 6}, 2),
    ],
)
def test_exit_status(project, impl, options, expected, status):
    report = verify("specs", impl=f"kernels.py{impl}", **options)
    assert (statuses(report), report.exit_status) == (expected, status)
    assert bool(report.problems) == (status == 2)


def test_an_op_that_never_ran(project):
    project.write("specs/l2.yaml", "op: l2_norm\nshape: [3]")
    assert verify("specs", allow_unsupported=True).exit_status == 0
    [problem] = verify("specs", allow_unsupported=True, op=["l2_norm", "rms_norm"]).problems
    assert "l2_norm was named by --op" in problem
    source = Path("kernels.py").read_text()
    project.write("more.py", source + "\ndef l2_norm(x): raise NotImplementedError\n")
    [problem] = verify("specs", impl="more.py", allow_unsupported=True).problems
    assert "l2_norm has a function" in problem


def test_inconclusive_is_no_pass(project):
    project.write("flat.yaml", "op: mean_stddev_norm\nshape: [2, 64]\ninputs: {x: {constant: 1e6}}")
    report = verify("flat.yaml", impl="numpy")
    assert (statuses(report), report.exit_status) == ({"inconclusive": 1}, 2)


def test_only_shipped_cases_default_to_numpy(project, repository):
    with pytest.raises(NormcheckError, match="no implementation is named"):
        verify("specs", impl=None)
    copy = Path(shutil.copy(repository / "specs/tflite_mean_stddev.yaml", "copy.yaml"))
    assert "self-test" in verify(copy, impl=None).notes[-1]
    with pytest.raises(NormcheckError, match="no implementation is named"):
        verify(copy, impl="")
    copy.write_text(copy.read_text() + "# mine now\n")
    with pytest.raises(NormcheckError, match="no implementation is named"):
        verify(copy, impl=None)


def test_meeting_only_upstream_points_to_the_standard_suite(project):
    project.write(
        "mine.py", "from normcheck._runners.numpy_kernels import mean_stddev_norm, rms_norm"
    )
    options = {"suite": "upstream", "impl": "mine.py", "k": ["tflite", "armnn", "rms/"]}
    report = verify(**options)
    assert report.exit_status == 0 and report.summary["unsupported"] > 0
    assert "--suite standard" in report.notes[-1]
    assert verify("specs", **options).notes == ()


def test_a_model_applies_to_an_existing_golden_file(project):
    project.write("specs/rms.yaml", "op: rms_norm\nshape: [3, 512]")
    project.write(
        "rough.py",
        """
        from kernels import rms_norm as sound
        def rms_norm(x, gamma, epsilon):
            return sound(x, gamma, epsilon) * x.dtype.type(1 + 2**-10)
        """,
    )
    normcheck.generate()
    assert statuses(verify(impl="rough.py")) == {"fail": 1}
    assert statuses(verify(impl="rough.py", allow="approximate-rsqrt")) == {"pass": 1}
    assert verify(tight=True).cases[0].max_ratio > verify().cases[0].max_ratio


def test_a_shard_judges_an_op_by_all_its_cases(project):
    """The one shard that gets only unsupported cases of l2_norm is not to blame."""
    project.write("specs/l2.yaml", "op: l2_norm\nshape: [3]\nmatrix: {dtype: [f32, f16]}")
    source = Path("kernels.py").read_text() + "def l2_norm(x): return x / np.linalg.norm(x)\n"
    project.write("some.py", source + "l2_norm.supports = {'dtype': ['float32']}")
    project.write("none.py", source + "l2_norm.supports = {'dtype': ['float64']}")
    l2_statuses = []
    for shard in ("1/4", "2/4", "3/4", "4/4"):
        flags = ["specs", "--shard", shard, "--allow-unsupported", "--in-process"]
        report = project.verify(*flags, "--impl", "some.py", status=0)
        l2_statuses.append([c["status"] for c in report["cases"] if c["op"] == "l2_norm"])
        if l2_statuses[-1] == ["unsupported"]:
            break
    assert l2_statuses[-1] == ["unsupported"]
    assert (
        "l2_norm has a function" in project.run("verify", *flags, "--impl=none.py", status=2).text
    )


def test_every_report_is_written_and_the_rerun_command_works(project):
    flags = [
        "--junit",
        "out/j.xml",
        "--markdown",
        "out/s.md",
        "--html",
        "out/p.html",
        "--results",
        "out/r.h5",
    ]
    impl = ["--impl", "kernels.py:wrong_tail", "--seed", "3"]
    report = project.verify("specs", *impl, *flags, status=1)
    assert [case["status"] for case in report["cases"]] == ["pass", "pass", "fail"] * 2
    failures = list(ElementTree.parse("out/j.xml").iter("failure"))
    assert len(failures) == 2
    assert "C=9" in Path("out/s.md").read_text() and "<svg" in Path("out/p.html").read_text()
    with h5py.File("out/r.h5") as file:
        assert list(file[".normcheck/cases"]["status"]) == [b"pass", b"pass", b"fail"] * 2
    rerun = failures[0].text.splitlines()[-1]
    again = subprocess.run(f"{sys.executable} -m {rerun} --json one.json", shell=True)
    assert again.returncode == 1
    assert json.loads(Path("one.json").read_text())["cases"] == [report["cases"][2]]


@pytest.mark.parametrize("victim", ["golden/rms.h5", "specs/rms.yaml", "kernels.py"])
def test_an_input_is_no_output(project, victim):
    normcheck.generate()
    before = Path(victim).read_bytes()
    with pytest.raises(NormcheckError, match="also an input"):
        verify(results=victim)
    assert Path(victim).read_bytes() == before


def test_a_result_file_keeps_misfits_and_errors(project):
    project.write(
        "odd.py",
        """
        import numpy as np
        def rms_norm(x, gamma):
            return {4: np.arange(5), 8: x[:0]}[x.shape[-1]]
        """,
    )
    verify("specs", impl="odd.py", dtype="f32", results="r.h5")
    with h5py.File("r.h5") as file:
        assert list(file[".normcheck/cases"]["status"]) == [b"fail", b"fail", b"error"]
        assert file["rms/rms_norm[dtype=float32,C=4]/y"][()].tolist() == [0, 1, 2, 3, 4]
        assert file["rms/rms_norm[dtype=float32,C=8]/y"].shape == (0, 8)
        assert list(file["rms/rms_norm[dtype=float32,C=9]"]) == []
    with pytest.raises(NormcheckError, match="is a result file"):
        verify("r.h5")


def test_side_by_side(project):
    impls = ["--impl", "numpy", "--impl", "kernels.py:wrong_tail"]
    first, *_ = project.run("verify", "specs", *impls, status=1).stdout.splitlines()
    assert "numpy" in first and "kernels.py:wrong_tail" in first
    done = project.run("verify", "specs", *impls, "--results", "r.h5", status=2)
    assert "once for each --impl" in done.text


def test_adopting_with_known_failures(project):
    run = ["specs", "--impl", "kernels.py:wrong_tail", "--known-failures", "known.toml"]
    project.write("known.toml", '# ours\n"rms/*float16,C=9]" = "ticket 7"\n')
    project.run("verify", *run, "--write-known-failures", "known.toml", status=1)
    text = Path("known.toml").read_text()
    assert text.startswith('# ours\n"rms/*float16,C=9]" = "ticket 7"\n"rms/rms_norm[dtype=float32')
    assert text.count("\n") == 3

    report = verify("specs", impl="kernels.py:wrong_tail", known_failures="known.toml")
    assert (statuses(report), report.exit_status) == ({"pass": 4, "known": 2}, 0)
    assert (report.cases[5].reason, report.findings, report.notes) == ("ticket 7", (), ())

    [note] = verify("specs", known_failures="known.toml").notes
    assert "now pass: rms/rms_norm[dtype=float32,C=9], rms/rms_norm[dtype=float16,C=9]" in note


def test_known_failures_excuse_no_more_than_they_list(project):
    def run(text, **options):
        project.write("known.toml", text)
        return verify("specs", impl="kernels.py:raises", known_failures="known.toml", **options)

    assert statuses(run('"C=9" = "a part of an id"')) == {"pass": 4, "error": 2}
    assert run('"*" = "all"').exit_status == 0
    assert run('"*" = "all"', k="C=9").exit_status == 2
    for text, message in [('"*" = ""', "needs a reason"), ("rms/* # why", "not valid TOML")]:
        with pytest.raises(NormcheckError, match=message):
            run(text)


def test_a_known_failure_that_became_a_crash_says_so(project):
    project.write("known.toml", '"*C=9]" = "wrong tail"')
    report = verify("specs", impl="kernels.py:raises", known_failures="known.toml")
    assert report.cases[2].reason.startswith("wrong tail; now: KeyError: 'oops'")


def test_an_option_that_nothing_takes_is_pointed_out(project):
    [note] = verify("specs", impl_options={"path": "simd"}).notes
    assert note.startswith("--impl-option path=simd had no effect")
    assert verify("specs", impl="numpy", impl_options={"variance": "two-pass"}).notes == ()


def test_a_slow_case_is_named_while_it_runs_in_any_process(project):
    project.write("hangs.py", "import time\ndef rms_norm(x, gamma, epsilon): time.sleep(600)")
    script = "from normcheck._jobs import checker; checker.SLOW_SECONDS = 0.2\n"
    script += "from normcheck._cli import main; main()"
    command = [sys.executable, "-c", script, "verify", "specs", "--impl", "hangs.py", "-j", "2"]
    awaited = {f"rms/rms_norm[dtype=float32,C={size}]" for size in (4, 8)}
    with subprocess.Popen([*command, "--timeout", "20"], stderr=subprocess.PIPE, text=True) as run:
        while awaited and (line := run.stderr.readline()):
            awaited.discard(line.strip().removeprefix("Still waiting after 0.4 s for "))
        run.terminate()
    assert (awaited, run.returncode) == (set(), 143)


def test_results_stay_out_of_the_golden_folder(folder):
    done = folder.run("verify", "--suite", "upstream", "--results", "golden/r.h5", status=2)
    assert "would be taken for a golden file" in done.text
    assert not (folder.path / "golden").exists()
