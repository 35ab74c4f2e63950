"""What a kernel that works in vectors may lose or add at the end of a group."""

from collections.abc import Callable, Iterator

from normcheck._core.findings import Code
from normcheck._formula.evaluation import Computation, Mistake

_TAIL_FIX = "Handle the elements after the last whole vector, and mask the lanes beyond them."
_BUFFER_FIX = "Loop over the whole group, however long it is."
_WIDTHS = (4, 8, 16, 32, 64)
_TILES = (256, 1024)
_BUFFERS = tuple(1 << power for power in range(7, 17))


def lost_elements(
    subject: str, count: int, keeping: Callable[[int], Computation], is_plural: bool = False
) -> Iterator[Mistake]:
    """Mistakes that end a sum early. `keeping` is given how many elements are summed."""
    s = "" if is_plural else "s"
    # A loop to `i + width < n` leaves out a whole vector.
    lost = {w: "the last whole vector" for w in _WIDTHS if w < count and count % w == 0}
    tails = {count % width for width in (*_WIDTHS, *_TILES) if width < count or width in _WIDTHS}
    # Without a tail it is still a mistake to drop it, but one that changes nothing here.
    lost |= dict.fromkeys(sorted(tails - {0}) or [0], "the tail")
    for length, part in lost.items():
        name, compute = f"{subject} leave{s} out {part}", keeping(count - length)
        detail = f"{subject} leave{s} out the last {length} of {count} elements"
        yield Mistake(Code.TAIL, name, _TAIL_FIX, compute, detail, in_sums=True)
    for limit in (size for size in _BUFFERS if size < count):
        name = f"{subject} stop{s} at a fixed length"
        detail = f"{subject} cover{s} only the first {limit} of {count} elements"
        yield Mistake(Code.TAIL, name, _BUFFER_FIX, keeping(limit), detail, in_sums=True)


def idle_lanes(name: str, count: int, adding: Callable[[int], Computation]) -> Iterator[Mistake]:
    """One mistake for each usual number of lanes beyond a group, which `adding` takes."""
    widths = (*_WIDTHS, *(tile for tile in _TILES if tile < count), 1 << (count - 1).bit_length())
    for lanes in sorted({-count % width for width in widths} - {0}):
        detail = f"{name} ({count} elements padded to {count + lanes})"
        yield Mistake(Code.TAIL, name, _TAIL_FIX, adding(lanes), detail, in_sums=True)
