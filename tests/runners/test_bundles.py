"""`export`, a runner on files, and `verify --from`."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._runners import bundle
from normcheck._runners.target import Target

SPEC = """
op: rms_norm
shape: [3, 7]
cases:
  - {name: plain}
  - {name: half, dtype: float16}
  - {name: epsilon, attrs: {epsilon: 0.1}}
  - {name: unwritten, output_dtype: int8}
  - {name: lanes, layout: NC44, input_padding: poison}
"""
KERNELS = """
import os, numpy as np
def rms_norm(x, gamma):
    if x.dtype != np.float32 or x.ndim != 2: os.abort()
    return gamma * x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))
rms_norm.supports = {"dtype": ["float32"]}
"""


def answer(folder, *runner):
    subprocess.run([*runner, "cases.wire", "answers.wire"], cwd=folder, check=True)
    return folder / "answers.wire"


def export(bench, spec=SPEC):
    bundle.write_bundle(Path("bundle"), bench.cases(spec).values(), Target(), "", "")
    return bench.path / "bundle"


@pytest.fixture
def answers(bench, build):
    return answer(export(bench), build("probe.c"))


def test_python_kernels_answer_a_bundle_with_the_printed_command(folder):
    folder.write("spec.yaml", SPEC)
    kernels = folder.write("kernels.py", KERNELS)
    folder.write("normcheck.toml", 'impl = "kernels.py"\nimpl-option = ["tile=8"]')
    done = folder.run("export", "spec.yaml", "--out", "to lab", "--repeat", "2", status=0)
    command = done.stdout.splitlines()[-1].strip()
    assert command in (folder.path / "to lab" / "README.txt").read_text()
    answer(folder.path / "to lab", sys.executable, "worker.py", kernels)
    report = folder.verify(*shlex.split(command)[2:], "--allow-unsupported", status=0)
    assert [case["status"] for case in report["cases"]] == ["pass", *["unsupported"] * 4]
    folder.write("spec.yaml", SPEC + "seed: 1")
    assert "stale" in folder.run(*shlex.split(command)[1:], status=2).text


def test_a_c_runner_keeps_its_guards_on_files(bench, answers):
    outcomes = bench.run("", SPEC, answers_from=answers.parent)
    assert [outcome.status for outcome in outcomes.values()] == ["pass"] * 3 + ["fail"] * 2
    assert (outcomes["unwritten"].codes, outcomes["lanes"].codes) == (["unwritten"], ["padding"])
    assert bench.implementation.versions["probe"] == "1.2"


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        (SPEC + "seed: 1", {}, "stale: spec/plain"),
        (SPEC.replace("0.1", "0.2"), {}, "stale: spec/epsilon"),
        (SPEC, {"options": {"tile": "8"}}, "stale"),
        (SPEC + "  - {name: new}", {}, "no answer for spec/new"),
        (SPEC, {"repeat": 2}, "no answer for run 2 of spec/plain"),
    ],
    ids=["data", "attribute", "option", "case", "repeat"],
)
def test_answers_to_other_questions_are_refused(bench, answers, spec, settings, message):
    with pytest.raises(NormcheckError, match=message):
        bench.run("", spec, answers_from=answers, **settings)


def test_every_truncation_is_refused(answers):
    for length in reversed(range(answers.stat().st_size)):
        os.truncate(answers, length)
        channel = bundle.BundleChannel(answers, {})
        with pytest.raises(NormcheckError, match="truncated"):
            channel.start()
        channel.close(patient=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes() * 2), "a second run"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")), "line ends"),
        (lambda path: path.with_name("cases.wire").replace(path), "holds no answers"),
    ],
)
def test_other_files_are_refused(bench, answers, change, message):
    change(answers)
    with pytest.raises(NormcheckError, match=message):
        bench.run("", SPEC, answers_from=answers.parent)


def test_a_spelling_that_the_lone_worker_misreads_is_no_lack_of_support(bench):
    kernels = bench.path / bench.write("kernels.py", KERNELS.replace('["float32"]', '["fp32"]'))
    answers = answer(export(bench), sys.executable, "worker.py", kernels)
    with pytest.raises(NormcheckError, match="write 'float32' for 'fp32'"):
        bench.run("", SPEC, answers_from=answers)


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_runner_that_died_is_resumed_after_that_case(bench, build, language):
    spec = """
        op: rms_norm
        shape: [3, 7]
        cases:
          - {name: abort-first, shape: [3, 7, 1], attrs: {axes: C}}
          - {name: sound}
          - {name: abort-again, shape: [3, 7, 2], attrs: {axes: C}}
          - {name: last}
    """
    export(bench, spec)
    bench.write("kernels.py", KERNELS.replace("(x, gamma)", "(x, gamma, axes)"))
    worker = [sys.executable, "bundle/worker.py", "kernels.py"]
    command = [build("probe.c")] if language == "c" else worker
    command += ["bundle/cases.wire", "bundle/answers.wire"]
    for resume, case in (([], "abort-first"), (["--resume"], "abort-again")):
        assert subprocess.run(command + resume).returncode == -signal.SIGABRT
        with pytest.raises(NormcheckError, match=f"truncated in spec/{case}.*--resume"):
            bench.run("", spec, answers_from="bundle")
    subprocess.run([*command, "--resume"], check=True)
    outcomes = bench.run("", spec, answers_from="bundle")
    assert [outcome.status for outcome in outcomes.values()] == ["error", "pass", "error", "pass"]


def test_kernels_that_do_not_load_are_reported_on_both_sides(bench):
    kernels = bench.path / bench.write("kernels.py", "import no_such_library")
    with pytest.raises(subprocess.CalledProcessError):
        answer(export(bench), sys.executable, "worker.py", kernels)
    with pytest.raises(NormcheckError, match="no_such_library"):
        bench.run("", SPEC, answers_from="bundle")


def test_export_replaces_only_a_bundle(bench):
    first = (export(bench) / "cases.wire").read_bytes()
    assert (export(bench) / "cases.wire").read_bytes() == first
    bench.write("bundle/README.txt", "my notes")
    with pytest.raises(NormcheckError, match="not part of a bundle"):
        export(bench)
    assert Path("bundle/README.txt").read_text() == "my notes"


@pytest.fixture(params=["c", "python"])
def runner(request, bench, build):
    if request.param == "c":
        return [build("probe.c")]
    return [sys.executable, "worker.py", bench.path / bench.write("kernels.py", KERNELS)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["answers.wire", "cases.wire"], "would be overwritten"),
        (["cases.wire", "cases.wire"], "would be overwritten"),
        (["cases.wire", "README.txt", "--resume"], "would be overwritten"),
        (["cases.wire", "answers.wire", "--resume"], "leave out --resume"),
    ],
    ids=["swapped", "same", "other", "complete"],
)
def test_a_runner_spoils_no_file(bench, runner, arguments, message):
    folder = answer(export(bench), *runner).parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = subprocess.run([*runner, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_runner_replaces_earlier_answers_and_writes_to_a_pipe(bench, runner):
    folder = export(bench)
    subprocess.run([*runner, "cases.wire", "answers.wire", "--resume"], cwd=folder, check=True)
    first = (folder / "answers.wire").read_bytes()
    assert answer(folder, *runner).read_bytes() == first
    command = [*runner, "cases.wire", "/dev/stderr"]
    piped = subprocess.run(command, cwd=folder, capture_output=True, check=True).stderr
    assert piped.count(b"normcheck-wire") == first.count(b"normcheck-wire") > 5


def test_a_flipped_bit_in_an_output_is_damage_and_no_verdict(bench, runner):
    path = answer(export(bench), *runner)
    contents = bytearray(path.read_bytes())
    contents[contents.index(b"\n\n", contents.index(b"output y")) + 2] ^= 1  # one ulp
    path.write_bytes(contents)
    with pytest.raises(NormcheckError, match=r"damaged at spec/plain.*checksum"):
        bench.run("", SPEC, answers_from=path)


def test_the_checksum_leaves_out_row_gaps_and_holds_for_long_outputs(bench, build):
    spec = "{op: rms_norm, shape: [3, 4099], name: plain, matrix: {row_padding: [0, 5]}}"
    path = answer(export(bench, spec), build("probe.c"))
    assert path.read_bytes().count(b"\nadler32 ") >= 2
    outcomes = bench.run("", spec, answers_from=path)
    assert [outcome.status for outcome in outcomes.values()] == ["pass", "pass"]


def test_a_bundle_can_tell_a_fault_that_shows_only_in_place(bench):
    spec = "{op: l2_norm, shape: [3, 8], in_place: true}"
    source = "def l2_norm(x, out): out[...] = x * x; out[...] = x / out.sum(1)[:, None] ** 0.5"
    kernels = bench.path / bench.write("kernels.py", source)
    path = answer(export(bench, spec), sys.executable, "worker.py", kernels)
    assert bench.run("", spec, answers_from=path)["l2_norm"].codes == ["input-modified"]


def test_a_failed_export_leaves_no_cases(bench):
    Path("bundle/worker.py").mkdir(parents=True)
    with pytest.raises(NormcheckError, match=r"worker\.py"):
        export(bench)
    assert not Path("bundle/cases.wire").exists()
