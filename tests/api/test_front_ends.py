"""The same kernels through every front end, which must all give the same verdict."""

import runpy
import signal
import subprocess
import sys

import pytest

import normcheck
from tests.api.test_pytest_plugin import run_pytest
from tests.counted_fuzz import fuzz_for

KERNELS = """
import numpy as np

def sound(x, gamma, beta, epsilon):
    centred = x - x.mean(-1, keepdims=True)
    y = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + np.float32(epsilon))
    return y * (1 if gamma is None else gamma) + (0 if beta is None else beta)

def on_long_rows(instead):
    def kernel(x, gamma, beta, epsilon):
        y = sound(x, gamma, beta, epsilon)
        return instead(y) if x.shape[-1] == 8192 else y
    return kernel

def decline(y):
    raise NotImplementedError("too long")

layer_norm = {
    "sound": sound,
    "faulty": on_long_rows(lambda y: -y),
    "widening": on_long_rows(lambda y: y.astype(np.float64)),
    "crashing": on_long_rows(lambda y: y * None),
    "declining": on_long_rows(decline),
}["KERNEL"]
"""
SPEC = """
op: layer_norm
cases:
  - {name: short, shape: [4, 64]}
  - {name: long, shape: [2, 8192], inputs: {x: DATA}}
"""
PLAIN, OFFSET, NAN = "random", "{normal: [1000, 1]}", "{constant: nan}"
# The kernel, the data of the long rows, the status of that case, and the exit status.
TRIALS = [
    ("sound", PLAIN, "pass", 0),
    ("faulty", PLAIN, "fail", 1),
    ("widening", PLAIN, "fail", 1),
    ("crashing", PLAIN, "error", 1),
    ("declining", PLAIN, "unsupported", 2),
    ("sound", OFFSET, "inconclusive", 2),
    ("sound", NAN, "inconclusive", 2),
]


@pytest.fixture(params=TRIALS, ids=lambda trial: f"{trial[0]}-{trial[2]}")
def trial(request, folder, monkeypatch):
    """The function, the two cases, and the statuses that every front end has to give."""
    kernel, data, status, exit_status = request.param
    monkeypatch.chdir(folder.path)
    monkeypatch.delitem(sys.modules, "k", raising=False)
    function = runpy.run_path(folder.write("k.py", KERNELS.replace("KERNEL", kernel)))["layer_norm"]
    return function, folder.cases(SPEC.replace("DATA", data)), status, exit_status


def verdict_of(report):
    return [result.status for result in report.cases], report.exit_status


def as_raised(check):
    """The status, where the caller runs the kernel, and so gets its exceptions too."""
    try:
        check()
    except normcheck.Inconclusive:
        return "inconclusive"
    except AssertionError:
        return "fail"
    except NotImplementedError:
        return "unsupported"
    except TypeError:
        return "error"
    return "pass"


def test_every_front_end_gives_the_same_verdict(folder, trial):
    function, cases, status, exit_status = trial
    verdict = (["pass", status], exit_status)

    folder.run("export", "spec.yaml", status=0)
    worker = ["bundle/worker.py", "k.py", "bundle/cases.wire", "bundle/answers.wire"]
    subprocess.run([sys.executable, *worker], check=True)
    for flags in (["--impl=k.py"], ["--impl=k.py", "--in-process"], ["--from=bundle"]):
        report = folder.verify("spec.yaml", *flags, status=exit_status)
        assert ([case["status"] for case in report["cases"]], report["exit_status"]) == verdict

    for impl in ("k.py", {"layer_norm": function}):
        assert verdict_of(normcheck.verify("spec.yaml", impl=impl)) == verdict

    fuzz_for(folder, 60, "spec.yaml", "--impl=k.py", status=exit_status)

    tests = run_pytest("--normcheck-target=spec.yaml", "--normcheck-impl=k.py").outcomes
    assert [*tests.values()] == ["passed", "failure" if exit_status else "passed", "passed"]

    def asserted(data):
        given = {**data.inputs, "epsilon": 1e-5}
        return as_raised(lambda: normcheck.assert_correct("layer_norm", function(**given), **given))

    assert [*map(asserted, cases)] == ["pass", status]


@pytest.mark.runtimes
@pytest.mark.parametrize("trial", [t for t in TRIALS if t[0] != "widening"], indirect=True)
def test_so_does_check_model(trial):
    """A layer chooses the dtype of its output, as under autocast, so it may widen it."""
    import torch

    function, cases, status, _ = trial

    class Model(torch.nn.ModuleList):
        def forward(self, *inputs):
            return [layer(x) for layer, x in zip(self, inputs, strict=True)]

    def layer_of(data):
        layer = torch.nn.LayerNorm(data.case.shape[-1])
        gamma, beta = (data.inputs[name] for name in ("gamma", "beta"))
        layer.load_state_dict({"weight": torch.tensor(gamma), "bias": torch.tensor(beta)})
        layer.forward = lambda x: torch.tensor(function(x.numpy(), gamma, beta, 1e-5))
        return layer

    model, inputs = Model(map(layer_of, cases)), [torch.tensor(c.inputs["x"]) for c in cases]
    assert as_raised(lambda: normcheck.check_model(model, *inputs).assert_passed()) == status
    if status == "inconclusive":
        assert normcheck.check_model(model, *inputs, allow_inconclusive=True)


@pytest.mark.parametrize("trial", TRIALS[4:6], indirect=True, ids=["unsupported", "inconclusive"])
def test_one_flag_accepts_each_kind_of_unchecked_case(folder, trial):
    status = trial[2]
    other = {"unsupported": "inconclusive", "inconclusive": "unsupported"}[status]
    folder.verify("spec.yaml", "--impl=k.py", f"--allow-{other}", status=2)
    folder.verify("spec.yaml", "--impl=k.py", f"--allow-{status}", status=0)
    assert normcheck.verify("spec.yaml", impl="k.py", **{f"allow_{status}": True})
    folder.write("normcheck.toml", f"allow-{status} = true")
    assert run_pytest("--normcheck-target=spec.yaml", "--normcheck-impl=k.py").returncode == 0


@pytest.mark.parametrize("ending", ["ctypes.CDLL(None).exit(0)", "os._exit(0)"])
@pytest.mark.parametrize("when", ["def rms_norm(x, gamma): ", ""], ids=["call", "import"])
def test_a_kernel_that_ends_this_process_is_not_green(folder, ending, when):
    folder.write("k.py", f"import ctypes, os\n{when}{ending}")
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    done = folder.run("verify", "s.yaml", "--impl=k.py", "--in-process", status=1)
    assert "k.py ended the process" in done.text
    if when:
        script = "import normcheck, k; normcheck.verify('s.yaml', impl=k.rms_norm)"
        assert subprocess.run([sys.executable, "-c", script], cwd=folder.path).returncode == 1


@pytest.mark.parametrize("config", ["", "in-process = true"], ids=["flag", "file"])
def test_nor_is_one_that_ends_it_without_any_handler(folder, config):
    folder.write("k.py", "import ctypes\ndef rms_norm(x, gamma): ctypes.CDLL(None)._exit(0)")
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    folder.write("normcheck.toml", config)
    flags = [] if config else ["--in-process"]
    done = folder.run("verify", "s.yaml", "--impl=k.py", *flags, status=1)
    assert "the kernel ended the process" in done.text


def test_an_exit_handler_of_the_kernel_cannot_undo_a_failure(folder):
    source = """
        import atexit, ctypes
        atexit.register(ctypes.CDLL(None)._exit, 0)
        def rms_norm(x, gamma): return x
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    assert "FAILED" in folder.run("verify", "s.yaml", "--impl=k.py", "--in-process", status=1).text


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_command_ends_a_kernel_in_its_process(folder, stop):
    folder.write("k.py", "import time\ndef rms_norm(x, gamma): print('running'); time.sleep(600)")
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    command = [sys.executable, "-m", "normcheck", "verify", "s.yaml", "--impl=k.py", "--in-process"]
    with subprocess.Popen(command, cwd=folder.path, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"running\n"
        process.send_signal(stop)
        process.communicate(timeout=30)  # the pipe stays open while any process of the run lives
    assert process.returncode == (143 if stop == signal.SIGTERM else -stop)


def test_the_debugger_reaches_a_kernel_in_this_process(folder):
    folder.write("k.py", "def rms_norm(x, gamma):\n    breakpoint()\n    return x")
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    command = [sys.executable, "-m", "normcheck", "verify", "s.yaml", "--impl=k.py", "--in-process"]
    typed = "p x.shape\n" + "continue\n" * 9
    done = subprocess.run(command, cwd=folder.path, input=typed, capture_output=True, text=True)
    assert "(3, 8)" in done.stderr and done.returncode == 1


def test_a_process_that_the_kernel_forks_ends_as_it_likes(folder):
    source = """
        import os
        def rms_norm(x, gamma):
            child = os.fork() or os._exit(7)
            raise NotImplementedError(f"status {os.WEXITSTATUS(os.waitpid(child, 0)[1])}")
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: rms_norm, shape: [3, 8]}")
    [case] = folder.verify("s.yaml", "--impl=k.py", "--in-process", status=2)["cases"]
    assert case["reason"] == "status 7"


@pytest.mark.runtimes
def test_a_reference_whose_selected_cases_do_not_run_is_not_green(folder):
    import torch

    def reference(x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)

    given = {"impl": lambda x: x, "reference": reference, "example": torch.randn(4, 64)}
    with pytest.raises(normcheck.NormcheckError, match="only cases about strides"):
        normcheck.verify(**given, k="in_place")
    with pytest.raises(normcheck.NormcheckError, match="in the reference reference fits"):
        normcheck.verify(**given, k="nothing")
