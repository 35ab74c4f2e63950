"""What a kernel has to know to get a case right, and what `supports` can say about it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from normcheck._core.case import KEYS, Case, keys_of
from normcheck._ops.base.op import Op

# What any function may name, beside its op's inputs and attributes.
CONTEXT = (
    "layout",
    "output_layout",
    "output_dtype",
    "param_dtype",
    "quantization",
    "options",
    "shape",
    "row_padding",
    "out",
)
# What `supports` can restrict, beside attributes. A bundle lists them in this order.
FACTS = (*keys_of("dtype"), *keys_of("layout"), "rank", *sorted(keys_of("choice", "switch")))


class Need(NamedTuple):
    names: tuple[str, ...]  # any one of them will do
    why: str  # holds no value of the case, so that equal reasons can be counted together


def needs(op: Op, case: Case) -> Iterator[Need]:
    for tensor in op.inputs:
        if tensor.name in case.inputs and not tensor.offered:
            yield Need((tensor.name,), "which these cases have")
    has_axes = "axes" in case.attrs
    if case.layout.block:
        yield Need(("layout",), "so it gets no blocked one")
    elif not (has_axes or case.layout.is_default):
        yield Need(("layout",), "so it gets only the default one")
    if has_axes and case.layout.block:
        yield Need(("axis_names",), "which says what is reduced in a blocked layout")
    elif has_axes and case.attrs["axes"] != case.layout.order[-1]:
        yield Need(("axes", "axis_names"), "so it reduces only the array's last")
        if not case.layout.is_default:
            yield Need(("axes", "layout"), "which says where the reduced axes lie")
    for name in op.decisive_attributes(case):
        yield Need((name,), "which these cases set")
    if case.output_layout != case.layout:
        yield Need(("output_layout",), "which differs from x's here")
    if case.output_dtype != case.dtype:
        yield Need(("output_dtype",), "which differs from x's here")
    if case.quantization and op.needs_quantization(case):
        yield Need(("quantization",), "which has the scales and zero points")
    if case.row_padding:
        yield Need(("row_padding",), "so it gets no rows with gaps between them")
    if case.in_place:
        yield Need(("out",), "so it cannot run in place")


def known_names(op: Op) -> list[str]:
    """Every keyword that a kernel of this op can be given."""
    names = [*(tensor.name for tensor in op.inputs), *(a.name for a in op.attributes), *CONTEXT]
    return [*names, "axis_names"] if "axes" in names else names


def fact_names(op: Op) -> list[str]:
    """The keys of `supports`."""
    return [*FACTS, *(a.name for a in op.attributes if a.kind != "axes")]


def fact(case: Case, name: str) -> Any:
    if name == "rank":
        return len(case.shape)
    if name not in FACTS:
        return case.attrs[name]
    value = getattr(case, name)
    return value.name if KEYS[name].kind in ("dtype", "layout") else value
