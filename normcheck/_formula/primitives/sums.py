"""Sums, means and maxima over a group, and what vectorized kernels get wrong in them."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from normcheck._bounds.output import WIDE_SHARE
from normcheck._bounds.real_roundings import HALF_TERMS, argument, stored_addends_error
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import UNDERFLOW, Term, Value, constant, finite_size, total
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Computation, Mistake, Site
from normcheck._formula.expression import Confusion, declare
from normcheck._formula.primitives.arithmetic import multiply

_MEAN_ROUNDINGS = 4  # for the division by n, or for the steps of a running mean
_TAIL_FIX = "Handle the elements after the last whole vector, and mask the lanes beyond them."
_BUFFER_FIX = "Loop over the whole group, however long it is."
_WIDTHS = (4, 8, 16, 32, 64)  # of vectors and wavefronts
_TILES = (256, 1024)  # of a GPU's thread blocks
_BUFFERS = tuple(1 << power for power in range(7, 17))  # to which a kernel may limit a row


def lost_elements(
    subject: str, count: int, keeping: Callable[[int], Computation], is_plural: bool = False
) -> Iterator[Mistake]:
    """Mistakes that end a sum early. `keeping` is given how many elements are summed."""
    s = "" if is_plural else "s"
    # A loop to `i + width < n` leaves out a whole vector.
    lost = {w: "the last whole vector" for w in _WIDTHS if w < count and count % w == 0}
    tails = {count % width for width in (*_WIDTHS, *_TILES) if width < count or width in _WIDTHS}
    # Without a tail it is still a mistake to drop it, but one that changes nothing here.
    lost |= dict.fromkeys(sorted(tails - {0}) or [0], "the tail")
    for length, part in lost.items():
        name, compute = f"{subject} leave{s} out {part}", keeping(count - length)
        detail = f"{subject} leave{s} out the last {length} of {count} elements"
        yield Mistake(Code.TAIL, name, _TAIL_FIX, compute, detail, in_sums=True)
    for limit in (size for size in _BUFFERS if size < count):
        name = f"{subject} stop{s} at a fixed length"
        detail = f"{subject} cover{s} only the first {limit} of {count} elements"
        yield Mistake(Code.TAIL, name, _BUFFER_FIX, keeping(limit), detail, in_sums=True)


def idle_lanes(name: str, count: int, adding: Callable[[int], Computation]) -> Iterator[Mistake]:
    """One mistake for each usual number of lanes beyond a group, which `adding` takes."""
    widths = (*_WIDTHS, *(tile for tile in _TILES if tile < count), 1 << (count - 1).bit_length())
    for lanes in sorted({-count % width for width in widths} - {0}):
        detail = f"{name} ({count} elements padded to {count + lanes})"
        yield Mistake(Code.TAIL, name, _TAIL_FIX, adding(lanes), detail, in_sums=True)


def _mistakes(site: Site) -> Iterator[Mistake]:
    group, addends = site.group, site.operand().value
    divisor = group.count if site.part.applies("mean") else 1

    def first(kept: int) -> Array:
        return group.sum(np.where(group.places() < kept, addends, 0)) / divisor

    def padded(lanes: int) -> Array:
        return group.sum(addends) / (group.count + lanes)

    yield from lost_elements(site.text, group.count, partial(site.giving, first))
    if site.part.applies("mean"):
        name = "padding is counted in the statistics"
        yield from idle_lanes(name, group.count, partial(site.giving, padded))


_reduction = partial(declare, kind="reduces", extreme_at_ends=True)
_SUM_AS_MEAN = Confusion("{step} is a mean", "mean(v)", Code.WRONG_STATISTICS)
_MEAN_AS_SUM = Confusion("{step} is a sum", "sum(v)", Code.WRONG_STATISTICS)
_BESSEL = Confusion("{step} is divided by n - 1", "sum(v) / (n - 1)", Code.BESSEL)
_FROM_ZERO = Confusion("{step} starts at zero", "relu(max(v))", Code.WRONG_STATISTICS)


@declare("batch_sum", kind="reduces", is_internal=True)
def batch_sum(v: Value, group: Reduction) -> Value:
    """A plain sum that is no statistic: the gradient of an input that is broadcast, like gamma."""
    value, size, additions = group.sum(v.value), group.sum(v.size), group.additions(v.nonzero)
    squares = group.sum(v.value, v.value)
    if len(norms := [factor for factor in v.factors if factor.normalized]) == 1:
        weight = reduce(multiply, (factor for factor in v.factors if factor is not norms[0]))
        weight = weight if weight.per_element else weight.spread(v.value.shape)
        terms, reach = _products_with_a_norm(v, weight, norms[0], size, additions, group), size
        # Where every group is flat, the sum is measured against a small xhat.
        if_flat = group.sum(weight.value, weight.value) * WIDE_SHARE**2
        squares = np.where(squares == 0, if_flat, squares)
    else:
        terms = _addends(v, group)
        reach = size + total(terms, size)
    terms.append(Term("sum", _sum_error(v, value, reach, additions, group)))
    return _reduced(v, value, terms, size, squares)


@_reduction("sum", "g", keeps_whole=True, confusions=[_SUM_AS_MEAN], mistakes=_mistakes)
def sum_over(v: Value, group: Reduction) -> Value:
    return _as_statistic(batch_sum(v, group))


@_reduction("mean", "g / n", confusions=[_BESSEL, _MEAN_AS_SUM], mistakes=_mistakes)
def mean_over(v: Value, group: Reduction) -> Value:
    arithmetic, count = v.arithmetic, group.count
    depth = arithmetic.depth_of_mean(group, v.nonzero)
    value, size = group.mean(v.value), group.mean(v.size)
    terms = [term._replace(factor=term.factor / count) for term in _addends(v, group)]
    reach = size + total(terms, size)
    growth = arithmetic.growth(depth + _MEAN_ROUNDINGS + arithmetic.division_excess)
    # Each addend may be divided, and underflow, by itself.
    tiny = count * arithmetic.accumulator_underflow
    terms.append(Term("sum", growth * reach + tiny))
    mean = _reduced(v, value, terms, size, group.sum(v.value, v.value) / count**2)
    return _as_statistic(mean.but(judged=~(reach * (1 + growth) * count > arithmetic.highest)))


@_reduction("max", "g * share_of_max(v)", confusions=[_FROM_ZERO])
def max_over(value: Value, group: Reduction) -> Value:
    v = argument(value)
    largest = group.max(v.value)
    # Only an element that can come within its error of the largest can be taken for it.
    error = group.max(np.fmax(v.value + v.error - largest, 0))
    return v.giving(
        largest,
        (Term("maximum", error),),
        judged=~np.isnan(largest),  # fmaxf drops a NaN where a comparison keeps it
        is_rounded=True,
        per_element=False,
        non_negative=v.non_negative,
        **finite_size(largest),
    )


@declare("share_of_max", kind="group", is_internal=True)
def share_of_max(value: Value, group: Reduction) -> Value:
    """The slope of the maximum. If several elements may be the largest, any split is right."""
    v = argument(value)
    is_largest = np.where(v.value == group.max(v.value), 1.0, 0.0)
    rivals = np.where(v.value + v.error >= group.max(v.value - v.error), 1.0, 0.0)
    doubt = Term("the side of a kink", np.where(group.sum(rivals) > 1, 1.0, 0.0), rivals)
    return v.giving(is_largest / group.sum(is_largest), (doubt,), is_rounded=True, magnitude=1.0)


@declare("count", kind="reduces", is_internal=True)
def count(v: Value, group: Reduction) -> Value:
    return constant(group.count, v.arithmetic)


def _addends(v: Value, group: Reduction) -> list[Term]:
    """The errors that the addends bring with them, each added up."""
    computed = not v.is_rounded
    terms = [*v.terms, *v.roundings(computed, computed, v.size)]
    if v.factors and v.non_negative:
        # Squares have to be kept in a type that holds them: in float16 they are a fault.
        wide = Term(UNDERFLOW, v.arithmetic.accumulator_underflow)
        terms = [*(term for term in terms if term.name != UNDERFLOW), wide]
    return [Term("addends", group.sum(total(terms, v.value), v.nonzero))] if terms else []


def _sum_error(v: Value, value: Array, size: Array, additions: Amount, group: Reduction) -> Amount:
    """No partial sum exceeds the larger of the positive and the negative addends' totals."""
    arithmetic = v.arithmetic
    by_depth = arithmetic.growth(arithmetic.depth(group)) * size
    error: Array = np.fmin(by_depth, arithmetic.growth(additions) * (size + np.abs(value)) / 2)
    return error


def _products_with_a_norm(
    v: Value, weight: Value, xhat: Value, size: Array, additions: Amount, batch: Reduction
) -> list[Term]:
    """The errors of the addends of sum(weights * xhat), which is the gradient of a norm's gain.

    They are far smaller together than one by one. The errors of a group's statistics are common to
    its addends, which cancel them as they cancel each other.
    """
    normalized, arithmetic = xhat.as_norm, v.arithmetic
    weights, weight_sizes = weight.value, weight.size
    letters = normalized.norm.group.letters
    within = batch.over("".join(a for a in batch.letters if a in letters))
    across = batch.over("".join(a for a in batch.letters if a not in letters))

    def common(error: Amount, addends: Array) -> Array:
        # Only the statistics of a wrong formula, taken over other axes, differ within a group.
        most = error if isinstance(error, float) else np.max(error, within.positions, keepdims=True)
        return across.sum(np.abs(within.sum(addends)), most)

    shift = normalized.moments.mean_error * normalized.largest_rstd
    # Kernels expand sum(w * xhat) to (sum(w * x) - mean * sum(w)) * rstd, which cancels.
    offset = 2 * normalized.moments.mean * normalized.largest_rstd
    offsets = batch.sum(weight_sizes, np.abs(offset))
    own = total(normalized.own_terms(xhat.absolute), xhat.value)
    # The roundings that really occur are followed as if the half type had no subnormals.
    underflow = arithmetic.storage_underflow * (2 if arithmetic.storage_type else 1)
    all_weights = batch.sum(weight_sizes)
    terms = [
        Term("mean and rstd", common(shift, weights) + common(normalized.rstd_error, v.value)),
        Term("xhat", batch.sum(weight_sizes, own) + arithmetic.growth(4) * (size + offsets)),
        Term("expanded form", _sum_error(v, batch.sum(weights, offset), offsets, additions, batch)),
        Term(UNDERFLOW, underflow, all_weights + np.where(all_weights > 0, additions + 1, 0)),
    ]
    if weight.terms:
        errors = weight.error_without(*HALF_TERMS) * v.nonzero
        terms.append(Term("addends", batch.sum(errors, xhat.absolute + xhat.error)))
    if arithmetic.storage_type:
        stores = [*(t for t in v.terms if t.name in HALF_TERMS), *v.roundings(0, 1, v.size)]
        error: Amount = batch.sum(total(stores, v.value))
        if v.addends == 1:
            error = np.fmin(error, stored_addends_error(v, batch))
        terms.append(Term("addends in the storage type", error))
    return terms


def _reduced(v: Value, value: Array, terms: list[Term], size: Array, squares: Array) -> Value:
    facts = finite_size(value)
    # A sum that happens to cancel still has the size of a random walk over its addends.
    magnitude = np.maximum(facts["absolute"], np.sqrt(squares))
    facts |= {"size": size, "magnitude": magnitude, "non_negative": v.non_negative}
    return v.giving(value, terms, per_element=False, **facts)


def _as_statistic(v: Value) -> Value:
    kept = Term("sum", v.arithmetic.statistics_unit, v.size)
    return v.plus(kept, Term(UNDERFLOW, v.arithmetic.statistics_underflow), v.underflow)
