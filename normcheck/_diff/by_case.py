"""Pairing the outputs of golden and result files, under the allowed errors that they hold.

Two such files pair case by case. Against any other file, datasets pair by path, and each output
then gets its allowed error.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from normcheck._arrays.array_files import FileArray, scratch_array
from normcheck._arrays.crash_guard import now_reading
from normcheck._arrays.nodes import Element, FileTensor
from normcheck._bounds.error_model import REVISION, STANDARD
from normcheck._core.boxes import Box, Lazy, Shape, Sliceable
from normcheck._core.case import Case
from normcheck._core.compare import overflows
from normcheck._core.dtypes import DTYPES, Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._diff.by_path import Nodes
from normcheck._diff.changes import change_of
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import DiffTask, Pair, Step, only_in, side_of
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import TensorDiff
from normcheck._store.reader import CaseFile, StoredOutput
from normcheck._store.table import Row, group_names
from normcheck._store.tensors import LARGE_TENSOR


class OwnFile(CaseFile):
    """A golden or result file, with the allowed errors that `verify` would use today."""

    def outputs_with_bound(self, row: Row) -> tuple[dict[str, StoredOutput], bool]:
        """Return a case's outputs, and whether their allowed errors mean anything."""
        outputs, conclusive = self.outputs(row), row.status != "inconclusive"
        if self.kind == "results":
            return outputs, conclusive
        if self.header.get("bound") != REVISION:
            outputs, conclusive = self._with_fresh_bound(row, outputs)
        return outputs, conclusive or row.case.tolerance is not None

    def saved(self, row: Row, answered: Case) -> dict[str, StoredOutput]:
        """Compute the right values of the statistics that a kernel saved, from a case's inputs."""
        from normcheck._judge import reference
        from normcheck._ops import op_for

        data = replace(self.data(row), case=replace(row.case, saved=answered.saved))
        slots = [op_for(data.case).output_slots(data.case)[name] for name, _ in answered.saved]
        values = {slot.name: _room_for(slot.shape) for slot in slots}
        for piece in reference.saved_pieces(data, STANDARD):
            values[piece.output][piece.box] = piece.expected
        return {
            slot.name: StoredOutput(values[slot.name], slot.dtype.name, slot.layout, None, None)
            for slot in slots
        }

    def _with_fresh_bound(
        self, row: Row, outputs: dict[str, StoredOutput]
    ) -> tuple[dict[str, StoredOutput], bool]:
        """Derive the allowed errors again, as the file has those of another revision."""
        from normcheck._judge import reference

        allowed = {name: _room_for(output.values.shape) for name, output in outputs.items()}
        conclusiveness = reference.Conclusiveness()
        for piece in reference.pieces(replace(self.data(row), stored=None)):
            allowed[piece.output][piece.box] = piece.allowed
            conclusiveness.add(piece)
        fresh = {name: replace(output, allowed=allowed[name]) for name, output in outputs.items()}
        return fresh, conclusiveness.holds


def _room_for(shape: Shape) -> FileArray:
    """Allocate an array of float64, in a temporary file if it is large."""
    wide = np.dtype(np.float64)
    return scratch_array(shape, wide) if math.prod(shape) > LARGE_TENSOR else np.empty(shape, wide)


_LAYOUT_KEY = re.compile(r"(?<=[\[,])(output_)?layout=[\w-]+(,|(?=]))")


@dataclass
class CaseOutput:
    """One output, with the allowed errors that decided, or would decide, its verdict."""

    tensor: FileTensor
    allowed: Sliceable | None
    misshapen: bool  # the kernel returned it in a wrong shape
    conclusive: bool  # whether those allowed errors mean anything


def match_cases(a: list[Row], b: list[Row]) -> list[tuple[Row | None, Row | None]]:
    """Pair cases by id. Those left over on both sides then pair if they differ only in layout."""
    by_id = {row.id: row for row in b}
    matches: list[tuple[Row | None, Row | None]] = [(r, by_id[r.id]) for r in a if r.id in by_id]
    matched = by_id.keys() & {row.id for row in a}
    left: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((a, b)):
        for row in (row for row in rows if row.id not in matched):
            key = _LAYOUT_KEY.sub("", row.id).replace(",]", "]").removesuffix("[]")
            left[key][side].append(row)
    for first, second in left.values():
        fewer = min(first, second, key=len)
        matches += itertools.zip_longest(first, second, fillvalue=fewer[-1] if fewer else None)
    return matches


class CasePairing:
    """The tasks of comparing two golden or result files, one for each pair of cases."""

    def __init__(self, a: OwnFile, b: OwnFile, selection: PathFilter, options: DiffOptions) -> None:
        self._a, self._b, self._selection, self._options = a, b, selection, options
        self.matches = match_cases(a.rows, b.rows)
        if options.include or options.exclude:
            self.matches = [rows for rows in self.matches if self._names(*rows)]
        self._refuse_unequal_inputs()

    def tasks(self) -> list[DiffTask]:
        tasks = []
        for a, b in self.matches:
            row = a or b
            assert row is not None
            tasks.append(DiffTask(row.id, partial(self._pairs, a, b), row.id, row.op))
        return tasks

    def _names(self, a: Row | None, b: Row | None) -> list[str]:
        """List the outputs of a case that the patterns select."""
        paths = [(row.id, name) for row in (a, b) if row for name in row.details["outputs"] or [""]]
        if self._options.include or self._options.exclude:
            excluded = {name for case, name in paths if self._selection.excludes(f"{case}/{name}")}
            paths = [
                (c, n)
                for c, n in paths
                if self._selection.includes(f"{c}/{n}") and n not in excluded
            ]
        return list(dict.fromkeys(name for _, name in paths))

    def _refuse_unequal_inputs(self) -> None:
        unequal = [a.id for a, b in self.matches if a and b and a.inputs_sha256 != b.inputs_sha256]
        if unequal:
            raise NormcheckError(
                f"{self._a.path} and {self._b.path} have unequal inputs or attributes for "
                f"{some_of(unequal)}, so their outputs cannot be compared. Write both from the "
                "same spec and seed, or leave those cases out with --exclude."
            )

    def _pairs(self, a: Row | None, b: Row | None) -> Iterator[Step]:
        """Read one case of each file, and pair its outputs. A row is None if its file lacks it."""
        is_run_against_golden = self._a.kind != self._b.kind
        are_runs = self._a.kind == self._b.kind == "results"
        # The files whose allowed errors apply are the result files, or else B.
        with_bounds = [file for file in (self._a, self._b) if file.kind == "results"] or [self._b]
        with_bounds = with_bounds if self._options.by_bound and a and b else []
        if are_runs and a and b:
            if change := change_of(a, b, (self._a, self._b), self._options.fail_worse):
                yield change
            if _have_equal_outputs(a, b):
                with_bounds = []
        # Read even where there is nothing to compare: damage must not pass for a difference.
        first = read_outputs(self._a, a, is_run_against_golden, self._a in with_bounds) if a else {}
        second = (
            read_outputs(self._b, b, is_run_against_golden, self._b in with_bounds) if b else {}
        )
        if a is None or b is None:
            yield from (only_in(side, row.id) for side, row in (("A", a), ("B", b)) if row)
            return
        other = b.id if b.id != a.id else ""
        if trouble := _entry_without_outputs(a, b, bool(first), bool(second)):
            yield replace(trouble, paired_with=other)
            return
        if is_run_against_golden:
            first |= _right_statistics(self._a, a, b)
            second |= _right_statistics(self._b, b, a)
        for name in self._names(a, b):
            label = f"{a.id}/{name}"
            if name in first and name in second:
                yield self._pair(label, first[name], second[name], other)
            elif name in first or name in second:
                yield only_in("A" if name in first else "B", label)
            elif all(name in row.details["result"].get("unjudged", ()) for row in (a, b)):
                yield TensorDiff(label, "unsupported", f"neither kernel gives {name}")
            else:
                yield TensorDiff(label, "missing", "returned in neither run")

    def _pair(self, name: str, a: CaseOutput, b: CaseOutput, other: str) -> Pair | TensorDiff:
        if a.misshapen != b.misshapen:
            side, wrong = ("A", a) if a.misshapen else ("B", b)
            reason = f"{side} was returned in a wrong shape, {list(wrong.tensor.values.shape)}"
            return TensorDiff(
                name, "shape", reason, side_of(a.tensor), side_of(b.tensor), paired_with=other
            )
        held = tuple(side.allowed for side in (a, b) if side.allowed is not None)
        pair = Pair(name, a.tensor, b.tensor, held, a.conclusive and b.conclusive, other)
        if self._options.by_bound and self._a.kind != self._b.kind:
            return with_overflow_excused(pair, golden_is_b=self._b.kind == "golden")
        return pair


def _have_equal_outputs(a: Row, b: Row) -> bool:
    """Equal outputs need no allowed errors. They are still read, checked and compared."""
    outputs, first, second = a.details["outputs"], a.details["tensors"], b.details["tensors"]
    return outputs == b.details["outputs"] and all(first.get(n) == second.get(n) for n in outputs)


def _entry_without_outputs(a: Row, b: Row, a_returned: bool, b_returned: bool) -> TensorDiff | None:
    """Make the entry of a case that gave nothing to compare on one side or both."""
    if a.status == b.status == "unsupported":
        return TensorDiff(a.id, "unsupported", _reason(b))
    both = (("A", a, a_returned), ("B", b, b_returned))
    idle = [(side, row) for side, row, returned in both if not returned or row.status == "error"]
    if broken := [(side, row) for side, row in idle if row.status != "unsupported"]:
        sides = " and ".join(side for side, _ in broken)
        return TensorDiff(a.id, "error", f"error in {sides}: {_reason(broken[-1][1])}")
    if idle:
        return TensorDiff(a.id, "missing", f"unsupported in {idle[0][0]}: {_reason(idle[0][1])}")
    return None


def _reason(row: Row) -> str:
    return str(row.details["result"]["reason"] or row.status).strip().split("\n")[0]


def read_outputs(
    file: OwnFile, row: Row, takes_literals: bool, with_allowed: bool
) -> dict[str, CaseOutput]:
    """Read a case's outputs. With `takes_literals`, a spec's own answers replace the reference."""
    now_reading(file.path)
    outputs, conclusive = (
        file.outputs_with_bound(row)
        if with_allowed
        else (file.outputs(row, with_allowed=False), True)
    )
    found = {}
    for name, output in outputs.items():
        tensor, allowed = _as_tensor(file, row, output, takes_literals)
        found[name] = CaseOutput(
            tensor, allowed if with_allowed else None, output.layout is None, conclusive
        )
    return found


def _right_statistics(file: OwnFile, row: Row, other: Row) -> dict[str, CaseOutput]:
    """A golden file holds no saved statistics, so compute those that the other's kernel gave."""
    if not (file.kind == "golden" and other.case.saved):
        return {}
    return {
        name: CaseOutput(_as_tensor(file, row, output, True)[0], None, False, True)
        for name, output in file.saved(row, other.case).items()
    }


def _as_tensor(
    file: CaseFile, row: Row, output: StoredOutput, takes_literals: bool
) -> tuple[FileTensor, Sliceable | None]:
    values, allowed, dtype = output.values, output.allowed, DTYPES.get(output.dtype)
    if file.kind == "golden" and row.case.tolerance:
        if takes_literals and output.literal is not None:
            values = output.literal
        allowed = Lazy(values.shape, partial(_under_tolerance, row, output))
    elif file.kind == "results" and dtype and not dtype.is_native:
        values = Lazy(values.shape, lambda box: output.values[box].astype(np.float32))
    element = _element_named(output.dtype)
    if output.layout is None:
        return FileTensor(values, element), None
    if file.kind == "golden":
        return FileTensor(values, element, axes=output.layout.axes), allowed
    return FileTensor(values, element, output.layout, output.layout.steps), allowed


@cache
def _element_named(name: str) -> Element:
    dtype = DTYPES.get(name)
    return Element(name, "number", None if not dtype or dtype.is_integer else dtype)


def _under_tolerance(row: Row, output: StoredOutput, box: Box) -> Array:
    assert row.case.tolerance is not None and output.allowed is not None
    literal = None if output.literal is None else output.literal[box]
    return row.case.tolerance.in_place_of(
        output.allowed[box], output.values[box], literal, DTYPES[output.dtype]
    )


def with_overflow_excused(pair: Pair, golden_is_b: bool) -> Pair:
    """Where verify accepts an overflow, replace the reference by what the kernel returned."""
    golden, result = (pair.b, pair.a) if golden_is_b else (pair.a, pair.b)
    dtype, shape = golden.element.precision, golden.values.shape
    if dtype is None or not pair.allowed:
        return pair

    def read(box: Box) -> Array:
        expected: Array = golden.values[box]
        if not (np.abs(expected) > dtype.highest / 2).any():
            return expected
        actual = result.values[box].astype(np.float64)
        return np.where(overflows(actual, expected, pair.allowed[0][box], dtype), actual, expected)

    excused = replace(golden, values=Lazy(shape, read))
    return replace(pair, b=excused) if golden_is_b else replace(pair, a=excused)


def output_paths(own: OwnFile) -> dict[str, tuple[Row, str]]:
    """Map the path of each output in the file to its case and its name."""
    prefix = "expected." if own.kind == "golden" else ""
    return {
        "/".join(["", *group_names(row.id), prefix + name]): (row, name)
        for row in own.rows
        for name in row.details["outputs"]
    }


def golden_aliases(own: OwnFile, plain: Nodes, shown: Callable[[str], str]) -> dict[str, str]:
    """Name a golden file's CASE/expected.y as CASE/y, if the other file has only that."""
    names = {
        path: shown(f"{path.rpartition('/')[0]}/{name}")
        for path, (_, name) in output_paths(own).items()
    }
    return {
        path: name for path, name in names.items() if name in plain and shown(path) not in plain
    }


def with_stored_bounds(
    tasks: list[DiffTask], own: OwnFile, nodes: Nodes, own_is_b: bool, options: DiffOptions
) -> list[DiffTask]:
    """Give the tasks of outputs the allowed errors that `own` holds. `nodes` are those of `own`."""
    for row in own.rows:
        own.tensors(row)  # for their checksums
    outputs, use_layouts = output_paths(own), not options.as_stored
    rows = {row.id: row for row in own.rows}

    @lru_cache(maxsize=1)  # the outputs of a case follow one another
    def outputs_of(case: str) -> dict[str, CaseOutput]:
        return read_outputs(own, rows[case], takes_literals=False, with_allowed=options.by_bound)

    def pairs(task: DiffTask, name: str) -> Iterator[Step]:
        for pair in task.steps():
            stored = outputs_of(task.case).get(name) if isinstance(pair, Pair) else None
            if not isinstance(pair, Pair) or stored is None:
                yield pair
                continue
            if own.kind == "golden":
                # Its values are float64, but an ulp is one of the case's output.
                tensor = replace(pair.b if own_is_b else pair.a, element=stored.tensor.element)
                pair = replace(pair, b=tensor) if own_is_b else replace(pair, a=tensor)
            allowed = stored.allowed if use_layouts or own.kind == "golden" else None
            if allowed is not None and allowed.shape == pair.b.values.shape:
                pair = replace(pair, allowed=(allowed,), conclusive=stored.conclusive)
            yield with_overflow_excused(pair, own_is_b) if own.kind == "golden" else pair

    def under_its_bound(task: DiffTask) -> DiffTask:
        if paths.get(task.name) not in outputs:
            return task
        row, name = outputs[paths[task.name]]
        task = replace(task, case=row.id, op=row.op)
        return replace(task, steps=partial(pairs, task, name))

    paths = {name: node.name for name, node in nodes.items()}
    return list(map(under_its_bound, tasks))
