"""Special values at special places: a mask at a group's head, say, or zeros over one tile.

The values are 0, 1, a tiny and a large one, and those at which the op's formula is dangerous. Each
choice is a hash of a group's number, so that any box of a tensor can be made by itself.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import FLOAT16, Array
from normcheck._core.lazy import lazy
from normcheck._formula.dangers import Dangers
from normcheck._ops.base.op import TensorSpec, WholeValues

# The last two leave a group flat, or flat but for one element, so that little of it is judged.
PLACES = ("head", "first", "last", "one", "tail", "tile", "every k-th", "all but one", "all")
_SHARP_PLACES = len(PLACES) - 2
_HEAD, _EVERY_KTH, _ALL_BUT_ONE, _ALL = map(PLACES.index, ("head", *PLACES[-3:]))
_TILES = np.array([2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192])

_TINY, _LARGE = 2.0**-13, 120.0  # beside everyday values; float16 holds both as normal numbers
_FLOAT16_LIMIT = 130  # sound kernels multiply two inputs in float16, and x goes up to about 500
_ROBUST_KINDS = ("ramp", "huge")  # these expose their faults with a special in them too
_FRAGILE_KINDS = ("spike", "outlier")  # and these would lose all that they are for
_NEUTRAL = {"gain": 1.0, "shift": 0.0}  # a kernel may have a path of its own for such a parameter
_SPRINKLED = 19  # one entry of a parameter in so many is special; a prime, so all lanes get some
_SHORTEST_GROUP = 3  # a mask would leave one element of a pair, which has nothing to be compared to
_SHORTEST_PARAMETER = 8  # a shorter one needs all its entries to show the ordinary faults


@dataclass(frozen=True)
class Specials:
    """The special values of one input of one case, and the places that they go to."""

    tensor: TensorSpec
    slot: Slot
    case: Case
    dangers: Dangers
    salt: int
    whole: WholeValues | None = None  # for a mask or an index, which may have no other values

    def in_groups(
        self,
        values: Array,
        groups: Array,
        positions: Array,
        count: int,
        kinds: Sequence[str],
        has_room: bool,
    ) -> None:
        """Give a third of the groups in `values` a special at some place.

        The groups take the `kinds` in turn. In the first turn only robust kinds get a special, so
        that one group of each kind still shows all that the kinds can. The first ramp always gets
        what matters most: a mask at its head, or else the dangers all along it. Only where there
        are enough groups (`has_room`) may one of them become flat. If the input's meaning is
        "data", no group of the first turn does.
        """
        if count < _SHORTEST_GROUP:
            return
        # These decide whether a group gets a special, where, which one, and over how many elements.
        lot, place, entry, chance = self._draws(groups)
        turn, is_first_turn = groups % len(kinds), groups < len(kinds)

        def is_of(*wanted: str) -> Array:
            return np.asarray(np.array([kind in wanted for kind in kinds])[turn])

        entry = entry % len(self._table)
        is_mask = self.dangers.masks & (self._table[entry, 0] <= self.slot.dtype.lowest)
        # A mask only shortens a group, which harms no kind but one that is about positions.
        is_robust = is_of(*_ROBUST_KINDS) | (is_mask & ~is_of("seams"))
        is_special = np.where(is_first_turn, is_robust & (lot % 3 > 0), lot % 3 == 0)
        is_special &= ~is_of(*_FRAGILE_KINDS)
        may_be_flat = has_room & ~(is_first_turn & (self.tensor.meaning == "data"))
        place = place % np.where(may_be_flat, len(PLACES), _SHARP_PLACES)
        if not self.slot.quantization and (self.dangers.masks or self.dangers.of_elements):
            is_sure = is_first_turn & is_of("ramp")
            place = np.where(is_sure, _HEAD if self.dangers.masks else _EVERY_KTH, place)
            is_special, entry = is_special | is_sure, np.where(is_sure, 0, entry)
            if self.dangers.masks:  # over the largest tile, and so over any kernel's first
                chance = np.where(is_sure, len(_tiles_within(count)) - 1, chance)
        # A group of nothing but masks has no answer.
        place = np.where(is_mask & (place == _ALL), _ALL_BUT_ONE, place)
        if is_special.any():
            is_chosen = is_special & _is_at(place, chance, positions, count)
            np.copyto(values, self._in_turn(entry, positions // 2 + chance), where=is_chosen)

    def in_parameter(self, values: Array, positions: Array, may_be_neutral: bool) -> None:
        """Sprinkle all the specials over a parameter, and in a third of the cases add a run of one.

        If it `may_be_neutral`, one parameter in eight has no effect at all, as a gamma of ones.
        """
        count = math.prod(self.slot.shape)
        if count < _SHORTEST_PARAMETER:
            return
        lot, place, entry, chance = self._draws(np.zeros(1, int)).ravel()
        if may_be_neutral and lot % 8 == 0 and self.tensor.meaning in _NEUTRAL:
            offset = self.case.attrs.get("gamma_offset", 0.0) * (self.tensor.meaning == "gain")
            values.fill(_NEUTRAL[self.tensor.meaning] - offset)
            return
        entries, turns = len(self._table), positions // _SPRINKLED + chance
        # A run stays short, and the last entry ordinary, or a tail's faults would hide behind them.
        if lot % 3 == 1:
            in_run = _is_at(place % _SHARP_PLACES, chance, positions, count // 2)
            np.copyto(values, self._in_turn(entry % entries, turns), where=in_run)
        is_sprinkled = (positions % _SPRINKLED == 4) & (positions < count - 1)
        np.copyto(values, self._in_turn(turns % entries, turns // entries), where=is_sprinkled)

    @lazy
    def _table(self) -> Array:
        """A row for each special, whose values take turns. The first matters most.

        Masks and dangers have several rows, so that each comes up as often as all plain values.
        """
        if self.whole:
            return np.array([[self.whole.low, self.whole.high, *self.whole.others]], float).T
        if self.slot.quantization:  # the ends of the range, and the zero point
            return np.array([[-math.inf] * 2, [math.inf] * 2, [0.0] * 2, [math.inf, -math.inf]])
        found, meaning, dtype = self.dangers, self.tensor.meaning, self.slot.dtype
        # What acts on a whole group would, in a parameter, leave nothing else of any group.
        is_shared = self.tensor.over != "all" and bool(found.of_groups)
        plain = [1.0, _TINY] if meaning == "positive" else [0.0, 1.0, _TINY]
        if meaning not in ("positive", "gradient", "gain") and not is_shared:
            plain += [_LARGE, -_LARGE]  # as a factor, it would hide the other addends of a sum
        limit = _FLOAT16_LIMIT if self.case.dtype == FLOAT16 else math.inf
        side_by_side = [value for value in found.of_elements if abs(value) < limit]
        rows = [[-math.inf]] * len(plain) + [[dtype.lowest]] if found.masks else []
        rows += [side_by_side] * len(plain) if side_by_side else []
        singles = [*plain, *(() if is_shared else found.of_groups)]
        rows += [[value] for value in singles if abs(value) < dtype.highest / 2]
        width = max(map(len, rows))
        return np.array([(row * width)[:width] for row in rows])

    def _in_turn(self, entry: Array, turn: Array) -> Array:
        width = self._table.shape[1]
        return np.asarray(self._table[entry, turn % width if width > 1 else 0])

    def _draws(self, numbers: Array) -> Array:
        """Four independent whole numbers for each of `numbers`, by the mixing of SplitMix64."""
        salt = zlib.crc32(self.tensor.name.encode(), self.salt) >> 2
        turns = np.arange(4 * salt, 4 * salt + 4, dtype=np.uint64) << np.uint64(32)
        mixed = np.add.outer(turns, numbers.astype(np.uint64))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return np.asarray(mixed >> np.uint64(33), np.int64)


def _tiles_within(count: int) -> Array:
    return _TILES[: max(np.searchsorted(_TILES, count), 1)]


def _is_at(place: Array, chance: Array, positions: Array, count: int) -> Array:
    """Which `positions` in groups of `count` lie at each group's place. `chance` sizes that."""
    tiles = _tiles_within(count)
    tile, stride = np.minimum(tiles[chance % len(tiles)], count - 1), 2 << chance % 4
    anywhere = chance // len(_TILES) % count
    # In the order of PLACES, a first position and a length. "All but one" lies outside its own.
    runs = {
        "head": (0, tile),
        "first": (0, 1),
        "last": (count - 1, 1),
        "one": (anywhere, 1),
        "tail": (count - tile, tile),
        "tile": (anywhere // tile * tile, tile),
        "every k-th": (anywhere % stride, count - anywhere % stride),
        "all but one": (anywhere, 1),
        "all": (0, count),
    }
    first, length = (place.choose(column) for column in zip(*runs.values(), strict=True))
    steps = positions - first
    is_inside = (steps >= 0) & (steps < length)
    if (is_strided := place == _EVERY_KTH).any():
        is_inside &= steps & (is_strided * (stride - 1)) == 0
    return np.asarray(is_inside ^ (place == _ALL_BUT_ONE))
