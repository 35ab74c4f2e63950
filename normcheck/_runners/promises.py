"""What a sound kernel need not be able to do, so that the standard suite waits to be told.

Cases that a user wrote, and those of the other suites, assume whatever they need.
"""

from collections.abc import Iterable, Iterator

from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT64, INT16
from normcheck._core.errors import NormcheckError, suggest

PROMISES = (
    *("in_place", "unaligned", "poisoned_padding", "zero_padding", "other_half"),
    *("float64", "int16", "tiles"),
)


def checked_promises(words: Iterable[str], place: str) -> frozenset[str]:
    promises = frozenset(words)
    for word in sorted(promises.difference(PROMISES)):
        raise NormcheckError(f"{place}: unknown promise '{word}'. {suggest(word, PROMISES)}")
    return promises


def promises_needed(case: Case) -> list[str]:
    """Those without which a kernel is not even called, as it might crash."""
    if case.suite != "standard":
        return []
    needed = {
        "in_place": case.in_place,
        "unaligned": any(memory.offset for memory in case.memory.values()),
        "poisoned_padding": case.input_padding == "poison",
        "zero_padding": case.output_padding == "zero",
        "other_half": case.param_dtype.is_half and case.param_dtype != case.dtype,
    }
    return [name for name in needed if needed[name]]


def opt_ins(case: Case) -> Iterator[tuple[str, ...]]:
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
    if way in PROMISES:
        return f"the kernel does not promise `{way}`"
    return f"the kernel never asks for `{way}` by name, and these cases vary it"
