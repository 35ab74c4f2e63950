"""Formulas, run on values with error terms."""

import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from normcheck._bounds import functions, reduced
from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.output import WIDE_SHARE
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import STORED, Value, constant, given
from normcheck._core.case import Case
from normcheck._core.dtypes import Array, DType
from normcheck._ops.base.expressions import NEGATIVE, Expression
from normcheck._ops.base.op import Op, Outputs, Tensors

Formulas: TypeAlias = Mapping[str, Expression]  # by output, in order
Rules: TypeAlias = Mapping[str, Callable[..., Value]]

RULES: Rules = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    NEGATIVE: operator.neg,
    "abs": functions.absolute,
    "sqrt": functions.sqrt,
    "rsqrt": functions.rsqrt,
    "exp": functions.exp,
    "log": functions.log,
    "tanh": functions.tanh,
    "erf": functions.erf,
    "sigmoid": functions.sigmoid,
    "silu": functions.silu,
    "gelu": functions.gelu,
    "relu": functions.relu,
}
GROUP_RULES: Rules = {
    "sum": reduced.sum_over,
    "mean": reduced.mean_over,
    "max": reduced.max_over,
    "logsumexp": reduced.logsumexp,
    "softmax": reduced.softmax,
    "log_softmax": reduced.log_softmax,
    "standardize": reduced.standardize,
    "rms": reduced.rms,
}


class Evaluation:
    """Formulas on one box of tensors. What occurs twice is computed once."""

    def __init__(
        self,
        op: Op,
        case: Case,
        tensors: Tensors,
        arithmetic: Arithmetic,
        group_rules: Rules = GROUP_RULES,
    ) -> None:
        self.op, self.case, self._tensors, self._arithmetic = op, case, tensors, arithmetic
        self._group_rules = group_rules
        self._known: dict[Expression, Value] = {}

    def outputs(self, formulas: Formulas) -> Outputs:
        for name, formula in formulas.items():
            self._known[Expression(name)] = self.value(formula)
        slots, sizes = self.op.output_slots(self.case), self._tensors["x"].shape
        found = {}
        for name in formulas:
            own = zip(self.case.layout.axes, sizes, strict=True)
            shape = [size if letter in slots[name].layout.axes else 1 for letter, size in own]
            found[name] = self._estimate(
                self._known[Expression(name)], tuple(shape), slots[name].dtype
            )
        return found

    def value(self, expression: Expression) -> Value:
        if expression not in self._known:
            self._known[expression] = self._computed(expression)
        return self._known[expression]

    def _computed(self, expression: Expression) -> Value:
        head, operands, axes = expression
        if isinstance(head, float):
            return constant(head, self._arithmetic)
        if not operands:
            return self._leaf(head)
        if head in RULES:
            return RULES[head](*map(self.value, operands))
        group = Reduction(self.case, axes or self.case.attrs["axes"])
        epsilon = (float(self.value(operand).exact) for operand in operands[1:])
        return self._group_rules[head](
            self._spread(self.value(operands[0]), group), *epsilon, group
        )

    def _leaf(self, name: str) -> Value:
        arithmetic = self._arithmetic
        if name not in self._tensors:
            return constant(self.case.attrs[name], arithmetic)
        values = self._tensors[name]
        if name in self.op.like_x:
            return given(values, arithmetic.load_error(values, name), arithmetic, whole=True)
        error = arithmetic.parameter_unit * np.abs(values) + arithmetic.storage_underflow
        is_exact = not (arithmetic.parameter_unit or arithmetic.flushes)
        return given(values, None if is_exact else error, arithmetic, whole=False)

    def _spread(self, value: Value, group: Reduction) -> Value:
        """With a copy for each element of the group, if it lacks one of the group's axes."""
        sizes = enumerate(self._tensors["x"].shape)
        along = [size if axis in group.positions else 1 for axis, size in sizes]
        return value.spread(np.broadcast_shapes(value.exact.shape, along))

    def _estimate(self, value: Value, shape: tuple[int, ...], dtype: DType) -> Estimate:
        exact = value.exact + np.zeros(shape)
        terms = tuple(Term(n, error, unbiased=n == STORED) for n, error in value.errors.items())
        magnitude: Array = np.abs(exact)
        # An error that is larger than the value may overflow the output, to either side.
        room = np.inf if dtype.is_quantized else np.maximum(magnitude, dtype.highest - magnitude)
        judged = (value.error < room) | np.isnan(exact)
        if exact.shape == self._tensors["x"].shape and value.per_element:
            # In the tail of a softmax or an activation, an error is wide only against the whole
            # group. That holds as long as the group's large values are known well.
            group = Reduction(self.case, self.case.attrs["axes"])
            counted = judged & np.isfinite(exact)
            typical = group.mean(np.where(counted, magnitude, 0))
            is_known = group.mean(np.where(counted, value.error, 0)) < typical * WIDE_SHARE
            magnitude = np.maximum(magnitude, np.where(is_known, typical / 4, 0))
        return Estimate(exact, terms, magnitude, 1 / 16, judged)
