"""Activations fused into a normalization."""

from dataclasses import replace

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._core.dtypes import Array

_STEEPEST_SILU = 1.1
_SILU_CURVATURE = 0.5  # at 0; it falls off like (2 + |y|) exp(-|y|)
_RELAXED_EXP = 3  # the roundings of the sigmoid that an exp good to 3 + 2|y| ulp adds


def activate(
    linear: Estimate, name: str | None, args: tuple[float, ...], arithmetic: Arithmetic
) -> Estimate:
    if name is None:
        return linear
    y, size = linear.value, np.abs(linear.value)
    linear = linear.plus(
        Term("sum before the activation", arithmetic.unit, size),
        Term("sum before the activation", arithmetic.storage_unit, size, unbiased=True),
    )
    # fmaxf drops a NaN where a comparison keeps it, and 0 * inf differs likewise.
    linear = replace(linear, judged=linear.judged & np.isfinite(y))
    reach = 2 * linear.error  # generous: it only picks the branches that a kernel may take
    if name == "silu":
        return _silu(linear, size, reach, arithmetic)
    if name == "leaky_relu":
        slope = abs(args[0])
        gain = np.where(y + reach < 0, slope, max(1.0, slope))
        rounding = 2 * arithmetic.unit + arithmetic.storage_unit
        leaked = linear.mapped(np.where(y < 0, args[0] * y, y), gain)
        return leaked.plus(
            Term("activation", rounding * slope, np.abs(np.minimum(y, 0))),
            Term("underflow", arithmetic.storage_underflow),
        )
    low, high = args or (0.0, np.inf)
    clipped = (y + reach < low) | (y - reach > high)
    return linear.mapped(np.clip(y, low, high), np.where(clipped, 0.0, 1.0))


def is_monotonic(name: str | None, args: tuple[float, ...]) -> bool:
    return name in (None, "relu", "clamp") or (name == "leaky_relu" and args[0] >= 0)


def _silu(linear: Estimate, size: Array, reach: Array, arithmetic: Arithmetic) -> Estimate:
    divisor = 1 + np.exp(-linear.value)
    value = linear.value / divisor
    slope = np.abs(value + (1 - value) / divisor)
    nearest = np.maximum(size - reach, 0)
    curvature = np.minimum((2 + nearest) * np.exp(-nearest), _SILU_CURVATURE)
    steepest = np.fmin(slope + curvature * reach, _STEEPEST_SILU)
    roundings = 8 + (arithmetic.division_excess + _RELAXED_EXP if arithmetic.relaxed else 0)
    terms = (
        *linear.mapped(value, steepest).terms,
        # Absolute in the sigmoid, which admits the form (1 + tanh(y / 2)) / 2.
        Term("activation", roundings * arithmetic.unit + arithmetic.storage_underflow, size),
        Term("activation", 2 * arithmetic.storage_unit, np.abs(value), unbiased=True),
        Term("underflow", arithmetic.storage_underflow),
    )
    # The magnitude stays: in the flat tail, an error is wide only against what went in.
    return replace(linear, value=value, terms=terms)
