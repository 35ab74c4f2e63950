"""`normcheck diff` as a user meets it."""

import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

from normcheck._arrays.damage import guarded, now_reading
from normcheck._arrays.hdf5_file import Hdf5File
from normcheck._core.errors import NormcheckError
from normcheck._diff import diff
from normcheck._diff.files import compare_files
from normcheck._diff.options import DiffOptions, FilePart


def test_a_file_that_is_compared_with_itself_is_said_to_be(files):
    files.write([1.0], [1.0]).b.unlink()
    files.b.symlink_to(files.a)
    assert (
        "SAME: 1 dataset equal; but A and B are one and the same file" in files.run(status=0).text
    )


def test_the_json_report(files):
    files.write(
        {"y": np.float32([1, 2.5, np.inf]), "same": [1], "old": 0, "nan": np.nan},
        {"y": np.float64([1, 2, np.inf]), "same": [1], "nan": 0.0},
    )
    report = files.json("--atol", "0.125", "--rtol", "0.0625", status=1)
    assert (report["format"], report["tolerance"]) == (1, {"atol": 0.125, "rtol": 0.0625})
    old, nan, y, same = report["datasets"]
    assert (old["status"], old["reason"], old["max_abs_error"]) == ("missing", "only in A", None)
    assert (nan["max_abs_error"], nan["worst"]["a"], nan["unmatched"]) == ("inf", "nan", 1)
    assert (same["name"], same["status"], same["worst"]) == ("/same", "equal", None)
    assert y["a"] == {"dtype": "float32", "shape": [3], "layout": ""}
    assert (y["elements"], y["over"], y["max_rel_error"], y["max_ratio"]) == (3, 1, 0.25, 2)
    assert y["non_finite"] == {"a": {"nan": 0, "inf": 1}, "b": {"nan": 0, "inf": 1}}
    assert y["worst"] == {
        "index": [1],
        "axes": None,
        "a": 2.5,
        "b": 2,
        "error": 0.5,
        "allowed": 0.25,
    }


def test_the_suggested_tolerance_can_be_pasted(files):
    files.write(np.float32([1.2345678, 3]), np.float16([1.2, 3]))
    text = files.run(status=1).text
    assert "float32 in A, float16 in B" in text
    suggestions = re.findall(r"(--\w+) (\S+)", text)
    assert [flag for flag, _ in suggestions] == ["--atol", "--rtol", "--ulp"]
    assert "SAME: 1 dataset within tolerance" in files.run(*suggestions[0], status=0).text
    for flag, value in suggestions:
        assert files.diff(**{flag[2:]: float(value)}).exit_status == 0
        assert files.diff(**{flag[2:]: float(value) * 0.99}).exit_status == 1


def test_a_thousand_datasets_fit_one_screen_with_the_worst_first(files):
    a = {f"model/layer{n}/y": [n, 0.0] for n in range(1000)}
    b = {f"model/layer{n}/y": [0.0] * (2 + (n < 9) * n) for n in range(800)}
    lines = files.write(a, b).run("--atol", "300", status=1).stdout.splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 80
    assert re.findall(r"layer(\d+)", "".join(lines))[:3] == ["799", "798", "797"]
    counts = (
        "200 datasets missing on one side, 8 datasets of another shape, "
        "499 datasets over tolerance, 292 datasets within tolerance"
    )
    assert counts in " ".join(" ".join(lines).split())


def test_names_and_values_stay_text(files):
    name = "[red]x[bold] <script>alert(1)<script> :smile: | \"'\x1b[31m\n"

    def side(value):
        def write(file):
            file.update({name: [1.0, value], f"{name}s": f"{name}{value}", f"{name}{value}": 0})
            file[b"caf\xe9"] = value

        return write

    done = files.write(side(1), side(2)).run("-v", "--html", "d.html", "--json", "d.json", status=1)
    assert "\x1b" not in done.stdout
    assert "[red]x[bold] <script>alert(1)<script> :smile: | \"'\\x1b[31m\\n" in done.stdout
    page = (files.folder.path / "d.html").read_text()
    assert (page.count("<script"), page.count("<svg") > 0, "\x1b" in page) == (1, True, False)
    assert "&lt;script&gt;alert(1)" in page


def test_nothing_to_compare(files):
    assert "nothing was compared" in files.write({}, {}).run(status=2).text


def test_an_input_is_never_overwritten(files):
    before = files.write(1, 1).b.read_bytes()
    assert "would be overwritten" in files.run("--json", "b.h5", status=2).text
    assert files.b.read_bytes() == before


def test_a_plain_comparison_loads_nothing_that_it_does_not_need(files):
    done = files.write([1.0], [1.0]).run(status=0, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "h5py" in loaded
    assert not loaded & {"yaml", "ml_dtypes", "normcheck._ops", "normcheck._spec"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "damaged: it is truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"x,y\n" * 99, "not an HDF5 file"),
        (lambda data: data[:-99] + bytes(9) + data[-90:], "damaged: cannot read '/x'"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(files, spoil, cause):
    def write(file):
        file.create_dataset("x", data=np.arange(9000.0), chunks=(9000,), compression="gzip")

    files.write(write, write).b.write_bytes(spoil(files.b.read_bytes()))
    with pytest.raises(NormcheckError, match=rf"b\.h5.*{cause}"):
        files.diff(atol=np.inf)


def write_endless_loop(files):
    data = bytearray(files.write(["ab", "cde"], ["ab", "cde"]).a.read_bytes())
    data[data.index(b"GCOL") + 24] ^= 0x80  # the length of the first string in the heap
    files.a.write_bytes(data)


def test_a_file_that_sends_hdf5_into_an_endless_loop(files):
    write_endless_loop(files)
    done = files.run(status=2, env={"NORMCHECK_MAX_STALL_SECONDS": "1"})
    assert "a.h5 is damaged" in done.text


def crash_while_reading(path):
    now_reading(path)
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGSEGV)


def test_a_crash_of_the_reader_is_damage():
    work = partial(crash_while_reading, "b.h5")
    cause = r"b\.h5 is damaged: HDF5 crashed on it \(SIGSEGV\)"
    with pytest.raises(NormcheckError, match=cause), guarded(work) as result:
        result()


def test_flipped_bytes_never_hang_or_raise_anything_else(files, monkeypatch):
    def write(file):
        file["g/x"] = np.arange(6, dtype="f4").reshape(1, 2, 3)
        file["g/x"].attrs["layout"] = "NWC"
        file.update(s=["ab"], r=np.ones(1, "i4,f8"), link=h5py.SoftLink("g/x"))

    monkeypatch.setenv("NORMCHECK_MAX_STALL_SECONDS", "0.3")
    sound = files.write(write, write).a.read_bytes()
    assert files.diff().exit_status == 0
    refused = 0
    for position in np.random.default_rng(0).choice(np.flatnonzero(list(sound)), 60):
        data = bytearray(sound)
        data[position] ^= 0x10
        files.a.write_bytes(data)
        try:
            with guarded(partial(diff, files.a, files.b)) as result:
                result()
        except NormcheckError as error:
            assert "a.h5" in str(error)
            refused += 1
    assert refused >= 15


@pytest.mark.skipif(sys.platform != "linux", reason="finds the children in /proc")
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_reader_that_is_stuck_ends_with_normcheck(files, stop, status):
    write_endless_loop(files)
    with subprocess.Popen(
        [sys.executable, "-m", "normcheck", "diff", files.a, files.b],
        env={**os.environ, "NORMCHECK_MAX_STALL_SECONDS": "60"},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children")
        while run.poll() is None and len(children.read_text().split()) < 2:
            time.sleep(0.05)
        time.sleep(1)
        run.send_signal(stop)
        # The pipe stays open for as long as any process holds it.
        assert (run.communicate(timeout=20)[1], run.returncode) == (b"", status)


@pytest.mark.parametrize("many", [True, False])
def test_two_processes_find_what_one_does(files, many):
    def side(step):
        def write(file):
            for number in range(300 if many else 1):
                values = np.resize(np.float32([1, number + 2]), 7 if many else 1 << 21)
                values[3::5] += step
                file.create_dataset(f"t{number}", data=values, chunks=(7 if many else 1 << 14,))
            file["t0"].attrs["first"] = file[f"t{number}"].attrs["last"] = step

        return write

    files.write(side(0), side(1))
    options = DiffOptions(attrs=True, include=("t*0", "t*1", "t*2", "first", "last"))
    both = (FilePart(files.a), FilePart(files.b), options)
    alone, shared = (compare_files(*both, may_fork=forks) for forks in (False, True))
    assert (shared, len(alone.differences)) == (alone, 92 if many else 3)
    with Hdf5File(files.a) as file:
        assert file.survives_fork


def test_one_large_chunk_of_booleans_is_no_numbers_in_two_processes_either(files):
    def side(fill):
        return lambda file: file.create_dataset("x", data=fill(1 << 20, bool), chunks=(1 << 20,))

    files.write(side(np.zeros), side(np.ones))
    both = (FilePart(files.a), FilePart(files.b), DiffOptions())
    alone, shared = (compare_files(*both, may_fork=forks) for forks in (False, True))
    assert (shared, alone.entries[0].numeric) == (alone, False)


def test_nothing_is_needed_from_posix(files):
    hidden = ["fork", "killpg", "sched_getaffinity", "pread", "preadv"]
    script = f"""
        import os, signal, sys
        for name in {hidden}:
            delattr(os, name)
        del signal.setitimer
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
        from normcheck._cli import main
        main()
    """
    files.write(*({f"t{number}": step for number in range(200)} for step in (0, 1)))
    command = [sys.executable, files.folder.write("run.py", script), "diff", files.a, files.b]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "200 datasets over tolerance" in done.stdout) == (1, True), done.stderr


def test_a_pattern_that_takes_less_than_it_seems_gets_a_note(files):
    weights = {"bias": [1], "conv1.bias": [1], "conv1.weight": [1], "unbiased": [1]}
    files.write(weights, weights)
    for flag in ("--exclude", "--include"):
        assert f"{flag} 'bias' does not take /conv1.bias," in files.run(flag, "bias", status=0).text
    assert "/conv1.bias, /conv1.weight" in files.diff(exclude="conv1").notes[0]
    assert "'bais' left nothing out" in files.json("--exclude", "bais", status=0)["notes"][0]
    assert files.diff(exclude=["*.bias", "unbiased"]).notes == ()
    assert files.diff(exclude=["*.bias", "bias"]).notes == ()
