"""A reference value together with the named terms of its allowed error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from normcheck._bounds.ledger import PENDING
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

Amount: TypeAlias = Array | float


class Term(NamedTuple):
    """An error of `factor * basis`.

    The two stay apart for speed. A factor is usually one number for each group, and many terms
    share one basis, such as the size of each element. They then cost one pass over it together.
    """

    name: str
    factor: Amount
    basis: Amount = 1.0
    unbiased: bool = False  # a fresh rounding to nearest in the storage type for each element


@dataclass(frozen=True)
class Estimate:
    value: Array
    terms: tuple[Term, ...] = ()
    magnitude: Amount = 0.0  # the size against which an allowed error is called wide
    judged: Array | bool = True  # false where the terms do not bound what sound kernels give

    @lazy
    def error(self) -> Array:
        return total(self.terms, self.value)

    def plus(self, *terms: Term) -> Self:
        return replace(self, terms=(*self.terms, *terms))

    def summed(self) -> "Estimate":
        """Return this with its terms added up into one, so that later steps need not add them."""
        return Estimate(self.value, (Term("all", 1.0, self.error),), self.magnitude, self.judged)

    def mapped(self, value: Array, gain: Amount) -> "Estimate":
        """This estimate after a function that gives `value`, and whose slope is at most `gain`."""
        return Estimate(value, scaled(self.terms, gain), self.magnitude * gain, self.judged)


def scaled(
    terms: Iterable[Term], gain: Amount, known: tuple[Amount, Amount] | None = None
) -> tuple[Term, ...]:
    """The terms times `gain`. `known` is a basis whose product with it is at hand."""
    products = {id(known[0]): known[1]} if known else {}
    found = []
    for name, factor, basis, unbiased in terms:
        if id(basis) not in products:
            products[id(basis)] = gain if _is_one(basis) else basis * gain
        found.append(Term(name, factor, products[id(basis)], unbiased))
    return tuple(found)


def total(terms: Sequence[Term], like: Array) -> Array:
    """The sum of `terms`, in a new array of the shape of `like`."""
    by_basis: dict[int, tuple[Amount, Amount]] = {}
    for _, factor, basis, _ in terms:
        earlier = by_basis.get(id(basis))
        by_basis[id(basis)] = (earlier[0] + factor if earlier else factor, basis)
    if like is PENDING or any(part is PENDING for pair in by_basis.values() for part in pair):
        pending: Array = PENDING
        return pending
    summed = np.zeros(())
    # The small ones come first, so that adding them up costs no pass over the large.
    for factor, basis in sorted(by_basis.values(), key=_elements):
        if summed.shape == like.shape:
            summed += basis if _is_one(factor) else factor * basis
        else:
            summed = (basis if _is_one(factor) else factor * basis) + summed
    return summed if summed.shape == like.shape else np.broadcast_to(summed, like.shape).copy()


def _is_one(amount: Amount) -> bool:
    return isinstance(amount, float) and amount == 1


def _elements(pair: tuple[Amount, Amount]) -> int:
    return max(getattr(pair[0], "size", 1), getattr(pair[1], "size", 1))
