"""The roundings to a half type that really occur, in place of their worst case.

A store to a half type is charged its worst case, because a kernel may regroup sums and products,
and we do not know which numbers it then rounds. Where we can list all the numbers that it may
round, we round them ourselves. The smaller of the two bounds holds. There are three such places:

- an argument of a function that is one operation on inputs, such as a residual sum;
- a norm with one gain and one shift, which has only three orders;
- a sum over products with a norm, where the known roundings cancel as they really do.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic, Rounding
from normcheck._bounds.norms import Normalized
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import STORED, STORED_WITHIN, Term, Value
from normcheck._core.dtypes import Array

HALF_TERMS = (STORED, STORED_WITHIN)
_IN_ARGUMENTS = "arguments in the storage type"
Inexact: TypeAlias = tuple[Array, Array]  # a size, and its error

# To follow a group is to carry out its roundings, rather than to charge their worst case.
# A group is followed if its statistics lose less than this share of one rounding's worst case.
# In the other groups there is little to gain, and following them would take several times as long.
_PROMISING = 1 / 8
_CACHED_ELEMENTS = 1 << 15  # so many of each of a dozen arrays stay in the processor's cache
_SPARSE = 1 / 4  # below this share of non-zero weights, it pays to pick those out


def argument(value: Value, may_be_stored: bool = True) -> Value:
    """`value` as a function gets it: rounded, and perhaps stored in a half type."""
    if value.is_rounded:
        return value
    ways = value.arithmetic.stores if may_be_stored else []
    is_exact = not value.terms
    value = finished(value).plus(*value.roundings(1, 0, value.absolute))
    # They get another name, because no later product can be regrouped with these stores.
    terms = [t._replace(name=_IN_ARGUMENTS) if t.name in HALF_TERMS else t for t in value.terms]
    size = value.absolute
    if ways and is_exact:
        # The rounding in the accumulator that comes first cannot cross a value of the half type.
        moved = reduce(np.maximum, (np.abs(rounding(size) - size) for rounding in ways))
        terms.append(Term(_IN_ARGUMENTS, 1.0, moved, unbiased=True))
    elif ways:
        terms.append(Term(_IN_ARGUMENTS, value.arithmetic.storage_unit, size, unbiased=True))
    return value.but(terms=tuple(terms))


def in_float32(value: Value) -> Value:
    """`value` after the store that it may have had, for a step that works in float32."""
    wide = value.arithmetic.wide
    if value.arithmetic.storage_type is None or value.is_whole:
        return value.but(arithmetic=wide)
    # No later step can be regrouped with those before the store, so their parts are forgotten.
    return argument(value).as_a_whole(arithmetic=wide, is_rounded=True)


def finished(value: Value) -> Value:
    """`value` where no further sum or product can be regrouped with it.

    If it is `norm * gain + shift`, or a part of that, its stores to a half type are followed.
    """
    if not any(term.name in HALF_TERMS for term in value.terms):
        return value
    # Rounded operands, such as inputs, sort last, so the computed one comes first.
    product, *shift = sorted(value.summands, key=lambda each: each.is_rounded) or [value]
    xhat, *gain = sorted(product.factors, key=lambda each: each.is_rounded) or [product]
    others = [*gain, *shift]
    # A tensor that is both the gain and the shift could be factored out, which is a fourth order.
    is_simple = len(gain) <= 1 and len(set(map(id, others))) == len(others)
    if not (xhat.normalized and is_simple and all(each.is_rounded for each in others)):
        return value
    normalized, moments, arithmetic = xhat.normalized, xhat.normalized.moments, value.arithmetic
    stored_rstd_error = _stored_rstd_error(normalized, moments.variance_error)
    loss = stored_rstd_error - normalized.rstd_error
    promising = loss < _PROMISING * value.arithmetic.storage_unit
    if not promising.any():
        return value

    noise = 0.0 if moments.noise is None else moments.noise
    selection = _Selection(promising & (moments.deviation != 0), value.value.shape)
    pick, scattered = selection.pick, selection.scattered
    deviation = (np.abs(pick(moments.deviation)), pick(moments.mean_error) + pick(noise))
    stored_deviation = _stored(arithmetic, deviation)
    if normalized.norm.measures:
        norm, plain = normalized.norm, _times(deviation, deviation)
        squares = _stored(arithmetic, _times(stored_deviation, stored_deviation))[1] - plain[1]
        added = norm.group.sum(scattered(squares)) / (norm.group.count if norm.averages else 1)
        stored_rstd_error = _stored_rstd_error(normalized, moments.variance_error + added)
    rstd = pick(normalized.rstd)
    gains = [(pick(each.absolute), pick(each.error)) for each in gain]
    plain = reduce(_times, [deviation, (rstd, rstd * pick(normalized.rstd_error)), *gains])
    followed = _in_any_order(
        arithmetic, stored_deviation, (rstd, rstd * pick(stored_rstd_error)), *gains
    )
    followed = _stored(arithmetic, followed) if shift else followed

    terms = [t._replace(name=STORED) if t.name in HALF_TERMS else t for t in value.terms]
    worst = sum(pick(term.factor) * pick(term.basis) for term in terms if term.name == STORED)
    saving = np.fmax(worst - np.maximum(followed[1] - plain[1], 0), 0)
    # The saving is a term of the same name, and so takes back a part of the worst case.
    return value.but(terms=(*terms, Term(STORED, 1.0, scattered(-saving), unbiased=True)))


class _Selection:
    """Some elements of a box, as a flat list that is quick to work on."""

    def __init__(self, is_chosen: Array, shape: tuple[int, ...]) -> None:
        chosen = np.flatnonzero(np.broadcast_to(is_chosen, shape))
        self._shape, self._indices = shape, np.unravel_index(chosen, shape)
        self._positions = {shape: chosen}  # in an array that broadcasts to the box, by its shape

    def positions(self, shape: tuple[int, ...]) -> Array:
        if shape not in self._positions:
            # Clipping sends every index along an axis of length 1 to 0, which is broadcasting.
            self._positions[shape] = np.ravel_multi_index(self._indices, shape, mode="clip")
        return self._positions[shape]

    def pick(self, amount: Amount) -> Array:
        array = np.asarray(amount)
        return array.take(self.positions(array.shape)) if array.ndim else array

    def scattered(self, picked: Array) -> Array:
        """The whole box, with zeros at all other elements."""
        whole = np.zeros(self._shape)
        whole.put(self.positions(self._shape), picked)
        return whole


def _stored_rstd_error(normalized: Normalized, variance_error: Amount) -> Array:
    """The relative error of rstd, if every step from the sum of the squares on may be stored."""
    norm, variance = normalized.norm, normalized.moments.variance
    slack = norm.arithmetic.root_error

    def stored(low: Array, high: Array) -> tuple[Array, Array]:
        return norm.arithmetic.after_store(low * (1 - slack), high * (1 + slack))

    low, high = np.maximum(variance - variance_error, 0), variance + variance_error
    count = norm.group.count
    if norm.measures and norm.averages and count & (count - 1):  # a power of two changes no bit
        low, high = stored(low * count, high * count)  # the sum
        low, high = low / count, high / count
    low, high = stored(low, high)  # the variance
    low, high = stored(norm.divisor(low, norm.epsilon) ** 2, norm.divisor(high, norm.epsilon) ** 2)
    low, high = stored(np.sqrt(low), np.sqrt(high))
    low, high = stored(1 / high, 1 / low)
    return np.maximum(high / normalized.rstd - 1, 1 - low / normalized.rstd)


def _in_any_order(arithmetic: Arithmetic, *factors: Inexact) -> Inexact:
    """The product of two factors, or of three of which any two may be multiplied and stored."""
    if len(factors) == 2:
        return _times(*factors)
    a, b, c = factors
    orders = ((a, b, c), (b, c, a), (c, a, b))
    products = [
        _times(_stored(arithmetic, _times(first, second)), last) for first, second, last in orders
    ]
    return products[0][0], reduce(np.maximum, (error for _, error in products))


def _times(a: Inexact, b: Inexact) -> Inexact:
    return a[0] * b[0], a[0] * b[1] + a[1] * (b[0] + b[1])


def _stored(arithmetic: Arithmetic, step: Inexact) -> Inexact:
    """A step's result after its rounding in the accumulator, and a store that may follow."""
    size, error = step
    return size, arithmetic.error_after_store(size, error + arithmetic.unit * size)


def stored_addends_error(product: Value, batch: Reduction) -> Amount:
    """What a sum of `product` loses if its factors and their products are stored.

    Each computed factor has few versions: with its inner factor stored or not, and itself stored
    or not. For each version we take the sum at both ends of its range, so that the roundings
    cancel as they do in a kernel. With two factors, the product is followed in the same way. With
    more, their order is not known, and each product is charged its worst case.
    """
    arithmetic, factors = product.arithmetic, product.factors
    is_pair = len(factors) == 2 and any(factor.is_rounded for factor in factors)
    products = 0 if is_pair else len(factors) - 1
    error = products * arithmetic.storage_unit * batch.sum(product.size) if products else 0.0
    for place, factor in enumerate(factors):
        if not factor.is_rounded:
            weights = reduce(np.multiply, (f.value for f in factors[:place] + factors[place + 1 :]))
            weights = np.broadcast_to(weights, product.value.shape)
            share = partial(_sums_of_versions, factor, weights, batch, is_pair)
            totals = [batch.sum_of_shares(partial(share, way)) for way in arithmetic.stores]
            error += reduce(np.maximum, (np.max(np.abs(t[1:] - t[0]), axis=0) for t in totals))
    return error


def _sums_of_versions(
    factor: Value, weights: Array, batch: Reduction, rounds_product: bool, rounding: Rounding
) -> Array:
    """This box's share of the exact sum, and then of the sum for each version and each end."""
    unit, tensors = factor.arithmetic.unit, list[Amount]()
    if factor.inner_factor:
        inner, drift = factor.inner_factor
        low, high = rounding(inner * (1 - drift)) / inner, rounding(inner * (1 + drift)) / inner
        # Storing the inner factor multiplies the whole factor by a number from low to high. The
        # two tensors are the middle of that range and the relative error around it.
        middle = (low + high) / 2
        tensors = [middle, (high - low) / 2 + (unit - drift) * middle]
    error = factor.error_without(STORED_WITHIN) if tensors else factor.error

    def addends(weights: Array, exact: Array, error: Array, *inner: Array) -> Iterator[Array]:
        yield weights * exact
        size = np.abs(exact)
        versions = [(exact, error + unit * size)]
        if inner:
            versions.append((exact * inner[0], error * inner[0] + inner[1] * size))
        for centre, reach in versions:
            signed = np.copysign(reach, weights)
            for end in (centre - signed, centre + signed):
                plain, cast = weights * end, weights * rounding(end)
                # The version whose inner factor is not stored counts only with its own store.
                yield from (cast,) if centre is exact else (cast, plain)
                yield from (rounding(plain), rounding(cast)) if rounds_product else ()

    parts = _parts(batch, weights, factor.value, error, *tensors)
    return reduce(np.add, (np.stack(list(map(add, addends(*part)))) for add, part in parts))


def _parts(
    batch: Reduction, weights: Array, *others: Amount
) -> Iterator[tuple[Callable[[Array], Array], list[Array]]]:
    """The tensors in parts that are quick to work on, each with the function that sums it."""
    if np.count_nonzero(weights) > _SPARSE * weights.size:
        tensors = np.broadcast_arrays(weights, *others)
        rows = len(weights)
        step = max(1, _CACHED_ELEMENTS * rows // weights.size) if 0 in batch.positions else rows
        for start in range(0, rows, step):
            yield batch.sum_in_box, [tensor[start : start + step] for tensor in tensors]
        return
    selection, shape = _Selection(weights != 0, weights.shape), batch.shape_of_sums(weights.shape)

    def add(addends: Array) -> Array:
        return np.bincount(selection.positions(shape), addends, np.prod(shape)).reshape(shape)

    yield add, [selection.pick(tensor) for tensor in (weights, *others)]
