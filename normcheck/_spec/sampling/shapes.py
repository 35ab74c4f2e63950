"""The frames and the sizes of the cases, and the dealer that chooses among them.

A frame is a layout with a choice of reduced axes. Its axes fall into runs, over which a kernel has
a loop each: the reduced axes and the others, or else the batch, the channels and the plane. In each
case one run is in focus, and gets a size from some class. The others share the room that is left.
"""

import math
import random
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from normcheck._core.layouts import Layout, parse_layout
from normcheck._spec.fills.kinds import KINDS

Level = TypeVar("Level")


class Dealer:
    """Deals the levels of each factor like cards, so that none comes again before all have come.

    Every factor has a deck of its own, which is shuffled apart from the others. So the levels of
    different factors meet in changing combinations. A factor is something to choose, such as the
    dtype, and its levels are the choices. A level that is listed twice comes twice as often.

    Only `Random.random` is used, as Python promises the same sequence for no other method.
    """

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random
        self._decks: dict[Hashable, list[int]] = {}

    def deal(self, factor: Hashable, levels: Sequence[Level]) -> Level:
        deck = self._decks.setdefault((factor, len(levels)), [])
        if not deck:
            deck += range(len(levels))
        return levels[deck.pop(self.between(0, len(deck) - 1))]

    def one_in(self, times: int, factor: Hashable) -> bool:
        return self.deal(factor, range(times)) == 0

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, levels: Sequence[Level]) -> Level:
        return levels[self.between(0, len(levels) - 1)]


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
    ranks: list[Frame]  # each of these is met, with several positions along every axis
    columns: list[Frame]  # whose groups are not contiguous, so that a kernel takes several at once
    padded: list[Frame]  # with lanes that no channel fills
    tiled: list[Frame]
    heads: list[Frame]  # with an axis outside the reduced one, along which parameters may vary


ROWS = Frames(
    common=frames("NC:C NC:C NWC:C NC:C NC:C NC:C NC:C NCW:W"),
    others=frames(
        "NHWC:C NHWC:C NCHW:W NCHW:W NCW:CW NCHW:HW NCHW:CHW NHWC:HW NC4HW4:C NC4HW4:C NC8HW8:HW "
        "NC4HW4-compact:C C:C NC:NC NCW:NW NCHW:H NCHW:NHW NHWC:CHW NHWC:CW NCDHW:DHW NDHWC:C"
    ),
    ranks=frames("NCHW:CHW NCHW:HW NHWC:C"),
    columns=frames("NCHW:C NCW:C NCHW:C NC:N NCHW:C"),
    padded=frames("NC4HW4:C NC8HW8:C NC4HW4:C NC4HW4:HW"),
    tiled=frames("NC32n32c:C FRACTAL_NZ:C NHWC4:C"),
    heads=frames("NCW:W NCHW:W"),
)
IMAGES = Frames(
    common=frames("NCHW NHWC"),
    others=frames("NC NC NCW NCW NWC NWC NCDHW NDHWC NC4HW4 NC8HW8"),
    ranks=frames("NC NCW NWC NCDHW NDHWC"),
    columns=[],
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
    # Each other run has at least this many positions, room or not. With one, a kernel could lose
    # its place in that loop, or carry a sum over from the turn before, and nothing would show.
    fewest: int = 2
    multiple: int = 1  # of the length of the groups, or else of the number of channels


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
# Enough groups side by side for a vector or a tile of them, and then some.
COLUMN_SIZES = [
    *(Size("count", low, high, room, 5) for low, high, room in [(17, 64, 1500), (65, 160, 3000)]),
    *(Size("length", low, high, 1, 19) for low, high in [(4, 16), (17, 64), (65, 300)]),
]

EVERY_KIND = len(KINDS)  # so many groups of hard data have one of each kind
FLOATS = "float32 float16 bfloat16"
# Each size with the types that meet it; "to_codes" is a float x with a y of codes. A kernel for one
# half type mostly takes the other too.
LARGE_ROWS = {
    Size("length", 1025, 1500, 1, EVERY_KIND): f"{FLOATS} int8",
    Size("length", 4097, 4480, 1, EVERY_KIND, 128): "float32 bfloat16 int8",
    Size("length", 4097, 5000, 1, 2, 8): "float16 uint8 to_codes",
    Size("length", 8193, 8600, 1): "float32",
    Size("length", 8193, 8600, 1, 2, 8): "bfloat16",
    Size("length", 8193, 8300, 1, 1): "float16",
    Size("length", 16385, 16_600, 1, 2, 128): "float32",
    # A persistent kernel takes a second row only if there are more than it has blocks or warps.
    Size("count", 133, 160, 1, 1, 128): "float16 int8 to_codes",
    Size("count", 321, 328, 1, 1, 128): "float32",
    Size("count", 529, 536, 1, 1, 128): "bfloat16",
    Size("count", 1025, 1100, 1, 1, 8): "float32",
    Size("count", 2049, 2100, 1, 1, 8): "float16",
}
LARGE_IMAGES = {
    Size("plane", 257, 600, 16_000, 2, 8): f"{FLOATS} int8 uint8",
    Size("plane", 1025, 1200, 1, 2, 8): FLOATS,
    Size("plane", 4097, 5000, 1): f"{FLOATS} int8",
    Size("plane", 4097, 4300, 1, 1, 8): "float16",
    Size("plane", 16385, 17_000, 1): "float32",
    Size("channels", 129, 400, 20_000): f"{FLOATS} int8",
    Size("channels", 4097, 4400, 1): "float32 bfloat16",
    Size("batch", 257, 600, 1, 2, 8): FLOATS,
}

# Channels that fill no block and make groups of odd widths, and a plane for each kind of data.
BARE_IMAGES = (
    *(Size("channels", channels, channels, 300) for channels in (7, 22, 45)),
    Size("plane", 200, 390, 1, 3),
)
BARE_BLOCKS = frames("NC4HW4 NC4HW4-compact")

# A sum in fixed point wraps at a power of two. Over a flat group that is slightly longer, almost
# nothing is left of it. Each length is a multiple of 16, for the kernels that need one.
WRAPPING_LENGTHS = tuple((1 << bits) + 16 for bits in (9, 12, 15))

# A kernel may have a path for one exact size, which no sampling would hit.
MODEL_WIDTHS = (
    *(64, 80, 96, 128, 192, 256, 320, 384, 512, 640, 768, 896, 1024, 1152, 1280, 1536, 2048),
    *(2304, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288, 16384),
)
COMMONEST_WIDTHS = (768, 4096)  # a kernel may be built for one of these alone
MODEL_CHANNELS = (3, 16, 32, 64, 96, 128, 192, 256, 320, 512, 640, 960, 1024, 1280, 2048)
MODEL_PLANES = tuple(side * side for side in (7, 8, 14, 16, 28, 32, 56, 64))

_FORMS: tuple[str | int, ...]
_FORMS = ("power", "power", "below", "above", 2, 8, 8, 32, 128, 1, 1, 1)
_LARGEST_CLASS = 4096
_LARGEST_BATCH = 4  # unless it is in focus
_EXCESS = 2  # times its room, which a case may take so that its focus stays in its class


def is_affordable(frame: Frame, size: Size, least: Mapping[str, int]) -> bool:
    """Whether attributes that need the `least` sizes suit a size whose class cannot be lowered."""
    if _may_be_lowered(size):
        return True
    others = math.prod(least[a] for a in least if a not in frame.runs.get(size.focus, least))
    return others <= max(size.fewest, size.multiple, _EXCESS * size.room // size.low)


def _may_be_lowered(size: Size) -> bool:
    return size.low < size.high <= _LARGEST_CLASS and size.room > 1


def draw_sizes(
    dealer: Dealer, frame: Frame, size: Size, least: Mapping[str, int]
) -> dict[str, int]:
    """The size of each axis. It is a multiple of `least`, unless the axis is in focus."""
    runs = frame.runs
    focus = size.focus if size.focus in runs else [*runs][-1]
    rest = [name for name in runs if name != focus]
    aligned = "length" if frame.axes else "channels"
    sizes = dict(least)
    if focus != aligned:
        innermost = [letter for letter in frame.layout.order if letter in runs[aligned]][-1]
        sizes[innermost] = math.lcm(sizes[innermost], size.multiple)
    # Groups of one element leave little of a formula. The smallest class of sizes has them.
    fewest = {name: max(size.fewest, 2 if name == "length" else 1) for name in rest}
    factors = {name: -(-fewest[name] // math.prod(sizes[a] for a in runs[name])) for name in rest}
    others = math.prod(sizes[a] for a in sizes if a not in runs[focus]) * math.prod(
        factors.values()
    )

    low, high = size.low, size.high
    while _may_be_lowered(size) and low * others > _EXCESS * size.room and low >= 4:
        low, high = low // 4, high // 4
    total = _in_some_form(dealer, low, high)
    total += -total % (size.multiple if focus == aligned else 1)
    is_square = focus == "plane" and len(runs[focus]) == 2 and total in MODEL_PLANES
    parts = [math.isqrt(total)] * 2 if is_square else _factors(dealer, total, len(runs[focus]))
    if size in COLUMN_SIZES and focus == "count" and parts[1:]:
        parts = [2, *_factors(dealer, total, len(parts) - 1)]  # only one sample's lie side by side
    sizes |= zip(runs[focus], parts, strict=True)

    for name in rest:
        room = max(size.room // math.prod(sizes.values()), 1)
        if name != rest[-1]:
            room = min(room, _LARGEST_BATCH) if name == "batch" else math.isqrt(room)
        factor = max(_within(dealer, name, room, may_be_one=size.fewest == 1), factors[name])
        parts = _factors(dealer, factor, len(runs[name]))
        sizes |= {a: sizes[a] * part for a, part in zip(runs[name], parts, strict=True)}
    return sizes


def _in_some_form(dealer: Dealer, low: int, high: int) -> int:
    """A power of two, a neighbour of one, or a multiple of a common vector or tile."""
    if high < 2 * low:  # a narrow class is there to get past the power of two below it
        return dealer.between(low, high)
    form = dealer.deal(("form", high), _FORMS)
    if isinstance(form, int):
        # The lower octave is as likely as the upper one, though it is half as wide.
        top = max(high // dealer.pick((1, 2)), low)
        return max(dealer.between(max(low, top // 2), top) // form * form, low)
    power = 1 << (high.bit_length() - dealer.pick((1, 2) if high > 3 * low else (1,)))
    return max(power + {"power": 0, "below": -1, "above": 1}[form], 1)


def _within(dealer: Dealer, run: str, room: int, may_be_one: bool) -> int:
    """Mostly as many as there is room for, so that many kinds of group meet in one case."""
    if may_be_one and run != "length" and dealer.one_in(2, ("one", run)):
        return 1
    share = dealer.deal(("share", run), ("few", "any", "any", "most", "most", "most"))
    low, high = {"few": (2, 4), "any": (3, room), "most": (room // 2, room)}[share]
    return min(dealer.between(low, high), room)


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
