"""Pairing the outputs of golden and result files, under the allowed errors that they hold.

Two such files pair case by case. Against any other file, datasets pair by path, and each output
then gets its allowed error.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from normcheck._arrays.array_files import FileArray, scratch_array
from normcheck._arrays.nodes import FileNode, FileTensor
from normcheck._bounds.error_model import REVISION
from normcheck._core.boxes import Box, LazyTensor, Shape
from normcheck._core.case import Tolerance
from normcheck._core.compare import overflows
from normcheck._core.dtypes import DTYPES, Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._diff.by_path import DiffTask, Nodes, TaskStep
from normcheck._diff.changes import change_of, has_another_status
from normcheck._diff.comparing import Pair, side_of
from normcheck._diff.options import DiffOptions, PathFilter
from normcheck._diff.results import EntryVerdict, TensorDiff
from normcheck._store import LARGE_TENSOR
from normcheck._store.reader import CaseFile, StoredOutput, output_element
from normcheck._store.table import Row, group_names

Outputs = dict[str, StoredOutput]

_LAYOUT_KEY = re.compile(r"(?<=[\[,])(output_)?layout=[\w-]+(,|(?=]))")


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
    # If one side has fewer layouts of a case, its last one serves for the rest of the other's.
    for first, second in left.values():
        fewer = min(first, second, key=len)
        matches += itertools.zip_longest(first, second, fillvalue=fewer[-1] if fewer else None)
    return matches


class CasePairing:
    """The tasks of comparing two golden or result files, one for each pair of cases."""

    def __init__(self, a: CaseFile, b: CaseFile, paths: PathFilter, options: DiffOptions) -> None:
        self._a, self._b, self._paths, self._options = a, b, paths, options

    def tasks(self) -> list[DiffTask]:
        matches = match_cases(self._a.rows, self._b.rows)
        if self._paths.patterns:
            matches = [rows for rows in matches if self._names(*rows)]
        if unequal := [a.id for a, b in matches if a and b and a.inputs_sha256 != b.inputs_sha256]:
            raise NormcheckError(
                f"{self._a.path} and {self._b.path} have unequal inputs or attributes for "
                f"{some_of(unequal)}, so their outputs cannot be compared. Write both from the "
                "same spec and seed, or leave those cases out with --exclude."
            )
        return [
            DiffTask(partial(self._steps, a, b), row.id, row.op)
            for a, b in matches
            if (row := a or b)
        ]

    def _names(self, a: Row | None, b: Row | None) -> list[str]:
        """List the outputs of a case that the patterns select."""
        paths = [(row.id, name) for row in (a, b) if row for name in row.details["outputs"] or [""]]
        excluded = {name for case, name in paths if self._paths.excludes(f"{case}/{name}")}
        included = [name for case, name in paths if self._paths.includes(f"{case}/{name}")]
        return [name for name in dict.fromkeys(included) if name not in excluded]

    def _steps(self, a: Row | None, b: Row | None) -> Iterator[TaskStep]:
        """Read one case of each file, and pair its outputs. A row is None if its file lacks it."""
        if not (a and b):
            for side, file, row in (("A", self._a, a), ("B", self._b, b)):
                if row:
                    file.outputs(row, with_allowed=False)  # damage must not pass for a difference
                    yield TensorDiff(row.id, subject="case").only_in(side)
            return
        case = TensorDiff(a.id, subject="case", paired_with=b.id if b.id != a.id else "")
        are_runs, by_bound = self._a.kind == self._b.kind == "results", self._options.by_bound
        if are_runs:
            if change := change_of(a, b, (self._a, self._b), self._options.fail_worse):
                yield change
            if has_another_status(a, b):
                yield replace(case, verdict="status", reason=f"{a.status} in A, {b.status} in B")
        by_bound &= not (are_runs and _have_equal_outputs(a, b))
        # The allowed errors that apply are those of the result files, or else B's.
        first = _outputs(self._a, a, by_bound and self._a.kind == "results")
        second = _outputs(self._b, b, by_bound and (are_runs or self._a.kind == "golden"))
        if trouble := _why_nothing_compares(a, b, bool(first), bool(second)):
            yield replace(case, verdict=trouble[0], reason=trouble[1])
            return
        if (self._a.kind, self._b.kind) == ("golden", "results"):
            _as_answers(self._a, a, first, run=b)
        elif (self._a.kind, self._b.kind) == ("results", "golden"):
            _as_answers(self._b, b, second, run=a)
        for name in self._names(a, b):
            entry = TensorDiff(f"{a.id}/{name}", subject="output", paired_with=case.paired_with)
            if name in first and name in second:
                yield self._pair(entry, first[name], second[name])
            elif name in first or name in second:
                yield entry.only_in("A" if name in first else "B")
            elif all(name in row.details["result"].get("unjudged", ()) for row in (a, b)):
                yield replace(entry, verdict="unsupported", reason=f"neither kernel gives {name}")
            else:
                yield replace(entry, verdict="missing", reason="returned in neither run")

    def _pair(self, entry: TensorDiff, a: StoredOutput, b: StoredOutput) -> Pair | TensorDiff:
        if a.is_misshapen != b.is_misshapen:
            side, wrong = ("A", a) if a.is_misshapen else ("B", b)
            reason = f"{side} was returned in a wrong shape, {list(wrong.values.shape)}"
            return replace(entry, verdict="shape", reason=reason, a=side_of(a), b=side_of(b))
        pair = _under_bounds(Pair(entry, a, b), (a, b))
        if self._a.kind != self._b.kind:
            _excuse_overflows(pair, b if self._b.kind == "golden" else a)
        return pair


def _have_equal_outputs(a: Row, b: Row) -> bool:
    """Whether two runs' checksums say that their outputs are equal.

    That only spares reading their allowed errors. The outputs are still read, checked and compared.
    """
    outputs, first, second = a.details["outputs"], a.details["tensors"], b.details["tensors"]
    return outputs == b.details["outputs"] and all(first.get(n) == second.get(n) for n in outputs)


def _why_nothing_compares(
    a: Row, b: Row, a_returned: bool, b_returned: bool
) -> tuple[EntryVerdict, str] | None:
    """Give the verdict and the reason of a case that has no outputs on one side or both."""
    if a.status == b.status == "unsupported":
        return "unsupported", _reason(b)
    both = (("A", a, a_returned), ("B", b, b_returned))
    idle = [(side, row) for side, row, returned in both if not returned or row.status == "error"]
    if broken := [(side, row) for side, row in idle if row.status != "unsupported"]:
        sides = " and ".join(side for side, _ in broken)
        return "error", f"error in {sides}: {_reason(broken[-1][1])}"
    return ("missing", f"unsupported in {idle[0][0]}: {_reason(idle[0][1])}") if idle else None


def _reason(row: Row) -> str:
    return str(row.details["result"]["reason"] or row.status).strip().split("\n")[0]


def _outputs(file: CaseFile, row: Row, with_allowed: bool) -> Outputs:
    """Read a case's outputs, with the allowed errors that `verify` would use today, or none."""
    outputs = file.outputs(row, with_allowed)
    if file.kind == "results":
        return outputs
    if with_allowed and file.header.get("bound") != REVISION:
        _derive_bounds_afresh(file, row, outputs)
    for output in outputs.values():
        if not with_allowed:
            output.allowed = None
        elif tolerance := row.case.tolerance:
            allowed = partial(_under_tolerance, tolerance, replace(output))
            output.allowed, output.is_conclusive = LazyTensor(output.values.shape, allowed), True
    return outputs


def _under_tolerance(tolerance: Tolerance, output: StoredOutput, box: Box) -> Array:
    assert output.allowed is not None
    literal = None if output.literal is None else output.literal[box]
    dtype = DTYPES[output.element.name]
    return tolerance.in_place_of(output.allowed[box], output.values[box], literal, dtype)


def _derive_bounds_afresh(file: CaseFile, row: Row, outputs: Outputs) -> None:
    """Replace the allowed errors of a golden file that has those of another revision."""
    from normcheck._judge import reference

    allowed = {name: _room_for(output.values.shape) for name, output in outputs.items()}
    conclusiveness = reference.Conclusiveness()
    for piece in reference.derive(file.data(row)):
        allowed[piece.output][piece.box] = piece.allowed
        conclusiveness.add(piece)
    for name, output in outputs.items():
        output.allowed, output.is_conclusive = allowed[name], conclusiveness.holds


def _as_answers(golden: CaseFile, row: Row, outputs: Outputs, run: Row) -> None:
    """Make a golden file's outputs the answers against which `verify` judged a run.

    Under a spec's tolerance those are its literal values. And the file holds no saved statistics,
    so those that the kernel gave are computed from the inputs.
    """
    for output in outputs.values():
        if output.literal is not None and row.case.tolerance:
            output.values = output.literal
    if not run.details["case"].get("saved"):
        return
    from normcheck._judge import reference
    from normcheck._ops import op_for

    data = replace(golden.data(row), case=replace(row.case, saved=run.case.saved))
    slots = [op_for(data.case).output_slots(data.case)[name] for name, _ in run.case.saved]
    values = {slot.name: _room_for(slot.shape) for slot in slots}
    for piece in reference.derive(data, names=values):
        values[piece.output][piece.box] = piece.expected
    for slot in slots:
        element = output_element(slot.dtype.name)
        outputs[slot.name] = StoredOutput(values[slot.name], element, axes=slot.layout.axes)


def _room_for(shape: Shape) -> FileArray:
    """Allocate an array of float64, in a temporary file if it is large."""
    wide = np.dtype(np.float64)
    return scratch_array(shape, wide) if math.prod(shape) > LARGE_TENSOR else np.empty(shape, wide)


def _under_bounds(pair: Pair, outputs: Iterable[StoredOutput]) -> Pair:
    """Have a pair judged by the allowed errors of these outputs, as far as they have any."""
    for output in outputs:
        if output.allowed is not None and output.allowed.shape == pair.b.values.shape:
            pair.allowed = (*pair.allowed, output.allowed)
            pair.entry.is_conclusive &= output.is_conclusive
    return pair


def _excuse_overflows(pair: Pair, golden: FileTensor) -> None:
    """Where verify accepts an overflow, replace the reference by what the kernel returned."""
    reference, dtype = golden.values, golden.element.precision
    returned = (pair.a if golden is pair.b else pair.b).values
    if dtype is None or not pair.allowed:
        return
    [allowed] = pair.allowed

    def read(box: Box) -> Array:
        expected: Array = reference[box]
        if not (np.abs(expected) > dtype.highest / 2).any():
            return expected
        actual = returned[box].astype(np.float64)
        return np.where(overflows(actual, expected, allowed[box], dtype), actual, expected)

    golden.values = LazyTensor(reference.shape, read)


class OutputsByPath:
    """A golden or result file whose datasets pair by path.

    That is so if its partner has no cases, or if only a part of either file is meant.
    """

    def __init__(self, file: CaseFile, is_b: bool, with_allowed: bool) -> None:
        self._file, self._is_b, self._is_golden = file, is_b, file.kind == "golden"
        # The outputs of a case follow one another, so it is enough to keep the last case read.
        self._outputs_of = lru_cache(1)(lambda n: _outputs(file, file.rows[n], with_allowed))
        prefix = "expected." if self._is_golden else ""
        # By its path in the file, the number of each output's case, and its name.
        self._outputs = {
            "/".join(["", *group_names(row.id), prefix + name]): (number, name)
            for number, row in enumerate(file.rows)
            for name in row.details["outputs"]
        }
        for row in file.rows:
            file.tensors(row)  # for their checksums

    def aliases(self, theirs: Nodes, shown: Callable[[str], str]) -> dict[str, str]:
        """Name a golden file's CASE/expected.y as CASE/y, if the other file has only that."""
        return {
            path: alias
            for path, (_, name) in self._outputs.items()
            if (alias := shown(f"{path.rpartition('/')[0]}/{name}")) in theirs
            and shown(path) not in theirs
        }

    def under_its_bound(self, task: DiffTask, node: FileNode | None) -> DiffTask:
        """Give the task of an output the allowed errors that the file holds for it."""
        if not node or node.name not in self._outputs:
            return task
        number, name = self._outputs[node.name]
        row = self._file.rows[number]
        return DiffTask(partial(self._steps, task, number, name), row.id, row.op)

    def _steps(self, task: DiffTask, number: int, name: str) -> Iterator[TaskStep]:
        for step in task.steps():
            if isinstance(step, Pair) and (output := self._outputs_of(number).get(name)):
                _under_bounds(step, [output])
                if self._is_golden:
                    golden = step.b if self._is_b else step.a
                    golden.element = output.element  # an ulp is one of the case's output
                    _excuse_overflows(step, golden)
            yield step
