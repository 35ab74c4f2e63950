"""What a step of a formula gives: an exact value, and how far a sound kernel may be from it.

docs/internals/formulas.md derives the rules that work on these values.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Estimate, Term, total
from normcheck._bounds.ledger import may_hold
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.rounding import stored_error
from normcheck._core.dtypes import Array, DType
from normcheck._core.lazy import lazy

# The names of terms that rules tell apart from the others.
ROUNDED = "sums and products"
STORED = "steps in the storage type"
STORED_WITHIN = "a factor in the storage type"  # one inside a function, such as rstd
UNDERFLOW = "underflow"

_MANY_PARAMETERS = 64  # with fewer different values, their roundings do not average out


@dataclass(frozen=True, kw_only=True)
class Value(Estimate):
    """A step's result before it is rounded. The step that uses it charges that rounding.

    An infinity that comes from an input, such as a mask's, is exact. It counts as zero in
    `absolute` and `size`, so that no error term becomes infinite through it.
    """

    arithmetic: Arithmetic
    absolute: Array
    size: Array  # the formula on absolute values, which no regrouped partial result exceeds
    addends: int = 1  # how many it has if it is multiplied out
    is_rounded: bool = False  # it is in its storage type already, as an input is
    is_data: bool = True  # it depends on a tensor of x's shape, not on parameters alone
    per_element: bool = False  # it has x's shape
    non_negative: bool = False  # whatever a kernel computes for it
    has_infinity: bool = False
    is_whole: bool = False  # an integer or a truth, which steps on such values keep exact
    # What it is made of, for the rules that can do better with that knowledge.
    factors: tuple["Value", ...] = ()
    summands: tuple["Value", ...] = ()
    normalized: Normalized | None = None
    inner_factor: tuple[Array, Amount] | None = None  # that of STORED_WITHIN, with relative error
    scale: "Value | None" = None  # of the codes that it stands for

    @lazy
    def nonzero(self) -> Array:
        """False where every kernel has an exact zero."""
        if self.factors:
            return reduce(np.logical_and, (factor.nonzero for factor in self.factors))
        nonzero: Array = self.value != 0
        return nonzero | (self.error != 0) if self.terms else nonzero

    def roundings(self, count: int, stores: int, size: Array) -> list[Term]:
        """So many roundings in the accumulator and `stores` to a half type, of up to `size`."""
        arithmetic = self.arithmetic
        terms = [Term(ROUNDED, count * arithmetic.unit, size)] if count else []
        if stores and arithmetic.storage_type:
            terms.append(Term(STORED, stores * arithmetic.storage_unit, size, unbiased=True))
        return terms

    @property
    def underflow(self) -> Term:
        """The error that underflow causes in a step that gives this value.

        A statistic such as a variance has to be kept in a type that holds it.
        """
        arithmetic = self.arithmetic
        narrow, wide = arithmetic.storage_underflow, arithmetic.underflow(arithmetic.accumulator)
        return Term(UNDERFLOW, wide if self.non_negative and not self.per_element else narrow)

    def error_without(self, *names: str) -> Array:
        return total([term for term in self.terms if term.name not in names], self.value)

    def giving(self, value: Array, terms: tuple[Term, ...] = (), **facts: Any) -> "Value":
        """The result of a function of this value. `facts` are fields that differ from the usual."""
        absolute = facts.pop("absolute") if "absolute" in facts else np.abs(value)
        usual = {"size": absolute, "magnitude": absolute, "per_element": self.per_element}
        facts = {**usual, "is_data": self.is_data, **facts}
        return Value(value, terms, arithmetic=self.arithmetic, absolute=absolute, **facts)

    def joined(
        self, other: "Value", value: Array, terms: tuple[Term, ...] = (), **facts: Any
    ) -> "Value":
        """The result of a function of this value and another."""
        usual = {
            "is_data": self.is_data or other.is_data,
            "per_element": self.per_element or other.per_element,
            "non_negative": self.non_negative and other.non_negative,
        }
        return self.giving(value, terms, **usual | facts)

    def as_a_whole(self) -> "Value":
        """Return this without its factors and summands, so that no rule regroups it."""
        return replace(self, factors=(), summands=(), normalized=None, inner_factor=None)

    def mistaken_for(self, value: Array) -> "Value":
        """Return a wrong formula's `value`, with the errors of this one."""
        return self.giving(value, self.terms, judged=self.judged, is_rounded=self.is_rounded)

    def spread(self, shape: tuple[int, ...]) -> "Value":
        """Broadcast to `shape`."""
        if shape == self.value.shape:
            return self
        value, absolute, size = (
            np.broadcast_to(part, shape) for part in (self.value, self.absolute, self.size)
        )
        return replace(self, value=value, absolute=absolute, size=size, factors=(), summands=())


def finite_size(values: Array) -> dict[str, Any]:
    """The fields `absolute` and `has_infinity` of a value whose infinities are exact."""
    absolute = np.abs(values)
    if not may_hold(np.logical_not(np.max(absolute) < np.inf)):
        return {"absolute": absolute, "has_infinity": False}
    return {"absolute": np.where(absolute == np.inf, 0.0, absolute), "has_infinity": True}


def data_input(name: str, values: Array, arithmetic: Arithmetic) -> Value:
    """An input of x's shape."""
    given = _given(values, arithmetic, is_data=True, per_element=True)
    error = arithmetic.load_error(given.absolute, name)
    return given if error is None else given.plus(Term("rounding of the input", 1.0, error))


def parameter(values: Array, dtype: DType, arithmetic: Arithmetic) -> Value:
    """Any other input. A kernel may convert it to the type in which it is applied."""
    given = _given(values, arithmetic)
    applied = arithmetic.storage_type or arithmetic.accumulator
    is_converted = dtype.is_quantized or dtype.precision > applied.precision
    if not (is_converted or arithmetic.flushes):
        return given
    roundings = 3 if dtype.is_quantized else dtype.precision > arithmetic.accumulator.precision
    error = stored_error(
        given.absolute, roundings * arithmetic.unit * given.absolute, arithmetic.stores
    )
    error += arithmetic.storage_underflow
    unbiased = bool(arithmetic.storage_type) and np.unique(values).size >= _MANY_PARAMETERS
    return given.plus(Term("rounding of a parameter", error, unbiased=unbiased))


def constant(number: float, arithmetic: Arithmetic) -> Value:
    """A number or an attribute. Beside half tensors it is often of their type too."""
    given, kept = _given(np.asarray(float(number)), arithmetic), arithmetic.accumulator
    if math.isinf(number):
        return replace(given, non_negative=number > 0)
    moved = abs(float(kept.round(given.value)) - number)
    if arithmetic.flushes and abs(number) < kept.smallest_normal:
        moved = max(moved, abs(number))
    error = float(stored_error(given.value, moved, arithmetic.stores))
    terms = (Term("rounding of constants", error),) if error else ()
    is_whole = float(number).is_integer()
    return replace(given, terms=terms, non_negative=number >= 0, is_whole=is_whole)


def whole_numbers(values: Array, arithmetic: Arithmetic, **facts: Any) -> Value:
    """Integers. They are exact until a step on floats converts them, and charges that."""
    return replace(_given(values, arithmetic, is_whole=True, **facts), is_rounded=False)


def normalized_value(normalized: Normalized, operand: Value) -> Value:
    """The result of a norm of `operand`."""
    arithmetic, size = operand.arithmetic, np.abs(normalized.value)
    terms = [*normalized.common_terms(size), *normalized.own_terms(size), operand.underflow]
    if stores := arithmetic.stores_within_a_norm:
        terms.append(Term(STORED_WITHIN, stores * arithmetic.storage_unit, size, unbiased=True))
    return operand.giving(
        normalized.value,
        tuple(terms),
        absolute=size,
        judged=normalized.judged,
        normalized=normalized,
        inner_factor=(normalized.rstd, normalized.rstd_error),
    )


def _given(values: Array, arithmetic: Arithmetic, is_data: bool = False, **facts: Any) -> Value:
    facts |= finite_size(values)
    size = facts["absolute"]
    return Value(
        values,
        (),
        size,
        arithmetic=arithmetic,
        size=size,
        is_rounded=True,
        is_data=is_data,
        **facts,
    )
