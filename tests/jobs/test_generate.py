import os
import select
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import normcheck
from normcheck import NormcheckError
from normcheck._core.limits import Limits
from normcheck._jobs.generate import plan_tasks, why_stale, write_golden_files

# Just above the size at which tensors are streamed. The boxes of batch_norm_backward cut across
# the rows of x, and it has offered inputs and outputs of other shapes.
LARGE = """
cases:
  - {name: a, op: instance_norm, shape: [2, 33, 128, 128], layout: NC4HW4}
  - {name: b, op: batch_norm_backward, shape: [3, 1400, 16, 16]}
"""


def test_check(project):
    assert (
        "golden/rms.h5 is stale: it is missing" in project.run("generate", "--check", status=2).text
    )
    assert not Path("golden").exists()
    normcheck.generate()
    project.run("generate", "--check", status=0)
    project.write("specs/rms.yaml", "op: rms_norm\nshape: [2]")
    [task] = plan_tasks([], [], Path("golden"), Limits())
    assert why_stale(task) == "specs/rms.yaml has changed"


def test_a_mistake_in_any_spec_writes_nothing(project):
    project.write("specs/z.yaml", "op: rms_norm\nshape: [0]")
    with pytest.raises(NormcheckError, match=r"z\.yaml:2"):
        normcheck.generate()
    assert not Path("golden").exists()


def test_a_contradicted_literal_keeps_the_old_file(project):
    spec = "op: l2_norm\nshape: [2]\ninputs: {x: {values: [3, 4]}}\nexpected: {y: {values: %s}}"
    project.write("a.yaml", spec % [0.6, 0.8])
    [golden] = normcheck.generate("a.yaml")
    before = golden.read_bytes()
    project.write("a.yaml", spec % [0.6, 0.9])
    with pytest.raises(NormcheckError, match=r"a\.yaml:4.*contradicts"):
        normcheck.generate("a.yaml")
    assert golden.read_bytes() == before and list(golden.parent.iterdir()) == [golden]


def test_a_file_that_a_spec_reads_is_no_output(project):
    with h5py.File("a.h5", "w") as file:
        file["x"] = np.float32([3, 4])
    project.write("a.yaml", "op: l2_norm\nshape: [2]\ninputs: {x: {file: a.h5}}")
    with pytest.raises(NormcheckError, match="also an input"):
        normcheck.generate("a.yaml", out=".")


def test_more_cores_give_the_same_bytes(project):
    project.write("specs/large.yaml", LARGE)
    files = {}
    for jobs in ("1", "3"):
        project.run("generate", "--jobs", jobs, status=0)
        flags = ["--impl", "numpy", "--results", "r.h5", "--jobs", jobs]
        report = project.verify(*flags, status=0)
        assert report["summary"]["pass"] == 8
        paths = ["golden/large.h5", "golden/rms.h5", "r.h5", "report.json"]
        files[jobs] = [Path(path).read_bytes() for path in paths]
    assert files["1"] == files["3"]

    with h5py.File("golden/large.h5", "r+") as file:
        case = file["large/a"]
        x = case["x"][1, 32].astype(float)
        y = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * case["gamma"][32] + case["beta"][32]
        np.testing.assert_allclose(case["expected.y"][1, 32], y, atol=1e-12)
        case["allowed.y"][1, 32, 127, 127] = 1
    with pytest.raises(NormcheckError, match=r"'large/a/allowed\.y' does not match its checksum"):
        normcheck.verify(impl="numpy", in_process=True)


def test_damage_that_a_helper_process_finds_ends_the_run(project):
    [golden] = normcheck.generate()
    with h5py.File(golden, "r+") as file:
        file["rms/rms_norm[dtype=float32,C=8]/x"][0, 0] = 5
    done = project.run("verify", "--impl", "kernels.py", "--jobs", "2", status=2)
    assert "is damaged" in done.text


def test_helpers_can_be_spawned_where_a_fork_is_unsafe(project):
    project.write(
        "threaded.py",
        """
        import threading, time, normcheck
        if __name__ == "__main__":
            threading.Thread(target=time.sleep, args=[99], daemon=True).start()
            normcheck.generate(jobs=2)
            print(normcheck.verify(impl="kernels.py", jobs=2).summary["pass"])
        """,
    )
    done = subprocess.run([sys.executable, "threaded.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6\n", "")


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_kernel_of_any_job_outlives_normcheck(folder, stop, status):
    source = """
        import time
        def l2_norm(x):
            with open("alive", "wb", 0) as alive:
                alive.write(b".")
                time.sleep(60)
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: l2_norm, shape: [3, 8], matrix: {C: [2, 3, 4]}}")
    os.mkfifo(folder.path / "alive")
    with (
        subprocess.Popen(
            [sys.executable, "-m", "normcheck", "verify", "s.yaml", "--impl", "k.py", "-j", "3"],
            cwd=folder.path,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as run,
        (folder.path / "alive").open("rb") as alive,
    ):
        assert alive.read(3) == b"..."
        run.send_signal(stop)
        assert (run.communicate(timeout=20)[1], run.returncode) == (b"", status)
        assert select.select([alive], [], [], 20)[0], "a kernel still holds the pipe"


def test_a_golden_file_is_left_alone_unless_its_contents_change(project, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("normcheck._store.writer.__version__", "0.0.1")
        [golden] = normcheck.generate()
    before = golden.read_bytes(), golden.stat().st_mtime_ns
    assert "Unchanged golden/rms.h5" in project.run("generate", status=0).text
    assert (golden.read_bytes(), golden.stat().st_mtime_ns) == before
    assert list(golden.parent.iterdir()) == [golden]
    project.write("specs/rms.yaml", Path("specs/rms.yaml").read_text() + "seed: 5\n")
    assert "Wrote golden/rms.h5" in project.run("generate", status=0).text
    project.run("generate", "--check", status=0)


@pytest.mark.parametrize(("version", "status"), [("0.0.1", 0), (normcheck.__version__, 2)])
def test_only_another_release_may_have_made_other_data(project, monkeypatch, version, status):
    with monkeypatch.context() as earlier:
        earlier.setattr("normcheck._store.writer.__version__", version)
        [task] = plan_tasks([], [], None, Limits())
        fewer = replace(task.spec, cases=task.spec.cases[:2])
        list(write_golden_files([replace(task, spec=fewer)], jobs=1))
    project.run("generate", "--check", status=status)
    project.write("specs/rms.yaml", "op: rms_norm\nshape: [2]")
    project.run("generate", "--check", status=2)
