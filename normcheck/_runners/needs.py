"""What a kernel has to show before it is judged on a case.

A kernel is not failed for a feature that it never claimed. Each feature of a case is a `Need`. A
Python function meets it by naming a keyword, which `signatures` tests before the call. A C kernel
meets it by fetching that keyword, which `fetches` tests afterwards.

What no signature can show, such as being able to run in place, is met by a promise. Only the
standard suite waits for promises: cases that a user wrote, and those of the other suites, assume
what they need.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from normcheck._core.case import KEYS, Case, keys_of
from normcheck._core.dtypes import FLOAT64, INT16
from normcheck._core.errors import NormcheckError, suggest
from normcheck._ops.base.op import Op
from normcheck._runners.contract import asked_in_place
from normcheck._runners.worker import PROMISES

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
# To name one of these is to opt into the cases that need it, so **kwargs does not take them.
_NAMED_CONTEXT = ("dtypes", "strides", "scale_axes")
# What `supports` can restrict, beside attributes. A bundle lists them in this order.
FACTS = (*keys_of("dtype"), *keys_of("layout"), "rank", *sorted(keys_of("choice", "switch")))


class Need(NamedTuple):
    """One feature of a case. A kernel meets it with any one of the `names`, which have four forms.

    `gamma`: it names or fetches that keyword. `y=x`: it declares that it writes y over x.
    `-dgamma`: it does not give that output. `+in_place`: it opts in by that way of `_opt_ins`.
    """

    names: tuple[str, ...]
    # It completes "the function does not name `gamma`, ...". It holds no value of the case, so
    # that equal reasons can be counted together.
    why: str

    @property
    def is_opt_in(self) -> bool:
        """Whether this is one of `_opt_ins`. Its `why` is then a whole sentence."""
        return self.names[0].startswith("+")


def needs(op: Op, case: Case) -> Iterator[Need]:
    """What a kernel must name, fetch or declare before it is judged on this case."""
    # A softmax's backward pass may take the y that its forward pass saved, and never look at x.
    saved = [tensor.name for tensor in op.inputs if tensor.offered and tensor.over == "all"]
    for tensor in op.inputs:
        if saved and tensor is op.inputs[0]:
            yield Need((tensor.name, *saved), "which these cases have")
        elif tensor.name in case.inputs and not (tensor.offered or tensor.inert):
            yield from _for_outputs(tensor.name, tensor.only_for, "which these cases have")
    has_axes = "axes" in case.attrs
    if case.layout.blocks:
        yield Need(("layout",), "so it gets no blocked one")
    elif not (has_axes or case.layout.is_default):
        yield Need(("layout",), "so it gets only the default one")
    if has_axes and case.layout.blocks:
        yield Need(("axis_names",), "which says what is reduced in a blocked layout")
    elif has_axes and case.attrs["axes"] != case.layout.order[-1]:
        yield Need(("axes", "axis_names"), "so it reduces only the array's last")
        if not case.layout.is_default:
            yield Need(("axes", "layout"), "which says where the reduced axes lie")
    decisive = op.decisive_attributes(case)
    for attribute in (attribute for attribute in op.attributes if attribute.name in decisive):
        yield from _for_outputs(attribute.name, attribute.only_for, "which these cases set")
    if case.output_layout != case.layout:
        yield Need(("output_layout",), "which differs from x's here")
    if case.output_dtype != case.dtype:
        yield Need(("output_dtype",), "which differs from x's here")
    if case.quantization and op.needs_quantization(case):
        yield Need(("quantization",), "which has the scales and zero points")
    if case.row_padding:
        yield Need(("row_padding",), "so it gets no rows with gaps between them")
    yield from _needs_of_named_context(op, case)
    for output, name in asked_in_place(case).items():
        yield Need(("out", f"{output}={name}"), "so it cannot run in place")
    for ways in _opt_ins(case):
        yield Need(tuple(f"+{way}" for way in ways), refusal_of(ways[0]))


def _needs_of_named_context(op: Op, case: Case) -> Iterator[Need]:
    # A kernel needs no telling that an output has x's dtype.
    if any(name in op.keywords or dtype != case.dtype for name, dtype in case.dtypes.items()):
        yield Need(("dtypes",), "and these cases mix them")
    if any(memory.stride or memory.gap or memory.align for memory in case.memory.values()):
        yield Need(("strides",), "so it gets only dense tensors")
    if any(scaled.axis for scaled in case.quantization.values()):
        yield Need(("scale_axes",), "so it gets only one scale for each tensor")


@cache
def by_name_only(op: Op) -> Sequence[str]:
    """The keywords that a kernel gets only if it names them."""
    return (*sorted(op.variants), *_NAMED_CONTEXT)


def by_name_only_in(op: Op, case: Case) -> list[str]:
    """The keywords of `by_name_only` that this case uses."""
    own = (name for name in sorted(op.variants) if name in case.inputs or name in case.attrs)
    return [*own, *(need.names[0] for need in _needs_of_named_context(op, case))]


@cache
def _for_outputs(name: str, only_for: tuple[str, ...], why: str) -> Sequence[Need]:
    """A keyword that bears on some outputs only is not needed by a kernel that gives none."""
    return [Need((name, f"-{output}"), why) for output in only_for] or [Need((name,), why)]


def known_names(op: Op, with_rare: bool = True) -> list[str]:
    """Every keyword that a kernel of this op can be given. The rare ones are `by_name_only`."""
    names = [*(tensor.name for tensor in op.inputs), *(a.name for a in op.attributes), *CONTEXT]
    names = [*names, "axis_names"] if "axes" in names else names
    if with_rare:
        return [*names, *_NAMED_CONTEXT]
    return [name for name in names if name not in op.variants]


def fact_names(op: Op) -> list[str]:
    """The keys of `supports`."""
    return [*FACTS, *(a.name for a in op.attributes if a.kind != "axes")]


def fact(op: Op, case: Case, name: str) -> Any:
    """This case's value for a key of `supports`."""
    if name == "rank":
        return len(case.shape)
    if name not in FACTS:
        return case.attrs.get(name, next(a.default for a in op.attributes if a.name == name))
    value = getattr(case, name)
    return value.name if KEYS[name].kind in ("dtype", "layout") else value


def checked_promises(words: Iterable[str], place: str) -> frozenset[str]:
    promises = frozenset(words)
    for word in sorted(promises.difference(PROMISES)):
        raise NormcheckError(f"{place}: unknown promise '{word}'. {suggest(word, PROMISES)}")
    return promises


def promises_needed(case: Case) -> list[str]:
    """The promises without which a kernel is not even called, as it might crash."""
    if case.suite != "standard":
        return []
    block = case.attrs.get("block")
    needed = {
        "in_place": case.in_place,
        "unaligned": any(memory.offset for memory in case.memory.values()),
        "poisoned_padding": case.input_padding == "poison",
        "zero_padding": case.output_padding == "zero",
        "other_half": case.param_dtype.is_half and case.param_dtype != case.dtype,
        "partial_block": block and case.sizes["C"] % block,
    }
    return [name for name in needed if needed[name]]


def _opt_ins(case: Case) -> Iterator[tuple[str, ...]]:
    """For each rare thing in a case, the ways in which a kernel can show that it means to take it.

    A way is a promise, a keyword that the kernel names or fetches, or KEY:VALUE for a value that
    it lists in `supports` or finds with `nc_is`.
    """
    if case.suite != "standard":
        return
    yield from ((name,) for name in promises_needed(case))
    if case.dtype in (FLOAT64, INT16):
        yield case.dtype.name, f"dtype:{case.dtype}"
    if case.layout.blocks and not case.layout.is_channel_blocks:
        yield "tiles", f"layout:{case.layout}"
    if case.row_padding:
        yield ("row_padding",)
    if case.output_dtype != case.dtype and not case.output_dtype.is_quantized:
        yield "output_dtype", f"output_dtype:{case.output_dtype}"
    if case.output_layout != case.layout:
        yield "output_layout", f"output_layout:{case.output_layout}"


def refusal_of(way: str) -> str:
    """The reason for declining a case whose rare feature the kernel has not opted into."""
    if way in PROMISES:
        return f"the kernel does not promise `{way}`"
    return f"the kernel never asks for `{way}` by name, and these cases vary it"
