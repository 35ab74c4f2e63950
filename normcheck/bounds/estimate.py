"""A reference value together with the named terms of its allowed error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from normcheck.dtypes import Array

Amount: TypeAlias = Array | float


@dataclass(frozen=True)
class Term:
    """An error of `factor * basis`. Terms that share a large basis cost one pass over it."""

    name: str
    factor: Amount
    basis: Amount = 1.0
    unbiased: bool = False  # a fresh rounding to nearest in the storage type for each element


@dataclass(frozen=True)
class Estimate:
    value: Array
    terms: tuple[Term, ...] = ()
    # The size of what the kernel computes, against which an allowed error is called wide,
    # and what stands in for it where that is zero.
    signal: Amount = 0.0
    signal_at_zero: Amount = 0.0
    judged: Array | bool = True  # false where sound kernels differ without limit

    @cached_property
    def error(self) -> Array:
        return total(self.terms, self.value)

    def plus(self, *terms: Term) -> "Estimate":
        return replace(self, terms=(*self.terms, *terms))

    def mapped(self, value: Array, gain: Amount) -> "Estimate":
        """This estimate after a function whose slope is at most `gain`."""
        return replace(
            self,
            value=value,
            terms=tuple(replace(term, factor=term.factor * gain) for term in self.terms),
            signal=self.signal * gain,
            signal_at_zero=self.signal_at_zero * gain,
        )


def total(terms: tuple[Term, ...], like: Array) -> Array:
    """The sum of `terms`, in a new array of the shape of `like`."""
    merged: dict[int, tuple[Amount, Amount]] = {}
    for term in terms:
        factor, _ = merged.get(id(term.basis), (0.0, None))
        merged[id(term.basis)] = (factor + term.factor, term.basis)
    products = sorted((factor * basis for factor, basis in merged.values()), key=np.size)
    summed = np.asarray(sum(products[1:], products[0]) if products else 0.0)
    return summed if summed.shape == like.shape else np.broadcast_to(summed, like.shape).copy()
