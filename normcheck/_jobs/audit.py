"""Which known wrong formulas a spec would let through.

Each wrong formula is tried on the spec's cases. Those that no case catches are then tried on small
cases of the standard rule, and the fewest of those that catch them all are offered as additions.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

from normcheck._core.case import Case
from normcheck._core.errors import NormcheckError
from normcheck._diagnose.lab import Probe, variations
from normcheck._diagnose.trials import trials
from normcheck._formula.evaluation import Mistake
from normcheck._jobs.entries import CaseEntry
from normcheck._judge.results import grouped
from normcheck._ops import op_for
from normcheck._spec.writing import as_yaml

_SMALL_CASE = 4096
# Trying a case takes some milliseconds, so only the first forms of call get some candidates each.
_MOST_FORMS, _CANDIDATES_OF_A_FORM = 6, 40
_CLEAR_RATIO = 4.0  # a suggested case must catch a formula however the kernel rounds it
_GLARING_RATIO = 1e4  # beyond this, the smaller case is the better one


@dataclass(frozen=True)
class Slip:
    code: str
    name: str
    bound_catches: bool  # the spec's own data would show it, but for the spec's tolerance
    remedy: str | None  # the name of a case to add


@dataclass(frozen=True)
class OpAudit:
    op: str
    cases: int
    caught: int
    slips: tuple[Slip, ...]
    additions: dict[str, str]  # YAML documents by name


def audit(entries: Sequence[CaseEntry]) -> list[OpAudit]:
    return [_audit_op(own) for own in grouped(entries, lambda entry: entry.op).values()]


def _candidates(cases: list[Case]) -> list[Probe]:
    """Cases that could be added: small ones of the standard rule, like the spec's own."""
    op = op_for(cases[0])
    attributes = {"epsilon", *(name for case in cases for name in op.decisive_attributes(case))}
    candidates: list[Probe] = []
    for case in list({repr(_form(case)): case for case in cases}.values())[:_MOST_FORMS]:
        probes = (p for p in variations(case, 0) if math.prod(p.case.shape) <= _SMALL_CASE)
        fitting = (p for p in probes if attributes.issuperset(op.decisive_attributes(p.case)))
        candidates += islice(fitting, _CANDIDATES_OF_A_FORM)
    # A name is part of the seed of the data, so each has its name before it is tried.
    taken = {case.id.partition("/")[2] for case in cases}
    names = (name for number in count(1) if (name := f"hard_{number}") not in taken)
    return [
        replace(probe, case=replace(probe.case, tolerance=None), name=name)
        for probe, name in zip(candidates, names, strict=False)
    ]


def _form(case: Case) -> Hashable:
    return case.dtype, case.output_dtype, case.inputs, case.attrs.get("axes")


def _audit_op(entries: list[CaseEntry]) -> OpAudit:
    caught: set[str] = set()
    bound_catches: dict[str, Mistake] = {}
    for entry in entries:
        for trial in trials(entry.load(), caught):
            if trial.ratio > 1:
                caught.add(trial.mistake.name)
            elif trial.derived_ratio > 1:
                bound_catches[trial.mistake.name] = trial.mistake
    # The standard suite also brings up mistakes that the spec's cases give no occasion for.
    slipping = {name: mistake for name, mistake in bound_catches.items() if name not in caught}
    catches = []
    for candidate in _candidates([entry.case for entry in entries]):
        try:
            clear = [t for t in trials(candidate.load(), caught) if t.ratio > _CLEAR_RATIO]
        except NormcheckError:  # the drawn shape does not suit the spec's attributes
            continue
        slipping |= {trial.mistake.name: trial.mistake for trial in clear}
        catches.append((candidate, {trial.mistake.name: trial.ratio for trial in clear}))
    remedies, additions = _fewest_cases(catches)
    slips = tuple(
        Slip(mistake.code, name, name in bound_catches, remedies.get(name))
        for name, mistake in sorted(slipping.items(), key=lambda item: item[1].code)
    )
    return OpAudit(entries[0].op, len(entries), len(caught), slips, additions)


def _fewest_cases(
    catches: list[tuple[Probe, dict[str, float]]],
) -> tuple[dict[str, str], dict[str, str]]:
    """Cover the mistakes greedily. Gives each mistake's case, and each case's document."""
    remedies: dict[str, str] = {}
    additions: dict[str, str] = {}

    def merit(pair: tuple[Probe, dict[str, float]]) -> tuple[int, float, int]:
        ratios = [ratio for name, ratio in pair[1].items() if name not in remedies]
        return len(ratios), min([*ratios, _GLARING_RATIO]), -math.prod(pair[0].case.shape)

    while catches:
        best, caught = max(catches, key=merit)
        if not (covered := caught.keys() - remedies.keys()):
            break
        remedies |= dict.fromkeys(covered, best.name)
        additions[best.name] = as_yaml(best.document).rstrip()
    return remedies, additions
