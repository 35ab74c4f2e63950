"""Finding the norms that a torch model spells out in its own code."""

import re
from typing import NamedTuple

from torch.utils.weak import WeakIdKeyDictionary

from normcheck._models.modules import Arguments, Tensor

_SUMS = re.compile(
    r"(nan)?(sum|mean)|(var|std)(_mean)?|(linalg_(vector_)?)?norm|(adaptive_)?(avg|lp)_pool.d"
    r"|einsum|linalg_vecdot"
)
_DIVISIONS = ("div", "divide", "true_divide", "truediv", "itruediv")
_INVERSES = ("rsqrt", "reciprocal", "rdiv", "rtruediv", "log")
_PRODUCTS = ("mul", "multiply", "rmul", "imul", "addcmul", "sub", "subtract", "isub")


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

    def follow(self, function: str, call: Arguments, results: list[Tensor]) -> list[str]:
        """Take note of a call. If it completes a norm, name the sum's function and its own."""
        name, operands = function.strip("_"), call.tensors
        if not (operands and results):
            return []
        is_largest = name == "amax" or (name == "max" and len(operands) == 1)
        if (is_largest or _SUMS.fullmatch(name)) and operands[0].is_floating_point():
            self._mark(results, _Statistic(name, operands[0].numel()))
            return []
        if name.endswith("_as") or name == "to":  # the second gives only a shape or a dtype
            operands = operands[:1]
        # The later operand first, as that is the divisor.
        for operand in reversed(operands):
            if (statistic := self._statistics.get(operand)) is None:
                continue
            divides = name in _DIVISIONS and operand is not operands[0]
            if not any(self._was_summed(other, statistic) for other in operands):
                inverts = divides or self._inverts(name, call)
                self._mark(
                    results, statistic._replace(is_inverted=statistic.is_inverted or inverts)
                )
                return []
            if divides or (statistic.is_inverted and name in _PRODUCTS):
                self._mark(results, None)
                return [statistic.function, name]
        self._mark(results, None)
        return []

    def _was_summed(self, tensor: Tensor, statistic: _Statistic) -> bool:
        own = self._statistics.get(tensor)
        return tensor.numel() == statistic.summed and not (own and own.summed == statistic.summed)

    @staticmethod
    def _inverts(name: str, call: Arguments) -> bool:
        has_negative_number = any(isinstance(each, int | float) and each < 0 for each in call.args)
        return name in _INVERSES or (name in ("pow", "ipow") and has_negative_number)

    def _mark(self, results: list[Tensor], statistic: _Statistic | None) -> None:
        for result in results:
            if statistic:
                self._statistics[result] = statistic
            else:
                self._statistics.pop(result, None)  # it may have been changed in place
