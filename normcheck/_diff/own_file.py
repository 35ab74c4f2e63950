"""A golden or result file, with the allowed errors that `verify` would use today."""

import math
from dataclasses import replace

import numpy as np

from normcheck._arrays.array_files import FileArray, scratch_array
from normcheck._bounds.error_model import REVISION, STANDARD
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._store.reader import CaseFile, Output
from normcheck._store.table import Row
from normcheck._store.tensors import LARGE_TENSOR


class OwnFile(CaseFile):
    def judging(self, row: Row) -> tuple[dict[str, Output], bool]:
        """A case's outputs, and whether their allowed errors mean anything."""
        outputs, conclusive = self.outputs(row), row.status != "inconclusive"
        if self.kind == "results":
            return outputs, conclusive
        if self.header.get("bound") != REVISION:
            outputs, conclusive = self._with_fresh_bound(row, outputs)
        return outputs, conclusive or row.case.tolerance is not None

    def saved(self, row: Row, answered: Case) -> dict[str, Output]:
        """The right values of the statistics that a kernel saved, from a golden file's inputs."""
        from normcheck._judge import reference
        from normcheck._ops import op_for

        data = replace(self.data(row), case=replace(row.case, saved=answered.saved))
        slots = [op_for(data.case).output_slots(data.case)[name] for name, _ in answered.saved]
        values = {slot.name: _room_for(slot.shape) for slot in slots}
        for piece in reference.saved_pieces(data, STANDARD):
            values[piece.output][piece.box] = piece.expected
        return {
            slot.name: Output(values[slot.name], slot.dtype.name, slot.layout.axes, None, None)
            for slot in slots
        }

    def _with_fresh_bound(
        self, row: Row, outputs: dict[str, Output]
    ) -> tuple[dict[str, Output], bool]:
        from normcheck._judge import reference

        allowed = {name: _room_for(output.values.shape) for name, output in outputs.items()}
        conclusiveness = reference.Conclusiveness()
        for piece in reference.pieces(replace(self.data(row), stored=None)):
            allowed[piece.output][piece.box] = piece.allowed
            conclusiveness.add(piece)
        fresh = {name: replace(output, allowed=allowed[name]) for name, output in outputs.items()}
        return fresh, conclusiveness.holds


def _room_for(shape: Shape) -> FileArray:
    wide = np.dtype(np.float64)
    return scratch_array(shape, wide) if math.prod(shape) > LARGE_TENSOR else np.empty(shape, wide)


def tell_apart(a: CaseFile, b: CaseFile) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What is true of only the first of two runs, and of only the second."""
    # Older files lack these, which is not to say that their runs had no flags.
    in_full = all("flags" in file.header for file in (a, b))
    first, second = _circumstances(a, in_full), _circumstances(b, in_full)
    return tuple(f for f in first if f not in second), tuple(f for f in second if f not in first)


def _circumstances(run: CaseFile, in_full: bool) -> list[str]:
    header = run.header
    if in_full:
        facts = [*header["flags"], f"revision {header['bound']} of the bound"]
    else:
        facts = [f"the {header['model']} bound", *header.get("flags", ["no record of its flags"])]
    facts += [f"device {header['device']}"] if header["device"] else []
    versions = {**header["versions"], "normcheck": run.version}
    return facts + [f"{name} {version}" for name, version in versions.items()]
