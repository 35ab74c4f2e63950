"""Kernels of one op through normcheck's `verify`, on one set of cases."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from normcheck import reference
from normcheck.adapters import Target
from normcheck.case import CaseData, StoredBound
from normcheck.config import Settings
from normcheck.jobs.entries import Entry
from normcheck.jobs.verify import Run, prepare, verify_target
from normcheck.model import Model, parse_model
from normcheck.ops import get_op
from normcheck.results import CaseResult

from . import awkward, fixed
from .kernels import KERNELS, implementation
from .registry import Kernel


@dataclass(frozen=True)
class Trial:
    op: str
    kernels: tuple[str, ...]
    seed: int | None = None  # None keeps the specs' own
    length: int | None = None  # of the awkward rows; None for the standard suite

    def __str__(self) -> str:
        if self.length is not None:
            return f"awkward rows of {self.length:,}"
        return "the specs' seeds" if self.seed is None else f"seed {self.seed}"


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


class Golden:
    """A case that keeps its inputs, answers and bounds for the next kernel, like a golden file."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._data: CaseData | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def load(self) -> CaseData:
        if self._data is None:
            data = self._entry.load()
            self._data = replace(data, stored=_stored_bound(data))
        return self._data


def _stored_bound(data: CaseData) -> StoredBound:
    slots = get_op(data.case.op).output_slots(data.case)
    expected = {name: np.empty(slot.shape) for name, slot in slots.items()}
    allowed = {n: np.empty(s.shape, reference.allowed_dtype(s).numpy) for n, s in slots.items()}
    conclusiveness = reference.Conclusiveness()
    for piece in reference.pieces(data):
        expected[piece.output][piece.box] = piece.expected
        allowed[piece.output][piece.box] = piece.allowed
        conclusiveness.add(piece)
    return StoredBound(expected, allowed, conclusiveness.holds)


def run_trial(trial: Trial) -> list[Verdict]:
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        settings = Settings(op=(trial.op,), seed=trial.seed, impl=("numpy",), jobs=1)
        if trial.length is None:
            settings = replace(settings, suite=("standard",))
        else:
            spec = awkward.write_spec(trial.op, trial.length, Path(folder))
            settings = replace(settings, targets=(spec,))
        with prepare(settings) as run:
            run.selection.entries = [Golden(entry) for entry in run.selection.entries]
            return [_verify(KERNELS[name], trial, run) for name in trial.kernels]


def _verify(kernel: Kernel, trial: Trial, run: Run) -> Verdict:
    verdict = Verdict(kernel.name, trial)

    def observe(
        data: CaseData, outputs: Mapping[str, np.ndarray], result: CaseResult, model: Model
    ) -> CaseResult:
        if trial.length is None and len(verdict.broken_rules) < len(fixed.RULES):
            verdict.broken_rules |= _broken_rules(data, outputs)
        return result

    in_process = not isinstance(kernel.source, Path)
    target = Target(implementation(kernel), in_process=in_process, repeat=kernel.repeat)
    run = replace(run, model=parse_model((), kernel.tight))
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


def _broken_rules(data: CaseData, outputs: Mapping[str, np.ndarray]) -> set[str]:
    assert data.stored is not None
    broken = set()
    for name, slot in get_op(data.case.op).output_slots(data.case).items():
        if name not in outputs or outputs[name].shape != slot.physical_shape:
            return set(fixed.RULES)
        actual = slot.layout.unpack(outputs[name], slot.shape)
        promised = ~np.isnan(data.stored.allowed[name])
        broken |= fixed.broken_rules(actual, data.stored.expected[name], promised)
    return broken
