"""What sets the failed cases apart from the ones that pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.mistakes.layouts import LAYOUT_FIX
from normcheck._diagnose.mistakes.quantization import QUANTIZATION_FIX
from normcheck._diagnose.rules import ACTIVATION_FIX, AFFINE_FIX
from normcheck._ops import op_for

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
    if not failed:
        return
    seen = set()
    for trait in _traits(failed):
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
    """Cases of one name share their recipe, or the rule that draws it."""
    return case.id.partition("[")[0], case.dtype


def _memory(case: Case) -> Hashable:
    return case.dtype, case.layout


def _switches_on(feature: Code) -> Callable[[Case], bool]:
    return lambda case: feature in op_for(case).features(case)


def _traits(failed: Sequence[Case]) -> Iterator[_Trait]:
    yield _Trait(
        Clue(
            Code.ACTIVATION,
            "only cases with an activation fail",
            ACTIVATION_FIX,
            Strength.SIGN,
        ),
        _switches_on(Code.ACTIVATION),
        _memory,
    )
    yield _Trait(
        Clue(
            Code.AFFINE,
            "the same cases pass without gamma and beta",
            AFFINE_FIX,
            Strength.HINT,
        ),
        _switches_on(Code.AFFINE),
        lambda case: (_data(case), case.layout, case.shape),
    )
    yield _Trait(
        Clue(
            Code.CROPS,
            "only cases with crops or paddings fail",
            "Check their offsets.",
            Strength.SIGN,
        ),
        _switches_on(Code.CROPS),
        _memory,
    )
    yield _Trait(
        Clue(
            Code.QUANTIZATION,
            "only cases with quantized tensors fail",
            QUANTIZATION_FIX,
            Strength.SIGN,
        ),
        lambda case: case.dtype.is_quantized or case.output_dtype.is_quantized,
        lambda case: case.layout,
    )
    layouts = sorted({case.layout.name for case in failed})
    yield _Trait(
        Clue(
            Code.LAYOUT,
            f"the same cases pass in layouts other than {', '.join(layouts)}",
            LAYOUT_FIX,
            Strength.HINT,
        ),
        lambda case: case.layout.name in layouts and not case.layout.is_default,
        lambda case: (_data(case), case.shape),
    )
    yield _Trait(
        Clue(
            Code.LAYOUT,
            "only cases with another output layout fail",
            LAYOUT_FIX,
            Strength.HINT,
        ),
        lambda case: case.output_layout != case.layout,
        _memory,
    )
    # With so many lengths to choose from, one always sets a single failure apart.
    if len(failed) > 1:
        for what, length in _LENGTHS.items():
            yield from _tail_traits(what, length)


def _group_length(case: Case) -> int:
    return next((sum_.count for sum_ in op_for(case).reductions(case)), case.sizes["C"])


_LENGTHS: dict[str, Callable[[Case], int]] = {
    "a group's length": _group_length,
    "C": lambda case: case.sizes["C"],
    "a group's number of channels": lambda case: op_for(case).group_width(case),
    "the size of a plane": lambda case: math.prod(case.shape[2:]),
    "the last axis": lambda case: case.shape[-1],
}


def _tail_traits(what: str, length: Callable[[Case], int]) -> Iterator[_Trait]:
    def trait(rule: str, is_round: Callable[[int], bool]) -> _Trait:
        message = f"the same cases pass where {what} is {rule}"
        return _Trait(
            Clue(Code.TAIL, message, _TAIL_FIX, Strength.HINT),
            has=lambda case: not is_round(length(case)),
            alike=lambda case: (_data(case), case.layout),
            size=length,
        )

    for width in (64, 32, 16, 8, 4, 2):
        yield trait(f"a multiple of {width}", partial(_divides, width))
    yield trait("a power of two", lambda size: size.bit_count() == 1)


def _divides(width: int, size: int) -> bool:
    return size % width == 0
