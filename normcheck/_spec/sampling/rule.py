"""Which cases an op gets.

A kernel may take only one dtype, so each has a full set of its own: sizes of every class, the sizes
of models, sizes beyond 16 bits, consecutive calls, and every optional feature. All other factors
are dealt anew for each case, as `drawing` says.

A kernel may have further restrictions, and would decline most cases that were drawn freely. So the
cases go through several styles, each of which suits one kind of restricted kernel.

Two budgets set the numbers here. A case takes a few milliseconds however small it is, and each
element of an output takes 12 bytes in a golden file.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from normcheck._core.dtypes import DTYPES
from normcheck._core.errors import CaseError
from normcheck._ops.base.op import Op
from normcheck._spec.sampling import shapes
from normcheck._spec.sampling.drawing import Drawing, Given, Style, Types
from normcheck._spec.sampling.features import Draft, Feature, features_of
from normcheck._spec.sampling.shapes import Frame, Size

Turn = list[Draft]  # cases that run one after another

_FLOATS = ("float32", "float16", "bfloat16")
_BEYOND_16_BITS = 65_543
_LONG_GROUP = 65_664  # the first multiple of 128 beyond that
_LONGEST_GROUP = 139_264  # the squares of so many codes, or of half this count, overflow 32 bits
# A running float32 sum of a long group of these loses the same fraction from each late addend.
_DRIFTING = {"choice": [6.0153, 7.0153, 8.0153]}
_COMMON_WIDTH = 4096  # few models are wider
_SMALL, _LARGE = 1 << 10, 1 << 13  # elements; these divide the cases into three rounds
_ATTEMPTS = 12  # to draw a case that has some property
_FEATURE_ROUNDS = 4  # in a suite that has nothing but features
_STYLES = (Style.ALIGNED, Style.USUAL, Style.FREE, Style.BARE)


def draw_cases(op: Op, suite: str, seed: int, given: Given) -> list[Draft]:
    """The op's cases in this suite, in the order in which they run: small and varied ones first."""
    ranked: list[tuple[int, int, Turn]] = []
    for types in _types_of(op, given):
        for turns in _Rule(op, types, seed, given).kinds_of_case(suite):
            for place, turn in enumerate(turns):
                elements = max(draft.elements for draft in turn)
                ranked.append(((elements > _SMALL) + (elements > _LARGE), place, turn))
    drafts = [draft for *_, turn in sorted(ranked, key=lambda each: each[:2]) for draft in turn]
    numbers: Counter[str] = Counter()
    for draft in drafts:
        if "seed" not in draft.keys:  # the same case in another layout shares its keys
            numbers[draft.name] += 1
            draft.keys["seed"] = numbers[draft.name]
    return drafts


def _types_of(op: Op, given: Given) -> list[Types]:
    # Most cases of an op over images are then repeated in other layouts.
    cases = (32 if op.forward else 48) if "axes" in op.keywords else (16 if op.forward else 28)
    found = [Types([dtype], cases) for dtype in _FLOATS]
    if not op.outputs[0].scaled_by:
        found.append(Types(["float64"], cases // 8, name="float64", suite="guards"))
    if op.quantizable and op.outputs[0].over == "all":
        found += [Types(["int8"], cases * 2 // 3), Types(["uint8"], cases // 4)]
        found.append(Types(["int16"], cases // 6, name="int16", suite="edge"))
        if "axes" in op.keywords and "gamma" in op.keywords:  # as serving kernels give them
            halves = ("bfloat16", "float16", "bfloat16", "float16", "float32")
            found += [Types(halves, 16, output) for output in ("int8", "float8_e4m3fn")]
            found += [Types(halves, 2, output, "to_codes") for output in ("uint8", "float8_e5m2")]
    if given.dtype:
        return [types for types in found if types.dtypes == [given.dtype]]
    return found


class _Rule(Drawing):
    """The cases of one op in one set of types."""

    @property
    def is_float(self) -> bool:
        return self.types.dtypes[0] in _FLOATS and not self.types.output

    def kinds_of_case(self, suite: str) -> Iterator[list[Turn]]:
        types, is_standard = self.types, suite == "standard"
        if is_standard or types.suite == suite:
            yield list(self.sizes())
        if types.name:
            return
        if is_standard:
            yield list(self.models())
            yield [[draft] for draft in (*self.large(), *self.limits())]
        if types.output or types.dtypes == ["uint8"]:
            return
        for feature in features_of(self.op, DTYPES[types.dtypes[0]]):
            if is_standard or feature.suite == suite:
                count = feature.cases * (1 if is_standard else _FEATURE_ROUNDS)
                yield [[draft] for draft in self.with_feature(feature, count)]

    def sizes(self) -> Iterator[Turn]:
        for turn in range(self.types.cases):
            style = _STYLES[turn % len(_STYLES)]
            size = self.dealer.deal(("size", style), self.classes)
            draft = self.draw(self.types.name or "sizes", self.frame(style), size, style)
            drafts = self.in_each_layout(draft, style)
            if draft.elements <= _SMALL and self.dealer.one_in(4, ("repeat", style)):
                drafts += self.next_calls(drafts[:2], style)
            yield drafts

    def frame(self, style: Style) -> Frame:
        others = self.frames.others
        odds = 2 if style is Style.FREE else 4 if self.by_rows else 7
        if style is not Style.ALIGNED and others and self.dealer.one_in(odds, ("rare", style)):
            return self.dealer.deal("other frame", others)
        return self.dealer.deal(("frame", style), self.frames.common)

    def in_each_layout(self, draft: Draft, style: Style) -> Turn:
        """An image in each common layout. These cases share their data and their reference."""
        frames = list(self.frames.common)
        if self.by_rows or style is Style.FREE or draft.frame not in frames:
            return [draft]
        # Blocks of channels are for inference.
        if style is not Style.ALIGNED and self.is_float and self.op.quantizable and frames[1:]:
            frames += [
                self.frames.padded[0],
                self.dealer.deal(("blocks", style), shapes.OTHER_BLOCKS),
            ]
        return [replace(draft, frame=frame) for frame in frames]

    def next_calls(self, last: Turn, style: Style) -> Turn:
        """The same calls with other data, and one change that something kept from them misses."""
        first = last[0]
        draft = replace(first, name=self.types.name or "next_call", keys=dict(first.keys))
        change = self.dealer.deal("change", ("data", "settings", "settings", "count", "shape"))
        sizes, letters = dict(first.sizes), first.frame.layout.axes
        if change == "settings":
            draft.keys |= dict.fromkeys(
                each.name for each in self.op.attributes if not each.is_variant
            )
            draft.keys |= self.attributes(style) | self.scales(draft, style)
        elif change == "count":
            sizes[letters[0]] *= 2
        elif change == "shape":
            # The number of elements stays, if it can.
            donor = next((letter for letter in letters[:-1] if sizes[letter] % 2 == 0), None)
            sizes |= {donor: sizes[donor] // 2} if donor else {}
            sizes[letters[-1]] *= 2
        try:
            draft.sizes = self.fitted(draft.keys, first.frame, sizes)
        except CaseError:
            draft.keys = dict(first.keys)
        draft.keys["data"] = self.data(draft)
        return [replace(draft, frame=each.frame) for each in last]

    def models(self) -> Iterator[Turn]:
        """Exact sizes. Each float type meets every common width, and its share of the rest."""
        exact = {"channels": shapes.MODEL_CHANNELS, "plane": shapes.MODEL_PLANES}
        has_widths = self.by_rows and not self.op.forward
        for focus, totals in ({"length": shapes.MODEL_WIDTHS} if self.by_rows else exact).items():
            for turn, total in enumerate(totals):
                if self.is_float:
                    is_met = self.has_turn(turn) or (has_widths and total <= _COMMON_WIDTH)
                else:
                    is_met = total <= _COMMON_WIDTH and self.dealer.one_in(6, "model")
                if is_met:
                    size = Size(focus, total, total, 2048)
                    draft = self.draw("model", self.frames.common[0], size, Style.ALIGNED, 1)
                    yield self.in_each_layout(draft, Style.ALIGNED)
        if not self.op.forward:  # whose gradients would all be zero
            yield [self.draw("ones", self.main_frame(), Size("", 1, 1, 1), Style.USUAL)]

    def large(self) -> Iterator[Draft]:
        """Long groups, and cases in which two runs are long, as a persistent kernel needs them."""
        sizes = shapes.LARGE_ROWS if self.by_rows else shapes.LARGE_IMAGES
        for turn, size in enumerate(sizes if self.is_float else sizes[:2]):
            if turn < 4 or self.has_turn(turn):
                style = Style.ALIGNED if turn % 4 == 1 else Style.USUAL
                yield self.draw("large", self.main_frame(), size, style)
            if turn == 0 and self.can_be_bare:
                yield self.draw("large", self.main_frame(), size, Style.BARE)

    def limits(self) -> Iterator[Draft]:
        """Each run beyond what a 16-bit counter, or an axis of a launch grid, holds.

        These cases hold half of the suite's data, so all else about them is as small as it can be.
        An op with more tensors than x and y meets each limit in fewer types.
        """
        op, dtype, common = self.op, self.types.dtypes[0], self.frames.common
        many, long = ("count", "length") if self.by_rows else ("batch", "plane")
        is_light = len(op.like_x) == 2 and not op.forward
        is_serving = is_light and self.by_rows and "gamma" in op.keywords
        has_sums = is_light and not op.exact

        def limit(
            focus: str, total: int, frame: Frame, style: Style = Style.USUAL, **keys: Any
        ) -> Draft:
            # The kernels that serve models take only rows that are as wide as a vector.
            multiple = 8 if is_serving and dtype == "bfloat16" else 1
            size = Size(focus, total, total, 1)
            draft = self.draw("limit", frame, size, style, multiple, is_usual=True)
            draft.keys |= {} if op.forward else keys
            return draft

        if dtype == "int8" and not op.exact:
            yield limit(long, _LONGEST_GROUP, common[0], data="huge")
        if self.types.output == "float8_e4m3fn" and is_serving:
            yield limit(many, _BEYOND_16_BITS, common[0])
        if not self.is_float:
            return
        # In the last common frame, the groups of rows are counted by two axes.
        frame = common[0 if dtype == "float32" or (self.by_rows and dtype == "bfloat16") else -1]
        if is_light or dtype != "float16":
            yield limit(many, _BEYOND_16_BITS, frame)
        if is_light or dtype == "float16":
            total = _LONGEST_GROUP if has_sums and dtype == "float32" else _LONG_GROUP
            yield limit(long, total, common[0] if self.by_rows else frame, data="ramp")
        if dtype == "float16" and is_light and self.can_be_bare:
            yield limit(long, _LONG_GROUP, common[0], Style.BARE, data="ramp")
        if dtype != "float32":
            return
        if not self.by_rows:
            yield limit("channels", _BEYOND_16_BITS + 1, common[-1])
        elif is_light and self.can_be_bare:
            yield limit(many, _BEYOND_16_BITS, common[0], Style.BARE)
        for style in (Style.USUAL, Style.BARE)[: 1 + self.can_be_bare] if has_sums else ():
            drifting = {op.inputs[0].name: _DRIFTING}
            yield limit(long, _LONG_GROUP, common[0], style, data=None, **drifting)

    def with_feature(self, feature: Feature, count: int) -> Iterator[Draft]:
        """The first cases have only the usual attributes, so that any kernel meets the feature."""
        frames = getattr(self.frames, feature.frames)
        classes = [size for size in self.classes if 16 <= size.high <= 256]
        # A stride, or a neighbouring group, shows only along an axis with several positions.
        least = 7 if feature.name == "non_finite" else 2
        for turn in range(count if frames else 0):
            style = (Style.ALIGNED, Style.USUAL, Style.ALIGNED, Style.USUAL, Style.BARE)[turn % 5]
            frame = frames[turn // (1 if self.by_rows else 2) % len(frames)]
            if feature.frames in ("padded", "tiled"):
                style = Style.BARE if turn % 3 == 2 else Style.USUAL
                frame = (
                    self.dealer.deal("tiles", frames)
                    if feature.frames == "tiled"
                    else frames[turn % len(frames)]
                )
            if len(frame.layout.axes) < 2:
                return
            for _ in range(_ATTEMPTS):
                size = self.dealer.deal("feature size", classes)
                draft = self.draw(feature.name, frame, size, style, 0, turn < 3, least)
                if not frame.layout.blocks or frame.layout.has_padding(draft.shape):
                    break
            feature.add(self.dealer, draft)
            if feature.also and turn % 4 == 3:
                feature.also(self.dealer, draft)
            yield draft

    def main_frame(self) -> Frame:
        """Plain rows, or else channels first and last by turns."""
        common = self.frames.common
        return common[0] if self.by_rows else self.dealer.deal("main", common)

    def has_turn(self, turn: int) -> bool:
        """Whether this float type gets a case that only one of them gets."""
        return bool(self.given.dtype) or self.types.dtypes[0] == _FLOATS[turn % len(_FLOATS)]
