"""The last step of every op: rounding or quantizing to the output's dtype."""

from collections.abc import Iterator

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import UNDERFLOW, Estimate, Term
from normcheck._core.case import Slot
from normcheck._core.dtypes import FLOAT32, FLOAT64, Array, DType

# Integer kernels multiply by a fixed-point constant of 16 bits or more, round the high half of
# the product, and round again in the final shift.
_MULTIPLIER_ERROR = 2.0**-15
_SECOND_ROUNDING = 0.25
WIDE_SHARE = 1 / 16  # an error above this share of a value would let gross faults pass
_FEW_ROUNDINGS = 4
_NEXT_TO_NOTHING = 1e-30  # room for what multiplies an underflow, and far below any real value
_PLAINLY_INFORMATIVE = 0.75  # with this share, the exceptions are not worth counting


def stored(computed: Estimate, slot: Slot, arithmetic: Arithmetic) -> Estimate:
    """`computed` as it lands in `slot`. A quantized output's values and errors are in codes."""
    computed = _with_floor(computed, arithmetic)
    if slot.quantization is not None:
        return _quantized(computed, slot, arithmetic)
    dtype, size = slot.judged.dtype, np.abs(computed.value)
    narrower = dtype.precision < arithmetic.accumulator.precision
    if not (narrower or (dtype.is_half and arithmetic.model.truncates)):
        last = Term("last operation", arithmetic.unit, size)
        return computed.plus(last, Term(UNDERFLOW, arithmetic.underflow(dtype)))
    size += computed.error * _second_order_margin(arithmetic)
    # A store moves a value by at most its roundoff times the power of two below that value.
    binade = dtype.binade(size)
    terms = [
        Term("last operation", 2 * arithmetic.unit, binade),
        Term("rounding of the output", arithmetic.store_unit(dtype), binade, unbiased=True),
    ]
    return computed.plus(*terms, *[Term(UNDERFLOW, dtype.smallest_normal)] * arithmetic.flushes)


def _with_floor(computed: Estimate, arithmetic: Arithmetic) -> Estimate:
    floor = arithmetic.model.floor
    return computed.plus(Term("allowed floor", floor)) if floor else computed


def _quantized(computed: Estimate, slot: Slot, arithmetic: Arithmetic) -> Estimate:
    assert slot.quantization is not None
    dtype = slot.dtype
    scale, zero_point = slot.quantization.over(arithmetic.case.layout.axes, computed.value.shape)
    steps = computed.value / scale
    size = np.abs(steps)
    scaling = arithmetic.growth(5 + arithmetic.division_excess) + arithmetic.storage_unit
    codes = computed.mapped(steps + zero_point, 1 / scale).plus(
        Term("scaling", scaling, size + abs(zero_point))
    )
    allowed_steps = arithmetic.model.steps if dtype.is_integer else 0
    integers = arithmetic.case.dtype.is_integer and dtype.is_integer
    if integers and not (allowed_steps or arithmetic.model.one_rounding):
        codes = codes.plus(Term("fixed-point scaling", _MULTIPLIER_ERROR * size + _SECOND_ROUNDING))
    clipped = np.clip(codes.value, dtype.lowest, dtype.highest)
    saturated = np.abs(codes.value - clipped) > 2 * codes.error
    rounding = rounding_at(np.abs(clipped) + codes.error, dtype, arithmetic)
    rounded = codes.plus(Term("rounding of the output", rounding))
    result = rounded.mapped(clipped, np.where(saturated, 0.0, 1.0))
    if allowed_steps:
        result = result.plus(Term("allowed steps", float(allowed_steps)))
    # A NaN has no integer code.
    return Estimate(clipped, result.terms, judged=result.judged & ~np.isnan(clipped))


def rounding_at(size: Array, dtype: DType, arithmetic: Arithmetic) -> Array:
    """The most that a store moves a value of up to this size."""
    step = dtype.spacing(size)
    rounding = step if arithmetic.model.truncates else step / 2
    if arithmetic.flushes and not dtype.is_integer:
        return np.asarray(np.maximum(rounding, dtype.smallest_normal))
    return rounding


def allowed_dtype(slot: Slot) -> DType:
    return FLOAT64 if slot.dtype == FLOAT64 else FLOAT32


def allowed_error(estimate: Estimate, slot: Slot, arithmetic: Arithmetic) -> Array:
    with np.errstate(all="ignore"):
        allowed = estimate.error * _second_order_margin(arithmetic)
        highest = slot.judged.dtype.highest
        if not allowed.max() < highest / 2:
            # An unbounded factor times zero is unbounded.
            allowed[np.isnan(allowed)] = np.inf
            # An error that is larger than the value may overflow the output, to either side.
            size = np.abs(estimate.value)
            may_overflow = np.isfinite(allowed) & (allowed >= np.maximum(size, highest - size))
            allowed[may_overflow & (slot.quantization is None)] = np.nan
        if not (is_finite := np.isfinite(estimate.value)).all():
            allowed[~is_finite] = 0  # a non-finite value must be matched
        if estimate.judged is not True and not np.all(estimate.judged):
            allowed = np.where(estimate.judged, allowed, np.nan)
        return allowed.astype(allowed_dtype(slot).numpy, copy=False)


def _second_order_margin(arithmetic: Arithmetic) -> float:
    """A factor for the roundings that act on errors already made, and on the stored bound."""
    return 1 + 4 * max(arithmetic.storage_unit, arithmetic.unit) + 2.0**-10


def count_informative(
    computed: Estimate, slot: Slot, arithmetic: Arithmetic, group: Reduction | None
) -> int:
    """How many elements have a bound narrow enough that meeting it means something.

    `group` is given for an output of x's shape, and says which elements belong together.
    """
    dtype = slot.dtype
    if dtype.is_integer and arithmetic.model.steps > (dtype.highest - dtype.lowest) * WIDE_SHARE:
        return 0
    narrow = np.zeros(computed.value.shape, bool)
    for also in _narrow_bounds(_with_floor(computed, arithmetic), arithmetic, group):
        narrow |= also
        count = np.count_nonzero(narrow if computed.judged is True else narrow & computed.judged)
        if count >= _PLAINLY_INFORMATIVE * narrow.size:
            break
    return int(count)


def _narrow_bounds(
    computed: Estimate, arithmetic: Arithmetic, group: Reduction | None
) -> Iterator[Array]:
    """The elements whose bound is narrow, for one reason after another. The usual one is first."""
    error, magnitude = computed.error, computed.magnitude
    yield error <= magnitude * WIDE_SHARE
    # Where nothing is computed, as in a flat group, an error is measured against a small number.
    yield (magnitude == 0) & (error <= WIDE_SHARE * WIDE_SHARE)
    size = np.abs(computed.value)
    units = (arithmetic.unit, *map(arithmetic.store_unit, arithmetic.half_types))
    yield (error <= _FEW_ROUNDINGS * max(units) * size) | ~np.isfinite(size)
    if group:
        # In the tail of a softmax or an activation, an error is wide only against the whole group.
        # That holds as long as the group's large values are known well.
        counted = computed.judged & np.isfinite(size)
        sizes = group.sum_in_box(np.where(counted, np.minimum(size, magnitude), 0))
        is_known = group.sum_in_box(np.where(counted, error, 0)) < sizes * WIDE_SHARE
        yield is_known & (error <= sizes / group.count / 4 * WIDE_SHARE)
    # An element that underflows, as a masked one does, is held to being next to nothing.
    yield (size < arithmetic.accumulator.smallest_normal) & (error <= _NEXT_TO_NOTHING)
