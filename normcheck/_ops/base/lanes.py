"""What a kernel that works in vectors may lose or add at the end of a group."""

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array

TAIL_FIX = "Handle the elements after the last whole vector, and mask the lanes beyond them."
_WIDTHS = (4, 8, 16, 32, 64)
_TILES = (256, 1024)


def tails(count: int) -> list[int]:
    """Without a tail it is still a mistake to drop it, but one that changes nothing here."""
    found = {count % width for width in (*_WIDTHS, *_TILES) if width < count or width in _WIDTHS}
    return sorted(found - {0}) or [0]


def last_vectors(count: int) -> list[int]:
    """Whole ones, which a loop to `i + width < n` leaves out."""
    return [width for width in _WIDTHS if width < count and count % width == 0]


def idle_lanes(count: int) -> list[int]:
    widths = (*_WIDTHS, *(tile for tile in _TILES if tile < count), 1 << (count - 1).bit_length())
    return sorted({-count % width for width in widths} - {0})


def places(group: Reduction) -> Array:
    """Each element's place within its group, in memory order."""
    case = group.case
    indices = dict(zip(case.layout.axes, np.indices(case.shape, sparse=True), strict=True))
    place = np.zeros([1] * len(case.shape), int)
    for letter in case.layout.order:
        if letter in group.letters:
            place = place * group.sizes[letter] + indices[letter] % group.sizes[letter]
    return place
