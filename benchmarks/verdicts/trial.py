"""Kernels of one op through normcheck's `verify`, on one set of cases."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from normcheck._bounds.error_model import ErrorModel, parse_model
from normcheck._core.case import CaseData
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.settings import Settings
from normcheck._jobs.verification import Run
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import CaseResult
from normcheck._ops import get_op
from normcheck._runners.target import Target

from . import awkward, fixed
from .golden import Golden
from .kernels import KERNELS, implementation
from .registry import Kernel


@dataclass(frozen=True)
class Trial:
    op: str
    kernels: tuple[str, ...]
    seed: int | None = None  # None keeps the specs' own
    length: int | None = None  # of the awkward rows; None for a suite
    suite: str = "standard"
    experiments: bool = False  # NumPy kernels get a process of their own, as a user's do

    @property
    def is_standard(self) -> bool:
        return self.length is None and self.suite == "standard"

    def __str__(self) -> str:
        if self.length is not None:
            return f"awkward rows of {self.length:,}"
        return f"suite {self.suite}" + ("" if self.seed is None else f", seed {self.seed}")


@dataclass
class Verdict:
    kernel: str
    trial: Trial
    compared: int = 0  # cases
    failures: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # a crash is no catch: no kernel here has one
    codes: list[str] = field(default_factory=list)  # of the findings, likeliest first
    broken_rules: set[str] = field(default_factory=set)  # the fixed tolerances that it fails
    float32_share: float = 0  # the most of its derived bound that an element uses


def run_trial(trial: Trial) -> list[Verdict]:
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        settings = Settings(op=(trial.op,), seed=trial.seed, impl=("numpy",), jobs=1)
        if trial.length is None:
            settings = replace(settings, suite=(trial.suite,))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            settings = replace(
                settings, targets=(awkward.write_spec(trial.op, trial.length, folder),)
            )
        run = stack.enter_context(prepare(settings))
        run.selection.entries = [Golden(entry) for entry in run.selection.entries]
        return [_verify(KERNELS[name], trial, run) for name in trial.kernels]


def _verify(kernel: Kernel, trial: Trial, run: Run) -> Verdict:
    verdict = Verdict(kernel.name, trial)

    def observe(
        data: CaseData, outputs: Mapping[str, np.ndarray], result: CaseResult, model: ErrorModel
    ) -> CaseResult:
        if trial.length is None and (unbroken := set(fixed.RULES) - verdict.broken_rules):
            verdict.broken_rules |= _broken_rules(unbroken, data, outputs)
        return result

    in_process = not (trial.experiments or isinstance(kernel.source, Path))
    target = Target(implementation(kernel), in_process=in_process, repeat=kernel.repeat)
    known = {target.impl: KnownFailures()}
    run = replace(run, model=parse_model((), kernel.tight), known=known)
    report = verify_target(run, target, observe=observe)
    verdict.codes = [finding.code for finding in report.findings]
    for result in report.cases:
        _note(verdict, result)
    return verdict


def _note(verdict: Verdict, result: CaseResult) -> None:
    verdict.compared += result.status in ("pass", "fail", "inconclusive")
    if result.status in ("fail", "error"):
        notes = verdict.failures if result.status == "fail" else verdict.errors
        notes.append(f"{result.case.id}: {_what_happened(result)}")
    if result.derived_ratio is not None and result.case.dtype.name == "float32":
        verdict.float32_share = max(verdict.float32_share, result.derived_ratio)


def _what_happened(result: CaseResult) -> str:
    worst = result.worst
    if result.reason or worst is None:
        return result.reason.partition("\n")[0]
    place = " ".join(f"{axis}={position}" for axis, position in worst.index.items())
    return (
        f"{worst.output} at {place} is {worst.actual:.8g}, "
        f"not {worst.expected:.8g} +- {worst.allowed:.2g}"
    )


def _broken_rules(rules: set[str], data: CaseData, outputs: Mapping[str, np.ndarray]) -> set[str]:
    assert data.stored is not None
    broken = set()
    for name, slot in get_op(data.case.op).output_slots(data.case).items():
        if name not in outputs or outputs[name].shape != slot.physical_shape:
            return rules
        actual = slot.layout.unpack(outputs[name], slot.shape)
        promised = ~np.isnan(data.stored.allowed[name])
        broken |= fixed.broken_rules(rules, actual, data.stored.expected[name], promised)
    return broken
