"""Pairs the outputs in golden and result files, case by case."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from normcheck._arrays.crash_guard import now_reading
from normcheck._arrays.nodes import Element, FileTensor
from normcheck._core.boxes import Box, Lazy, Sliceable
from normcheck._core.compare import overflows
from normcheck._core.dtypes import DTYPES, Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.layouts import Layout
from normcheck._diff.own_file import OwnFile
from normcheck._diff.pairing.tasks import Task, only_in
from normcheck._diff.pairs import Pair, side_of
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import TensorDiff
from normcheck._store.reader import CaseFile, Output
from normcheck._store.table import Row

_LAYOUT_KEY = re.compile(r"(?<=[\[,])(output_)?layout=[\w-]+(,|(?=]))")


@dataclass(frozen=True)
class Stored:
    """One output, with the allowed errors that decided, or would decide, its verdict."""

    tensor: FileTensor
    allowed: Sliceable | None
    misshapen: bool
    conclusive: bool  # whether those allowed errors mean anything


def match_cases(a: list[Row], b: list[Row]) -> list[tuple[Row | None, Row | None]]:
    """By id. Those left over on both sides then pair up if they differ only in layout."""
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
    def __init__(self, a: OwnFile, b: OwnFile, selection: PathFilter, by_bound: bool) -> None:
        """`by_bound` says that the files' own allowed errors will judge."""
        self._a, self._b, self._selection, self._by_bound = a, b, selection, by_bound
        self.matches = [rows for rows in match_cases(a.rows, b.rows) if self._names(*rows)]
        self._refuse_unequal_inputs()

    def tasks(self) -> list[Task]:
        tasks = []
        for a, b in self.matches:
            row = a or b
            assert row is not None
            tasks.append(Task(row.id, partial(self._pairs, a, b), row.id, row.op))
        return tasks

    def _names(self, a: Row | None, b: Row | None) -> list[str]:
        """The selected outputs of a case."""
        paths = [(row.id, name) for row in (a, b) if row for name in row.details["outputs"] or [""]]
        excluded = {name for case, name in paths if self._selection.excludes(f"{case}/{name}")}
        included = [name for case, name in paths if self._selection.includes(f"{case}/{name}")]
        return [name for name in dict.fromkeys(included) if name not in excluded]

    def _refuse_unequal_inputs(self) -> None:
        unequal = [a.id for a, b in self.matches if a and b and a.inputs_sha256 != b.inputs_sha256]
        if unequal:
            raise NormcheckError(
                f"{self._a.path} and {self._b.path} have unequal inputs or attributes for "
                f"{some_of(unequal)}, so their outputs cannot be compared. Write both from the "
                "same spec and seed, or leave those cases out with --exclude."
            )

    def _pairs(self, a: Row | None, b: Row | None) -> Iterator[Pair | TensorDiff]:
        # Read even where there is nothing to compare: damage must not pass for a difference.
        judged = self._a.kind != self._b.kind
        # The allowed errors that apply are those of the result files, or else B's.
        judges = [file for file in (self._a, self._b) if file.kind == "results"] or [self._b]
        judges = judges if self._by_bound and a and b else []
        first = read_outputs(self._a, a, judged, self._a in judges) if a else {}
        second = read_outputs(self._b, b, judged, self._b in judges) if b else {}
        if a is None or b is None:
            yield from (only_in(side, row.id) for side, row in (("A", a), ("B", b)) if row)
            return
        other = b.id if b.id != a.id else ""
        if trouble := _trouble(a, b, bool(first), bool(second)):
            yield replace(trouble, paired_with=other)
            return
        if judged:
            first |= _saved(self._a, a, b)
            second |= _saved(self._b, b, a)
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

    def _pair(self, name: str, a: Stored, b: Stored, other: str) -> Pair | TensorDiff:
        if a.misshapen != b.misshapen:
            side, wrong = ("A", a) if a.misshapen else ("B", b)
            reason = f"{side} was returned in a wrong shape, {list(wrong.tensor.values.shape)}"
            return TensorDiff(
                name, "shape", reason, side_of(a.tensor), side_of(b.tensor), paired_with=other
            )
        held = tuple(side.allowed for side in (a, b) if side.allowed is not None)
        pair = Pair(name, a.tensor, b.tensor, held, a.conclusive and b.conclusive, other)
        if self._by_bound and self._a.kind != self._b.kind:
            return with_overflow_excused(pair, golden_is_b=self._b.kind == "golden")
        return pair


def _trouble(a: Row, b: Row, a_returned: bool, b_returned: bool) -> TensorDiff | None:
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


def read_outputs(file: OwnFile, row: Row, judged: bool, judges: bool) -> dict[str, Stored]:
    """If `judged`, a golden file's literal answers stand where verify would use them.

    Only a file that `judges` gives allowed errors.
    """
    now_reading(file.path)
    outputs, conclusive = file.judging(row) if judges else (file.outputs(row), True)
    found = {}
    for name, output in outputs.items():
        tensor, allowed = _stored(file, row, name, output, judged)
        found[name] = Stored(tensor, allowed if judges else None, not output.axes, conclusive)
    return found


def _saved(file: OwnFile, row: Row, other: Row) -> dict[str, Stored]:
    if not (file.kind == "golden" and other.case.saved):
        return {}
    return {
        name: Stored(_stored(file, row, name, output, True)[0], None, False, True)
        for name, output in file.saved(row, other.case).items()
    }


def _stored(
    file: CaseFile, row: Row, name: str, output: Output, judged: bool
) -> tuple[FileTensor, Sliceable | None]:
    values, allowed, dtype = output.values, output.allowed, DTYPES.get(output.dtype)
    if file.kind == "golden" and row.case.tolerance:
        if judged and output.literal is not None:
            values = output.literal
        allowed = Lazy(values.shape, partial(_under_tolerance, row, output))
    elif file.kind == "results" and dtype and not dtype.is_native:
        values = Lazy(values.shape, lambda box: output.values[box].astype(np.float32))
    element = Element(output.dtype, "number", None if not dtype or dtype.is_integer else dtype)
    if not output.axes:
        return FileTensor(values, element), None
    if file.kind == "golden":
        return FileTensor(values, element, axes=output.axes), allowed
    layout = Layout.restore(*row.details["outputs"][name]["layout"])
    return FileTensor(values, element, layout, layout.steps), allowed


def _under_tolerance(row: Row, output: Output, box: Box) -> Array:
    assert row.case.tolerance is not None and output.allowed is not None
    literal = None if output.literal is None else output.literal[box]
    return row.case.tolerance.in_place_of(
        output.allowed[box], output.values[box], literal, DTYPES[output.dtype]
    )


def with_overflow_excused(pair: Pair, golden_is_b: bool) -> Pair:
    """Where verify accepts an overflow, the reference counts as what the kernel returned."""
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
