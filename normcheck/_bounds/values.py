"""Values with error terms, and their arithmetic. docs/internals/formulas.md derives each rule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

Errors: TypeAlias = Mapping[str, Amount]  # absolute, by their origin

STORED = "steps in the storage type"
STORED_UNDERFLOW = "underflow in the storage type"
_DIVISION = 4  # roundings: 2 ulp, or a reciprocal and a product


@dataclass(frozen=True)
class Value:
    """What a step of a formula gives, and how far from that a sound kernel may be.

    Where the error is not finite, sound kernels differ without limit. A NaN is one that must show.
    """

    exact: Array
    errors: Errors
    # The formula on absolute values. Roundings are charged to it, which admits any regrouping.
    size: Array
    arithmetic: Arithmetic
    is_rounded: bool = False  # it is in its storage type already, as an input is
    per_element: bool = False  # it depends on a tensor of x's shape other than through a sum
    non_negative: bool = False  # so is whatever a kernel computes for it

    @lazy
    def error(self) -> Amount:
        return sum(self.errors.values(), 0.0)

    @property  # remembering itself, it would hold its arrays until the next collection of cycles
    def stored(self) -> "Value":
        """As the next step gets it: a kernel may keep it in a half type in between."""
        return self if self.is_rounded or not self.arithmetic.storage_type else self._in_half_type

    @lazy
    def _in_half_type(self) -> "Value":
        arithmetic = self.arithmetic
        errors = {STORED: arithmetic.storage_unit * (np.abs(self.exact) + self.error)}
        if self.per_element:
            errors[STORED_UNDERFLOW] = np.asarray(arithmetic.storage_underflow)
        return replace(self, errors=added(self.errors, errors), is_rounded=True)

    def __neg__(self) -> "Value":
        return replace(self, exact=-self.exact, non_negative=False)

    def __add__(self, other: "Value") -> "Value":
        a, b = self.stored, other.stored
        total = _of_two(a, b, a.exact + b.exact, added(a.errors, b.errors), a.size + b.size)
        return total.rounded("sums and products", 2)

    def __sub__(self, other: "Value") -> "Value":
        return self + -other

    def __mul__(self, other: "Value") -> "Value":
        a, b = self.stored, other.stored
        first, second = np.abs(a.exact), np.abs(b.exact)
        errors = added(scaled(a.errors, second + b.error), scaled(b.errors, first))
        # Only one factor is multiplied out: (x - m) * (x - m) may not become a one-pass variance.
        size = np.maximum(a.size * second, first * b.size)
        product = _of_two(a, b, a.exact * b.exact, errors, size)
        if self is other:
            product = replace(product, non_negative=True)
        return product.rounded("sums and products", 2)

    def __truediv__(self, other: "Value") -> "Value":
        a, b = self.stored, other.stored
        exact, arithmetic = a.exact / b.exact, self.arithmetic
        gain = 1 / np.maximum(np.abs(b.exact) - b.error, 0)
        errors = added(scaled(a.errors, gain), scaled(b.errors, np.abs(exact) * gain))
        # The reciprocal may be taken first, and leave the range.
        gain = np.where(gain > arithmetic.accumulator.highest, np.inf, gain)
        tiny = {"underflow": arithmetic.underflow(arithmetic.accumulator) * a.size}
        quotient = _of_two(a, b, exact, added(errors, tiny), a.size * gain)
        undefined = (a.exact == 0) & (b.exact == 0) | np.isinf(a.exact)
        return quotient.unbounded(undefined).rounded(
            "division", _DIVISION + arithmetic.division_excess
        )

    def rounded(self, origin: str, roundings: Amount, absolute: Amount = 0.0) -> "Value":
        """After so many roundings relative to its size, and `absolute` ones relative to 1."""
        arithmetic, kept = self.arithmetic, self.arithmetic.accumulator
        reach = self.size + self.error
        own = arithmetic.unit * (roundings * reach + absolute) + arithmetic.underflow(kept)
        result = replace(self, errors=added(self.errors, {origin: own}))
        return result.unbounded(reach + own > kept.highest)

    def spread(self, shape: tuple[int, ...]) -> "Value":
        if shape == self.exact.shape:
            return self
        exact, size = (np.broadcast_to(part, shape) for part in (self.exact, self.size))
        return replace(self, exact=exact, size=size)

    def unbounded(self, where: Array | bool) -> "Value":
        if self.errors and not np.any(where):
            return self
        # No new origin: which ones a value has must not depend on the box.
        origin = next(reversed(list(self.errors)), "range")
        errors = added(self.errors, {origin: np.where(where, np.inf, 0.0)})
        exact, size = (np.where(where, 0.0, part) for part in (self.exact, self.size))
        return replace(self, exact=exact, errors=errors, size=size)


def given(values: Array, error: Amount | None, arithmetic: Arithmetic, whole: bool) -> Value:
    """An input, which may move by `error` as it is loaded. A `whole` one has x's shape."""
    errors = {} if error is None else {"rounding of the input": error}
    is_rounded = not whole or arithmetic.case.dtype in arithmetic.storage_types
    return Value(values, errors, np.abs(values), arithmetic, is_rounded, whole)


def constant(number: float, arithmetic: Arithmetic) -> Value:
    exact, kept = np.asarray(float(number)), arithmetic.accumulator
    moved = float(abs(kept.round(exact).astype(np.float64) - exact))
    if arithmetic.flushes and abs(number) < kept.smallest_normal:
        moved = max(moved, abs(number))
    errors = {"rounding of constants": moved} if moved else {}
    # Beside half tensors, a constant is often of their type too.
    is_rounded = all(dtype.round(exact) == exact for dtype in arithmetic.storage_types)
    return Value(exact, errors, np.abs(exact), arithmetic, is_rounded, non_negative=number >= 0)


def added(first: Errors, second: Errors) -> Errors:
    return {
        **first,
        **{n: first[n] + error if n in first else error for n, error in second.items()},
    }


def scaled(errors: Errors, gain: Amount) -> Errors:
    return {origin: error * gain for origin, error in errors.items()}


def _of_two(a: Value, b: Value, exact: Array, errors: Errors, size: Array) -> Value:
    per_element, non_negative = a.per_element or b.per_element, a.non_negative and b.non_negative
    return Value(exact, errors, size, a.arithmetic, False, per_element, non_negative)
