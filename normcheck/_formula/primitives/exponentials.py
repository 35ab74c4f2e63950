"""softmax, log_softmax and logsumexp, which share one sum of exponentials."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from normcheck._bounds.real_roundings import argument
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import STORED, UNDERFLOW, Term, Value, finite_size, scaled, total
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Site
from normcheck._formula.expression import Confusion, declare
from normcheck._formula.primitives.functions import exp_roundings
from normcheck._formula.primitives.sums import idle_lanes, lost_elements

# An online softmax may rescale its sum with each addition: an exp near zero, a product and a sum.
_ONLINE_STEP = 6
# With an approximate exp, an addend may be rescaled within its lane and again as lanes are merged.
_RESCALINGS = 2
_LARGEST_EXPONENT = 700  # within float64's range, and far beyond any bound that tells
# Far enough from the others for exp to lose an element, or to leave float32 without the maximum;
# and the shifts that have to cancel, beyond the values at which people start a maximum.
_DANGERS = (-20.0, 20.0, -96.0, 96.0, -116.0, -3e4, 3e4, -1e6)
_SHIFT_FIX = "Subtract each group's maximum before exp, and start that maximum at -inf."


class _Exponentials:
    """The sum of the exponentials in each group, with or without a running maximum."""

    def __init__(self, value: Value, group: Reduction) -> None:
        v, arithmetic = argument(value), value.arithmetic
        unit, masked = arithmetic.unit, v.value == -np.inf
        largest = group.max(v.value)
        below = v.value - largest
        exponentials = np.exp(below)
        self.log_sum = log_sum = np.log(group.sum(exponentials))
        self.logarithm = largest + log_sum
        self.share = below - log_sum  # the logarithm of each element's share
        self.distance = np.where(masked, 0, -self.share)
        self.size = np.abs(largest) + log_sum
        self.judged = ~np.isinf(largest)

        # Charged to the size of x, which admits exp(x - lse) and exp2(x * c - m * c).
        self.own_terms = [Term("subtraction of the maximum", 2 * unit, v.size + self.size)]
        if v.terms:
            self.own_terms.append(Term("error of the argument", 1.0, np.where(masked, 0, v.error)))
        each = total(self.own_terms, below)
        each += unit * exp_roundings(arithmetic, np.where(masked, 0, -below))
        highest = np.exp(np.minimum(self.share + each, _LARGEST_EXPONENT))
        # An addition errs by no more than its smaller operand, and where it leaves the maximum as
        # it is, nothing is rescaled. So addends that together stay below one rounding, such as
        # masked ones, cost that one rounding and no depth.
        depth = arithmetic.depth_of_sum(group, highest > unit / group.count)
        steps = _ONLINE_STEP * (2 if arithmetic.relaxed else 1) * (depth + 2)
        kept = arithmetic.statistics_unit * (1 + np.abs(self.logarithm))
        self.common_terms = [
            Term("exponentials", np.log1p(group.sum(each, highest))),
            Term("sum", arithmetic.growth(steps) + kept + _RESCALINGS * arithmetic.exp_error),
            Term("log", 8 * unit * (1 + log_sum)),
        ]
        # On the way to a logarithm, torch rounds the sum and its logarithm to the half type.
        self.stored_logarithm = Term(STORED, arithmetic.storage_unit * (1 + log_sum))


def _mistakes(site: Site) -> Iterator[Mistake]:
    x, group, right = site.operand().value, site.group, site.value
    largest, count = group.max(x), group.count

    def summing(shift: Amount, stray: Amount = 0.0, kept: int | None = None) -> Value:
        """The step if it sums exp(x - shift) in float32, with a `stray` addend or too few."""
        exponentials = FLOAT32.round(np.exp(x - shift)).astype(np.float64)
        found: Array = FLOAT32.round(group.sum(exponentials)).astype(np.float64) + stray
        if kept is not None:
            found = group.sum(exponentials * (group.places() < kept))
        if site.part.applies("logsumexp"):
            return right.mistaken_for(shift + np.log(found))
        if site.part.applies("log_softmax"):
            return right.mistaken_for(x - (shift + np.log(found)))
        value = exponentials / found
        # Exponentials that are subnormal have few bits left.
        coarse = Term("subnormals", np.nan_to_num(2 * FLOAT32.smallest_subnormal * count / found))
        terms = scaled(right.terms, np.fmax(np.nan_to_num(value / right.value, posinf=1), 1))
        return right.mistaken_for(value).but(terms=(*terms, coarse))

    def with_zeros(lanes: int) -> Value:
        return summing(shift := np.maximum(largest, 0), lanes * np.exp(-shift))

    for name, compute in {
        # This one claims less, so it comes first and is named where both fit.
        "the maximum starts at zero": site.giving(with_zeros, 0),
        "the maximum is not subtracted before exp": site.giving(summing, 0),
    }.items():
        yield Mistake(Code.OVERFLOW, name, _SHIFT_FIX, compute, in_sums=True)
    name = "the tail is not masked: zeros enter the sum of exponentials"
    yield from idle_lanes(name, count, partial(site.giving, with_zeros))
    name = "the tail is masked too early: each idle lane adds exp(0)"
    yield from idle_lanes(name, count, partial(site.giving, summing, largest))
    keeping = partial(site.giving, summing, largest, 0.0)
    yield from lost_elements("the sum of exponentials", count, keeping)


_declare = partial(declare, family="exponentials", dangers=_DANGERS, mistakes=_mistakes)
_LOST_MAXIMUM = Confusion("the maximum is not added back", "out - max(v)")
_LOST_LOGARITHM = Confusion("{step} lacks the logarithm of the sum", "v - max(v)")
_LOST_SUM = Confusion("{step} is not divided by the sum", "exp(v - max(v))")


@_declare(
    "logsumexp",
    "g * exp(v - out)",
    kind="reduces",
    extreme_at_ends=True,
    confusions=[_LOST_MAXIMUM],
)
def logsumexp(value: Value, group: Reduction) -> Value:
    found = _Exponentials(value, group)
    terms = (*found.common_terms, found.stored_logarithm, *value.roundings(1, 0, found.size))
    facts = {"size": found.size, "judged": found.judged, "per_element": False}
    return value.giving(found.logarithm, terms, **facts)


@_declare("log_softmax", "g - exp(out) * sum(g)", kind="group", confusions=[_LOST_LOGARITHM])
def log_softmax(value: Value, group: Reduction) -> Value:
    found = _Exponentials(value, group)
    # The distance from the maximum may be stored before the logarithm is subtracted.
    stored = value.roundings(0, 1, found.distance)
    terms = (*found.common_terms, found.stored_logarithm, *found.own_terms, *stored)
    facts = finite_size(found.share) | {"magnitude": np.maximum(found.distance, found.log_sum)}
    return value.giving(found.share, terms, judged=found.judged, **facts)


@_declare("softmax", "out * (g - sum(g * out))", kind="group", confusions=[_LOST_SUM])
def softmax(value: Value, group: Reduction) -> Value:
    found, arithmetic = _Exponentials(value, group), value.arithmetic
    roundings = exp_roundings(arithmetic, found.distance) + 4 + arithmetic.division_excess
    relative = [
        *found.common_terms,
        *found.own_terms,
        Term("exp", arithmetic.unit, roundings),
        # The exponentials may be stored before they are summed, and the sum before it divides them.
        Term(STORED, 3 * arithmetic.storage_unit, unbiased=True),
    ]
    result = np.exp(found.share)
    highest = np.exp(np.minimum(found.share + total(relative, result), _LARGEST_EXPONENT))
    terms = (*scaled(relative, highest), Term(UNDERFLOW, 2 * arithmetic.storage_underflow))
    return value.giving(result, terms, absolute=result, judged=found.judged, non_negative=True)
