"""From specs to golden files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from math import prod
from pathlib import Path

import numpy as np

from normcheck._bounds.error_model import REVISION
from normcheck._bounds.output import allowed_dtype
from normcheck._core.boxes import Sliceable, split
from normcheck._core.case import CaseData, Slot
from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._core.machine import map_in_threads, using_threads
from normcheck._core.output_files import OutputFile, check_outputs
from normcheck._jobs.case_files import GOLDEN_SUFFIXES, target_files
from normcheck._jobs.config import find_project
from normcheck._jobs.golden import (
    describe_origin,
    hash_own_inputs,
    hash_tensors,
    spec_of,
    what_changed,
)
from normcheck._jobs.parallel import Work, count_cores, count_processes, form_team
from normcheck._judge import reference
from normcheck._judge.reference import Piece
from normcheck._ops import op_for
from normcheck._spec.loader import load_shipped, load_spec
from normcheck._spec.plan import CasePlan, Spec
from normcheck._spec.suites import require_unique_stems, shipped_specs, spec_files, spec_hash
from normcheck._store import LARGE_TENSOR
from normcheck._store.reader import CaseFile
from normcheck._store.table import make_row
from normcheck._store.writer import GOLDEN_FILE, CaseWriter, FileWriter, create
from normcheck._version import __version__

_FILL_ELEMENTS = 1 << 17

_Computed = tuple[CaseData, list[Piece]] | None


@dataclass(frozen=True)
class GoldenTask:
    """A spec, and the golden file to write for it."""

    spec: Spec
    golden: Path
    in_package: bool  # the spec is a shipped one, so the file records no path to it


@dataclass(frozen=True)
class GoldenSummary:
    path: Path
    cases: int
    inconclusive: int  # cases that no kernel can pass
    is_new: bool  # or else the file held all this already, and was left alone


def plan_tasks(
    specs: Sequence[Path], suites: Sequence[str], out: Path | None, limits: Limits
) -> list[GoldenTask]:
    """Read every spec, so that a mistake in the last is found before the first is written."""
    project, bare = find_project(), not specs and not suites
    if bare:
        specs, suites = ([project.specs], ()) if project.specs.is_dir() else ((), ["upstream"])
    own = [path for spec in specs for path in _spec_files(spec)]
    if out is None:
        folders = {path.parent.resolve() for path in own}
        out = project.golden if bare or folders == {project.specs.resolve()} else Path("golden")
    shipped = [spec for name in suites for spec in shipped_specs(name)]
    require_unique_stems([*own, *(spec.path for spec in shipped)])
    tasks = {
        path.stem: GoldenTask(load_spec(path, limits), out / f"{path.stem}.h5", False)
        for path in own
    }
    for spec in (load_shipped(each, limits) for each in shipped):
        tasks.setdefault(spec.stem, GoldenTask(spec, out / f"{spec.stem}.h5", in_package=True))
    # An op may have none of the features that a suite is for.
    return [task for task in tasks.values() if task.spec.cases]


def write_golden_files(
    tasks: Sequence[GoldenTask], jobs: int | None, advance: Callable[[], None] = lambda: None
) -> Iterator[GoldenSummary]:
    """Write each task's file. Helpers compute the small cases, while this process writes."""
    inputs = [task.spec.path.parent / name for task in tasks for name in task.spec.files]
    outputs = [
        OutputFile(f"--out for {task.spec.path}", task.golden, GOLDEN_FILE) for task in tasks
    ]
    check_outputs(outputs, [*inputs, *(task.spec.path for task in tasks)])
    for task in tasks:
        _refuse_another_specs_file(task)
    plans = [first for task in tasks for first, *_ in _sharing_tensors(task.spec.cases)]
    sizes = [None if _is_large(plan) else prod(plan.case.shape) for plan in plans]
    processes = count_processes(jobs, sizes)
    with form_team(plans, sizes, processes, _start_computing, only_helpers=True) as team:
        computed = team(_compute)
        for task in tasks:
            header = describe_origin(task.spec, task.golden, task.in_package) | {"bound": REVISION}
            before, inconclusive = task.golden.stat() if task.golden.exists() else None, 0
            with (
                create(task.golden, "golden", header, task.spec.text) as file,
                using_threads(count_cores(jobs)),
            ):
                for alike in _sharing_tensors(task.spec.cases):
                    conclusive = _write_cases(file, alike, next(computed))
                    for plan in alike:
                        inconclusive += not conclusive and plan.case.tolerance is None
                        advance()
            is_new = before is None or not os.path.samestat(before, task.golden.stat())
            yield GoldenSummary(task.golden, len(task.spec.cases), inconclusive, is_new)


def _sharing_tensors(plans: Sequence[CasePlan]) -> list[list[CasePlan]]:
    """The cases in their order. Drawn ones that differ only in their layouts are in one list."""
    runs = groupby(plans, lambda plan: plan.tensors_key if plan.drawn else plan.case.id)
    return [list(alike) for _, alike in runs]


def _refuse_another_specs_file(task: GoldenTask) -> None:
    """Two specs of one name would take turns at one golden file, and one would go unchecked."""
    try:
        with CaseFile(task.golden) as golden:
            owner = spec_of(golden)
    except NormcheckError:
        return  # there is none, or it is damaged
    is_own = owner and not task.in_package and owner.samefile(task.spec.path)
    if owner and not is_own and spec_hash(owner) != task.spec.sha256:
        raise NormcheckError(
            f"{task.golden} is the golden file of {owner}, and would be replaced by that of "
            f"{task.spec.path}. Rename a spec, choose another --out, or remove the golden file."
        )


def why_stale(task: GoldenTask) -> str | None:
    """Why `generate` has to run again for this spec, if it has to. Damage is an error.

    Another release may make other cases and data of the same spec, and may ship other specs. Its
    file holds its own inputs, so it is stale only if a spec of the user's has changed.
    """
    if not task.golden.exists():
        return "it is missing"
    with CaseFile(task.golden) as golden:
        if golden.kind != "golden":
            return "it is a result file"
        is_of_this_release = golden.version == __version__
        if task.in_package:
            if is_of_this_release and golden.header["sha256"] != task.spec.sha256:
                return f"{task.spec.path} has changed"
        elif change := what_changed(golden, task.spec.path):
            return change
        for row in golden.rows:
            golden.tensors(row)
        if not is_of_this_release:
            return None
        if [row.id for row in golden.rows] != [plan.case.id for plan in task.spec.cases]:
            return f"{task.spec.path} now gives other cases"
        for row, plan in zip(golden.rows, task.spec.cases, strict=True):
            fresh = make_row(plan.case, "", hash_tensors(plan.case, plan.fills), {})
            same_case = fresh.details["case"] == row.details["case"]
            if not same_case or fresh.inputs_sha256 != row.inputs_sha256:
                return f"{task.spec.path} now gives other inputs for {row.id}"
    return None


def _spec_files(target: Path) -> list[Path]:
    if target.is_dir():
        if files := spec_files(target):
            return files
        raise NormcheckError(
            f"{target} holds no spec (.yaml, .yml). Folders are not searched below their top."
        )
    if target.suffix.lower() in GOLDEN_SUFFIXES:
        raise NormcheckError(f"{target} is not a spec. Name the output folder with --out.")
    return target_files(target)


def _is_large(plan: CasePlan) -> bool:
    case = plan.case
    return max(prod(case.shape), prod(op_for(case).output_shape(case))) > LARGE_TENSOR


def _compute(plans: Sequence[CasePlan]) -> list[_Computed]:
    """All of each small case. A large one is computed as it is written."""
    loaded = [None if _is_large(plan) else plan.data() for plan in plans]
    return [(data, list(reference.pieces(data))) if data else None for data in loaded]


def _start_computing() -> AbstractContextManager[Work[CasePlan, _Computed]]:
    return nullcontext(_compute)


def _write_cases(file: FileWriter, alike: Sequence[CasePlan], ready: _Computed) -> bool:
    """Write cases that have the same tensors, and say whether they are conclusive."""
    first = file.add_case(alike[0].case)
    is_conclusive = _write_tensors(first, alike[0], ready)
    status = "conclusive" if is_conclusive else "inconclusive"
    for case in (plan.case for plan in alike):
        group = first if case is alike[0].case else file.add_case(case)
        if group is not first:
            group.share(first)
        slots = op_for(case).output_slots(case).values()
        group.finish(status, hash_own_inputs(case, group.checksum), slots)
    return is_conclusive


def _write_tensors(group: CaseWriter, plan: CasePlan, ready: _Computed) -> bool:
    """Write a case's inputs, answers and bounds, and say whether it is conclusive."""
    case = plan.case
    pieces: Iterable[Piece]
    if ready is None:
        pieces = _stream_case(group, plan)
    else:
        data, pieces = ready
        for name, slot in op_for(case).input_slots(case).items():
            group.write(name, slot.dtype.name, slot.shape, None, np.asarray(data.inputs[name]))
    slots = op_for(case).output_slots(case)
    conclusiveness = reference.Conclusiveness()
    for piece in pieces:
        slot = slots[piece.output]
        narrow = allowed_dtype(slot).name
        group.write(f"expected.{slot.name}", "float64", slot.shape, piece.box, piece.expected)
        group.write(f"allowed.{slot.name}", narrow, slot.shape, piece.box, piece.allowed)
        conclusiveness.add(piece)
    for name, literal in plan.literals.items():
        group.write(f"literal.{name}", "float64", literal.shape, None, literal)
    return conclusiveness.holds


def _write_input(group: CaseWriter, slot: Slot, tensor: Sliceable) -> None:
    boxes = list(split(tensor.shape, limit=_FILL_ELEMENTS))
    blocks = map_in_threads(lambda box: tensor[box], boxes, _FILL_ELEMENTS)
    for box, values in zip(boxes, blocks, strict=True):
        group.write(slot.name, slot.dtype.name, tensor.shape, box, values)


def _stream_case(group: CaseWriter, plan: CasePlan) -> Iterator[Piece]:
    """Write the inputs, then read them back box by box for the reference."""
    case = plan.case
    slots = op_for(case).input_slots(case)
    for name, fill in plan.fills.items():
        _write_input(group, slots[name], fill)
    inputs = {name: group.stored(name) for name in plan.fills}
    for name, offered in reference.offered_inputs(case, inputs).items():
        _write_input(group, slots[name], offered)
    data = CaseData(case, inputs, plan.literals)
    plan.check_literals(data)
    return reference.pieces(data)
