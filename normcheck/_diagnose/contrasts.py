"""What sets the failed cases apart from the ones that pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from normcheck._core.case import Case
from normcheck._diagnose.mistakes.layouts import LAYOUT_FIX
from normcheck._diagnose.mistakes.parameters import ACTIVATION_FIX, AFFINE_FIX
from normcheck._diagnose.mistakes.quantization import QUANTIZATION_FIX
from normcheck._judge.results import Clue
from normcheck._ops import get_op
from normcheck._ops.base.movement import has_margins

_ENOUGH_PASSES = 2
_TAIL_FIX = "Check the code that handles what is left after the last whole vector or block."


@dataclass(frozen=True)
class _Trait:
    clue: Clue
    has: Callable[[Case], bool]
    # A passing case counts as a control only if this is as in some failed case.
    alike: Callable[[Case], Hashable]
    # And if this is no smaller, as a fault may just as well need a certain size.
    size: Callable[[Case], int] = lambda case: 0


def clues(failed: Sequence[Case], passed: Sequence[Case]) -> Iterator[Clue]:
    """A clue for each trait that all failed cases have, and that like cases pass without."""
    seen = set()
    for trait in _traits(failed) if failed else ():
        if trait.clue.code in seen or not all(map(trait.has, failed)):
            continue
        smallest: dict[Hashable, float] = defaultdict(lambda: math.inf)
        for case in failed:
            smallest[trait.alike(case)] = min(smallest[trait.alike(case)], trait.size(case))
        controls = sum(
            not trait.has(case) and trait.size(case) >= smallest[trait.alike(case)]
            for case in passed
        )
        if controls >= _ENOUGH_PASSES:
            seen.add(trait.clue.code)
            yield trait.clue


def _data(case: Case) -> Hashable:
    """Cases of one name share their recipe."""
    return case.id.partition("[")[0], case.dtype


def _memory(case: Case) -> Hashable:
    return case.dtype, case.layout


def _traits(failed: Sequence[Case]) -> Iterator[_Trait]:
    yield _Trait(
        Clue("activation", "only cases with an activation fail", ACTIVATION_FIX, 0.7),
        lambda case: bool(case.attrs.get("activation")),
        _memory,
    )
    yield _Trait(
        Clue("affine", "the same cases pass without gamma and beta", AFFINE_FIX, 0.4),
        # A backward pass without gamma is another formula, with fewer outputs.
        lambda case: "dy" not in case.inputs and not {"gamma", "beta"}.isdisjoint(case.inputs),
        lambda case: (_data(case), case.layout, case.shape),
    )
    yield _Trait(
        Clue("crops", "only cases with crops or paddings fail", "Check their offsets.", 0.8),
        has_margins,
        _memory,
    )
    yield _Trait(
        Clue("quantization", "only cases with 8-bit tensors fail", QUANTIZATION_FIX, 0.8),
        lambda case: case.dtype.is_quantized or case.output_dtype.is_quantized,
        lambda case: case.layout,
    )
    layouts = sorted({case.layout.name for case in failed})
    yield _Trait(
        Clue(
            "layout",
            f"the same cases pass in layouts other than {', '.join(layouts)}",
            LAYOUT_FIX,
            0.55,
        ),
        lambda case: case.layout.name in layouts and not case.layout.is_default,
        lambda case: (_data(case), case.shape),
    )
    yield _Trait(
        Clue("layout", "only cases with another output layout fail", LAYOUT_FIX, 0.55),
        lambda case: case.output_layout != case.layout,
        _memory,
    )
    # With so many lengths to choose from, one always sets a single failure apart.
    for what, length in _LENGTHS.items() if len(failed) > 1 else ():
        yield from _tail_traits(what, length)


def _group_length(case: Case) -> int:
    return next((sum_.count for sum_ in get_op(case.op).reductions(case)), case.sizes["C"])


_LENGTHS: dict[str, Callable[[Case], int]] = {
    "a group's length": _group_length,
    "C": lambda case: case.sizes["C"],
    "a group's number of channels": lambda case: case.sizes["C"] // case.attrs.get("groups", 1),
    "the size of a plane": lambda case: math.prod(case.shape[2:]),
    "the last axis": lambda case: case.shape[-1],
}


def _tail_traits(what: str, length: Callable[[Case], int]) -> Iterator[_Trait]:
    def trait(rule: str, is_awkward: Callable[[int], int]) -> _Trait:
        clue = Clue("tail", f"the same cases pass where {what} is {rule}", _TAIL_FIX, 0.65)
        return _Trait(
            clue,
            lambda case: bool(is_awkward(length(case))),
            lambda c: (_data(c), c.layout),
            length,
        )

    for width in (64, 32, 16, 8, 4, 2):
        yield trait(f"a multiple of {width}", width.__rmod__)
    yield trait("a power of two", lambda size: size & (size - 1))
