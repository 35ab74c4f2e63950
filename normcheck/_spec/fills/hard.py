"""`data: hard`: inputs that follow from an op's description, and expose faults at any shape."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Box, row_major_positions, starts_of
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import FLOAT16, Array
from normcheck._core.lazy import lazy
from normcheck._formula.dangers import Dangers
from normcheck._ops.base.op import Op, TensorSpec
from normcheck._spec.fills.kinds import BLUNT_KINDS, KINDS, Blend, blends, spikes
from normcheck._spec.fills.sources import (
    WORD_VALUES,
    Extent,
    Normal,
    Placement,
    Source,
    random_words,
)
from normcheck._spec.fills.specials import Specials
from normcheck._spec.fills.valid import WholeNumbers

HARD = "hard"  # as many cases as it takes
MIXED = "mixed"  # one case, whose groups go through the kinds
SPARSE = "sparse"  # one case, in which few addends of each parameter's gradient are not zero
DATA = (HARD, MIXED, SPARSE, *KINDS)

_DENSE_ADDENDS = 1024  # beyond this, one lost addend can hide in the bound of a dense sum
_SPARSE_ADDENDS, _MOST_ADDENDS = 256, 2048
_MOST_TURNS = 16
_FEW = 8
_NORMAL = Normal(0.0, 1.0)
_GOLDEN_RATIO = 2654435761  # times 2^-32: its multiples spread evenly


def parts(op: Op, case: Case) -> list[str]:
    """The values of `data` whose cases together hold every kind of group."""
    group = op.data_group(case)
    if group is None:
        return [MIXED]
    groups, kinds = math.prod(case.shape) // group.count, _kinds(op, case, group)
    found = [MIXED] if groups >= len(kinds) else kinds[::groups]
    batch = op.parameter_sum(case)
    if batch is None or batch.count <= _DENSE_ADDENDS:
        return found
    return [*found, SPARSE, *(f"{SPARSE}_{turn}" for turn in range(2, _turns(batch) + 1))]


def _turns(batch: Reduction) -> int:
    """With few parameters, the rows take turns to feed them, in as many cases."""
    parameters = math.prod(batch.case.shape) // batch.count
    return min(math.ceil(batch.count / parameters / _MOST_ADDENDS), _MOST_TURNS)


def _kinds(op: Op, case: Case, group: Reduction) -> list[str]:
    """Blunt kinds would outnumber few groups, and spoil a sum that all groups feed."""
    if op.reductions(case) and group.count < (_FEW if op.forward else 2):
        return ["faint"]  # such groups are often flat, so epsilon has to bound rstd
    has_room = math.prod(case.shape) > 2 * group.count and not op.forward
    return [kind for kind in KINDS if has_room or kind not in BLUNT_KINDS]


@dataclass(frozen=True, eq=False)
class _Computed(Source):
    """Real values, stored as `slot` stores them."""

    real: Callable[[Placement, Box], Array]
    slot: Slot

    def read(self, tensor: Placement, box: Box) -> Array:
        values = self.real(tensor, box)
        if scaled := self.slot.quantization:
            axes = self.slot.layout.axes
            scale, zero_point = scaled.starting_at(starts_of(axes, box)).over(axes, values.shape)
            return values / scale + zero_point
        dtype = self.slot.dtype
        return np.clip(values, dtype.lowest, dtype.highest, out=values, where=values != -np.inf)

    @property
    def extent(self) -> Extent:
        return Extent(self.slot.dtype.lowest, self.slot.dtype.highest)


@dataclass(frozen=True)
class HardData:
    """The inputs of one case. Each method that takes a box gives its real values."""

    op: Op
    case: Case
    group: Reduction  # the op's `data_group`
    part: str  # MIXED, SPARSE, or the kind of the first group
    stream: str

    def source(self, tensor: TensorSpec, slot: Slot) -> Source | None:
        """None where plain random data are as hard as any."""
        if slot.quantization and tensor.role == "parameter":
            return None
        by_meaning: dict[str, Callable[[Placement, Box], Array]] = {
            "data": partial(self._data, slot),
            "gradient": self._gradient,
            "gate": self._gate,
            "gain": self._gain,
            "positive": partial(_either_sign, negative=0),
            "shift": self._shift,
            "mean": self._mean,
            "variance": self._variance,
            "whole": lambda *place: WholeNumbers(self.op.whole_values(self.case, tensor)).read(
                *place
            ),
        }
        ordinary, dangers = by_meaning[tensor.meaning], self.op.dangers(self.case)
        is_sparse = self.part.startswith(SPARSE) and tensor.over == "all"
        if is_sparse or tensor.meaning in ("mean", "variance"):
            return _Computed(ordinary, slot)
        own = dangers.get(tensor.name, Dangers())
        whole = self.op.whole_values(self.case, tensor) if tensor.meaning == "whole" else None
        specials = Specials(tensor, slot, self.case, own, self._salt, whole)
        return _Computed(partial(self._with_specials, specials, ordinary), slot)

    def _with_specials(
        self,
        specials: Specials,
        ordinary: Callable[[Placement, Box], Array],
        tensor: Placement,
        box: Box,
    ) -> Array:
        values = ordinary(tensor, box)
        if specials.tensor.over == "all":
            has_room = BLUNT_KINDS[0] in self._cycle or specials.tensor.meaning != "data"
            specials.in_groups(
                values, *self.group.locate(box), self.group.count, self._cycle, has_room
            )
        else:
            # A single case of all the kinds has to show a parameter that is ignored.
            specials.in_parameter(
                values, row_major_positions(tensor.shape, box), self.part in KINDS
            )
        return values

    @lazy
    def _batch(self) -> Reduction | None:
        return self.op.parameter_sum(self.case)

    @lazy
    def _x(self) -> Slot:
        return self.op.input_slots(self.case)[self.op.inputs[0].name]

    @lazy
    def _salt(self) -> int:
        digest = hashlib.sha256(f"{self.stream} {self.case.shape}".encode()).digest()
        return int.from_bytes(digest[:3])

    @lazy
    def _cycle(self) -> list[str]:
        """The kinds of the groups, in turn. A fault in the last rows meets another in each case."""
        kinds = _kinds(self.op, self.case, self.group)
        if self.part in KINDS and self.part not in kinds:
            kinds = list(KINDS)
        first = kinds.index(self.part) if self.part in kinds else self._salt % len(kinds)
        return kinds[first:] + kinds[:first]

    def _blends(self, slot: Slot, groups: Array) -> tuple[Blend, Array]:
        """The blend of each of these groups, as arrays, and its spread. No two are quite alike."""
        table = self._tables[slot.name]
        kinds = groups % table.shape[1]
        chance = ((groups + self._salt) * _GOLDEN_RATIO).astype(np.uint32) / WORD_VALUES
        factor = 1 - chance / 16 if slot.quantization else 0.75 + 0.75 * chance
        factor[(table[-1] == 0)[kinds] & (chance < 0.5)] = 0  # half of the flat groups are zero
        # Spikes have to stay exact.
        factor = np.where(
            table[Blend._fields.index("spikes"), kinds] != 0, 1.0 + (chance < 0.5), factor
        )
        *parts, spread = table.take(kinds, axis=1) * factor
        return Blend(*parts), spread

    @lazy
    def _tables(self) -> dict[str, Array]:
        """For each input that is data, a column for each kind in turn: blend, then spread."""
        count, slots = self.group.count, self.op.input_slots(self.case)
        names = [t.name for t in self.op.inputs if t.meaning == "data" and not t.offered]
        # A parameter's gradient adds up the errors that the means of all its groups bring.
        longest = max(count, 4 * self._batch.count) if self._batch else count
        scales, tables = self.op.data_scales(self.case), {}
        for name in {self._x.name, *names}:  # a gradient follows x, whatever that means
            # A wider tensor meets the others in their dtype.
            like = slots[name]._replace(dtype=self.case.dtype)
            by_kind = blends(like, count, longest, scales, added=len(names) > 1)
            in_turn = (by_kind[kind] for kind in self._cycle)
            tables[name] = np.array([(*blend, blend.spread(count)) for blend in in_turn]).T
        return tables

    def _profile(self, blend: Blend, noise: Array, positions: Array) -> Array:
        """A group's distances from its blend's mean, in place of `noise`."""
        count = self.group.count
        edge = np.where(positions == 0, 1 << (count.bit_length() - 1), positions + positions % 2)
        noise *= blend.noise
        noise += blend.ramp * ((2 * positions + 1) / count - 1)
        noise += blend.seams * (np.sqrt(edge & -edge) - 1)
        noise += blend.last * (positions == count - 1)
        noise += blend.spikes * self._spikes(positions)
        return noise

    def _spikes(self, positions: Array) -> Array:
        ending = spikes(self.group.count)
        places = positions - (self.group.count - len(ending))
        return np.where(places >= 0, ending[np.maximum(places, 0)], 0.0)

    def _data(self, slot: Slot, tensor: Placement, box: Box) -> Array:
        if self.part.startswith(SPARSE):
            return _either_sign(tensor, box, negative=0.5)
        groups, positions = self.group.locate(box)
        blend, _ = self._blends(slot, groups)
        values = self._profile(blend, _NORMAL.read(tensor, box), positions)
        values += blend.mean
        if np.any(blend.between):
            values += blend.between * (self._spikes(positions) == 0)
        return values

    def _gradient(self, tensor: Placement, box: Box) -> Array:
        """It has a mean and follows x, so that no term of dx and no sum cancels."""
        if self.part.startswith(SPARSE):
            return np.where(self._is_addend(box), _either_sign(tensor, box, negative=0.5), 0.0)
        groups, positions = self.group.locate(box)
        blend, spread = self._blends(self._x, groups)
        x = Placement(tensor.shape, tensor.written, f"{self.stream} {self._x.name} {tensor.shape}")
        values = self._profile(blend, _NORMAL.read(x, box), positions)
        values *= 0.5 / np.where(spread > 0, spread, 1)
        values += _NORMAL.read(tensor, box) + 0.5
        if self.case.dtype == FLOAT16:
            values *= np.clip(16 * spread, 1 / 64, 1)  # or dx of a faint group would overflow
        return values

    def _is_addend(self, box: Box) -> Array:
        """Every row feeds some parameter's gradient, and each gradient has few rows."""
        batch = self._batch
        assert batch is not None
        parameters, rows = batch.locate(box)
        period = min(math.prod(self.case.shape) // batch.count, -(-batch.count // _SPARSE_ADDENDS))
        turn = int(self.part.partition("_")[2] or 1) - 1
        return np.asarray(rows % (period * _turns(batch)) == parameters % period + turn * period)

    @lazy
    def _output_unit(self) -> float:
        """A gain that fills a quantized output's range, and saturates some of it."""
        slot = next(iter(self.op.output_slots(self.case).values()))
        if slot.quantization is None:
            return 1.0
        span = (slot.dtype.highest - slot.dtype.lowest) * slot.quantization.scale
        return min(max(span / 10, 2.0**-8), 2.0**8)

    def _gain(self, tensor: Placement, box: Box) -> Array:
        """Mostly positive. A few are large, and a few are zero, before or after the offset."""
        offset, size = self.case.attrs.get("gamma_offset", 0.0), math.prod(tensor.shape)
        places = row_major_positions(tensor.shape, box)
        gain = _either_sign(tensor, box, negative=0.25) * np.where(places % 7 == 5, 3, 0.75)
        gain[(places % 13 == 2) & (places < size - 1)] = 0
        return np.where(places % 29 == 7, 0.0, gain * self._output_unit - offset)

    def _shift(self, tensor: Placement, box: Box) -> Array:
        return _NORMAL.read(tensor, box) * (self._output_unit / 2)

    def _gate(self, tensor: Placement, box: Box) -> Array:
        """Over the whole bend of an activation."""
        return 2 * _NORMAL.read(tensor, box)

    def _mean(self, tensor: Placement, box: Box) -> Array:
        blend, spread = self._blends(self._x, np.arange(box[0].start, box[0].stop))
        return np.asarray(blend.mean + _NORMAL.read(tensor, box) * spread / 4)

    def _variance(self, tensor: Placement, box: Box) -> Array:
        _, spread = self._blends(self._x, np.arange(box[0].start, box[0].stop))
        return np.asarray(spread * spread * np.abs(_either_sign(tensor, box, negative=0)) / 1.5)


def _either_sign(tensor: Placement, box: Box, negative: float) -> Array:
    """Between 1 and 2 in size. The share `negative` is below zero."""
    words = random_words(tensor.stream, tensor.shape, box)
    sizes = 1 + words / WORD_VALUES
    return np.asarray(np.where(words % 256 < 256 * negative, -sizes, sizes))
