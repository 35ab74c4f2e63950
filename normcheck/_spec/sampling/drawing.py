"""Draws one case of a suite: its attributes, inputs, sizes, types, scales and data.

The module `rule` subclasses `Drawing`, and decides which cases there are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import Any, NamedTuple

from normcheck._core.dtypes import DTYPES, FLOAT32, INT32, DType, Quantization
from normcheck._core.errors import CaseError
from normcheck._ops.base.op import REQUIRED, Op
from normcheck._spec.cases import all_attributes
from normcheck._spec.fills.sources import RANDOM, Recipe
from normcheck._spec.sampling import shapes
from normcheck._spec.sampling.features import Draft, has_parameters_by_sample
from normcheck._spec.sampling.shapes import Dealer, Frame, Size

_ALIGNED_LENGTH, _ALIGNED_CHANNELS = 128, (8, 32)  # the multiples that restricted kernels ask for
_SHORT_SUM = 1024  # addends; in a longer sum of dense data, a lost one hides in the bound
_LARGE_CASE = 4096  # elements; few cases have more, so none of those is spent on a rarity
_LONG_SUM = 8192  # elements; a case has room for only a few such groups
_ATTEMPTS = 20  # to draw attributes that fit a frame
# `mixed` starts at any kind of group. `spike` has the narrowest bound, and `huge` overflows.
_DATA = (*["mixed"] * 7, "spike", "spike", "seams", "offset", "faint", "ramp", "huge", None)
_INPUT_SCALES = (0.05, 0.1, 0.0625, 0.02, 0.23)
_WIDE_ZERO_POINT = -1237  # of 16-bit codes; its two bytes differ
_OUTPUT_SCALES = (0.03, 0.02, 0.0625, 0.011, 0.047)


class Style(Enum):
    """Which kind of restricted kernel a case suits."""

    USUAL = auto()  # with all optional inputs, and the output scale that runtimes fix
    ALIGNED = auto()  # the same, in a common frame and a multiple of any vector or tile
    BARE = auto()  # without any optional input
    FREE = auto()  # every factor takes any level


class Changed(Flag):
    """Which of a case's optional attributes are off their defaults."""

    NONE = 0
    EPSILON = auto()  # nearly every kernel takes any
    OTHER = auto()  # one of the others, which many kernels lack


_CHANGES = (
    *[Changed.NONE] * 3,
    *[Changed.EPSILON] * 2,
    *(Changed.OTHER, Changed.EPSILON | Changed.OTHER),
)


class Types(NamedTuple):
    """The types that a kernel may be restricted to."""

    dtypes: Sequence[str]  # of x
    cases: int  # that vary in size
    output: str = ""  # the codes of an output, beside an x of floats
    name: str = ""  # of all its cases, for types that have only a few
    suite: str = ""  # the one that has those, beside `standard`


@dataclass(frozen=True)
class Given:
    """What a spec settles, so that the rule does not vary it."""

    dtype: str = ""
    frame: Frame | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str | None] = field(default_factory=dict)  # "random", or None if absent
    shape: tuple[int, ...] = ()  # in logical order; one of the cases has it
    has_all_types: bool = False  # with `param_dtype`, no tensor's type is left to vary


class Drawing:
    """Draws cases of one op in one set of types, so that each factor's levels come evenly."""

    def __init__(self, op: Op, types: Types, seed: int, given: Given) -> None:
        self.op, self.types, self.given = op, types, given
        self.dealer = Dealer(f"{seed} {op.name} {types.dtypes[0]} {types.output}")
        self.frames = _frames_of(op, given)
        self.required_trials = self._trials(are_required=True)
        self.optional_trials = self._trials(are_required=False)
        # An op with further tensors of about x's size, or with margins, gets less room for each.
        large_outputs = sum(tensor.over == "all" for tensor in op.outputs)
        self.weight = max(large_outputs + op.exact + has_parameters_by_sample(op), 1)

    def draw(
        self,
        name: str,
        size: Size,
        frame: Frame | None = None,
        style: Style = Style.USUAL,
        changed: Changed | None = Changed.NONE,
        least: int = 1,
        attrs: Mapping[str, Any] | None = None,
    ) -> Draft:
        """Draw one case. By default it has the commonest frame, and nearly any kernel takes it.

        N and C have at least `least` positions; if that is above one, every other axis has two or
        more. The attributes, but for `attrs`, are drawn again until they suit the frame and the
        size: 32 groups do not fit three channels, for example. The last attempt has the defaults.
        """
        frame = frame or self.frames.common[0]
        dealer, letters = self.dealer, frame.layout.axes
        if style is Style.ALIGNED:
            multiple = (
                _ALIGNED_LENGTH if self.op.by_rows else dealer.deal("step", _ALIGNED_CHANNELS)
            )
            size = size._replace(multiple=multiple)
        for attempt in range(_ATTEMPTS, -1, -1):
            keys = self.attributes(style, changed if attempt else Changed.NONE)
            keys |= attrs if attrs and attempt else {}
            try:
                smallest = self.fitted(keys, frame, dict.fromkeys(letters, 1))
            except CaseError:
                if not attempt:
                    raise
            else:
                if shapes.is_affordable(frame, size, smallest):
                    break
        size = size._replace(room=-(-size.room // self.weight))
        sizes = shapes.draw_sizes(dealer, frame, size, smallest)
        sizes |= {a: max(sizes[a], least if a in letters[:2] else min(least, 2)) for a in letters}
        sizes = self.fitted(keys, frame, sizes if size.focus else smallest)
        is_large = math.prod(sizes.values()) > _LARGE_CASE
        dtype = DTYPES[
            self.types.dtypes[0] if is_large else dealer.deal("dtype", self.types.dtypes)
        ]
        draft = Draft(name, self.op, dtype, frame, sizes, keys)
        keys |= self.inputs(style) | dict(self.given.inputs) | self.other_types(draft, style)
        keys |= self.scales(draft, style)
        keys["data"] = self.data(draft)
        return draft

    def fitted(
        self, keys: Mapping[str, Any], frame: Frame, sizes: dict[str, int]
    ) -> dict[str, int]:
        """The nearest sizes that the op takes. Raises CaseError if the frame does not suit it."""
        attrs = all_attributes(self.op, {**keys, "axes": frame.axes})
        shape = self.op.nearest_shape(attrs, (*sizes.values(),))
        self.op.complete(attrs, shape)
        return dict(zip(sizes, shape, strict=True))

    def attributes(self, style: Style, changed: Changed | None) -> dict[str, Any]:
        """The attributes of one case. One that has no default varies in every case.

        A kernel declines an attribute that it lacks, so outside the FREE style a case sets at most
        epsilon and one other. `changed` says which; with None that is dealt.
        """
        given, dealer = self.given.attrs, self.dealer
        attrs = {each.name: each.usual for each in self.op.attributes if each.usual is not None}
        for name, trials in self.required_trials.items():
            attrs |= dealer.deal((name, style), [*trials, {}, {}])
        optional = dict(self.optional_trials)
        if style is Style.FREE and changed is None:
            for name, trials in optional.items():
                attrs |= dealer.deal(name, trials) if dealer.one_in(2, ("off", name)) else {}
            return attrs | dict(given)
        if changed is None:
            changed = dealer.deal(("changed", style), _CHANGES)
        epsilons = optional.pop("epsilon", [])
        others = [trial for trials in optional.values() for trial in trials]
        if epsilons and Changed.EPSILON in changed:
            attrs |= dealer.deal("epsilon", epsilons)
        if others and (Changed.OTHER in changed or (changed and not epsilons)):
            attrs |= dealer.deal(("other attribute", style is Style.BARE), others)
        return attrs | dict(given)

    def _trials(self, are_required: bool) -> dict[str, list[Mapping[str, Any]]]:
        """The values to try for each required, or each optional, attribute that is left open."""
        found = {
            each.name: [trial for trial in each.trials if self.given.attrs.keys().isdisjoint(trial)]
            for each in self.op.attributes
            if not each.is_variant and (each.default is REQUIRED) == are_required
        }
        return {name: trials for name, trials in found.items() if trials}

    def inputs(self, style: Style) -> dict[str, Any]:
        """Which optional inputs are absent, or neutral."""
        optional = [
            tensor for tensor in self.op.inputs if tensor.optional and not tensor.is_variant
        ]
        if style is Style.BARE:
            return dict.fromkeys(tensor.name for tensor in optional)
        if style is not Style.FREE or not optional:
            return {}
        levels: list[dict[str, Any]] = [{tensor.name: None} for tensor in optional]
        if not self.types.output:
            neutral = {t.name: Recipe("constant", (float(t.meaning == "gain"),)) for t in optional}
            levels.append(neutral)
        return self.dealer.deal("inputs", [*levels, {}, {}])

    def other_types(self, draft: Draft, style: Style) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        if self.op.outputs[0].scaled_by:
            codes = ["int8", "float8_e4m3fn"] * 3 + ["float8_e4m3fnuz"]
            keys["output_dtype"] = DTYPES[self.dealer.deal(("codes", style), codes)]
        elif self.types.output:
            keys["output_dtype"] = DTYPES[self.types.output]
        has_parameters = any(tensor.role == "parameter" for tensor in self.op.inputs)
        may_be_wide = has_parameters and draft.dtype.is_half and not self.given.has_all_types
        if may_be_wide and self.dealer.one_in(3, ("wide", style)):
            keys["param_dtype"] = FLOAT32
        return keys

    def scales(self, draft: Draft, style: Style) -> dict[str, Any]:
        """A scale and a zero point for each tensor of codes."""
        op, dealer, dtype = self.op, self.dealer, draft.dtype
        if self.types.output:
            output = self._scale(
                "y", DTYPES[self.types.output], _OUTPUT_SCALES, style is not Style.FREE
            )
            return {"quantization": {op.outputs[0].name: output}}
        if not dtype.is_quantized:
            return {}
        names = [op.main] if op.exact else draft.like_x
        # Most kernels for 16-bit codes take no zero point.
        is_symmetric = dtype.itemsize > 1 and style in (Style.ALIGNED, Style.BARE)
        scales = {name: self._scale(name, dtype, _INPUT_SCALES, is_symmetric) for name in names}
        if not op.exact:
            scales[op.outputs[0].name] = self._output_scale(dtype, style)
        keys: dict[str, Any] = {"quantization": scales, "dtypes": None}
        parameters = [t for t in op.inputs if t.role == "parameter" and not t.is_variant]
        present = [t for t in parameters if draft.keys.get(t.name, RANDOM) == RANDOM]
        are_optional = all(tensor.optional for tensor in parameters)
        if present and present == parameters and are_optional and dealer.one_in(3, "coded"):
            scales |= {
                t.name: self._scale(t.name, dtype, (0.01, 0.02), style is not Style.FREE)
                for t in present
            }
            if "beta" in scales and dealer.one_in(2, "wide beta"):
                scales["beta"], keys["dtypes"] = Quantization(1e-5), {"beta": INT32}
        return keys

    def _output_scale(self, dtype: DType, style: Style) -> Quantization:
        if self.op.fixed_output is None:
            is_symmetric = dtype.itemsize > 1 and style is not Style.FREE
            return self._scale("y", dtype, _OUTPUT_SCALES, is_symmetric)
        low, high = self.op.fixed_output
        if dtype.itemsize > 1:  # 16-bit codes are symmetric
            return Quantization(max(-low, high) / (dtype.highest + 1))
        scale = (high - low) / 256
        zero_point = min(dtype.lowest - round(low / scale), dtype.highest)
        if style is not Style.FREE or self.dealer.one_in(3, "fixed output"):
            return Quantization(scale, int(zero_point))
        return self._scale("y", dtype, (1.7 * scale, 3 * scale, scale / 4), False)

    def _scale(
        self, name: str, dtype: DType, scales: Sequence[float], is_symmetric: bool
    ) -> Quantization:
        scale = self.dealer.deal(("scale", name), scales)
        if not dtype.is_integer:
            return Quantization(scale)
        if dtype.itemsize > 1:
            return Quantization(scale / 256, 0 if is_symmetric else _WIDE_ZERO_POINT)
        shift = self.dealer.deal(("zero point", name), (0, -5, 9, 0, -37, 23, -11))
        return Quantization(scale, int(dtype.lowest) + 128 + shift * (not is_symmetric))

    def data(self, draft: Draft) -> str | None:
        """Sparse data are for the gradients of parameters, and most of all for their long sums."""
        if self.op.forward and (draft.elements > _SHORT_SUM or self.dealer.one_in(6, "short sum")):
            batch = self.op.parameter_sum(draft.case())
            is_needed = batch and batch.count > 16 * _SHORT_SUM
            is_of_use = batch and (batch.count > _SHORT_SUM or draft.elements <= _SHORT_SUM)
            if is_needed or (is_of_use and self.dealer.one_in(2, "sparse")):
                return "sparse"
        group = self.op.data_group(draft.case()) if draft.elements > _LONG_SUM else None
        if group and group.count > _LONG_SUM and draft.elements > group.count:
            return "ramp"  # and a spike next: on other data, so long a sum has too wide a bound
        data = self.dealer.deal("data", _DATA)
        return data or ("mixed" if draft.elements > _LARGE_CASE else None)


def _frames_of(op: Op, given: Given) -> shapes.Frames:
    """The frames that the op takes. One whose definition names axes has a single rank."""
    if given.frame:
        return shapes.Frames([given.frame], [], [], [], [], [], [])
    every = shapes.ROWS if op.by_rows else shapes.IMAGES
    least = 4 if op.exact else op.min_rank
    fitting = ([f for f in some if len(f.layout.axes) >= least] for some in every)
    return shapes.Frames(*fitting)
