"""Whatever a kernel does costs one case at most, and leaves nothing behind."""

import ast
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from normcheck._core.errors import NormcheckError
from normcheck._runners import worker

ROWS = "{op: l2_norm, shape: [3, 8]}"
L2 = "x / np.sqrt((x * x).sum(-1, keepdims=True))"


def by_width(*widths):
    return f"{{op: l2_norm, shape: [3, 8], matrix: {{C: {list(widths)}}}}}"


def has_ended(pid):
    for _ in range(1000):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return True
        time.sleep(0.01)
    return False


def test_each_way_to_die_costs_one_case(bench):
    source = f"""
        import ctypes, time
        def l2_norm(x):
            width = x.shape[1]
            print("at width", width)
            if width == 2: raise ValueError("no such tile")
            if width == 3: ctypes.string_at(0)
            if width == 4: os.abort()
            if width == 5: os._exit(0)
            if width == 6: sys.exit(0)
            if width == 7:
                if os.fork() == 0: time.sleep(600)
                os._exit(3)
            return {L2}
    """
    first, *dead, last = bench.python(source, by_width(8, 2, 3, 4, 5, 6, 7, 9)).values()
    assert (first.status, last.status) == ("pass", "pass")
    causes = [
        "ValueError: no such tile (kernels.py:8)",
        "killed by SIGSEGV",
        "killed by SIGABRT (Aborted) at kernels.py:10",
        "exited with status 0",
        "SystemExit",
        "exited with status 3",
    ]
    for width, (outcome, cause) in enumerate(zip(dead, causes, strict=True), 2):
        assert outcome.status == "error"
        assert cause in outcome.reason
        assert outcome.reason.endswith(f"last output:\nat width {width}")


def test_a_timeout_ends_the_kernel_and_its_children(bench):
    source = f"""
        import subprocess
        def l2_norm(x):
            if x.shape[1] == 2:
                child = subprocess.Popen(["sleep", "600"])
                print(os.getpid(), child.pid)
                child.wait()
            return {L2}
    """
    hung, after = bench.python(source, by_width(2, 8), timeout=1.5).values()
    assert (hung.status, after.status) == ("error", "pass")
    assert hung.reason.startswith("timed out after 1.5 s")
    assert all(has_ended(int(pid)) for pid in hung.reason.split()[-2:])


def test_importing_ml_dtypes_is_not_the_kernels_time(bench):
    """With a timeout the import comes before the case, even for a kernel that never uses it."""
    source = """
        def l2_norm(x, output_dtype): raise NotImplementedError("ml_dtypes" in sys.modules)
    """
    spec = "{op: l2_norm, shape: [3, 8], matrix: {output_dtype: [float32, bfloat16]}}"
    assert [o.reason for o in bench.python(source, spec, timeout=60).values()] == ["False", "True"]


def test_a_runner_out_of_reach_ends_itself(bench, build):
    """As one behind ssh must, when the end of the local command does not stop it."""
    detach = """
        import os, sys
        if os.fork():
            sys.exit(os.wait()[1])
        os.setsid()
        print(os.getpid(), file=sys.stderr, flush=True)
        os.execv(sys.argv[1], sys.argv[1:])
    """
    bench.write("detach.py", detach)
    spec = "{op: rms_norm, shape: [3, 7], cases: [{name: hang}]}"
    impl = f"cmd:{sys.executable} detach.py {build('probe.c')} 2>pid"
    assert bench.run(impl, spec, timeout=0.5)["hang"].reason.startswith("timed out")
    assert has_ended(int(Path("pid").read_text().split()[0]))


def test_a_crash_on_import_is_wrong_use(bench):
    with pytest.raises(NormcheckError, match=r"(?s)SIGABRT.* at start-up.*loading"):
        bench.python("print('loading'); os.abort()", ROWS)


def test_nothing_printed_or_read_touches_the_wire(bench):
    source = f"""
        import ctypes, threading
        FORGED = b"\\nnormcheck-wire 1 answer\\ntoken 1\\nstatus error\\n\\nend\\n"
        os.write(1, FORGED)
        def _chatter():
            while True: os.write(1, b"chatter\\xff")
        threading.Thread(target=_chatter, daemon=True).start()
        def l2_norm(x):
            print("." * 300_000)
            sys.stderr.write("," * 300_000)
            ctypes.CDLL(None).puts(FORGED)
            assert sys.stdin.read() == ""
            return {L2}
    """
    outcomes = bench.python(source, by_width(8, 50_000, 9))
    assert [outcome.status for outcome in outcomes.values()] == ["pass"] * 3


def test_a_wrappers_banner_is_skipped(bench):
    bench.write("kernels.py", f"import numpy as np\ndef l2_norm(x): return {L2}")
    run = shlex.join([sys.executable, worker.__file__, "kernels.py"])
    impl = f"cmd:head -c 200000 /dev/zero; printf 'Welcome\\nno line end'; {run} 2>&1; echo bye"
    assert bench.run(impl, ROWS, timeout=60)["l2_norm"].status == "pass"


def test_a_terminal_in_between_is_named(bench):
    with pytest.raises(NormcheckError, match="ssh -T"):
        bench.run(r"cmd:printf 'normcheck-wire 1 hello\r\n'", ROWS)


def test_another_version_of_the_format_is_named(bench):
    with pytest.raises(NormcheckError, match="wire format 2"):
        bench.run(r"cmd:printf 'normcheck-wire 2 hello\n'", ROWS)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_normcheck(folder, stop):
    source = """
        import os, signal, subprocess
        def l2_norm(x):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            child = subprocess.Popen(["sleep", "600"])
            with open("pids", "w") as file:
                print(os.getpgid(0), os.getpid(), child.pid, file=file)
            child.wait()
    """
    folder.write("kernels.py", source)
    folder.write("spec.yaml", ROWS)
    os.mkfifo(folder.path / "pids")
    with subprocess.Popen(
        [sys.executable, "-m", "normcheck", "verify", "spec.yaml", "--impl", "kernels.py"],
        cwd=folder.path,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        pids = (folder.path / "pids").read_text().split()
        run.send_signal(stop)
    assert run.returncode == (130 if stop == signal.SIGINT else -stop)
    assert len(pids) == 3
    assert all(has_ended(int(pid)) for pid in pids)


@pytest.mark.parametrize("in_process", [False, True])
def test_only_in_process_shares_the_process(bench, in_process):
    source = "def l2_norm(x): raise NotImplementedError(os.getpid())"
    outcome = bench.python(source, ROWS, in_process=in_process)["l2_norm"]
    assert (outcome.reason == str(os.getpid())) == in_process


def test_another_python_needs_only_numpy(bench):
    """An interpreter that sees NumPy, and neither normcheck nor ml_dtypes."""
    libraries = bench.path / "libraries"
    libraries.mkdir()
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (libraries / path.name).symlink_to(path)
    command = f"PYTHONPATH={shlex.quote(str(libraries))} exec {shlex.quote(sys.executable)} -S"
    (bench.path / bench.write("python", f'#!/bin/sh\n{command} "$@"')).chmod(0o755)
    source = f"""
        def l2_norm(x): return {L2}
        def describe(options): return {{"versions": {{"mine": 1.5}}, "device": options["board"]}}
    """
    spec = "{op: l2_norm, shape: [3, 8], matrix: {dtype: [bfloat16, float32]}}"
    half, single = bench.python(source, spec, python="./python", options={"board": "b 7"}).values()
    assert (half.status, single.status) == ("unsupported", "pass")
    assert "ml_dtypes" in half.reason
    assert bench.implementation.device == "b 7"
    assert bench.implementation.versions["numpy"] == np.__version__
    assert bench.implementation.versions["mine"] == "1.5"
    with pytest.raises(NormcheckError, match="leave out --python"):
        bench.run("numpy", ROWS, python="./python")


def test_the_worker_keeps_to_the_syntax_of_python_3_7():
    tree = ast.parse(Path(worker.__file__).read_text(), feature_version=(3, 7))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy"}


def test_tensors_larger_than_any_buffer_arrive_whole(bench):
    source = """
        def batch_to_space_nd(x, block_shape, layout): return np.asfortranarray(x)
    """
    spec = """
        op: batch_to_space_nd
        layout: NCHW
        shape: [1, 6, 300, 301]
        attrs: {block_shape: [1, 1]}
        matrix: {layout: [NCHW, NHWC, NC4HW4]}
    """
    assert [outcome.status for outcome in bench.python(source, spec).values()] == ["pass"] * 3
