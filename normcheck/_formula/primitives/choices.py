"""Comparisons, and the steps that choose between two values.

A truth is 1 or 0. Where a sound kernel may come out on either side of a comparison, the truth has
an error of 1, and a choice by it admits both branches.
"""

from functools import partial

import numpy as np

from normcheck._bounds.real_roundings import argument
from normcheck._bounds.values import Term, Value, finite_size
from normcheck._core.dtypes import Array
from normcheck._formula.expression import Confusion, acting_as, declare
from normcheck._formula.primitives.movement import rearranged

_DOUBT = "the outcome of a comparison"
_BEYOND_A_THRESHOLD = (-30.0, 30.0)  # the threshold itself, and its double, are added to these
_WRONG_BRANCHES = [
    Confusion("{step} always takes its first branch", "w"),
    Confusion("{step} always takes its second branch", "u"),
    Confusion("the branches of {step} are swapped", "where(v, u, w)"),
]


def compare(test: np.ufunc, first: Value, second: Value) -> Value:
    is_exact = first.is_whole and second.is_whole
    a, b = (first, second) if is_exact else (argument(first), argument(second))
    truth = np.where(test(a.value, b.value), 1.0, 0.0)
    terms: tuple[Term, ...] = ()
    if not is_exact and (a.terms or b.terms):
        reach = a.error + b.error
        is_close = (np.abs(a.value - b.value) <= reach) & (reach > 0)
        terms = (Term(_DOUBT, 1.0, np.where(is_close, 1.0, 0.0)),)
    facts = {"is_rounded": True, "is_whole": not terms, "non_negative": True, "magnitude": 1.0}
    return a.joined(b, truth, terms, **facts).but(arithmetic=a.arithmetic.narrow)


@declare(
    "where",
    "",
    "where(v, g, 0)",
    "where(v, 0, g)",
    tensors=3,
    kind="choice",
    confusions=_WRONG_BRANCHES,
)
def where(condition: Value, a: Value, b: Value) -> Value:
    """What stands in the branch that is not taken does not matter, even if it is NaN."""
    is_true = condition.value != 0

    def choose(first: Array, second: Array) -> Array:
        return np.where(is_true, first, second)

    taken = rearranged(choose, a, b)
    taken = taken.but(
        judged=taken.judged & condition.judged,
        per_element=taken.per_element or condition.per_element,
        is_data=taken.is_data or condition.is_data,
    )
    if condition.is_whole or not condition.terms:
        return taken
    other = rearranged(choose, b, a)
    in_doubt = (condition.absolute <= condition.error) & (condition.error > 0)
    distance = np.abs(other.value - taken.value) + other.error
    return taken.but(
        terms=(*taken.terms, Term(_DOUBT, 1.0, np.where(in_doubt, distance, 0.0))),
        size=np.where(in_doubt, np.maximum(taken.size, other.size), taken.size),
        judged=taken.judged & ~(in_doubt & ~(other.judged & np.isfinite(distance))),
        is_whole=False,
    )


def extreme(pick: np.ufunc, first: Value, second: Value) -> Value:
    """The minimum or the maximum. It rises with both operands, so their ends give its ends."""
    a, b = argument(first), argument(second)
    result = pick(a.value, b.value)
    terms: tuple[Term, ...] = ()
    if a.terms or b.terms:
        low, high = (pick(a.value + side * a.error, b.value + side * b.error) for side in (-1, 1))
        error = np.where(np.isinf(result), 0.0, np.maximum(high - result, result - low))
        terms = (Term("the operand that is picked", 1.0, error),)
    facts = finite_size(result)
    magnitudes = [each.magnitude for each in (a, b) if each.is_data] or [facts["absolute"]]
    has_floor = pick is np.maximum and (a.non_negative or b.non_negative)
    return a.joined(
        b,
        result,
        terms,
        judged=~np.isnan(result),  # fmaxf drops a NaN where a comparison keeps it
        is_rounded=True,
        magnitude=np.maximum(magnitudes[0], magnitudes[-1]),
        non_negative=has_floor or (a.non_negative and b.non_negative),
        **facts,
    )


def staircase(function: np.ufunc, value: Value) -> Value:
    """The rule of a function that rises in steps. At a step's edge, both sides are right."""
    v = argument(value)
    result = function(v.value)
    low, high = function(v.value - v.error), function(v.value + v.error)
    doubt = Term("the side of a step", 1.0, np.maximum(high - result, result - low))
    magnitude = np.maximum(v.magnitude, 1.0)
    return v.giving(
        result, (doubt,), is_rounded=True, magnitude=magnitude, judged=~np.isnan(result)
    )


def _comparison(name: str, test: np.ufunc, *others: str) -> None:
    wrong = [Confusion(f"{{step}} is tested with {other}", f"v {other} w") for other in others]
    facts = {"gives": "truth", "dangers": _BEYOND_A_THRESHOLD, "confusions": wrong}
    declare(name, tensors=2, **facts)(partial(compare, test))


def _extreme(name: str, pick: np.ufunc, lead: str, lag: str, opposite: str) -> None:
    """v is picked where `lead` is positive, and w where `lag` is. At a tie any split is right."""
    wrong = [Confusion("the limit in {step} is left out", "v"), acting_as(opposite, "v, w")]
    gradients = f"g * step({lead})", f"g * step({lag})"
    facts = {"extreme_at_ends": True, "keeps_whole": True, "dangers": _BEYOND_A_THRESHOLD}
    declare(name, *gradients, tensors=2, confusions=wrong, **facts)(partial(extreme, pick))


def _staircase(name: str, function: np.ufunc, *others: str) -> None:
    wrong = list(map(acting_as, others))
    declare(name, extreme_at_ends=True, confusions=wrong)(partial(staircase, function))


_comparison(">", np.greater, ">=", "<")
_comparison(">=", np.greater_equal, ">", "<=")
_comparison("<", np.less, "<=", ">")
_comparison("<=", np.less_equal, "<", ">=")
_comparison("==", np.equal, "!=")
_comparison("!=", np.not_equal, "==")
declare("&", tensors=2, gives="truth", keeps_whole=True)(partial(extreme, np.minimum))
declare("|", tensors=2, gives="truth", keeps_whole=True)(partial(extreme, np.maximum))
_extreme("maximum", np.maximum, "v - w", "w - v", "minimum")
_extreme("minimum", np.minimum, "w - v", "v - w", "maximum")
_staircase("sign", np.sign)
_staircase("round", np.rint, "floor", "trunc")
_staircase("floor", np.floor, "round", "trunc")
_staircase("ceil", np.ceil, "round", "floor")
_staircase("trunc", np.trunc, "round", "floor")
