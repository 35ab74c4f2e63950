"""The last step of every op: rounding or quantizing to the output's dtype."""

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._core.case import Slot
from normcheck._core.dtypes import FLOAT32, FLOAT64, Array, DType

# Integer kernels multiply by a fixed-point constant of 16 bits or more, round the high half of
# the product, and round again in the final shift.
_MULTIPLIER_ERROR = 2.0**-15
_SECOND_ROUNDING = 0.25
WIDE_SHARE = 1 / 16
_FEW_ROUNDINGS = 4
_PLAINLY_INFORMATIVE = 0.75  # with this share, the exceptions are not worth counting


def stored(computed: Estimate, slot: Slot, arithmetic: Arithmetic) -> Estimate:
    """`computed` as it lands in `slot`. A quantized output's values and errors are in codes."""
    if slot.quantization is not None:
        return _quantized(computed, slot, arithmetic)
    dtype, size = slot.judged.dtype, np.abs(computed.value)
    computed = computed.plus(Term("last operation", arithmetic.unit, size))
    narrower = dtype.precision < arithmetic.accumulator.precision
    if narrower and arithmetic.model.one_rounding:
        reach = size + computed.error * _second_order_margin(arithmetic)
        return computed.plus(
            Term("rounding of the output", rounding_at(reach, dtype, arithmetic), unbiased=True)
        )
    converted = narrower or (dtype.is_half and arithmetic.model.truncates)
    rounding = arithmetic.store_unit(dtype) if converted else 0.0
    return computed.plus(
        Term("rounding of the output", rounding, size, unbiased=True),
        Term("underflow", arithmetic.underflow(dtype)),
    )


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
        if not np.isfinite(allowed.max()):
            # An unbounded factor times zero is unbounded; a non-finite value must be matched.
            allowed[np.isnan(allowed)] = np.inf
            allowed[~np.isfinite(estimate.value)] = 0
        if estimate.judged is not True and not np.all(estimate.judged):
            allowed = np.where(estimate.judged, allowed, np.nan)
        return allowed.astype(allowed_dtype(slot).numpy, copy=False)


def _second_order_margin(arithmetic: Arithmetic) -> float:
    """A factor for the roundings that act on errors already made, and on the stored bound."""
    return 1 + 4 * max(arithmetic.storage_unit, arithmetic.unit) + 2.0**-10


def count_informative(computed: Estimate, slot: Slot, arithmetic: Arithmetic) -> int:
    """How many elements have a bound narrow enough that meeting it means something."""
    dtype = slot.dtype
    if dtype.is_integer and arithmetic.model.steps > (dtype.highest - dtype.lowest) * WIDE_SHARE:
        return 0
    error = computed.error
    narrow = error <= computed.magnitude * WIDE_SHARE
    if computed.judged is not True and not np.all(computed.judged):
        narrow = narrow & computed.judged
    count = int(np.count_nonzero(narrow))
    if count >= _PLAINLY_INFORMATIVE * error.size:
        return count
    doubtful = np.flatnonzero(~narrow)

    def there(values: Array | float) -> Array:
        return np.asarray(np.broadcast_to(values, error.shape).flat[doubtful])

    units = (arithmetic.unit, *map(arithmetic.store_unit, arithmetic.half_types))
    rounding = _FEW_ROUNDINGS * max(units)
    at_zero = np.where(there(computed.magnitude) == 0, there(computed.magnitude_at_zero), 0.0)
    limit = np.maximum(at_zero * WIDE_SHARE, rounding * np.abs(there(computed.value)))
    must_be_non_finite = ~np.isfinite(there(computed.value))
    excused = ((there(error) <= limit) | must_be_non_finite) & there(computed.judged)
    return count + int(np.count_nonzero(excused))
