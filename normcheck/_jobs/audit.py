"""Which known wrong formulas a spec would let through."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from normcheck._core.case import Case
from normcheck._diagnose.trials import trials
from normcheck._formula.evaluation import Mistake
from normcheck._jobs.entries import CaseEntry, SpecEntry
from normcheck._jobs.lab import Probe
from normcheck._judge.ranking import grouped
from normcheck._ops import op_for
from normcheck._spec.fills.hard import MIXED
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import suite_paths
from normcheck._spec.writing import as_document, as_yaml

_SMALL_CASE = 4096
_ODD_LENGTH = 19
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


class _Model(NamedTuple):
    """A case that could be added."""

    entry: SpecEntry
    written: Callable[[str], str]  # as a YAML document, under that name


def audit(entries: Sequence[CaseEntry]) -> list[OpAudit]:
    return [_audit_op(own) for own in grouped(entries, lambda entry: entry.op).values()]


def _standard_models(cases: list[Case]) -> list[_Model]:
    [path] = (path for path in suite_paths("standard") if path.stem == cases[0].op)
    entries = [SpecEntry(plan, "", True) for plan in load_spec(path, trusted=True).cases]
    small = [entry for entry in entries if entry.elements <= _SMALL_CASE]
    return [_Model(entry, partial(as_document, entry.plan)) for entry in _like(small, cases)]


def _hard_models(cases: list[Case]) -> list[_Model]:
    """For a defined op: its cases at an odd size, on hard data, and with other numbers."""
    probes = []
    for case in {(case.dtype, case.attrs["axes"]): case for case in cases}.values():
        axes, sizes = case.attrs["axes"], dict.fromkeys(case.sizes, 3)
        sizes |= {case.layout.axes[0]: len(KINDS), axes[-1]: _ODD_LENGTH}
        small = replace(case, shape=tuple(sizes.values()), tolerance=None)
        others = {n: 3 * v or 1.0 for n, v in case.attrs.items() if isinstance(v, float)}
        probes += [
            Probe(small, MIXED),
            Probe(replace(small, attrs={**case.attrs, **others}), MIXED),
        ]

    def write(probe: Probe, name: str) -> str:
        return as_yaml(replace(probe, name=name).document).rstrip()

    entries = ((probe, replace(probe, name="hard").entry(shipped=False)) for probe in probes)
    return [_Model(entry, partial(write, probe)) for probe, entry in entries if entry]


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
    cases = [entry.case for entry in entries]
    for model in _hard_models(cases) if cases[0].define else _standard_models(cases):
        clear = [t for t in trials(model.entry.load(), caught) if t.ratio > _CLEAR_RATIO]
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
    op = op_for(cases[0])
    attributes = {"epsilon", *(name for case in cases for name in op.decisive_attributes(case))}
    models = [m for m in models if attributes.issuperset(op.decisive_attributes(m.case))]
    for trait in _TRAITS:
        own = set(map(trait, cases))
        models = [model for model in models if trait(model.case) in own] or models
    return models


def _fewest_cases(
    catches: list[tuple[_Model, dict[str, float]]], taken_ids: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Cover the mistakes greedily. Gives each mistake's case, and each case's document."""
    remedies: dict[str, str] = {}
    additions: dict[str, str] = {}
    taken = {case_id.partition("/")[2] for case_id in taken_ids}

    def merit(pair: tuple[_Model, dict[str, float]]) -> tuple[int, float, int]:
        ratios = [ratio for name, ratio in pair[1].items() if name not in remedies]
        return len(ratios), min([*ratios, _GLARING_RATIO]), -pair[0].entry.elements

    while catches:
        best, caught = max(catches, key=merit)
        if not (covered := caught.keys() - remedies.keys()):
            break
        stem = best.entry.id.partition("[")[0].replace("/", "_").lstrip("_")
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name not in taken and name not in additions)
        remedies |= dict.fromkeys(covered, name)
        additions[name] = best.written(name)
    return remedies, additions
