"""Experiments and `fuzz` end even if the kernel never answers. Their budgets are shortened here."""

import runpy
import signal

import pytest

import normcheck
from normcheck._diagnose import investigation, lab
from normcheck._jobs import fuzz
from normcheck._jobs.settings import from_flags
from normcheck._jobs.verify import prepare
from normcheck._runners import budget

KERNEL = """
import time
import numpy as np

def rms_norm(x, gamma, epsilon):
    while x.shape[-1] < {least}:
        time.sleep(1000)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32({epsilon}))
    return y if gamma is None else y * gamma
"""


@pytest.fixture(autouse=True)
def spec(project, monkeypatch):
    project.write("s.yaml", "{op: rms_norm, shape: [9, 64]}")
    for module in (lab, investigation, fuzz):
        monkeypatch.setattr(module, "GRACE_SECONDS", 0)


@pytest.mark.parametrize("how", ["file", "long timeout", "function"])
def test_an_experiment_that_hangs_is_cut_off(project, monkeypatch, how):
    monkeypatch.setattr(investigation, "SECONDS", 2)
    file = project.write("k.py", KERNEL.format(least=4, epsilon="0.1"))
    impl = runpy.run_path(file)["rms_norm"] if how == "function" else file
    handler = signal.getsignal(signal.SIGALRM)
    report = normcheck.verify("s.yaml", impl=impl, timeout=1000 if how == "long timeout" else None)
    assert (report.exit_status, report.findings[0].code) == (1, "epsilon")
    assert "cut short" in report.findings[0].trigger
    assert signal.getsignal(signal.SIGALRM) == handler


def fuzzed(project, least, seconds):
    project.write("k.py", KERNEL.format(least=least, epsilon="epsilon"))
    settings = from_flags({"targets": "s.yaml", "impl": "k.py"})
    with prepare(settings) as run, run.verifying(run.targets[0]) as verification:
        fuzzer = fuzz.Fuzzer(verification, seed=0)
        return next(fuzzer.faults(seconds), None), fuzzer.report()


def test_fuzz_reports_the_size_at_which_a_kernel_hangs(project, monkeypatch):
    for module in (budget, fuzz):
        monkeypatch.setattr(module, "LEAST_PATIENCE_SECONDS", 1)
    fault, report = fuzzed(project, least=32, seconds=100)
    assert report.exit_status == 1 and fault.timeout >= 1
    assert "timed out" in fault.finding.message and fault.calls[0].case.shape[-1] < 32


def test_a_kernel_that_has_never_answered_may_only_be_slow(project, monkeypatch):
    monkeypatch.setattr(fuzz, "SECONDS", 0)
    fault, report = fuzzed(project, least=100, seconds=0.5)
    assert (fault, report.exit_status) == (None, 2)
    assert "may have hung: s/rms_norm" in report.problems[0]
