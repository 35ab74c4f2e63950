"""Features that a kernel need not support, such as strides, and the `Draft` that gets them.

Each function adds one feature to a draft. It sets the values that `make_case` takes, in which
inputs and attributes stand beside the other keys.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from normcheck._core.case import Case
from normcheck._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, Quantization
from normcheck._core.layouts import parse_layout
from normcheck._ops.base.op import Op
from normcheck._spec.cases import make_case
from normcheck._spec.fills.sources import RANDOM, Overwrite, Recipe
from normcheck._spec.plan import MAX_SEED, CasePlan
from normcheck._spec.sampling.shapes import Dealer, Frame

_CASES_OF_A_SEED = 10_000  # more than have one name, so that no two seeds share any data
_GAPS = (3, 16, 1, 64, 8, 37)  # elements: some keep the rows aligned, and some do not


@dataclass
class Draft:
    """A case, as far as it has been drawn."""

    name: str
    op: Op
    dtype: DType
    frame: Frame
    sizes: dict[str, int]
    keys: dict[str, Any]
    call: int = 1  # above 1, it has the inputs of the case before it

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def elements(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def like_x(self) -> list[str]:
        return [t.name for t in self.op.tensors if t.over == "all"]

    def case(self, id: str = "", suite: str = "") -> Case:
        layout, axes = self.frame
        own = {"dtype": self.dtype, "layout": layout, "axes": axes, "shape": self.shape}
        return make_case(self.op, self.keys | own, id, suite)

    def id(self, stem: str) -> str:
        layout, output_dtype = self.frame.layout, self.keys.get("output_dtype")
        output = f",output_dtype={output_dtype}" if output_dtype else ""
        shape = "x".join(str(self.sizes[letter]) for letter in layout.order)
        call = f",call={self.call}" if self.call > 1 else ""
        labels = (
            f"dtype={self.dtype}{output},layout={layout},shape={shape},seed={self.keys['seed']}"
        )
        return f"{stem}/{self.name}[{labels}{call}]"

    def plan(self, stem: str, where: str, suite: str, seed: int) -> CasePlan:
        """The finished case of a spec with this stem. Another `seed` gives it other data."""
        keys, name = self.keys, self.name
        own_seed = str((seed * _CASES_OF_A_SEED + keys["seed"]) % MAX_SEED)
        recipes = {key: value for key, value in keys.items() if isinstance(value, Recipe)}
        case, tensors_key = self.case(self.id(stem), suite), (name, keys["seed"], self.call)
        return CasePlan(case, where, tensors_key, name, own_seed, keys["data"], recipes)


def _setting(**keys: object) -> Callable[[Dealer, Draft], None]:
    return lambda _, draft: draft.keys.update(keys)


def _padded_rows(dealer: Dealer, draft: Draft) -> None:
    draft.keys["row_padding"] = dealer.deal("row padding", _GAPS)


def _strides(dealer: Dealer, draft: Draft) -> None:
    """Gaps in one tensor, the same ones in all, or other ones in each. Rows stay contiguous.

    The outermost axis has them most often, as it does in a slice of a wider tensor.
    """
    outer = draft.frame.layout.order[:-1]

    def gaps() -> dict[str, Any]:
        letters = dealer.deal("strided axes", [outer, outer[0], *outer])
        if dealer.one_in(5, "aligned"):
            return {"align": dict.fromkeys(letters, dealer.pick((16, 256)))}
        return {"gap": {letter: dealer.deal("gap", _GAPS) for letter in letters}}

    which = dealer.deal("strided", ["=all", "=each", *draft.like_x])
    names = [which] if which in draft.like_x else draft.like_x
    draft.keys["memory"] = gaps() if which == "=all" else {name: gaps() for name in names}


def has_parameters_by_sample(op: Op) -> bool:
    return any(t.role == "parameter" and t.over not in ("axes", "none", "C") for t in op.inputs)


def _sliced_parameters(dealer: Dealer, draft: Draft) -> None:
    """Parameters that have a row for each sample are often slices of one projection."""
    slots, gap = draft.op.input_slots(draft.case()), {"gap": {"N": dealer.deal("gap", _GAPS)}}
    names = [t.name for t in draft.op.inputs if t.role == "parameter" and t.name in slots]
    draft.keys["memory"] = {name: gap for name in names if _has_rows(slots[name].layout.axes)}


def _has_rows(axes: str) -> bool:
    return axes.startswith("N") and len(axes) > 1


def _unaligned(dealer: Dealer, draft: Draft) -> None:
    every = [tensor.name for tensor in draft.op.tensors]
    names = every if dealer.one_in(2, "all unaligned") else [dealer.deal("unaligned", every)]
    offset = {"offset": dealer.deal("offset", (1, 1, 2, 3))}
    draft.keys["memory"] = dict.fromkeys(names, offset)


def _other_half(dealer: Dealer, draft: Draft) -> None:
    others = [half for half in (FLOAT16, BFLOAT16) if half != draft.dtype]
    draft.keys["param_dtype"] = dealer.deal("other half", others)


def _other_output(dealer: Dealer, draft: Draft) -> None:
    others = (FLOAT16, BFLOAT16) if draft.dtype == FLOAT32 else (FLOAT32,)
    draft.keys["output_dtype"] = dealer.deal("other output", others)


def _transposed(dealer: Dealer, draft: Draft) -> None:
    layout = draft.frame.layout
    other = "channels_last" if layout.is_default else "channels_first"
    draft.keys["output_layout"] = parse_layout(other, len(layout.axes))


def _side_tensors(op: Op) -> list[list[str]]:
    """The sets of tensors that a kernel may keep in float32 beside a half type.

    These are the residual stream, known by its name, the gradients of the parameters, and each
    further tensor of x's shape.
    """
    stream = [t.name for t in op.tensors if "residual" in t.name]
    gradients = [t.name for t in op.outputs if t.gradient_of and t.over != "all"]
    others = [t.name for t in (*op.inputs[1:], *op.outputs[1:]) if t.over == "all" and not t.dtype]
    others = [name for name in others if name not in ("dy", "y")]
    sets = [[op.main, *stream] if op.forward and stream else stream, gradients]
    # A backward pass gives each gradient in its input's type, so those do not vary alone.
    sets += [] if op.forward else [[name] for name in others]
    return [names for names in sets if names]


def _mixed_types(dealer: Dealer, draft: Draft) -> None:
    names = dealer.deal("side tensors", _side_tensors(draft.op))
    draft.keys["dtypes"] = dict.fromkeys(names, FLOAT32)


def _variants_of(op: Op) -> list[dict[str, Any]]:
    inputs = [{tensor.name: RANDOM} for tensor in op.inputs if tensor.is_variant]
    return inputs + [
        dict(trial) for each in op.attributes if each.is_variant for trial in each.trials
    ]


def _variants(dealer: Dealer, draft: Draft) -> None:
    draft.keys |= dealer.deal("variant", _variants_of(draft.op))


def _heads(dealer: Dealer, draft: Draft) -> None:
    """The parameters vary along the next axis outside the reduced one too."""
    draft.keys["param_axes"] = draft.frame.layout.order[-2:]


def _channel_scales(dealer: Dealer, draft: Draft) -> None:
    """Lists of five and of three repeat at no power of two."""
    scales = draft.keys["quantization"]
    has_channels = "C" in (draft.frame.axes or "C")  # the parameters have
    names = [name for name in scales if has_channels or name in draft.like_x]
    which = dealer.deal("scaled by channel", ["=all", *names])
    for name in names if which == "=all" else [which]:
        scale, zero = scales[name].scale, scales[name].zero_point
        factors = tuple(scale * factor for factor in (1, 1.5, 0.75, 2, 1.25))
        inward = 1 if zero < (draft.dtype.lowest + draft.dtype.highest) / 2 else -1
        zeros = tuple(zero + inward * step for step in (0, 9, 4)) if zero else (0,)
        scales[name] = Quantization(min(factors), max(zeros), "C", factors, zeros)


def _partial_block(dealer: Dealer, draft: Draft) -> None:
    block = draft.keys["block"] = dealer.deal("block", (128, 64, 32))
    draft.sizes["C"] += 0 if draft.sizes["C"] % block else block // 2


def _non_finite(dealer: Dealer, draft: Draft) -> None:
    """A NaN in the first group and an infinity in the last must leave the others right."""
    first, last = (tuple((letter, at) for letter in draft.sizes) for at in (0, -1))
    spoilt = Overwrite(first, math.nan), Overwrite(last, math.inf)
    draft.keys |= {draft.op.main: Recipe(overwrites=spoilt), "data": None}
    if draft.op.forward:  # every gradient of a parameter would be NaN
        draft.keys |= {tensor.name: None for tensor in draft.op.inputs if tensor.optional}


class Feature(NamedTuple):
    name: str
    suite: str  # the one that has its cases, beside `standard`
    cases: int  # for each dtype
    add: Callable[[Dealer, Draft], None]
    frames: Literal["common", "padded", "tiled", "heads", "columns"] = "common"
    also: Callable[[Dealer, Draft], None] | None = None  # added to one of its cases in four
    least: int = 2  # positions along N and C; a stride shows only along an axis with several
    axes: str = ""  # the reduced ones, if it needs these


def features_of(op: Op, dtype: DType, varies_types: bool) -> Iterator[Feature]:
    """Those that this op can have, with x in this dtype."""
    first, is_float = op.outputs[0], not dtype.is_quantized
    has_plain_output = first.over == "all" and not (op.exact or first.scaled_by)
    has_parameters = any(tensor.role == "parameter" for tensor in op.inputs)
    layouts = 1 if op.by_rows else 2  # an image has its channels first or last

    yield Feature("strides", "edge", (len(op.like_x) + 2) * layouts, _strides)
    yield Feature("strides", "edge", 1, _strides, "columns")
    if has_parameters_by_sample(op):
        yield Feature("strides", "edge", 2, _sliced_parameters)
    yield Feature("padded_rows", "guards", 3 if is_float else 1, _padded_rows)
    yield Feature("unaligned", "edge", 3 if is_float else 1, _unaligned)
    if has_plain_output and (first.dtype or dtype) == (op.inputs[0].dtype or dtype):
        in_place = _setting(in_place=True)
        yield Feature("in_place", "guards", 4 if is_float else 2, in_place, also=_padded_rows)
        yield Feature("in_place", "guards", 2, in_place, "columns")
    if is_float and not (first.scaled_by or op.forward):
        lanes = 1 if op.by_rows else 3
        poisoned, zero = _setting(input_padding="poison"), _setting(output_padding="zero")
        yield Feature("poisoned_padding", "guards", lanes, poisoned, "padded")
        yield Feature("zero_padding", "guards", lanes, zero, "padded")
        yield Feature("tiles", "edge", 1, _setting(), "tiled")
    if variants := _variants_of(op):
        yield Feature("variants", "serving", 3 * len(variants), _variants, also=_strides)
    if "param_axes" in op.keywords:
        yield Feature("heads", "serving", 2, _heads, "heads")
    if first.scaled_by:
        yield Feature("partial_block", "serving", 3, _partial_block, axes="C")
    if is_float and has_parameters and varies_types:
        yield Feature("other_half", "guards", 1, _other_half)
    if is_float and has_plain_output and varies_types and not (op.forward or first.dtype):
        yield Feature("other_output", "serving", 1, _other_output)
    if is_float and has_plain_output and not op.forward and not op.by_rows:
        yield Feature("transposed", "edge", 2, _transposed)
    if is_float and not (op.exact or op.inputs[0].rows):
        yield Feature("non_finite", "", 1, _non_finite, least=7)  # some groups stay clean
    if dtype.is_half and varies_types and (sets := _side_tensors(op)):
        yield Feature("mixed_types", "serving", 2 * len(sets), _mixed_types, also=_strides)
    if not (is_float or op.exact):
        yield Feature("channel_scales", "edge", 5, _channel_scales, also=_strides)
