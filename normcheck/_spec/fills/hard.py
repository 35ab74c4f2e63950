"""`data: hard`: inputs that follow from an op's description, and expose faults at any shape."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Box, row_major_positions, starts_of
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import FLOAT16, Array
from normcheck._core.lazy import lazy
from normcheck._formula.dangers import Dangers
from normcheck._ops.base.op import Op, TensorSpec, WholeValues
from normcheck._spec.fills.kinds import BLUNT_KINDS, KINDS, Blend, blends, spikes
from normcheck._spec.fills.sources import (
    WORD_VALUES,
    Placement,
    normal,
    random_words,
    whole_numbers,
)
from normcheck._spec.fills.specials import Specials

HARD = "hard"  # as many cases as it takes
MIXED = "mixed"  # one case, whose groups go through the kinds
SPARSE = "sparse"  # one case, in which few addends of each parameter's gradient are not zero
TINY = "tiny"  # one case, whose inputs are all so small that an epsilon decides the result
DATA = (HARD, MIXED, SPARSE, TINY, *KINDS)

_DENSE_ADDENDS = 1024  # beyond this, one lost addend can hide in the bound of a dense sum
_SPARSE_ADDENDS, _MOST_ADDENDS = 256, 2048  # of a sparse sum: the aim, and the most that still tell
_MOST_TURNS = 16  # each is a further case of the full size
_FEW = 8  # elements; in the backward pass, a shorter group is often nearly flat by chance
_FEWEST_SPACINGS = 32  # of its dtype, which a tiny value spans so that it still has five bits
_TINY_GRADIENT = 2.0**-8  # in float16, which then holds dy / epsilon for an epsilon of 1e-6
_GOLDEN_RATIO = 2654435761  # times 2^-32: its multiples spread evenly


def parts(op: Op, case: Case) -> list[str]:
    """The values of `data` whose cases together hold every kind of group."""
    group = op.data_group(case)
    if group is None:
        return [MIXED]
    groups, kinds = math.prod(case.shape) // group.count, _kinds(op, case, group)
    found = [MIXED] if groups >= len(kinds) else kinds[::groups]
    # In float16 the products of tiny values underflow, so that such a case is often inconclusive.
    if op.tiny_sizes(case) and all(slot.dtype != FLOAT16 for slot in op.slots(case).values()):
        found.append(TINY)
    batch = op.parameter_sum(case)
    if batch is None or batch.count <= _DENSE_ADDENDS:
        return found
    return [*found, SPARSE, *(f"{SPARSE}_{turn}" for turn in range(2, _turns(batch) + 1))]


def _turns(batch: Reduction) -> int:
    """With few parameters, the rows take turns to feed them, in as many cases."""
    parameters = math.prod(batch.case.shape) // batch.count
    return min(math.ceil(batch.count / parameters / _MOST_ADDENDS), _MOST_TURNS)


def _kinds(op: Op, case: Case, group: Reduction) -> list[str]:
    """The kinds of group that a case gets.

    The blunt ones are left out where they would outnumber the others, and in a backward pass, where
    they would spoil the sums that all groups feed.
    """
    if op.reductions(case) and group.count < (_FEW if op.forward else 2):
        return ["faint"]  # such groups are often flat, so epsilon has to bound rstd
    has_room = math.prod(case.shape) > 2 * group.count and not op.forward
    return [kind for kind in KINDS if has_room or kind not in BLUNT_KINDS]


@dataclass(frozen=True)
class HardData:
    """The inputs of one case. Each method but `read` gives real values, and no codes."""

    op: Op
    case: Case
    group: Reduction  # the op's `data_group`
    part: str  # MIXED, SPARSE, TINY, or the kind of the first group
    stream: str

    def read(
        self, spec: TensorSpec, slot: Slot, whole: WholeValues | None, tensor: Placement, box: Box
    ) -> Array:
        """A box of one input, as `slot` stores it. `whole` is for a mask or an index."""
        if whole:
            values = whole_numbers(whole, tensor, box)
        elif self.part == TINY:
            values = self._tiny(spec, slot, tensor, box)
        else:
            values = self._real(spec, tensor, box)
        is_sparse = self.part.startswith(SPARSE) and spec.over == "all"
        if not (is_sparse or self.part == TINY or spec.meaning in ("mean", "variance")):
            dangers = self._dangers.get(spec.name, Dangers())
            specials = Specials(spec, slot, self.case, dangers, self._salt, whole)
            if spec.over == "all":
                has_room = BLUNT_KINDS[0] in self._cycle or spec.meaning != "data"
                groups, positions = self.group.locate(box)
                specials.in_groups(
                    values, groups, positions, self.group.count, self._cycle, has_room
                )
            else:
                # A single case of all the kinds has to show a parameter that is ignored.
                positions = row_major_positions(tensor.shape, box)
                specials.in_parameter(values, positions, may_be_neutral=self.part in KINDS)
        if slot.quantization:
            scaled = slot.quantization.starting_at(starts_of(tensor.axes, box))
            scale, zero_point = scaled.over(tensor.axes, values.shape)
            return values / scale + zero_point
        dtype = slot.dtype
        if values.min() < dtype.lowest or values.max() > dtype.highest:
            np.clip(values, dtype.lowest, dtype.highest, out=values, where=values != -np.inf)
        return values

    def _real(self, spec: TensorSpec, tensor: Placement, box: Box) -> Array:
        match spec.meaning:
            case "data":
                return self._data(spec.name, tensor, box)
            case "gradient":
                return self._gradient(tensor, box)
            case "gate":  # over the whole bend of an activation
                return 2 * normal(tensor, box)
            case "gain":
                return self._gain(tensor, box)
            case "shift":
                return normal(tensor, box) * (self._output_unit / 2)
            case "positive":
                return _either_sign(tensor, box, negative=0)
        # What is left is a statistic of x, for each channel.
        blend, spread = self._blends(self.op.main, np.arange(box[0].start, box[0].stop))
        if spec.meaning == "mean":
            return np.asarray(blend.mean + normal(tensor, box) * spread / 4)
        return np.asarray(spread * spread * _either_sign(tensor, box, negative=0) / 1.5)

    def _tiny(self, spec: TensorSpec, slot: Slot, tensor: Placement, box: Box) -> Array:
        """No value stands out, since a statistic may span groups. A shift would hide all else."""
        if spec.meaning == "shift":
            size = 0.0
        elif spec.meaning == "gradient":
            size = _TINY_GRADIENT if self.case.dtype == FLOAT16 else 1.0
        else:
            least = _FEWEST_SPACINGS * slot.dtype.smallest_subnormal
            size = max(self._tiny_sizes.get(spec.name, 1.0), least)
        has_signs = spec.meaning in ("data", "gate", "gradient")
        return size * _either_sign(tensor, box, negative=0.5 if has_signs else 0)

    @lazy
    def _tiny_sizes(self) -> Mapping[str, float]:
        return self.op.tiny_sizes(self.case)

    @lazy
    def _dangers(self) -> Mapping[str, Dangers]:
        return self.op.dangers(self.case)

    @lazy
    def _batch(self) -> Reduction | None:
        return self.op.parameter_sum(self.case)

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

    def _blends(self, name: str, groups: Array) -> tuple[Blend, Array]:
        """The blend of each of these groups, as arrays, and its spread. No two are quite alike."""
        table = self._tables[name]
        kinds = groups % table.shape[1]
        chance = ((groups + self._salt) * _GOLDEN_RATIO).astype(np.uint32) / WORD_VALUES
        factor = 1 - chance / 16 if name in self.case.quantization else 0.75 + 0.75 * chance
        is_flat, has_spikes = table[-1] == 0, table[Blend._fields.index("spikes")] != 0
        factor[is_flat[kinds] & (chance < 0.5)] = 0  # half of the flat groups are zero
        factor = np.where(has_spikes[kinds], 1.0 + (chance < 0.5), factor)  # to keep them exact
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
        for name in {self.op.main, *names}:  # a gradient follows x, whatever that means
            # A wider tensor meets the others in their dtype.
            like = slots[name]._replace(dtype=self.case.dtype)
            by_kind = blends(like, count, longest, scales, added=len(names) > 1)
            in_turn = (by_kind[kind] for kind in self._cycle)
            tables[name] = np.array([(*blend, blend.spread(count)) for blend in in_turn]).T
        return tables

    def _profile(self, blend: Blend, noise: Array, positions: Array) -> Array:
        """A group's distances from its blend's mean, in place of `noise`."""
        count = self.group.count
        noise *= blend.noise
        # Long groups are few, so most of the profiles are absent from their box.
        if np.count_nonzero(blend.ramp):
            noise += blend.ramp * ((2 * positions + 1) / count - 1)
        if np.count_nonzero(blend.seams):
            # An odd position ends a tile, and an even one starts it. `edge & -edge` is the largest
            # power of two that divides the edge between the two.
            edge = np.where(positions, positions + (positions & 1), 1 << (count.bit_length() - 1))
            noise += blend.seams * (np.sqrt(edge & -edge) - 1)
        if np.count_nonzero(blend.last):
            noise += blend.last * (positions == count - 1)
        if np.count_nonzero(blend.spikes):
            noise += blend.spikes * self._spikes(positions)
        return noise

    def _spikes(self, positions: Array) -> Array:
        ending = spikes(self.group.count)
        places = positions - (self.group.count - len(ending))
        return np.where(places >= 0, ending.take(places, mode="clip"), 0.0)

    def _data(self, name: str, tensor: Placement, box: Box) -> Array:
        if self.part.startswith(SPARSE):
            return _either_sign(tensor, box, negative=0.5)
        groups, positions = self.group.locate(box)
        blend, _ = self._blends(name, groups)
        values = self._profile(blend, normal(tensor, box), positions)
        values += blend.mean
        if np.count_nonzero(blend.between):
            values += blend.between * (self._spikes(positions) == 0)
        return values

    def _gradient(self, tensor: Placement, box: Box) -> Array:
        """It has a mean and follows x, so that no term of dx and no sum cancels."""
        if self.part.startswith(SPARSE):
            return np.where(self._is_addend(box), _either_sign(tensor, box, negative=0.5), 0.0)
        groups, positions = self.group.locate(box)
        blend, spread = self._blends(self.op.main, groups)
        x = tensor._replace(stream=f"{self.stream} {self.op.main} {tensor.shape}")
        values = self._profile(blend, normal(x, box), positions)
        values *= 0.5 / np.where(spread > 0, spread, 1)
        values += normal(tensor, box) + 0.5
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
        """Mostly positive. A few are large, and a few are zero, before or after the offset.

        Their periods are primes, so that each lane of a vector gets some.
        """
        offset, size = self.case.attrs.get("gamma_offset", 0.0), math.prod(tensor.shape)
        places = row_major_positions(tensor.shape, box)
        gain = _either_sign(tensor, box, negative=0.25) * np.where(places % 7 == 5, 3, 0.75)
        gain[(places % 13 == 2) & (places < size - 1)] = 0
        return np.where(places % 29 == 7, 0.0, gain * self._output_unit - offset)


def _either_sign(tensor: Placement, box: Box, negative: float) -> Array:
    """Between 1 and 2 in size. The share `negative` is below zero."""
    words = random_words(tensor.stream, tensor.shape, box)
    sizes = 1 + words / WORD_VALUES
    return np.asarray(np.where(words % 256 < 256 * negative, -sizes, sizes))
