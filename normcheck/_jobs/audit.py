"""Which known wrong formulas a spec would let through."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter

from normcheck._core.case import Case
from normcheck._diagnose.trials import trials
from normcheck._jobs.entries import CaseEntry, SpecEntry
from normcheck._jobs.selection import select
from normcheck._jobs.settings import Settings
from normcheck._ops import get_op
from normcheck._ops.base.op import Mistake
from normcheck._spec.suites import suite_paths
from normcheck._spec.writing import as_document

_SMALL_CASE = 4096
# A suggested case has other random data than its model, so it must catch with room to spare.
_CLEAR_RATIO = 4.0
_GLARING_RATIO = 1e4  # beyond this, the smaller case is the better one
_TRAITS: tuple[Callable[[Case], Hashable], ...] = (
    *map(attrgetter, ("dtype", "output_dtype", "layout", "output_layout", "inputs")),
    lambda case: case.attrs.get("axes"),
)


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
    ops = list(dict.fromkeys(entry.op for entry in entries))
    specs = tuple(path for path in suite_paths("standard") if path.stem in ops)
    with select(Settings(targets=specs)) as standard:
        models = [
            e for e in standard.entries if isinstance(e, SpecEntry) and e.elements <= _SMALL_CASE
        ]
        return [
            _audit_op([e for e in entries if e.op == op], [m for m in models if m.op == op])
            for op in ops
        ]


def _audit_op(entries: list[CaseEntry], models: list[SpecEntry]) -> OpAudit:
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
    for model in _like(models, [entry.case for entry in entries]):
        clear = [t for t in trials(model.load(), caught) if t.ratio > _CLEAR_RATIO]
        slipping |= {trial.mistake.name: trial.mistake for trial in clear}
        catches.append((model, {trial.mistake.name: trial.ratio for trial in clear}))
    remedies, additions = _fewest_cases(catches, {entry.id for entry in entries})
    slips = tuple(
        Slip(mistake.code, name, name in bound_catches, remedies.get(name))
        for name, mistake in sorted(slipping.items(), key=lambda item: item[1].code)
    )
    return OpAudit(entries[0].op, len(entries), len(caught), slips, additions)


def _like(models: list[SpecEntry], cases: list[Case]) -> list[SpecEntry]:
    """The standard cases that a kernel for the spec can be expected to support."""
    op = get_op(cases[0].op)
    attributes = {"epsilon", *(name for case in cases for name in op.decisive_attributes(case))}
    models = [m for m in models if attributes.issuperset(op.decisive_attributes(m.case))]
    for trait in _TRAITS:
        own = set(map(trait, cases))
        models = [model for model in models if trait(model.case) in own] or models
    return models


def _fewest_cases(
    catches: list[tuple[SpecEntry, dict[str, float]]], taken_ids: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Cover the mistakes greedily. Gives each mistake's case, and each case's document."""
    remedies: dict[str, str] = {}
    additions: dict[str, str] = {}
    taken = {case_id.partition("/")[2] for case_id in taken_ids}

    def merit(pair: tuple[SpecEntry, dict[str, float]]) -> tuple[int, float, int]:
        ratios = [ratio for name, ratio in pair[1].items() if name not in remedies]
        return len(ratios), min([*ratios, _GLARING_RATIO]), -pair[0].elements

    while catches:
        best, caught = max(catches, key=merit)
        if not (covered := caught.keys() - remedies.keys()):
            break
        stem = best.id.partition("[")[0].replace("/", "_")
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name not in taken and name not in additions)
        remedies |= dict.fromkeys(covered, name)
        additions[name] = as_document(best.plan, name)
    return remedies, additions
