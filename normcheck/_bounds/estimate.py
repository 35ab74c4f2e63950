"""A reference value together with the named terms of its allowed error."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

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
    magnitude: Amount = 0.0
    magnitude_at_zero: Amount = 0.0
    judged: Array | bool = True  # false where sound kernels differ without limit

    @lazy
    def error(self) -> Array:
        return total(vars(self).pop("_abridged", self.terms), self.value)

    def plus(self, *terms: Term) -> "Estimate":
        more = replace(self, terms=(*self.terms, *terms))
        if "error" in vars(self):  # so that these terms are not added up again
            vars(more)["_abridged"] = (*terms, Term("so far", 1.0, self.error))
        return more

    def mapped(self, value: Array, gain: Amount) -> "Estimate":
        """This estimate after a function whose slope is at most `gain`."""
        return replace(
            self,
            value=value,
            terms=tuple(replace(term, factor=term.factor * gain) for term in self.terms),
            magnitude=self.magnitude * gain,
            magnitude_at_zero=self.magnitude_at_zero * gain,
        )


def total(terms: tuple[Term, ...], like: Array) -> Array:
    """The sum of `terms`, in a new array of the shape of `like`."""
    factors: dict[int, Amount] = {}
    bases = {id(term.basis): term.basis for term in terms}
    for term in terms:
        key = id(term.basis)
        factors[key] = factors[key] + term.factor if key in factors else term.factor
    summed = np.zeros(())
    # The small ones first, so that adding them up costs no pass over the large.
    for key in sorted(bases, key=lambda key: max(_size(factors[key]), _size(bases[key]))):
        factor, basis = factors[key], bases[key]
        if summed.shape == like.shape:
            summed += basis if isinstance(factor, float) and factor == 1 else factor * basis
        else:
            summed = factor * basis + summed
    return summed if summed.shape == like.shape else np.broadcast_to(summed, like.shape).copy()


def _size(amount: Amount) -> int:
    return getattr(amount, "size", 1)
