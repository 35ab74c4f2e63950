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
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, cycle
from typing import Any

from normcheck._core.dtypes import DTYPES
from normcheck._core.errors import CaseError
from normcheck._ops.base.op import Op
from normcheck._spec.fills.sources import Recipe
from normcheck._spec.sampling import shapes
from normcheck._spec.sampling.drawing import Changed, Drawing, Given, Style, Types
from normcheck._spec.sampling.features import Draft, Feature, features_of, has_parameters_by_sample
from normcheck._spec.sampling.shapes import Frame, Size

Turn = list[Draft]  # cases that run one after another

_FLOATS = ("float32", "float16", "bfloat16")
_BEYOND_16_BITS = 65_543
_LONG_GROUP = 65_664  # the first multiple of 128 beyond that
_VOCABULARY = 128_256  # Llama 3 has so many tokens
_LONGEST_GROUP = 139_392  # the squares of so many codes, or of half this count, overflow 32 bits
# A running float32 sum of a long group of these loses the same fraction from each late addend.
_DRIFTING = Recipe("choice", (6.0153, 7.0153, 8.0153))
# Loss scaling brings gradients near the end of float16's range. With so wide an x, dx still fits.
_SCALED_GRADIENT, _WIDE_X = Recipe("uniform", (-20_000.0, 60_000.0)), Recipe("normal", (0.0, 8.0))
_COMMON_WIDTH = 4096  # few models are wider
_SMALL, _LARGE = 1 << 10, 1 << 13  # elements; these divide the cases into three rounds
_MODEL_ROOM = 2048  # elements, so that a narrow model has a few rows
_SIZES_PER_COLUMN_CASE = 5  # few kernels take columns, so those get a fifth as many cases
# A case is drawn far smaller than this, unless the op fixes some of its sizes.
_MOST_ELEMENTS = 1 << 21
_ATTEMPTS = 12  # to draw a shape that leaves lanes of a block unused
_FEATURE_ROUNDS = 4  # in a suite that has nothing but features
_ONE_ELEMENT = Size("", 1, 1, 1)
_STYLES = (Style.ALIGNED, Style.USUAL, Style.FREE, Style.BARE)


def draw_cases(op: Op, suite: str, seed: int, given: Given) -> list[Draft]:
    """The op's cases in this suite, in the order in which they run: small and varied ones first."""
    ranked: list[tuple[int, int, Turn]] = []
    for types in _types_of(op, given):
        for turns in _Rule(op, types, seed, given).kinds_of_case(suite):
            for place, turn in enumerate(turns):
                elements = max(draft.elements for draft in turn)
                if elements <= _MOST_ELEMENTS or (place == 0 and not ranked):
                    ranked.append(((elements > _SMALL) + (elements > _LARGE), place, turn))
    drafts = [draft for *_, turn in sorted(ranked, key=lambda each: each[:2]) for draft in turn]
    numbers: Counter[str] = Counter()
    for draft in drafts:
        if "seed" not in draft.keys:  # the same case in another layout shares its keys
            numbers[draft.name] += draft.call == 1
            draft.keys["seed"] = numbers[draft.name]
    return drafts


def _types_of(op: Op, given: Given) -> list[Types]:
    """The types that get cases, with fewer for the rarer ones and for a backward pass."""
    # Most cases of an op over images are then repeated in other layouts.
    cases = (32 if op.forward else 48) if op.by_rows else (16 if op.forward else 28)
    found = [Types([dtype], cases) for dtype in _FLOATS]
    if not op.outputs[0].scaled_by:
        found.append(Types(["float64"], cases // 12, name="float64", suite="guards"))
    if op.quantizable and op.outputs[0].over == "all":
        found += [Types(["int8"], cases * 2 // 3), Types(["uint8"], cases // 4)]
        found.append(Types(["int16"], cases // 6, name="int16", suite="edge"))
        if op.by_rows and "gamma" in op.keywords:  # as serving kernels give them
            halves = ("bfloat16", "float16", "bfloat16", "float16", "float32")
            found += [Types(halves, 28, output) for output in ("int8", "float8_e4m3fn")]
            found += [Types(halves, 2, output, "to_codes") for output in ("uint8", "float8_e5m2")]
    if given.dtype == "float64":
        return [Types([given.dtype], cases)]
    if given.dtype:
        return [types for types in found if types.dtypes == [given.dtype]]
    return found


class _Rule(Drawing):
    """The cases of one op in one set of types. `kinds_of_case` lists the methods that give them."""

    def __init__(self, op: Op, types: Types, seed: int, given: Given) -> None:
        super().__init__(op, types, seed, given)
        self.by_rows = op.by_rows
        # The run of axes that makes a group long, and the one that makes the groups many.
        self.long, self.many = ("length", "count") if op.by_rows else ("plane", "batch")
        self.classes = shapes.ROW_SIZES if op.by_rows else shapes.IMAGE_SIZES
        self.can_be_bare = any(tensor.optional and not tensor.is_variant for tensor in op.inputs)
        self.is_float = not (DTYPES[types.dtypes[0]].is_quantized or types.output)

    def kinds_of_case(self, suite: str) -> Iterator[list[Turn]]:
        """All of these use one dealer, so a new kind goes last, where it changes no other case."""
        types, is_standard = self.types, suite == "standard"
        if is_standard or types.suite == suite:
            yield [*self.sizes(), *(self.same_inputs() if is_standard and not types.name else ())]
        if types.name:
            return
        if is_standard:
            yield [*self.as_given(), *self.models()]
            yield [[draft] for draft in self.attribute_pairs()]
            yield [[draft] for draft in self.ranks()]
            yield [[draft] for draft in self.columns()]
            yield [self.in_common_layouts(draft) for draft in self.large()]
            yield [[draft] for draft in self.limits()]
            yield [[draft] for draft in self.wrapping_sums()]
            yield [self.in_common_layouts(draft) for draft in self.scaled_losses()]
        if types.output or types.dtypes == ["uint8"]:
            return
        for feature in features_of(self.op, DTYPES[types.dtypes[0]], not self.given.has_all_types):
            if is_standard or feature.suite == suite:
                count = feature.cases * (1 if is_standard else _FEATURE_ROUNDS)
                yield [[draft] for draft in self.with_feature(feature, count)]
        if is_standard and self.is_float:
            yield [self.in_common_layouts(draft) for draft in self.tiny_epsilon()]
            yield list(self.bare())
            yield [[draft] for draft in self.tiny_data()]

    def sizes(self) -> Iterator[Turn]:
        """The bulk of the cases: every class of size in every style, and some next calls."""
        for turn in range(self.types.cases):
            style = _STYLES[turn % len(_STYLES)]
            size = self.dealer.deal(("size", style), self.classes)
            if self.dealer.one_in(3, ("single", style)):  # a kernel may have a path for one row
                size = size._replace(fewest=1)
            draft = self.draw(self.types.name or "sizes", size, self.frame(style), style, None)
            drafts = self.in_each_layout(draft, style)
            if draft.elements <= _SMALL and self.dealer.one_in(4, ("repeat", style)):
                drafts += self.next_calls(drafts[:2], style)
            yield drafts

    def frame(self, style: Style) -> Frame:
        """Deal a frame, mostly a common one. Kernels that make codes of floats take only rows."""
        others = [] if self.types.output and style is not Style.FREE else self.frames.others
        odds = 2 if style is Style.FREE else 5 if self.by_rows else 7
        if style is not Style.ALIGNED and others and self.dealer.one_in(odds, ("rare", style)):
            return self.dealer.deal("other frame", others)
        return self.dealer.deal(("frame", style), self.frames.common)

    def in_common_layouts(self, draft: Draft) -> Turn:
        """An image with its channels first and last. These share their data and their reference."""
        if self.by_rows or draft.frame not in self.frames.common:
            return [draft]
        return [replace(draft, frame=frame) for frame in self.frames.common]

    def in_each_layout(self, draft: Draft, style: Style) -> Turn:
        """The common layouts, and for the ops of inference two with blocks of channels."""
        drafts = [draft] if style is Style.FREE else self.in_common_layouts(draft)
        if drafts[1:] and style is not Style.ALIGNED and self.is_float and self.op.quantizable:
            other = self.dealer.deal(("blocks", style), shapes.OTHER_BLOCKS)
            drafts += [replace(draft, frame=frame) for frame in (self.frames.padded[0], other)]
        return drafts

    def next_calls(self, last: Turn, style: Style) -> Turn:
        """The same calls with other data and one change, to show what a kernel wrongly keeps."""
        first = last[0]
        draft = replace(first, name=self.types.name or "next_call", keys=dict(first.keys))
        change = self.dealer.deal("change", ("data", "settings", "settings", "count", "shape"))
        sizes, letters = dict(first.sizes), first.frame.layout.axes
        if change == "settings":
            draft.keys |= self.other_settings(draft, style)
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

    def as_given(self) -> Iterator[Turn]:
        """The spec's own shape, if it has one."""
        if self.given.frame and self.given.shape:
            draft = self.draw("given", _ONE_ELEMENT)
            yield [replace(draft, sizes=dict(zip(draft.sizes, self.given.shape, strict=True)))]

    def other_settings(
        self, draft: Draft, style: Style, changed: Changed | None = None
    ) -> dict[str, Any]:
        """New attributes and scales, as keys that replace all of the draft's own."""
        defaults = dict.fromkeys(each.name for each in self.op.attributes if not each.is_variant)
        return defaults | self.attributes(style, changed) | self.scales(draft, style)

    def same_inputs(self) -> Iterator[Turn]:
        """Calls that differ only in a setting, which the key of a kernel's cache may leave out."""
        size = Size(self.long, 5, 16, room=1)
        for frame in self.frames.common[: 1 if self.by_rows else 2]:
            calls = [self.draw("same_inputs", size, frame, Style.ALIGNED)]
            calls[0].keys["data"] = None  # hard data follow the attributes
            for changed in (Changed.EPSILON, Changed.OTHER):
                last = calls[-1]
                keys = last.keys | self.other_settings(last, Style.ALIGNED, changed)
                draft = replace(last, keys=keys, call=last.call + 1)
                with suppress(CaseError):  # the new attributes may not suit the shape
                    if self.fitted(keys, frame, last.sizes) == last.sizes and (
                        draft.case().attrs != last.case().attrs or "quantization" in keys
                    ):
                        calls.append(draft)
            if calls[1:]:
                yield calls

    def attribute_pairs(self) -> Iterator[Draft]:
        """One attribute may choose a path that forgets another, so every two meet."""
        optional = dict(self.optional_trials)
        optional.pop("epsilon", None)  # the other cases cross it with all
        size = Size("length", 17, 64, 1, shapes.EVERY_KIND)
        size = size if self.by_rows else Size("plane", 17, 64, room=1)
        for pair in combinations(optional, 2) if self.is_float else ():
            first, second = (self.dealer.deal(("paired", name), optional[name]) for name in pair)
            frame = self.dealer.deal("paired frame", self.frames.common[: 1 if self.by_rows else 2])
            yield self.draw("attributes", size, frame, attrs={**first, **second})

    def tiny_epsilon(self) -> Iterator[Draft]:
        """The least epsilon, which a half type cannot hold, and enough groups for some of zeros."""
        trials = self.optional_trials.get("epsilon", [])
        least = min(trials, key=lambda trial: trial["epsilon"], default=None)
        if least is None:
            return
        groups = 6 * shapes.EVERY_KIND
        size = Size(self.many, groups, groups, room=1, multiple=8)
        draft = self.draw("tiny_epsilon", size, attrs=least)
        draft.keys["data"] = "mixed"
        yield draft

    def tiny_data(self) -> Iterator[Draft]:
        """Inputs that are as small as an epsilon which a defined op adds outside any norm.

        In float16 only a very short group has so small a sum. The aligned case is for a kernel
        that takes no other.
        """
        if self.op.definition is None:
            return
        short, longer = Size(self.long, 2, 3, 1, fewest=4), Size(self.long, 17, 64, 1, fewest=4)
        for draft in (
            self.draw("tiny_data", short),
            self.draw("tiny_data", longer, style=Style.FREE, changed=None),
            self.draw("tiny_data", longer, style=Style.ALIGNED),
        ):
            if self.op.tiny_sizes(draft.case()):
                draft.keys["data"] = "tiny"
                yield draft

    def bare(self) -> Iterator[Turn]:
        """A forward kernel with no optional input and no attribute takes few of the other cases."""
        if not self.can_be_bare or self.op.forward:
            return
        has_blocks = self.op.quantizable and not self.given.frame
        for size in () if self.by_rows else shapes.BARE_IMAGES:
            draft = self.draw("bare", size, style=Style.BARE)
            draft.keys["data"] = "mixed"
            blocked = shapes.BARE_BLOCKS if has_blocks and size.focus == "channels" else []
            yield [*self.in_common_layouts(draft), *(replace(draft, frame=f) for f in blocked)]
        has_x_and_y = len(self.op.like_x) == 2 and not self.op.outputs[0].scaled_by
        if self.by_rows and has_x_and_y and self.types.dtypes == ["float32"]:
            size = Size("length", _LONG_GROUP, _LONG_GROUP, room=1, fewest=1)
            draft = self.draw("bare", size, style=Style.BARE)
            draft.keys |= {"data": None, self.op.main: _DRIFTING}
            yield [draft]

    def ranks(self) -> Iterator[Draft]:
        """A kernel that folds several axes into one loop may forget one of them."""
        for frame in () if self.types.output else self.frames.ranks:
            size = self.dealer.deal("rank size", [s for s in self.classes if s.high in (16, 64)])
            yield self.draw("ranks", size, frame, least=2)

    def columns(self) -> Iterator[Draft]:
        """Groups that lie side by side in memory, for which a kernel has loops of their own."""
        frames = [] if self.types.output else self.frames.columns
        for turn in range(self.types.cases // _SIZES_PER_COLUMN_CASE if frames else 0):
            style = Style.BARE if turn % 4 == 3 else Style.USUAL
            size = self.dealer.deal("column size", shapes.COLUMN_SIZES)
            yield self.draw("columns", size, self.dealer.deal("columns", frames), style, None)

    def models(self) -> Iterator[Turn]:
        """Exact sizes, for which a kernel may have a path of its own: those of models, and ones."""
        for size in self.model_sizes():
            changed = Changed.NONE if size.fewest == shapes.EVERY_KIND else None
            yield self.in_common_layouts(self.draw("model", self.affordable(size), changed=changed))
        for run in () if self.by_rows else ("plane", "plane", "channels"):
            draft = self.draw("ones", Size(run, 1, 1, _SMALL))
            group = self.op.data_group(draft.case())
            # The gradients of a group of one element are all zero, and decide nothing.
            if not (self.op.forward and group and group.count == 1):
                yield self.in_common_layouts(draft)
        if not self.op.forward:
            yield self.in_common_layouts(self.draw("ones", _ONE_ELEMENT, changed=None))

    def model_sizes(self) -> Iterator[Size]:
        """In a forward pass over rows, each float type meets every common width.

        The other sizes go to the float types by turns, and a few of them to codes. Only an op whose
        large tensors are x and y can afford the widest.
        """
        images = {"channels": shapes.MODEL_CHANNELS, "plane": shapes.MODEL_PLANES}
        has_widths = self.by_rows and not self.op.forward
        for focus, totals in ({"length": shapes.MODEL_WIDTHS} if self.by_rows else images).items():
            for turn, total in enumerate(totals):
                is_common = total <= _COMMON_WIDTH
                size = Size(focus, total, total, _MODEL_ROOM, fewest=1 + is_common)
                if not self.is_float:
                    if is_common and self.dealer.one_in(6, "model"):
                        yield size
                elif has_widths and total in shapes.COMMONEST_WIDTHS:
                    yield size._replace(fewest=shapes.EVERY_KIND)
                elif self.has_turn(turn) and (total <= _LARGE or len(self.op.like_x) == 2):
                    yield size
                elif has_widths and is_common:
                    yield size._replace(fewest=1)

    def large(self) -> Iterator[Draft]:
        """Long groups and many groups, for kernels that split a group or loop over several."""
        sizes = shapes.LARGE_ROWS if self.by_rows else shapes.LARGE_IMAGES
        own = "to_codes" if self.types.output else self.types.dtypes[0]
        # A spec that settles the dtype has no other cases to share the sizes with.
        met = [size for size, types in sizes.items() if self.given.dtype or own in types.split()]
        if self.op.exact and own == "bfloat16":
            met = met[:1]  # it is moved just as float16 is
        # Only one case has that many groups, so every kernel must take it.
        changes = cycle([Changed.NONE, Changed.EPSILON, Changed.NONE, ~Changed.NONE])
        for size in met:
            changed = Changed.NONE if size.focus == self.many else next(changes)
            yield self.draw("large", self.affordable(size), changed=changed)
        if self.can_be_bare and own in ("float32", "float16"):
            size = Size(self.long, 4097, 4700, room=1)
            yield self.draw("large", size, style=Style.BARE, changed=None)

    def wrapping_sums(self) -> Iterator[Draft]:
        """A flat row of codes, and an ordinary one, at each length at which a sum may wrap."""
        dtype = self.types.dtypes[0]
        if dtype not in ("int8", "uint8") or not self.by_rows:
            return
        has_room = dtype == "int8" and len(self.op.like_x) == 2
        for length in (each for each in shapes.WRAPPING_LENGTHS if has_room or each < _LARGE):
            draft = self.draw("large", Size("length", length, length, room=1))
            draft.keys["data"] = "flat"
            yield draft

    def scaled_losses(self) -> Iterator[Draft]:
        """A gradient that float16 holds, though not its sums or its products with gamma."""
        gradients = [tensor.name for tensor in self.op.inputs if tensor.meaning == "gradient"]
        x = self.op.main
        if self.types.dtypes != ["float16"] or not gradients or x in self.given.inputs:
            return
        for size in (Size(self.long, 17, 64, 256, 2, 8), Size(self.long, 2049, 2200, 1, 1, 8)):
            draft = self.draw("scaled_loss", size)
            draft.keys |= {"data": None, x: _WIDE_X, gradients[0]: _SCALED_GRADIENT}
            yield draft

    def affordable(self, size: Size) -> Size:
        """An op with several large tensors gets fewer of the long groups."""
        if size.low <= _SMALL or self.weight == 1:
            return size
        return size._replace(fewest=min(size.fewest, 3 if size.low <= 2 * _LARGE else 1))

    def limits(self) -> Iterator[Draft]:
        """Each run beyond what a 16-bit counter, or an axis of a launch grid, holds.

        These cases hold over a third of the suite's data, so all else about them is as small as it
        can be. Every op meets many groups in float32 and in a half type, and a long group in
        float16. The light ones, whose only large tensors are x and y, meet more.
        """
        op, dtype, common = self.op, self.types.dtypes[0], self.frames.common
        many, long = self.many, self.long
        has_x_and_y = len(op.like_x) == 2 and not (op.forward or has_parameters_by_sample(op))
        is_light = has_x_and_y and not op.outputs[0].scaled_by
        has_sums = is_light and not (op.exact or op.inputs[0].rows)
        is_for_serving = has_x_and_y and self.by_rows and "gamma" in op.keywords
        # Images have their channels first in float32 and last in the half types, as most kernels.
        usual = common[0] if self.by_rows or dtype in ("float32", "int8") else common[-1]

        def limit(
            focus: str, total: int, frame: Frame = usual, multiple: int = 1, is_bare: bool = False
        ) -> Draft:
            size = Size(focus, total, total, room=1, fewest=1, multiple=multiple)
            draft = self.draw("limit", size, frame, Style.BARE if is_bare else Style.USUAL)
            if focus == long and not op.forward:  # in a ramp, no part stands for the whole
                draft.keys["data"] = "huge" if dtype == "int8" else "ramp"
            return draft

        if self.given.dtype and self.is_float:  # no other type is there to meet some of them
            yield from (limit(many, _BEYOND_16_BITS), limit(long, _VOCABULARY))
        elif dtype == "int8" and has_sums:
            yield limit(long, _LONGEST_GROUP)
        elif self.types.output == "float8_e4m3fn" and is_for_serving:
            yield limit(many, _BEYOND_16_BITS)
        elif self.is_float and dtype == "bfloat16":
            # The kernels that serve models take only rows that are as wide as a vector.
            yield limit(many, _BEYOND_16_BITS, multiple=8 if is_for_serving else 1)
            if is_light and self.by_rows:
                yield limit(long, _LONG_GROUP)
        elif dtype == "float16":
            # A merge of two parts multiplies their counts.
            yield limit(long, _LONGEST_GROUP if has_sums and not self.by_rows else _LONG_GROUP)
            if is_light and self.can_be_bare:
                yield limit(long, _LONG_GROUP, common[0], is_bare=True)
            if is_for_serving and is_light:  # in this frame, two axes count the groups
                yield limit(many, _BEYOND_16_BITS, common[-1])
        elif dtype == "float32":
            yield limit(many, _BEYOND_16_BITS)
            if not self.by_rows and not op.forward:
                yield limit("channels", _BEYOND_16_BITS + 1, common[-1])
            elif self.by_rows and is_light and self.can_be_bare:
                yield limit(many, _BEYOND_16_BITS, is_bare=True)
            if is_light:
                yield limit(long, _LONGEST_GROUP if has_sums else _LONG_GROUP)
            if has_sums and "epsilon" in op.keywords:
                drifting = limit(long, _LONG_GROUP)
                drifting.keys |= {"data": None, op.main: _DRIFTING}
                yield drifting

    def with_feature(self, feature: Feature, count: int) -> Iterator[Draft]:
        """The first cases have only the usual attributes, so that any kernel meets the feature."""
        frames = [f for f in getattr(self.frames, feature.frames) if feature.axes in ("", f.axes)]
        for turn in range(count if frames else 0):
            frame, style = self.feature_frame(feature, frames, turn)
            if len(frame.layout.axes) < 2:
                return
            changed = Changed.NONE if turn < 3 else None
            for _ in range(_ATTEMPTS):
                size = self.feature_size(feature, turn)
                draft = self.draw(feature.name, size, frame, style, changed, feature.least)
                if not frame.layout.blocks or frame.layout.has_padding(draft.shape):
                    break
            feature.add(self.dealer, draft)
            if feature.also and turn % 4 == (2 if self.by_rows else 3):
                feature.also(self.dealer, draft)
            yield draft

    def feature_frame(
        self, feature: Feature, frames: list[Frame], turn: int
    ) -> tuple[Frame, Style]:
        if feature.frames in ("common", "heads"):
            style = (Style.ALIGNED, Style.USUAL, Style.ALIGNED, Style.USUAL, Style.BARE)[turn % 5]
            return frames[turn // (1 if self.by_rows else 2) % len(frames)], style
        style = Style.BARE if turn % 3 == 2 else Style.USUAL
        if feature.frames == "tiled":
            return self.dealer.deal("tiles", frames), style
        return frames[turn % len(frames)], style

    def feature_size(self, feature: Feature, turn: int) -> Size:
        """Small, but for one case on the path that a kernel has for wide rows."""
        if feature.frames == "columns":
            return shapes.COLUMN_SIZES[turn % 2]
        if self.by_rows and feature.frames == "common" and turn == 3:
            return Size("length", 1025, 1200, room=1)
        return self.dealer.deal("feature size", [s for s in self.classes if 16 <= s.high <= 256])

    def has_turn(self, turn: int) -> bool:
        """Whether this float type gets a case that only one of them gets."""
        return bool(self.given.dtype) or self.types.dtypes[0] == _FLOATS[turn % len(_FLOATS)]
