"""No file of another kind is replaced, and no report outlives the run that it tells of."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest

import normcheck
from normcheck import NormcheckError
from normcheck._cli.app import run
from normcheck._core.output_files import check_outputs, report_outputs

VERIFY = ["verify", "specs", "--impl", "kernels.py", "--in-process"]
REPORTS = {"json": "r.json", "junit": "r.xml", "markdown": "r.md", "html": "r.html"}
FLAGS = [f"--{name}={path}" for name, path in REPORTS.items()]


def status_of(*arguments):
    return run(list(map(str, arguments)))


def assert_refused(cause):
    report = json.loads(Path("r.json").read_text())
    assert (report["exit_status"], report["cases"]) == (2, []) and cause in report["problems"][0]
    assert cause in ElementTree.parse("r.xml").find(".//error").text
    assert all("INCOMPLETE" in Path(name).read_text() for name in ("r.md", "r.html"))


def test_a_report_replaces_only_its_own_kind(project):
    Path("r.json").touch()  # as mktemp leaves it
    assert status_of(*VERIFY, *FLAGS) == status_of(*VERIFY, *FLAGS) == 0
    others = {
        "package.json": '{"format": 1, "version": "1.0"}',
        "pom.xml": '<?xml version="1.0"?>\n<project><testsuite/></project>',
        "README.md": "# How we use normcheck: a guide",
        "index.html": "<!DOCTYPE html><title>Ours</title>",
    }
    files = [*(project.write(*other) for other in others.items()), *map(Path, REPORTS.values())]
    for name, own in REPORTS.items():
        for path in set(files) - {Path(own)}:
            with pytest.raises(NormcheckError, match=f"--{name}: .* would be overwritten"):
                check_outputs(report_outputs({name: path}))


def test_a_flag_that_lacks_its_file_does_not_take_a_spec(project):
    mine = project.write("specs/mine.yaml", "op: rms_norm\nshape: [2, 5]")
    done = project.run("verify", "--impl=numpy", "--json", mine, "specs/rms.yaml", status=2)
    assert "is not a JSON report" in done.text and mine.read_text().startswith("op:")


def test_hdf5_files_replace_only_their_own_kind(project):
    def verify(results):
        normcheck.verify("specs", impl="kernels.py", in_process=True, results=results)

    [golden] = normcheck.generate(out="kept")
    verify("results/rms.h5")
    with h5py.File("rms.h5", "w") as file:
        file["capture"] = [1, 2, 3]
    cut = project.write("cut/rms.h5", "")
    cut.write_bytes(Path("rms.h5").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in Path().rglob("*.h5")}
    for out in (".", "results", "cut"):
        with pytest.raises(NormcheckError, match="is not a golden file"):
            normcheck.generate(out=out)
    for results in ("rms.h5", golden):
        with pytest.raises(NormcheckError, match="is not a result file"):
            verify(results)
    assert status_of(*VERIFY, "--results", "results/rms.h5", "--op", "lrn") == 2
    assert {path: path.read_bytes() for path in before} == before
    verify("results/rms.h5")


def test_a_damaged_golden_file_cannot_be_proved_ours_and_stays(project):
    [golden] = normcheck.generate()
    whole = golden.read_bytes()
    for broken in (whole[:5], whole[:100], whole[:-1], b"version https://git-lfs.github.com/"):
        golden.write_bytes(broken)
        with pytest.raises(NormcheckError, match="delete the file"):
            normcheck.generate()
        assert golden.read_bytes() == broken


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        (["--tigth"], "", "--tigth"),
        (["--skip", "--require-all"], "", "--require-all would be taken"),
        (["--results", "kernels.py/x"], "", "not a writable folder"),
        (["--op", "lrn"], "", "no case is selected"),
        ([], "timout = 5", "timout"),
    ],
)
@pytest.mark.parametrize("named_in_the_file", [False, True])
def test_a_refused_run_replaces_earlier_reports(project, flags, config, cause, named_in_the_file):
    assert status_of(*VERIFY, *FLAGS) == 0
    keys = "".join(f'{name} = "{path}"\n' for name, path in REPORTS.items())
    project.write("normcheck.toml", keys * named_in_the_file + config)
    assert status_of(*VERIFY, *flags, *FLAGS * (not named_in_the_file)) == 2
    assert_refused(cause)


def test_a_killed_run_leaves_no_earlier_report(project):
    assert status_of(*VERIFY, *FLAGS) == 0
    project.write("k.py", "import os\ndef rms_norm(x, gamma, epsilon): os.kill(os.getpid(), 9)")
    project.run("verify", "specs", "--impl=k.py", "--in-process", *FLAGS, status=-signal.SIGKILL)
    assert not list(Path().glob("r.*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_strikes_in_a_finalizer_still_stops_the_run(project, stop):
    project.write(
        "k.py",
        f"""
        import signal, time, weakref
        def rms_norm(x, gamma, epsilon):
            weakref.finalize(set(), signal.raise_signal, {stop.value})
            for _ in range(300):
                time.sleep(0.01)
        """,
    )
    done = subprocess.run(
        [sys.executable, "-m", "normcheck", "verify", "specs", "--impl=k.py", "--in-process"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 128 + stop and "Traceback" not in done.stderr


def test_a_report_that_cannot_be_written_takes_the_verdict_out_of_the_others(project):
    done = subprocess.run(
        [sys.executable, "-m", "normcheck", *VERIFY, *FLAGS],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
    )
    assert done.returncode == 2
    assert_refused("cannot write r.html")


def test_a_refused_diff_leaves_no_earlier_report(project):
    [golden] = map(str, normcheck.generate())
    for wrong in (["missing.h5"], [golden, "--atol", "much"]):
        assert status_of("diff", golden, golden, "--json", "d.json") == 0
        assert status_of("diff", golden, *wrong, "--json", "d.json") == 2
        assert not Path("d.json").exists()


def test_the_summary_of_a_github_step_is_added_to(project, monkeypatch):
    summary = project.write("summary", "Built with gcc")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert status_of(*VERIFY, "--markdown", str(summary)) == 0
    assert summary.read_text().startswith("Built with gcc\n\n## normcheck: kernels.py on specs/")


def test_known_failures_can_go_to_a_pipe(project):
    flags = ["--impl", "kernels.py:wrong_tail", "--write-known-failures", "/dev/stdout"]
    assert '[dtype=float16,C=9]" = {' in project.run(*VERIFY, *flags, status=1).stdout


def test_a_new_bundle_has_no_answers_and_loses_none(project):
    export = ["export", "specs", "--out", "b"]
    answer = [sys.executable, "b/worker.py", "kernels.py", "b/cases.wire", "b/answers.wire"]
    assert status_of(*export) == 0
    subprocess.run(answer, check=True)
    answers = Path("b/answers.wire").read_bytes()
    assert status_of("verify", "specs", "--from", "b") == status_of(*export) == 0
    assert status_of("verify", "specs", "--from", "b") == 2
    Path("b/answers.wire").write_bytes(answers[:-1])
    assert status_of(*export) == 0
    kept = [path.read_bytes() for path in sorted(Path("b").glob("answers*"))]
    assert kept == [answers, answers[:-1]]


def test_a_flag_before_its_command_leaves_no_green_report(project):
    project.run("verify", "specs", "--impl=kernels.py", "--junit=old.xml", status=0)
    project.run("--junit=old.xml", "verify", "specs", "--impl=kernels.py", status=2)
    assert "<error" in (project.path / "old.xml").read_text()


def test_a_flag_that_is_given_twice_is_noted(project):
    done = project.run("verify", "specs", "--impl=kernels.py", "--seed=1", "--seed=2", "-v", "-v")
    assert done.stderr == "Note: --seed is given twice; the last counts.\n"


def test_answers_that_no_target_asks_for_are_noted(project):
    project.write("more.yaml", "{op: rms_norm, shape: [2, 5]}")
    project.run("export", "specs", "more.yaml", status=0)
    files = ["bundle/worker.py", "kernels.py", "bundle/cases.wire", "bundle/answers.wire"]
    subprocess.run([sys.executable, *files], check=True)
    assert "the answers to more/rms_norm." in project.run("verify", "specs", "--from=bundle").text


@pytest.mark.parametrize("name", REPORTS)
def test_an_edited_report_stays(project, name):
    assert status_of(*VERIFY, *FLAGS) == 0
    path = Path(REPORTS[name])
    whole = path.read_bytes()
    for edited in (whole + b"mine", whole.replace(b"rms_norm", b"RMS_NORM", 1), whole[:-1]):
        path.write_bytes(edited)
        assert status_of(*VERIFY, *FLAGS) == 2 and path.read_bytes() == edited


def test_a_foreign_file_stays_however_like_ours_it_is(project):
    alike = {
        "json": '{"job": "nightly", "steps": [{"exit_status": 0}]}',
        "junit": '<?xml version="1.0"?>\n<testsuites name="pytest"/>',
        "markdown": "## normcheck: what we learnt",
        "html": "<!DOCTYPE html><title>normcheck: our notes</title>",
    }
    for name, text in alike.items():
        theirs = project.write("theirs", text)
        assert status_of(*VERIFY, f"--{name}=theirs") == 2 and theirs.read_text() == text


def test_a_file_that_appears_during_the_run_stays(project):
    project.write("k.py", "def rms_norm(x, gamma, epsilon):\n  open('r', 'w').write('mine')")
    for flag in ("--json=r", "--results=r"):
        project.run("verify", "specs", "--impl=k.py", flag, status=2)
        assert Path("r").read_text() == "mine"
        Path("r").unlink()


CASE = "rms/rms_norm[dtype=float32,C=4]"


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file[CASE]["allowed.y"].write_direct(file[CASE]["allowed.y"][()] * 2),
        lambda file: file[CASE].create_dataset("mine", data=[1]),
        lambda file: file[CASE]["allowed.y"].attrs.create("note", "mine"),
        lambda file: file.attrs.create("note", "mine"),
        lambda file: file.update(alias=h5py.SoftLink(CASE)),
    ],
)
def test_an_edited_golden_or_result_file_stays(project, edit):
    commands = {"golden/rms.h5": ["generate"], "r.h5": [*VERIFY, "--results=r.h5"]}
    for name, command in commands.items():
        assert status_of(*command) == 0
        with h5py.File(name, "r+") as file:
            edit(file)
        edited = Path(name).read_bytes()
        assert status_of(*command) == 2 and Path(name).read_bytes() == edited


@pytest.mark.parametrize("form", ["wire", "c"])
def test_an_edited_file_of_an_export_stays_with_all_the_others(project, form):
    export = ["export", "specs", f"--format={form}"]
    assert status_of(*export) == status_of(*export) == 0
    for path in list(Path("bundle").iterdir()):
        whole = path.read_bytes()
        path.write_bytes(whole[:20] + b"mine" + whole[20:])
        before = {file: file.read_bytes() for file in Path("bundle").iterdir()}
        assert status_of(*export, "--dtype=float16") == 2
        assert {file: file.read_bytes() for file in Path("bundle").iterdir()} == before
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("words", "config"),
    [
        (VERIFY, 'json = "r.json"\ntimeout = = 5'),
        (VERIFY, 'json = "r.json'),
        (VERIFY, 'jsno = "r.json"'),
        ([*VERIFY, "--jsno", "r.json"], ""),
        ([*VERIFY, "--jsno=r.json"], ""),
        (["verfy", "--json", "r.json"], ""),
        (["verfy"], 'json = "r.json"'),
    ],
)
def test_a_slip_in_the_place_that_names_a_report_leaves_no_green_one(project, words, config):
    assert status_of(*VERIFY, "--json=r.json") == 0
    project.write("normcheck.toml", config)
    project.run(*words, status=2)
    assert json.loads(Path("r.json").read_text())["exit_status"] == 2


def test_a_rewritten_report_keeps_its_mode(project):
    assert status_of(*VERIFY, "--json=r.json") == 0
    Path("r.json").chmod(0o640)
    for flags, status in (([], 0), (["--op=lrn"], 2), (["--tigth"], 2)):
        assert status_of(*VERIFY, "--json=r.json", *flags) == status
        assert Path("r.json").stat().st_mode & 0o777 == 0o640
