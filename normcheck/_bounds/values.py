"""What a step of a formula gives: an exact value, and how far a sound kernel may be from it.

docs/internals/formulas.md derives the rules that work on these values.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.ledger import PENDING, may_reach
from normcheck._bounds.reduction import Amount
from normcheck._core.dtypes import Array, DType
from normcheck._core.lazy import lazy

if TYPE_CHECKING:
    from normcheck._bounds.norms import Normalized

# The names of terms that rules tell apart from the others.
ROUNDED = "sums and products"
STORED = "steps in the storage type"
STORED_WITHIN = "a factor in the storage type"  # one inside a function, such as rstd
UNDERFLOW = "underflow"

_MANY_PARAMETERS = 64  # with fewer different values, their roundings do not average out


class Term(NamedTuple):
    """An error of `factor * basis`.

    The two stay apart for speed. A factor is usually one number for each group, and many terms
    share one basis, such as the size of each element. They then cost one pass over it together.
    """

    name: str
    factor: Amount
    basis: Amount = 1.0
    unbiased: bool = False  # a fresh rounding to nearest in the storage type for each element


def scaled(
    terms: Iterable[Term], gain: Amount, known: tuple[Amount, Amount] | None = None
) -> tuple[Term, ...]:
    """The terms times `gain`. `known` is a basis whose product with it is at hand."""
    products = {id(known[0]): known[1]} if known else {}
    found = []
    for name, factor, basis, unbiased in terms:
        if id(basis) not in products:
            products[id(basis)] = _product(basis, gain)
        found.append(Term(name, factor, products[id(basis)], unbiased))
    return tuple(found)


def total(terms: Iterable[Term], like: Array) -> Array:
    """The sum of `terms`, in a new array of the shape of `like`."""
    if like is PENDING:
        return PENDING
    by_basis: dict[int, tuple[Amount, Amount]] = {}
    for _, factor, basis, _ in terms:
        if factor is PENDING or basis is PENDING:
            return PENDING
        earlier = by_basis.get(id(basis))
        by_basis[id(basis)] = (earlier[0] + factor if earlier else factor, basis)
    summed = np.zeros(())
    # The small ones come first, so that adding them up costs no pass over the large.
    for factor, basis in sorted(by_basis.values(), key=_elements):
        if summed.shape == like.shape:
            summed += _product(factor, basis)
        else:
            summed = _product(factor, basis) + summed
    return summed if summed.shape == like.shape else np.broadcast_to(summed, like.shape).copy()


def _product(first: Amount, second: Amount) -> Any:
    """Multiply, but spare the pass over `second` where `first` is simply 1."""
    return second if isinstance(first, float) and first == 1 else first * second


def _elements(pair: tuple[Amount, Amount]) -> int:
    return max(getattr(pair[0], "size", 1), getattr(pair[1], "size", 1))


@dataclass(eq=False)
class Estimate:
    """A reference value with the named terms of its allowed error. It is never changed in place."""

    value: Array
    terms: tuple[Term, ...] = ()
    magnitude: Amount = 0.0  # the size against which an allowed error is called wide
    judged: Array | bool = True  # false where the terms do not bound what sound kernels give

    @lazy
    def error(self) -> Array:
        return total(self.terms, self.value)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed. `dataclasses.replace` takes five times as long."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        for derived in ("error", "nonzero"):
            copy.__dict__.pop(derived, None)
        return copy

    def plus(self, *terms: Term) -> Self:
        return self.but(terms=(*self.terms, *terms))

    def summed(self) -> "Estimate":
        """Return this with its terms added up into one, so that later steps need not add them."""
        return Estimate(self.value, (Term("all", 1.0, self.error),), self.magnitude, self.judged)

    def mapped(self, value: Array, gain: Amount) -> "Estimate":
        """This estimate after a function that gives `value`, and whose slope is at most `gain`."""
        return Estimate(value, scaled(self.terms, gain), self.magnitude * gain, self.judged)


@dataclass(eq=False, kw_only=True)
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
    normalized: "Normalized | None" = None
    inner_factor: tuple[Array, Amount] | None = None  # that of STORED_WITHIN, with relative error
    scale: "Value | None" = None  # of the codes that it stands for

    @lazy
    def nonzero(self) -> Array:
        """False where every kernel has an exact zero."""
        if self.factors:
            return reduce(np.logical_and, (factor.nonzero for factor in self.factors))
        nonzero: Array = self.value != 0
        return nonzero | (self.error != 0) if self.terms else nonzero

    @property
    def as_norm(self) -> "Normalized":
        """The workings of a value that is known to be the result of a norm."""
        assert self.normalized is not None
        return self.normalized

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
        narrow, wide = self.arithmetic.storage_underflow, self.arithmetic.accumulator_underflow
        return Term(UNDERFLOW, wide if self.non_negative and not self.per_element else narrow)

    def error_without(self, *names: str) -> Array:
        return total([term for term in self.terms if term.name not in names], self.value)

    def giving(self, value: Array, terms: Iterable[Term] = (), **facts: Any) -> "Value":
        """The result of a function of this value. `facts` are fields that differ from the usual."""
        absolute = facts.pop("absolute") if "absolute" in facts else np.abs(value)
        usual = {"size": absolute, "magnitude": absolute, "per_element": self.per_element}
        facts = {**usual, "is_data": self.is_data, **facts}
        return Value(value, tuple(terms), arithmetic=self.arithmetic, absolute=absolute, **facts)

    def joined(
        self, other: "Value", value: Array, terms: Iterable[Term] = (), **facts: Any
    ) -> "Value":
        """The result of a function of this value and another."""
        usual = {
            "is_data": self.is_data or other.is_data,
            "per_element": self.per_element or other.per_element,
            "non_negative": self.non_negative and other.non_negative,
        }
        return self.giving(value, terms, **usual | facts)

    def as_a_whole(self, **changes: Any) -> "Value":
        """Like `but`, and without what the value is made of, so that no rule regroups it."""
        return self.but(factors=(), summands=(), normalized=None, inner_factor=None, **changes)

    def mistaken_for(self, value: Array) -> "Value":
        """Return a wrong formula's `value`, with the errors of this one."""
        return self.giving(value, self.terms, judged=self.judged, is_rounded=self.is_rounded)

    def spread(self, shape: tuple[int, ...]) -> "Value":
        """Broadcast to `shape`, together with its own."""
        shape = np.broadcast_shapes(shape, self.value.shape)
        if shape == self.value.shape:
            return self
        value, absolute, size = (
            np.broadcast_to(part, shape) for part in (self.value, self.absolute, self.size)
        )
        return self.but(value=value, absolute=absolute, size=size, factors=(), summands=())


def finite_size(values: Array) -> dict[str, Any]:
    """The fields `absolute` and `has_infinity` of a value whose infinities are exact."""
    absolute = np.abs(values)
    if not may_reach(absolute, np.inf):
        return {"absolute": absolute, "has_infinity": False}
    return {"absolute": np.where(absolute == np.inf, 0.0, absolute), "has_infinity": True}


def given(values: Array, arithmetic: Arithmetic, is_like_x: bool = False) -> Value:
    """Values that are in a kernel's memory, and so have no error."""
    facts = {**finite_size(values), "is_data": is_like_x, "per_element": is_like_x}
    size = facts["absolute"]
    return Value(values, (), size, arithmetic=arithmetic, size=size, is_rounded=True, **facts)


def data_input(name: str, values: Array, arithmetic: Arithmetic) -> Value:
    """An input of x's shape. As it is loaded it may be dequantized, narrowed or flushed."""
    found, dtype = given(values, arithmetic, is_like_x=True), arithmetic.case.dtype
    size, errors = found.absolute, []
    if dtype.is_quantized:
        quantization = arithmetic.case.quantization.get(name)
        origin = quantization.origin if quantization else 0.0
        errors.append(3 * arithmetic.unit * (size + 2 * origin))
    elif dtype.precision > arithmetic.accumulator.precision:
        errors.append(arithmetic.unit * size + arithmetic.accumulator_underflow)
    if arithmetic.flushes and not dtype.is_integer:
        errors.append(np.where(size < dtype.smallest_normal, size, 0.0))
    return found.plus(*[Term("rounding of the input", 1.0, error) for error in errors])


def parameter(values: Array, dtype: DType, arithmetic: Arithmetic) -> Value:
    """Any other input. A kernel may convert it to the type in which it is applied."""
    found = given(values, arithmetic)
    applied = arithmetic.storage_type or arithmetic.accumulator
    is_converted = dtype.is_quantized or dtype.precision > applied.precision
    if not (is_converted or arithmetic.flushes):
        return found
    roundings = 3 if dtype.is_quantized else dtype.precision > arithmetic.accumulator.precision
    error = arithmetic.error_after_store(found.size, roundings * arithmetic.unit * found.size)
    error += arithmetic.storage_underflow
    unbiased = bool(arithmetic.storage_type) and np.unique(values).size >= _MANY_PARAMETERS
    return found.plus(Term("rounding of a parameter", error, unbiased=unbiased))


def constant(number: float, arithmetic: Arithmetic) -> Value:
    """A number or an attribute. Beside half tensors it is often of their type too."""
    found, kept = given(np.asarray(float(number)), arithmetic), arithmetic.accumulator
    if math.isinf(number):
        return found.but(non_negative=number > 0)
    moved = abs(float(kept.round(found.value)) - number)
    if arithmetic.flushes and abs(number) < kept.smallest_normal:
        moved = max(moved, abs(number))
    error = float(arithmetic.error_after_store(found.value, moved))
    terms = (Term("rounding of constants", error),) if error else ()
    return found.but(terms=terms, non_negative=number >= 0, is_whole=float(number).is_integer())


def whole_numbers(values: Array, arithmetic: Arithmetic, is_like_x: bool = False) -> Value:
    """Integers. They are exact until a step on floats converts them, and charges that."""
    return given(values, arithmetic, is_like_x).but(is_whole=True, is_rounded=False, is_data=False)


def normalized_value(normalized: "Normalized", operand: Value) -> Value:
    """The result of a norm of `operand`, as a step of a formula."""
    arithmetic, size = operand.arithmetic, np.abs(normalized.value)
    # The errors of the statistics come first. A whole group shares them.
    terms = [Term(name, error, size) for name, error in normalized.rstd_errors.items()]
    if normalized.norm.centred:
        terms.append(Term("mean", normalized.moments.mean_error * normalized.largest_rstd))
    terms += [*normalized.own_terms(size), operand.underflow]
    if stores := arithmetic.stores_within_a_norm:
        terms.append(Term(STORED_WITHIN, stores * arithmetic.storage_unit, size, unbiased=True))
    # Where the root's argument is zero, x / 0 and x * inf are equally right.
    judged = np.asarray(normalized.moments.judged & ~np.isinf(normalized.rstd))
    return operand.giving(
        normalized.value,
        terms,
        absolute=size,
        judged=True if judged.all() else judged,
        normalized=normalized,
        inner_factor=(normalized.rstd, normalized.rstd_error),
    )
