"""A write that does not finish leaves the old file whole."""

import fcntl
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import check_outputs, report_outputs, write_text
from normcheck._store.reader import CaseFile

SLOW = "op: instance_norm\nshape: [2, 64, 128, 128]\nmatrix: {N: [2, 3, 4]}"


def start_generate(folder, *arguments, **options):
    command = [sys.executable, "-m", "normcheck", "generate", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder.path, **pipes, **options)


def wait_for_half_a_file(golden, process):
    while not any(path.stat().st_size > 1e6 for path in golden.parent.glob(".*")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.mark.parametrize("room", [0.0, 0.3, 0.99])
def test_a_full_disk(folder, golden, room):
    before = golden.read_bytes()
    folder.write("tiny.yaml", "op: layer_norm\nshape: [2, 4]\nmatrix: {dtype: [f32, bf16]}")
    size = int(room * len(before))
    process = start_generate(
        folder,
        "tiny.yaml",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    _, message = process.communicate()
    assert process.returncode == 2
    assert message.startswith("error: cannot write golden/tiny.h5: File too large.")
    assert message.count("\n") == 1
    assert golden.read_bytes() == before
    assert list(golden.parent.iterdir()) == [golden]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_write(folder, golden, stop):
    before = golden.read_bytes()
    folder.write("tiny.yaml", SLOW)
    process = start_generate(
        folder, "tiny.yaml", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for_half_a_file(golden, process)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode not in (0, 1)
    assert golden.read_bytes() == before
    left = set(golden.parent.iterdir()) - {golden}
    assert len(left) == (stop == signal.SIGKILL)
    for path in left:
        with pytest.raises(NormcheckError):
            CaseFile(path)


def test_concurrent_writes(folder):
    folder.write("a.yaml", f"op: rms_norm\nshape: [2, 4]\nmatrix: {{C: {list(range(1, 99))}}}")
    processes = [start_generate(folder, "a.yaml") for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    assert [path.name for path in (folder.path / "golden").iterdir()] == ["a.h5"]
    with CaseFile(folder.path / "golden/a.h5") as file:
        assert [file.data(row).case.shape for row in file.rows] == [(2, c) for c in range(1, 99)]


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_text(link, "néw")
    assert link.is_symlink()
    assert (real.read_text("utf-8"), real.stat().st_mode & 0o777) == ("néw", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text(pipe, "report")
    assert os.read(reader, 99) == b"report" and pipe.is_fifo()
    os.close(reader)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_recognised_under_another_name(tmp_path, link):
    (tmp_path / "input").write_text("precious")
    link(tmp_path / "input", tmp_path / "alias")
    with pytest.raises(NormcheckError, match=r"--json: .* is also an input"):
        check_outputs(report_outputs({"json": tmp_path / "alias"}), [tmp_path / "input"])


def test_outputs_that_cannot_be(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NormcheckError, match="also the output of --json"):
        check_outputs(report_outputs({"json": tmp_path / "a", "junit": tmp_path / "b/../a"}))
    with pytest.raises(NormcheckError, match="is a folder"):
        check_outputs(report_outputs({"json": tmp_path}))
    with pytest.raises(NormcheckError, match="not a writable folder"):
        check_outputs(report_outputs({"json": tmp_path / "file/a"}))


def test_a_file_system_without_locks(folder, golden):
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    library = folder.path / "no_locks.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", folder.write("l.c", source), "-o", library], check=True
    )
    env = {"LD_PRELOAD": str(library)}
    plain = [sys.executable, "-c", f"import h5py; h5py.File({str(golden)!r})"]
    refused = subprocess.run(plain, env={**os.environ, **env}, capture_output=True, text=True)
    assert "unable to lock" in refused.stderr
    folder.run("verify", "--impl", "numpy", "--in-process", "--results", "r.h5", status=0, env=env)
    folder.run("diff", "r.h5", "r.h5", status=0, env=env)


def test_a_file_that_a_writer_has_locked_is_not_read(golden):
    with golden.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(NormcheckError, match="open for writing elsewhere"):
            CaseFile(golden)
