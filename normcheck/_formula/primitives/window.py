"""v / (bias + alpha / size * the sum of v^2 over a window of channels)^beta, as LRN has it.

It is one step, like a norm: its sum and its power stay in the accumulator's type.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from normcheck._bounds.values import STORED_WITHIN, Term, Value
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Site
from normcheck._formula.expression import declare
from normcheck._formula.primitives.norms import operand_of_norm

_WINDOW_FIX = "Sum the squares of channels c - before to c - before + size - 1 that exist."


class _Window(NamedTuple):
    size: int
    before: int  # channels before the centre
    alpha: float
    beta: float
    bias: float

    def base(self, squares: Array) -> Array:
        return self.bias + self.alpha / self.size * squares


def _divided(value: Value, squares: Array, window: _Window) -> Value:
    (x, noise), arithmetic = operand_of_norm(value), value.arithmetic
    base, beta, kept = window.base(squares), window.beta, arithmetic.statistics_type
    roundings = window.size + 6 + arithmetic.division_excess
    error = (arithmetic.growth(roundings) + 2 * arithmetic.statistics_unit) * base
    error += arithmetic.underflow(kept) * (1 + window.alpha + squares)
    error[np.maximum(squares, base) >= kept.highest] = np.inf
    if noise is not None:
        moved = _window_sums(noise * (2 * np.abs(x) + noise), window.size, window.before)
        error += window.alpha / window.size * moved
    drift = np.maximum(1 - error / base, 0) ** -abs(beta) - 1
    # The power is exp(-beta * log(base)), or two roots and a product.
    logarithm = np.abs(beta * np.log(base))
    power = 2 * arithmetic.root_error + 4 * arithmetic.unit * (abs(beta) + logarithm)
    if arithmetic.relaxed:
        # OpenCL's pow, or Vulkan's exp2(beta * log2(base)); then a division.
        relaxed = np.maximum(32, 6 + 8 * abs(beta) + 14 * logarithm) + arithmetic.division_excess
        power = np.maximum(power, relaxed * arithmetic.unit)
    power = power + arithmetic.exp_error
    factor = base**-beta
    may_vanish = (error >= base) & np.isfinite(error) & (window.bias <= arithmetic.underflow(kept))
    judged = ((np.isfinite(base) & ~may_vanish) | np.isnan(x)) & ~np.isinf(factor)
    result = value.giving(x * factor, judged=judged)
    stores = arithmetic.stores_within_a_norm * arithmetic.storage_unit
    terms = [
        Term("sum of squares", drift, result.absolute),
        Term("power", (power + arithmetic.growth(3)) * (1 + drift), result.absolute),
        Term(STORED_WITHIN, stores, result.absolute, unbiased=True),
        result.underflow,
    ]
    if noise is not None:
        terms.append(Term("rounding of the input", factor * (1 + drift) * (1 + power), noise))
    return result.plus(*terms)


def _window_sums(values: Array, size: int, before: int) -> Array:
    """Added term by term: a sliding or prefix sum would cancel after one large channel."""
    channels = values.shape[1]
    sums = np.zeros_like(values)
    for shift in range(max(-before, 1 - channels), min(size - before, channels)):
        first, last = max(0, -shift), min(channels, channels - shift)
        sums[:, first:last] += values[:, first + shift : last + shift]
    return sums


def _mistakes(site: Site) -> Iterator[Mistake]:
    x, own = site.operand(), _Window._make(site.numbers)
    size, before, squares = own.size, own.before, np.square(x.value)
    right = _window_sums(squares, size, before)

    def summing(name: str, sums: Callable[[], Array], fix: str = _WINDOW_FIX) -> Mistake:
        return Mistake(Code.WINDOW, name, fix, site.giving(lambda: _divided(x, sums(), own)))

    for name, wrong in {
        "the window ends one channel short": (size - 1, before),
        "the window starts one channel late": (size - 1, before - 1),
        "the window is one channel too long": (size + 1, before),
        "the window lies one channel early": (size, before + 1),
        "the window lies one channel late": (size, before - 1),
        "the window starts at its own channel": (size, 0),
        "size is taken as a radius": (2 * size + 1, size),
    }.items():
        found = summing(name, partial(_window_sums, squares, *wrong))
        yield replace(found, basic=wrong == (size + 1, before))
    shifts = range(before, before - size, -1)
    yield summing(
        "the window wraps round", lambda: np.sum([np.roll(squares, s, 1) for s in shifts], 0)
    )
    yield summing(
        "alpha is divided by the channels in the window, not by size",
        lambda: right * size / _window_sums(np.ones_like(squares), size, before),
        "Divide by size at the edges too.",
    )
    yield summing("alpha is not divided by size", lambda: right * size, "Use alpha / size.")
    if own.beta == 0.75:
        cube = site.giving(np.where, own.base(right) ** 3 > FLOAT32.highest, 0.0, site.value.value)
        name = "the power is taken as the fourth root of a cube, which overflows"
        yield Mistake(Code.OVERFLOW, name, "Use sqrt(t) * sqrt(sqrt(t)).", cube)


@declare("window_norm", numbers=_Window._fields, is_internal=True, mistakes=_mistakes)
def window_norm(value: Value, *numbers: float) -> Value:
    window = _Window._make(numbers)
    return _divided(value, _window_sums(np.square(value.value), window.size, window.before), window)
