"""Functions of one element. Each passes an error on by its steepest slope within that error."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from normcheck._bounds.estimate import Amount
from normcheck._bounds.values import Value, scaled
from normcheck._core.dtypes import Array

_erf = np.vectorize(math.erf, otypes=[np.float64])


def absolute(value: Value) -> Value:
    return replace(value, exact=np.abs(value.exact), non_negative=True)


def relu(value: Value) -> Value:
    is_open = ~(value.exact + value.error < 0)
    result = _mapped(value, np.maximum(value.exact, 0), is_open, non_negative=True)
    # fmaxf drops a NaN where a comparison keeps it.
    return replace(result, is_rounded=value.is_rounded).unbounded(np.isnan(value.exact))


def sqrt(value: Value) -> Value:
    v = value.stored
    root = np.sqrt(v.exact)
    reach = np.maximum(root + np.sqrt(_least(v)), np.sqrt(v.error))
    result = _mapped(v, root, np.where(reach == 0, 0, 1 / reach), non_negative=True)
    return _on_positive(v, result).rounded("root", _root_roundings(v) + 1)


def rsqrt(value: Value) -> Value:
    v = value.stored
    result = _mapped(v, v.exact**-0.5, _least(v) ** -1.5 / 2, non_negative=True)
    return _on_positive(v, result).rounded("root", _root_roundings(v))


def exp(value: Value) -> Value:
    v = value.stored
    result = _mapped(v, np.exp(v.exact), np.exp(v.exact + v.error), non_negative=True)
    return result.rounded("exp", exp_roundings(v, np.minimum(np.abs(v.exact), 1000)))


def exp_roundings(like: Value, argument: Array) -> Array:
    """As exp2(x * log2(e)), the argument's roundings count too."""
    return np.asarray(6 + (4 if like.arithmetic.relaxed else 2) * argument)


def log(value: Value) -> Value:
    v = value.stored
    return _on_positive(v, _mapped(v, np.log(v.exact), 1 / _least(v))).rounded("log", 8, 8)


def tanh(value: Value) -> Value:
    return _bounded(value, np.tanh, lambda x: np.cosh(x) ** -2).rounded("tanh", 4, _tail(value, 8))


def erf(value: Value) -> Value:
    result = _bounded(value, _erf, lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x))
    return result.rounded("erf", 4, _tail(value, 10))


def sigmoid(value: Value) -> Value:
    return _squashed(value, _logistic, lambda x: np.cosh(x / 2) ** -2 / 4, "sigmoid", 4)


def silu(value: Value) -> Value:
    return value * sigmoid(value)


def gelu(value: Value) -> Value:
    def normal(x: Array) -> Array:
        return np.asarray((1 + _erf(x / math.sqrt(2))) / 2)

    def density(x: Array) -> Array:
        return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))

    return value * _squashed(value, normal, density, "erf", 8)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _mapped(v: Value, exact: Array, slope: Amount, non_negative: bool = False) -> Value:
    errors = scaled(v.errors, slope)
    return Value(exact, errors, np.abs(exact), v.arithmetic, False, v.per_element, non_negative)


def _bounded(
    value: Value, function: Callable[[Array], Array], slope: Callable[[Array], Array]
) -> Value:
    """For a function whose slope falls off to both sides of zero."""
    v = value.stored
    return _mapped(v, function(v.exact), slope(np.maximum(np.abs(v.exact) - v.error, 0)))


def _squashed(
    value: Value,
    function: Callable[[Array], Array],
    slope: Callable[[Array], Array],
    origin: str,
    absolute: int,
) -> Value:
    """Between 0 and 1. The absolute error admits forms such as (1 + tanh(x / 2)) / 2."""
    return _bounded(value, function, slope).rounded(origin, 8, _tail(value, absolute))


def _tail(like: Value, roundings: int) -> int:
    """A relaxed exp and division cost the functions that are built on them about as much again."""
    return roundings * (3 if like.arithmetic.relaxed else 1)


def _least(v: Value) -> Array:
    return np.asarray(np.maximum(v.exact - v.error, 0))


def _on_positive(v: Value, result: Value) -> Value:
    """Where the argument's sign is in doubt, a NaN is as right as a number."""
    return result if v.non_negative else result.unbounded(~(np.abs(v.exact) >= v.error))


def _root_roundings(like: Value) -> float:
    return like.arithmetic.root_error / like.arithmetic.unit
