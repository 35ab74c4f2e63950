"""The frames and the sizes of the cases.

A frame is a layout with a choice of reduced axes. Its axes fall into runs, over which a kernel has
a loop each: the reduced axes and the others, or else the batch, the channels and the plane. In each
case one run is in focus, and gets a size from some class. The others share the room that is left.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from normcheck._core.layouts import Layout, parse_layout
from normcheck._spec.sampling.dealer import Dealer


class Frame(NamedTuple):
    layout: Layout
    axes: str = ""  # the reduced ones, in logical order; none for an op without `axes`

    @property
    def runs(self) -> dict[str, str]:
        """The letters of each run that has any. The last one takes up the room that is left."""
        letters = self.layout.axes
        if self.axes:
            runs = {"count": "".join(a for a in letters if a not in self.axes), "length": self.axes}
        else:
            runs = {"batch": letters[0], "channels": letters[1], "plane": letters[2:]}
        return {name: run for name, run in runs.items() if run}


def frames(text: str) -> list[Frame]:
    """`text` reads like "NC:C NCHW:HW", or like "NCHW NHWC" for an op without `axes`."""
    pairs = (word.partition(":") for word in text.split())
    return [Frame(parse_layout(layout), axes) for layout, _, axes in pairs]


class Frames(NamedTuple):
    common: list[Frame]  # some kernels take only one of these
    others: list[Frame]
    padded: list[Frame]  # with lanes that no channel fills
    tiled: list[Frame]
    heads: list[Frame]  # with an axis outside the reduced one, along which parameters may vary


ROWS = Frames(
    common=frames("NC:C NC:C NWC:C NC:C NC:C NC:C NC:C NCW:W"),
    others=frames(
        "NCHW:C NCHW:C NCHW:C NHWC:C NHWC:C NCHW:W NCHW:W NCW:C NCW:CW NCHW:HW NCHW:CHW NHWC:HW "
        "NC4HW4:C NC4HW4:C NC8HW8:HW NC4HW4-compact:C C:C NC:N NC:NC NCW:NW NCHW:H NCHW:NHW "
        "NHWC:CHW NHWC:CW NCDHW:DHW NDHWC:C"
    ),
    padded=frames("NC4HW4:C NC8HW8:C NC4HW4:C NC4HW4:HW"),
    tiled=frames("NC32n32c:C FRACTAL_NZ:C NHWC4:C"),
    heads=frames("NCW:W NCHW:W"),
)
IMAGES = Frames(
    common=frames("NCHW NHWC"),
    others=frames("NC NC NCW NCW NWC NWC NCDHW NDHWC NC4HW4 NC8HW8"),
    padded=frames("NC4HW4 NC8HW8 NC4HW4 NC4HW4 NC16HW16"),
    tiled=frames("NHWC4 NHWC8 NCHW32h32w"),
    heads=[],
)
OTHER_BLOCKS = frames("NC8HW8 NC4HW4-compact NC8HW8 NC16HW16 NC4HW4-compact NC8HW8-compact")


class Size(NamedTuple):
    """The run in focus has from `low` to `high` elements, and the case has about `room`."""

    focus: str
    low: int
    high: int
    room: int


def _classes(focus: str, weights: Mapping[int, int]) -> list[Size]:
    """Classes of two octaves, by their upper ends. Kernels change path about that often."""
    rooms = {4: 256, 16: 512, 64: 900, 256: 2048, 1024: 3600, 4096: 5000}
    return [
        Size(focus, high // 4 + (high > 4), high, rooms[high])
        for high, weight in weights.items()
        for _ in range(weight)
    ]


ROW_SIZES = [
    *_classes("length", {4: 1, 16: 2, 64: 4, 256: 4, 1024: 4, 4096: 2}),
    *_classes("count", {16: 1, 64: 1, 256: 1, 1024: 1}),
]
IMAGE_SIZES = [
    *_classes("plane", {4: 2, 16: 2, 64: 3, 256: 2, 1024: 2, 4096: 1}),
    *_classes("channels", {4: 1, 16: 2, 64: 2, 256: 2, 1024: 1, 4096: 1}),
    *_classes("batch", {16: 1, 256: 1}),
]
# Every float type meets the first four of each list, and codes the first two.
LARGE_ROWS = [
    Size("length", 4097, 8400, 8400),
    Size("count", 65, 150, 10_000),
    Size("length", 1025, 1700, 14_000),
    Size("count", 1025, 2100, 7000),
    Size("length", 16385, 20_000, 1),
    Size("count", 257, 280, 1),
    Size("length", 32769, 33_000, 1),
]
LARGE_IMAGES = [
    Size("plane", 4097, 8400, 16_000),
    Size("plane", 257, 600, 16_000),
    Size("channels", 129, 400, 20_000),
    Size("batch", 257, 1100, 6000),
    Size("plane", 16385, 20_000, 40_000),
    Size("channels", 4097, 8400, 16_000),
]

# A kernel may have a path for one exact size, which no sampling would hit.
MODEL_WIDTHS = (
    *(64, 80, 96, 128, 192, 256, 320, 384, 512, 640, 768, 896, 1024, 1152, 1280, 1536, 2048),
    *(2304, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288, 16384),
)
MODEL_CHANNELS = (3, 16, 32, 64, 96, 128, 192, 256, 320, 512, 640, 960, 1024, 1280, 2048)
MODEL_PLANES = tuple(side * side for side in (7, 8, 14, 16, 28, 32, 56, 64))

_FORMS: tuple[str | int, ...]
_FORMS = ("power", "power", "below", "above", 2, 8, 8, 32, 128, 1, 1, 1)
_LARGEST_CLASS = 4096
_LARGEST_BATCH = 4  # unless it is in focus
_EXCESS = 2  # times its room, which a case may take so that its focus stays in its class


def is_affordable(frame: Frame, size: Size, least: Mapping[str, int]) -> bool:
    """Whether a size that must not be lowered leaves room for the least sizes of the other axes."""
    is_fixed = size.low == size.high or size.low > _LARGEST_CLASS
    others = math.prod(least[a] for a in least if a not in frame.runs.get(size.focus, least))
    return not is_fixed or size.low * others <= _EXCESS * max(size.room, size.low)


def draw_sizes(
    dealer: Dealer, frame: Frame, size: Size, least: Mapping[str, int], multiple: int
) -> dict[str, int]:
    """The size of each axis. It is a multiple of `least`, unless the axis is in focus.

    The length of the groups, or else the number of channels, is a multiple of `multiple`.
    """
    runs = frame.runs
    focus = size.focus if size.focus in runs else [*runs][-1]
    aligned = "length" if frame.axes else "channels"
    sizes = dict(least)
    if focus != aligned:
        innermost = [letter for letter in frame.layout.order if letter in runs[aligned]][-1]
        sizes[innermost] = math.lcm(sizes[innermost], multiple)
    if focus != "plane" and "plane" in runs and size.room > 1:
        sizes[runs["plane"][-1]] *= 2  # or it would often find no room left
    others = math.prod(sizes[letter] for letter in sizes if letter not in runs[focus])
    low, high = size.low, size.high
    while low * others > _EXCESS * size.room and 4 <= low < high:
        low, high = low // 4, high // 4
    total = _in_some_form(dealer, low, high)
    total += -total % (multiple if focus == aligned else 1)
    is_square = focus == "plane" and len(runs[focus]) == 2 and total in MODEL_PLANES
    parts = [math.isqrt(total)] * 2 if is_square else _factors(dealer, total, len(runs[focus]))
    sizes |= zip(runs[focus], parts, strict=True)
    rest = [name for name in runs if name != focus]
    for name in rest:
        room = max(size.room // math.prod(sizes.values()), 1)
        if name != rest[-1]:
            room = min(room, _LARGEST_BATCH) if name == "batch" else math.isqrt(room)
        parts = _factors(dealer, _within(dealer, name, room), len(runs[name]))
        sizes |= {a: sizes[a] * part for a, part in zip(runs[name], parts, strict=True)}
    return sizes


def _in_some_form(dealer: Dealer, low: int, high: int) -> int:
    """A power of two, a neighbour of one, or a multiple of a common vector or tile."""
    if low == high:
        return low
    form = dealer.deal(("form", high), _FORMS)
    if isinstance(form, int):
        # The lower octave is as likely as the upper one, though it is half as wide.
        top = max(high // dealer.pick((1, 2)), low)
        return max(dealer.between(max(low, top // 2), top) // form * form, low)
    power = 1 << (high.bit_length() - dealer.pick((1, 2) if high > 3 * low else (1,)))
    return max(power + {"power": 0, "below": -1, "above": 1}[form], 1)


def _within(dealer: Dealer, run: str, room: int) -> int:
    """Mostly as many as there is room for, so that many kinds of group meet in one case."""
    share = dealer.deal(("share", run), ("one", "few", "any", "any", "most", "most", "most"))
    # Groups of one element leave little of a formula. The smallest class of sizes has them.
    least = min(3, room + 1) if run == "length" else 1
    low, high = {"one": (1, 1), "few": (2, 4), "any": (2, room), "most": (room // 2, room)}[share]
    return max(min(dealer.between(low, high), room), least)


def _factors(dealer: Dealer, total: int, count: int) -> list[int]:
    """So many numbers whose product is `total`, in any order."""
    factors: list[int] = []
    for _ in range(count - 1):
        divisors = [n for n in range(1, math.isqrt(total) + 1) if total % n == 0]
        factor = max(dealer.pick(divisors), dealer.pick(divisors))
        factors.insert(dealer.between(0, len(factors)), factor)
        total //= factor
    factors.insert(dealer.between(0, len(factors)), total)
    return factors
