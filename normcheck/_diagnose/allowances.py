"""Which value of --allow would admit some errors."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import Entry
from normcheck._bounds.output import WIDE_SHARE
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.sample import Sample, errors_of, largest_finite
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for

# The fewest bits that are still an approximation: those of a hardware estimate of the reciprocal
# root, and of Schraudolph's exponential. The standard bound admits about 22.
_FEWEST_BITS = {"rsqrt-bits": 8, "exp-bits": 5}
_MOST_BITS = 21
_FLOORS = [float(f"{digit}e{power}") for power in range(-45, -2) for digit in (1, 2, 5)]
_MOST_STEPS = 4096  # a sixteenth of int16's range, beyond which no case is conclusive
_GROSS = 1 / 4  # of the largest answer. On long rows, a half type's bound admits even such errors
# The allowances that can be told from errors alone, from the mildest, with what each stands for.
_CAUSES = {
    "flush-to-zero": "subnormal numbers that are flushed to zero",
    "one-pass-variance": "a variance in one pass",
    "relaxed-math": "a division, a root or a power that is a few ulp off",
    "truncation": "conversions to a narrower type that cut toward zero",
    "rsqrt-bits": "an approximate reciprocal square root",
    "exp-bits": "an approximate exponential",
    "half-statistics": "statistics that are kept in the half type",
    "half-arithmetic": "arithmetic in the half type",
}
# These touch one operation alone, so they may be offered for any finding. The others admit faults
# of many kinds, and are offered only for a cause that points to them.
_NARROW = ("relaxed-math", "rsqrt-bits", "exp-bits", "steps")
_LEANING = 0.8  # the share of the wrong elements that truncation leaves too small, at least


def widest(name: str) -> Entry:
    return Entry(name, _FEWEST_BITS.get(name))


def admitting(sample: Sample) -> Iterator[Clue]:
    """A clue for each allowance for which the errors are small enough."""
    output, excerpt = sample.output, sample.excerpt
    is_small = errors_of(output)[output.wrong].max() < _GROSS * largest_finite(output.expected)
    if excerpt.op.exact or not is_small:
        return
    dtypes = [slot.dtype for slot in excerpt.op.input_slots(excerpt.case).values()]
    has_half_type = any(dtype.is_half for dtype in (*dtypes, excerpt.slots[sample.name].dtype))
    is_too_small = np.abs(sample.wrong_values) < np.abs(output.expected[output.wrong])
    applies = {
        "truncation": is_too_small.mean() > _LEANING,
        # In float32, a half type's bound is wide enough for most small faults of the formula.
        "half-statistics": has_half_type,
        "half-arithmetic": has_half_type,
    }
    for name, cause in _CAUSES.items():
        if applies.get(name, True) and sample.wants(name) and _is_within(sample, widest(name)):
            message = f"the errors are small: no larger than those of {cause}"
            code = Code.ONE_PASS_VARIANCE if name == Code.ONE_PASS_VARIANCE else Code.LOW_PRECISION
            yield Clue(code, message, "", Strength.ADMITTED, name, allowance=name)


def _is_within(sample: Sample, allowance: Entry) -> bool:
    relaxed = replace(sample.excerpt, model=sample.excerpt.model.adding(allowance))
    for name in sample.wrong_names:
        output, allowed = sample.outputs[name], relaxed.stored(name, relaxed.right[name]).error
        if not np.all((errors_of(output) <= allowed) | ~output.wrong):
            return False
    return True


def narrowest(
    suggested: str,
    failures: Sequence[CaseResult],
    judges: Callable[[], Iterable[Callable[[Entry], CaseResult]]],
) -> Entry | None:
    """The mildest allowance under which none of the failures is left, and most of them pass.

    `suggested` is the name of the one that the cause points to, if any. `judges` gives a function
    for each failure, which judges the kernel's answer to it under an allowance.
    """
    # The cause's own allowance comes first, but flushing subnormals is the mildest of floors.
    first = ["flush-to-zero", suggested] if suggested == "floor" else [suggested, "flush-to-zero"]
    for name in dict.fromkeys(filter(None, [*first, *_NARROW])):
        if entry := _first_that_admits(_settings(name, failures), judges()):
            return entry
    return None


def _settings(name: str, failures: Sequence[CaseResult]) -> list[Entry]:
    """The values of one allowance that are worth trying, from the narrowest."""
    if name in _FEWEST_BITS:
        return [Entry(name, bits) for bits in range(_MOST_BITS, _FEWEST_BITS[name] - 1, -1)]
    if name == "floor":
        return [Entry(name, floor) for floor in _FLOORS]
    if name != "steps":
        return [Entry(name)]
    slots = [op_for(r.case).output_slots(r.case)[r.worst.output] for r in failures if r.worst]
    if not (slots and all(slot.dtype.is_integer for slot in slots)):
        return []
    most = min(WIDE_SHARE * (slot.dtype.highest - slot.dtype.lowest) for slot in slots)
    return [Entry(name, steps) for steps in range(1, min(int(most), _MOST_STEPS) + 1)]


def _first_that_admits(
    settings: list[Entry], judges: Iterable[Callable[[Entry], CaseResult]]
) -> Entry | None:
    """Each failure is judged under the narrowest setting that those before it have left open."""
    if not settings:
        return None
    statuses = []
    for judge in judges:
        if (status := judge(settings[0]).status) == "fail":
            if len(settings) == 1 or judge(settings[-1]).status == "fail":
                return None
            first = bisect_left(settings, True, key=lambda entry: judge(entry).status != "fail")
            settings, status = settings[first:], judge(settings[first]).status
        statuses.append(status)
    return settings[0] if 2 * statuses.count("pass") > len(statuses) else None
