"""Mistakes in the sum of exponentials, which softmax, log_softmax and logsumexp share."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from normcheck._bounds.estimate import Amount
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Value, scaled
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.findings import Code
from normcheck._ops.base.evaluation import GROUP_RULES, Rules
from normcheck._ops.base.lanes import TAIL_FIX, idle_lanes, places, tails

WITH_EXPONENTIALS = ("softmax", "log_softmax", "logsumexp")
_SHIFT_FIX = "Subtract each group's maximum before exp, and start that maximum at -inf."


class _Sum(NamedTuple):
    shift: Amount
    exponentials: Array  # of x less the shift
    total: Array


class WrongSum(NamedTuple):
    code: Code
    name: str
    fix: str
    rules: Rules
    detail: str = ""


def wrong_sums(count: int) -> Iterator[WrongSum]:
    """For groups of `count`."""
    yield WrongSum(
        Code.OVERFLOW,
        "the maximum is not subtracted before exp",
        _SHIFT_FIX,
        _rules(lambda x, group: _in_float32(x, group, 0.0)),
    )
    yield WrongSum(
        Code.OVERFLOW,
        "the maximum starts at zero",
        _SHIFT_FIX,
        _rules(lambda x, group: _in_float32(x, group, np.maximum(group.max(x), 0))),
    )
    for lanes in idle_lanes(count):
        for name, padded in {
            "the tail is not masked: zeros enter the sum of exponentials": _with_zeros,
            "the tail is masked too early: each idle lane adds exp(0)": _with_ones,
        }.items():
            detail = f"{name} ({count} elements padded to {count + lanes})"
            yield WrongSum(Code.TAIL, name, TAIL_FIX, _rules(partial(padded, lanes)), detail)
    for tail in tails(count):
        name = "the sum of exponentials leaves out the tail"
        detail = f"the sum of exponentials leaves out the last {tail} of {count} elements"
        yield WrongSum(Code.TAIL, name, TAIL_FIX, _rules(partial(_without_tail, tail)), detail)


def _in_float32(x: Array, group: Reduction, shift: Amount) -> _Sum:
    exponentials = FLOAT32.round(np.exp(x - shift)).astype(np.float64)
    return _Sum(shift, exponentials, FLOAT32.round(group.sum(exponentials)).astype(np.float64))


def _with_zeros(lanes: int, x: Array, group: Reduction) -> _Sum:
    found = _in_float32(x, group, np.maximum(group.max(x), 0))
    return found._replace(total=found.total + lanes * np.exp(-found.shift))


def _with_ones(lanes: int, x: Array, group: Reduction) -> _Sum:
    found = _in_float32(x, group, group.max(x))
    return found._replace(total=found.total + lanes)


def _without_tail(tail: int, x: Array, group: Reduction) -> _Sum:
    found = _in_float32(x, group, group.max(x))
    return found._replace(
        total=group.sum(found.exponentials * (places(group) < group.count - tail))
    )


def _rules(summed: Callable[[Array, Reduction], _Sum]) -> Rules:
    def wrong(function: str, value: Value, group: Reduction) -> Value:
        right, found = GROUP_RULES[function](value, group), summed(value.exact, group)
        logarithm = found.shift + np.log(found.total)
        if function != "softmax":
            exact = logarithm if function == "logsumexp" else value.exact - logarithm
            return replace(right, exact=exact, size=np.abs(exact))
        exact = found.exponentials / found.total
        # Exponentials that are subnormal have few bits left.
        coarse = np.nan_to_num(2 * FLOAT32.smallest_subnormal * group.count / found.total)
        errors = scaled(right.errors, np.fmax(np.nan_to_num(exact / right.exact, posinf=1), 1))
        return replace(right, exact=exact, size=exact, errors={**errors, "subnormals": coarse})

    return {**GROUP_RULES, **{name: partial(wrong, name) for name in WITH_EXPONENTIALS}}
