"""Finding the norms that a torch model spells out in its own code."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from normcheck._models.modules import tensors_among

_SUMS = re.compile(
    r"(nan)?(sum|mean)|(var|std)(_mean)?|(linalg_(vector_)?)?norm|(adaptive_)?(avg|lp)_pool.d"
    r"|einsum|linalg_vecdot|amax"
)
_MATRIX_PRODUCTS = ("matmul", "rmatmul", "mm", "bmm", "mv", "dot", "inner", "tensordot", "linear")
_DIVISIONS = ("div", "divide", "true_divide", "truediv", "itruediv")
_INVERSES = ("rsqrt", "reciprocal", "rdiv", "rtruediv", "log")
_PRODUCTS = ("mul", "multiply", "rmul", "imul", "addcmul", "sub", "subtract", "isub")
_CORNER = 16  # rows and columns of a matrix: no trained one has so many equal entries


class _Statistic(NamedTuple):
    """A tensor that was computed from a sum."""

    function: str  # that took the sum
    summed: int  # the number of elements that went into the sum, over all of its results
    is_inverted: bool = False


class Divisions:
    """Follows the results of sums through a run, to where they divide what was summed.

    What was summed is known again by its number of elements, which squaring, centring and
    reshaping do not change. A product with a sum's reciprocal counts as a division, and so does
    subtracting its logarithm. A largest value counts as a sum, as it is the norm of p = infinity. A
    mean that is only pooled, logged or used as a gate is no norm.
    """

    def __init__(self) -> None:
        self._statistics = WeakIdKeyDictionary()

    def follow(self, function: str, args: Any, kwargs: Any, result: Any) -> list[str]:
        """Take note of a call. If it completes a norm, name the sum's function and its own."""
        name, operands = function.strip("_"), tensors_among(args, kwargs)
        if name.endswith("_as") or name == "to":  # the second gives only a shape or a dtype
            operands = operands[:1]
        summed = _summed(name, operands)
        found = _Statistic(name, summed.numel()) if summed is not None else None
        completed = []
        # The later operand first, as that is the divisor.
        for operand in () if found else reversed(operands):
            if (statistic := self._statistics.get(operand)) is None:
                continue
            divides = name in _DIVISIONS and operand is not operands[0]
            if not any(self._was_summed(other, statistic) for other in operands):
                inverts = divides or _inverts(name, args)
                found = statistic._replace(is_inverted=statistic.is_inverted or inverts)
                break
            if divides or (statistic.is_inverted and name in _PRODUCTS):
                completed = [statistic.function, name]
                break
        # None is noted too, as a statistic may have been changed in place.
        self._statistics.update((tensor, found) for tensor in tensors_among(result))
        return completed

    def _was_summed(self, tensor: Tensor, statistic: _Statistic) -> bool:
        own = self._statistics.get(tensor)
        return tensor.numel() == statistic.summed and not (own and own.summed == statistic.summed)


def _summed(name: str, operands: list[Tensor]) -> Tensor | None:
    """Return the operand whose elements a function adds up, if it does that.

    A matrix product is a sum if one factor has a single value but for zeros, as a column of ones
    has, or if one factor is the other transposed. A trained projection is no sum.
    """
    if not (operands and operands[0].is_floating_point()):
        return None
    if name in _MATRIX_PRODUCTS and len(operands) > 1:
        first, second = operands[:2]
        with suppress(Exception):  # a sparse or a quantized tensor cannot be read in this way
            if _is_uniform(second) or torch.equal(first, second.mT if second.ndim > 1 else second):
                return first
            return second if _is_uniform(first) else None
    return operands[0] if _SUMS.fullmatch(name) or (name == "max" and not operands[1:]) else None


def _is_uniform(matrix: Tensor) -> bool:
    if matrix.ndim > 2:
        return False
    corner = matrix[(slice(_CORNER),) * matrix.ndim].float()
    return len(entries := corner[corner != 0]) > 1 and bool((entries == entries[0]).all())


def _inverts(name: str, args: Any) -> bool:
    has_negative_number = any(isinstance(each, int | float) and each < 0 for each in args)
    return name in _INVERSES or (name in ("pow", "ipow") and has_negative_number)
