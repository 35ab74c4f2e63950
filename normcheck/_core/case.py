"""A case: one call of one op, fully described."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import numpy as np

from normcheck._core.boxes import Shape, Sliceable
from normcheck._core.dtypes import FLOAT32, Array, DType, Quantization
from normcheck._core.layouts import Layout, Memory, Spread
from normcheck._core.lazy import lazy


@dataclass(frozen=True)
class Tolerance:
    """A fixed rule in place of the derived bound: atol + rtol * |answer| + ulp * its spacing."""

    atol: float = 0.0
    rtol: float = 0.0
    ulp: float = 0.0

    def __str__(self) -> str:
        parts = [f"{name} {value:g}" for name, value in vars(self).items() if value]
        return " + ".join(parts) or "atol 0"

    def allowed(self, expected: Array, dtype: DType) -> Array:
        allowed = np.full(expected.shape, self.atol, np.float64)
        if self.rtol or self.ulp:
            size = np.where(np.isfinite(expected), np.abs(expected), 0.0)
            # An infinite rtol times zero would be NaN, which means "not judged".
            rtol = min(self.rtol, sys.float_info.max)
            with np.errstate(over="ignore"):
                allowed += rtol * size
                allowed += self.ulp * dtype.spacing(size)
        return allowed

    def in_place_of(
        self, derived: Array, expected: Array, literal: Array | None, dtype: DType
    ) -> Array:
        """Give the allowed errors of a spec with this tolerance.

        They lie around the spec's literal answer if it has one. Otherwise they lie around the
        reference, and an element that has no derived bound is not judged.
        """
        if literal is not None:
            return self.allowed(literal, dtype)
        return np.where(np.isnan(derived), np.nan, self.allowed(expected, dtype))


@dataclass(frozen=True)
class Definition:
    """An op of the user's own, as a spec gives it.

    Its mappings are tuples of entries that each start with a name, so that it can be hashed.
    """

    inputs: tuple[tuple[str, str], ...]  # with the axes that it is over; the main one is the first
    attrs: tuple[tuple[str, float], ...]  # with its default
    outputs: tuple[tuple[str, str], ...]  # with its formula
    backward: bool = False  # the op is the backward pass of these formulas
    let: tuple[tuple[str, str], ...] = ()  # steps that are no outputs, each with its formula
    dtypes: tuple[tuple[str, str], ...] = ()  # inputs and outputs that have one dtype in all cases
    details: tuple[tuple[str, str, Any], ...] = ()  # an input, one of its keys, and the value
    keep_brackets: bool = False  # a kernel multiplies out no sum in a half type

    def details_of(self, name: str) -> dict[str, Any]:
        return {key: value for own, key, value in self.details if own == name}

    def document(self) -> dict[str, Any]:
        """Write the definition as the value of a spec's key `define`."""
        inputs: dict[str, Any] = dict(self.inputs)
        for name, over in self.inputs:
            if details := self.details_of(name):
                sizes = {"sizes": dict(details["sizes"])} if "sizes" in details else {}
                inputs[name] = {"over": over, **details, **sizes}
        sections = {key: dict(getattr(self, key)) for key in ("dtypes", "attrs", "let", "outputs")}
        switches = {"keep_brackets": self.keep_brackets, "backward": self.backward}
        document = {"inputs": inputs, **sections, **switches}
        return {key: value for key, value in document.items() if value}


@dataclass(frozen=True)
class SpecKey:
    """An annotation that makes a field of `Case` a key of specs, which a matrix may vary.

    The parser, the JSON schema, `supports` and the writing of specs follow from it.
    """

    kind: Literal["dtype", "layout", "shape", "choice", "count", "switch"]
    help: str
    like: str | None = None  # the key whose value is this one's default
    choices: tuple[str, ...] = ()  # of a "choice"; `KEYS` takes them from the field's type


_LAYOUT_HELP = "x's memory layout; outside the matrix, also the order that the spec is written in."
_PARAM_HELP = "Of gamma, beta, mean and var. Default: x's, or float32 beside an integer x."


@dataclass(frozen=True)
class Case:
    """What a kernel is asked to compute, without the tensors. `shape` is in logical order.

    Golden and result files hold each field under its name, so no field may be renamed.
    """

    id: str
    op: str
    dtype: Annotated[DType, SpecKey("dtype", "x's number format. Default: float32.")]
    layout: Annotated[Layout, SpecKey("layout", _LAYOUT_HELP)]
    shape: Annotated[Shape, SpecKey("shape", "x's sizes, in the order of `layout`.")]
    output_dtype: Annotated[DType, SpecKey("dtype", "Default: x's.", like="dtype")]
    output_layout: Annotated[Layout, SpecKey("layout", "Default: x's.", like="layout")]
    param_dtype: Annotated[DType, SpecKey("dtype", _PARAM_HELP, like="dtype")]
    attrs: Mapping[str, Any]  # with defaults, but no variant that is unset; `axes` is letters
    inputs: tuple[str, ...]  # those that are present, offered ones included
    quantization: Mapping[str, Quantization] = field(default_factory=dict)  # by tensor name
    tolerance: Tolerance | None = None  # the spec's, already chosen for this layout and dtype
    output_padding: Annotated[
        Literal["ignore", "zero"],
        SpecKey("choice", "Whether the output's unused lanes must be zero."),
    ] = "ignore"
    input_padding: Annotated[
        Literal["zero", "poison"], SpecKey("choice", "What the input's unused lanes hold.")
    ] = "zero"
    row_padding: Annotated[
        int, SpecKey("count", "Unused elements after each innermost row of x and y.")
    ] = 0
    in_place: Annotated[bool, SpecKey("switch", "The first output shares x's memory.")] = False
    define: Definition | None = None
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # by tensor, in place of the above
    memory: Mapping[str, Memory] = field(default_factory=dict)  # by tensor
    suite: str = ""  # the suite that drew the case; empty if a spec writes it out
    # Only once a kernel has answered: the statistics that it saves, each with its dtype's name.
    saved: tuple[tuple[str, str], ...] = ()

    def __hash__(self) -> int:
        return hash((self.id, self.shape))

    @lazy
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.layout.axes, self.shape, strict=True))


def _with_choices(hint: Any, key: SpecKey) -> SpecKey:
    return replace(key, choices=get_args(hint)) if key.kind == "choice" else key


KEYS = {
    f.name: _with_choices(*get_args(f.type))
    for f in fields(Case)
    if get_origin(f.type) is Annotated
}


@cache
def keys_of(*kinds: str) -> tuple[str, ...]:
    """Name the keys of these kinds, such as all that take a dtype."""
    return tuple(name for name, key in KEYS.items() if key.kind in kinds)


class Slot(NamedTuple):
    """The description of one input or output of a case, without its values."""

    name: str
    shape: Shape  # in logical order
    dtype: DType
    layout: Layout  # `layout.axes` names the axes of `shape`
    quantization: Quantization | None = None  # for a quantized dtype, unless it is `scaled_by`
    spread: Spread | None = None  # unless the array is dense and aligned
    scaled_by: str = ""  # for codes whose scales the kernel chooses, the output that has them

    @property
    def judged(self) -> "Slot":
        """The slot as it is judged. Codes with the kernel's own scales count as real values."""
        return self._replace(dtype=FLOAT32, scaled_by="") if self.scaled_by else self

    @property
    def physical_shape(self) -> Shape:
        return self.layout.physical_shape(self.shape)


@dataclass(frozen=True)
class StoredBound:
    """What `generate` computed under the standard model, by output name."""

    expected: Mapping[str, Sliceable]
    allowed: Mapping[str, Sliceable]
    conclusive: bool


@dataclass(frozen=True)
class CaseData:
    """A case with its tensors, all in logical order."""

    case: Case
    inputs: Mapping[str, Sliceable]  # in their own dtypes
    literals: Mapping[str, Array] = field(default_factory=dict)  # the spec's `expected`, float64
    stored: StoredBound | None = None  # without it, the reference is computed on demand
    # References that have been computed, for cases with the same tensors to share; None keeps none.
    memo: dict[Any, Any] | None = None
