"""Activations fused into a normalization."""

from dataclasses import replace

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term

_STEEPEST_SILU = 1.1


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
        value = y / (1 + np.exp(-y))
        return linear.mapped(value, _STEEPEST_SILU).plus(
            # Absolute in the sigmoid, which admits the form (1 + tanh(y / 2)) / 2.
            Term("activation", 8 * arithmetic.unit, size),
            Term("activation", 2 * arithmetic.storage_unit, np.abs(value), unbiased=True),
        )
    if name == "leaky_relu":
        slope = abs(args[0])
        gain = np.where(y + reach < 0, slope, max(1.0, slope))
        rounding = 2 * arithmetic.unit + arithmetic.storage_unit
        leaked = linear.mapped(np.where(y < 0, args[0] * y, y), gain)
        return leaked.plus(Term("activation", rounding * slope, np.abs(np.minimum(y, 0))))
    low, high = args or (0.0, np.inf)
    clipped = (y + reach < low) | (y - reach > high)
    return linear.mapped(np.clip(y, low, high), np.where(clipped, 0.0, 1.0))
