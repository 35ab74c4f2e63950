"""Functions of one element. Each passes an error on by its steepest slope within that error."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.real_roundings import argument
from normcheck._bounds.reduction import Amount
from normcheck._bounds.values import STORED_WITHIN, Term, Value, scaled
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.expression import Confusion, Rule, acting_as, declare
from normcheck._formula.primitives.arithmetic import multiply, negative

_erf = np.vectorize(math.erf, otypes=[np.float64])

# exp overflows float16 at 11, float32 at 88.7 and float64 at 710, and exp(2 * v) in a tanh at half
# of that. In float32 it is lost beside 1 from -17 on, and is zero from -104 on.
_BEYOND_EXP = tuple(sign * size for size in (6, 12.5, 20, 50, 96, 116) for sign in (1, -1))
_BEYOND_WIDE_EXP = (*_BEYOND_EXP, 800, -800)
_POSITIVE = (1e-6, 1e-3, 1.0, 1e4)  # for a root or a logarithm: its steep end, 1, and its flat end
_BEYOND_KINKS = (-30.0, 30.0)  # a clamp's own limits are added, doubled
_FAR_ANGLES = (math.pi, -math.pi, 100.0, -3e3)  # a fast sine is good only within a turn or so
_ROOT_OF_2_BY_PI, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_STEEPEST_SILU = 1.1
_SILU_CURVATURE = 0.5  # at 0; it falls off like (2 + |v|) exp(-|v|)
_RELAXED_EXP = 3  # the roundings of the sigmoid that an exp good to 3 + 2|v| ulp adds
_GELU_TANH = f"tanh({_ROOT_OF_2_BY_PI} * (v + {_GELU_CUBIC} * (v * v * v)))"
_ACTIVATIONS = {
    "a plain relu": "relu(v)",
    "relu6": "clamp(v, 0, 6)",
    "leaky_relu with a slope of 0.01": "leaky_relu(v, 0.01)",
    **{name: f"{name}(v)" for name in ("silu", "gelu", "sigmoid", "tanh")},
}


def _function(
    name: str, gradient: str, dangers: Sequence[float], *confusions: tuple[str, str]
) -> Callable[[Rule], Rule]:
    """Declare a function that only rises or falls on each side of zero."""
    wrong = [Confusion(*each) for each in (*confusions, (f"the {name} of {{v}} is left out", "v"))]
    return declare(name, gradient, dangers=dangers, extreme_at_ends=True, confusions=wrong)


def _activation(
    name: str, gradient: str, *confusions: tuple[str, str], **facts: Any
) -> Callable[[Rule], Rule]:
    """Declare an activation. Beside its own `confusions`, it may be taken for any usual one."""
    others = ((f"{{step}} acts as {other}", text) for other, text in _ACTIVATIONS.items())
    pairs = [("{step} is not applied", "v"), *confusions, *others]
    wrong = [Confusion(*pair, Code.ACTIVATION) for pair in pairs]
    usual = {"dangers": _BEYOND_EXP, "extreme_at_ends": True}
    return declare(name, gradient, family="activation", confusions=wrong, **usual | facts)


@_function("abs", "g * (step(v) - step(-v))", dangers=())
def absolute(value: Value) -> Value:
    return negative(value).but(value=np.abs(value.value), non_negative=True)


@_function("sqrt", "g / (2 * out)", _POSITIVE, ("{step} acts as rsqrt", "rsqrt(v)"))
def sqrt(value: Value) -> Value:
    v = argument(value)
    root = np.sqrt(v.value)
    reach = np.maximum(root + np.sqrt(_least(v)), np.sqrt(v.error))
    slope = np.where(reach == 0, 0, 1 / reach)
    return _mapped(v, root, slope, "root", _root_roundings(v), judged=_sign_is_known(v))


@_function(
    "rsqrt",
    "-(g * 0.5 * (out * out * out))",
    _POSITIVE,
    ("{step} acts as sqrt", "sqrt(v)"),
    ("{step} lacks the root", "1 / v"),
)
def rsqrt(value: Value) -> Value:
    v = argument(value)
    slope, judged = _least(v) ** -1.5 / 2, _sign_is_known(v) & (_least(v) != 0)
    return _mapped(v, v.value**-0.5, slope, "root", _root_roundings(v) - 1, judged=judged)


@_function("exp", "g * out", _BEYOND_WIDE_EXP, ("{step} has the base 2", "exp2(v)"))
def exp(value: Value) -> Value:
    v = argument(value)
    result, slope = np.exp(v.value), np.exp(v.value + v.error)
    roundings = exp_roundings(v.arithmetic, np.minimum(v.absolute, 1000))
    return _mapped(v, result, slope, "exp", roundings, judged=np.isinf(result) | (slope != np.inf))


def exp_roundings(arithmetic: Arithmetic, size: Array) -> Array:
    """What exp costs. A kernel may compute exp2(x * log2(e)), which rounds the argument too."""
    approximation = arithmetic.exp_error / arithmetic.unit
    return np.asarray(6 + approximation + (4 if arithmetic.relaxed else 2) * size)


@_function("log", "g / v", _POSITIVE, ("{step} has the base 2", f"log(v) / {math.log(2)}"))
def log(value: Value) -> Value:
    v = argument(value)
    slope, judged = 1 / _least(v), _sign_is_known(v) & (_least(v) != 0)
    return _mapped(v, np.log(v.value), slope, "log", 7, 8, judged=judged, non_negative=False)


@_activation("tanh", "g * (1 - out * out)")
def tanh(value: Value) -> Value:
    return _bounded(value, np.tanh, lambda x: np.cosh(x) ** -2, "tanh", 3, 8)


@_function("erf", f"g * {2 / math.sqrt(math.pi)} * exp(-(v * v))", _BEYOND_EXP)
def erf(value: Value) -> Value:
    return _bounded(value, _erf, lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x), "erf", 3, 10)


@_activation("sigmoid", "g * (out * (1 - out))")
def sigmoid(value: Value) -> Value:
    return _bounded(value, _logistic, lambda x: np.cosh(x / 2) ** -2 / 4, "sigmoid", 7, 4)


@_activation(
    "gelu",
    f"g * (0.5 + 0.5 * erf(v * {math.sqrt(0.5)})"
    f" + v * {1 / math.sqrt(2 * math.pi)} * exp(-(0.5 * v * v)))",
    ("{step} is the approximation by tanh", "gelu_tanh(v)"),
    ("{step} is the approximation by sigmoid", "v * sigmoid(1.702 * v)"),
    extreme_at_ends=False,  # it has a dip below zero, as silu has
)
def gelu(value: Value) -> Value:
    def normal(x: Array) -> Array:
        return np.asarray((1 + _erf(x / math.sqrt(2))) / 2)

    def density(x: Array) -> Array:
        return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))

    return multiply(value, _bounded(value, normal, density, "erf", 7, 8)).but(factors=())


@_activation(
    "gelu_tanh",
    f"g * (0.5 + 0.5 * {_GELU_TANH} + 0.5 * v * (1 - {_GELU_TANH} * {_GELU_TANH})"
    f" * ({_ROOT_OF_2_BY_PI} * (1 + {3 * _GELU_CUBIC} * (v * v))))",
    extreme_at_ends=False,
)
def gelu_tanh(value: Value) -> Value:
    """The approximation by tanh. Its cubic is computed in the accumulator, as torch does it."""

    def inner(x: Array) -> Array:
        return np.asarray(_ROOT_OF_2_BY_PI * (x + _GELU_CUBIC * x**3))

    def gate(x: Array) -> Array:
        return _logistic(2 * inner(x))

    def slope(x: Array) -> Array:
        steepness = _ROOT_OF_2_BY_PI * (1 + 3 * _GELU_CUBIC * x * x)
        return np.asarray(steepness / 2 * np.cosh(inner(x)) ** -2)

    return multiply(value, _bounded(value, gate, slope, "tanh", 7, 12)).but(factors=())


@_activation("softplus", "g * sigmoid(v)", ("{step} overflows in exp", "log(1 + exp(v))"))
def softplus(value: Value) -> Value:
    """The absolute error admits log(1 + exp(v)), and the last term a switch to v above 20."""
    v = argument(value)
    found = _mapped(v, np.logaddexp(0, v.value), _logistic(v.value + v.error), "log", 16, 16)
    switch = Term("the switch to v", 1.0, np.where(v.value > 19, np.exp(-v.value), 0.0))
    return found.plus(switch).but(magnitude=np.maximum(v.magnitude, found.absolute))


@declare(
    "pow",
    "g * (w * pow(v, w - 1))",
    "where(out == 0, 0, g * (out * log(v)))",
    tensors=2,
    dangers=_POSITIVE,
    confusions=[Confusion("the exponent of {step} is left out", "v")],
)
def power(base: Value, exponent: Value) -> Value:
    """A kernel may compute exp(w * log(v)). The result is extreme at the corners of both ranges."""
    v, w = argument(base), argument(exponent)
    result = v.value**w.value
    # A negative base has a power only for a whole exponent, which is then exact.
    reach = np.where(v.value < 0, 0.0, w.error)
    sizes = (np.maximum(v.absolute - v.error, 0), v.absolute + v.error)
    corners = [size ** (w.value + side * reach) for size in sizes for side in (-1, 1)]
    moved = reduce(np.maximum, (np.abs(corner - np.abs(result)) for corner in corners))
    logarithm = np.abs(w.value) * (1 + np.abs(np.log(np.where(v.absolute > 0, v.absolute, 1))))
    roundings = exp_roundings(v.arithmetic, 5 * logarithm)
    judged = _sign_is_known(v) & np.isfinite(moved)
    found = v.joined(w, result, judged=judged, non_negative=v.non_negative)
    own = Term("power", v.arithmetic.unit * roundings, found.absolute)
    return found.plus(Term("error of the operands", 1.0, moved), own, found.underflow)


@declare("sin", "g * cos(v)", dangers=_FAR_ANGLES, confusions=[acting_as("cos")])
def sin(value: Value) -> Value:
    return _wave(np.sin, np.cos, value)


@declare("cos", "-(g * sin(v))", dangers=_FAR_ANGLES, confusions=[acting_as("sin")])
def cos(value: Value) -> Value:
    return _wave(np.cos, np.sin, value)


def _wave(function: np.ufunc, derivative: np.ufunc, value: Value) -> Value:
    """Reducing the argument may cost a rounding of it, as on a GPU's fast path."""
    v = argument(value)
    slope = np.minimum(np.abs(derivative(v.value)) + v.error, 1)
    facts = {"non_negative": False, "magnitude": 1.0}
    found = _mapped(v, function(v.value), slope, "sine", relative=4, absolute=8, **facts)
    return found.plus(Term("reduction of the argument", 2 * v.arithmetic.unit, v.absolute))


@_activation("silu", "g * (sigmoid(v) + v * sigmoid(v) * (1 - sigmoid(v)))", extreme_at_ends=False)
def silu(value: Value) -> Value:
    v, arithmetic = argument(value), value.arithmetic
    gate = _logistic(v.value)
    result, slope = v.value * gate, np.zeros(())
    if v.terms:
        reach = 2 * v.error
        nearest = np.maximum(v.absolute - reach, 0)
        curvature = np.minimum((2 + nearest) * np.exp(-nearest), _SILU_CURVATURE)
        slope = np.fmin(np.abs(result + (1 - result) * gate) + curvature * reach, _STEEPEST_SILU)
    roundings = 8 + (arithmetic.division_excess + _RELAXED_EXP if arithmetic.relaxed else 0)
    inner = None if v.terms else (gate, roundings * arithmetic.unit)
    found = _activated(v, result, slope, inner_factor=inner)
    return found.plus(
        # This is absolute in the sigmoid, which admits the form (1 + tanh(v / 2)) / 2.
        Term("activation", roundings * arithmetic.unit + arithmetic.storage_underflow, v.absolute),
        # The sigmoid may be stored; or the exponential, and its sum with 1.
        Term(STORED_WITHIN, 2 * arithmetic.storage_unit, found.absolute, unbiased=True),
        *_approximate_exp(v, found.absolute),
        found.underflow,
    )


@_activation(
    "clamp",
    "g * (step(v - low) * step(high - v))",
    ("{step} lacks its lower limit", "minimum(v, high)"),
    ("{step} lacks its upper limit", "maximum(v, low)"),
    numbers=["low", "high"],
    dangers=_BEYOND_KINKS,
)
def clamp(value: Value, low: float, high: float) -> Value:
    """What is safely beyond a limit must be exact."""
    v = argument(value)
    reach = 2 * v.error  # generous, as it only picks the branches that a kernel may take
    slope = np.where((v.value + reach < low) | (v.value - reach > high), 0.0, 1.0)
    result = np.clip(v.value, low, high)
    return _activated(v, result, slope, is_rounded=True, non_negative=low >= 0)


@_activation("relu", "g * step(v)", dangers=_BEYOND_KINKS)
def relu(value: Value) -> Value:
    return clamp(value, 0.0, math.inf)


@_activation(
    "leaky_relu", "g * (step(v) + slope * step(-v))", numbers=["slope"], dangers=_BEYOND_KINKS
)
def leaky_relu(value: Value, leak: float) -> Value:
    v = argument(value)
    slope = np.where(v.value + 2 * v.error < 0, abs(leak), max(1.0, abs(leak)))
    found = _activated(v, np.where(v.value < 0, leak * v.value, v.value), slope)
    rounding = 2 * v.arithmetic.unit + v.arithmetic.storage_unit
    leaked = Term("activation", rounding * abs(leak), np.abs(np.minimum(v.value, 0)))
    return found.plus(leaked, found.underflow)


@declare("step", is_internal=True)
def step(value: Value) -> Value:
    """The slope of relu. Where the argument may lie on either side of zero, both are right."""
    v = argument(value)
    doubt = Term("the side of a kink", 1.0, np.where(v.absolute > v.error, 0.0, 1.0))
    return v.giving(np.heaviside(v.value, 0.0), (doubt,), is_rounded=True, magnitude=1.0)


def _mapped(
    v: Value,
    result: Array,
    slope: Amount,
    origin: str,
    relative: Amount,
    absolute: float = 0.0,
    **facts: Any,
) -> Value:
    """A function's result, which is off by `relative` roundings of itself and `absolute` ones of 1.

    The errors of `v` pass through `slope`, and `origin` names the function's own. These roundings
    are in the accumulator. If a kernel may store an inner step in a half type, the function needs
    a STORED_WITHIN term too, as `silu` has. One ulp is two roundings. The result counts as never
    negative, unless `facts` has `non_negative=False`.
    """
    found = v.giving(result, scaled(v.terms, slope), **{"non_negative": True, **facts})
    unit = v.arithmetic.unit
    own = [Term(origin, unit * relative, found.absolute), Term(origin, unit * absolute)]
    return found.plus(*own, found.underflow)


def _bounded(
    value: Value,
    function: Callable[[Array], Array],
    slope: Callable[[Array], Array],
    origin: str,
    relative: int,
    absolute: int,
) -> Value:
    """The rule of a function whose slope falls off to both sides of zero.

    The absolute error admits forms such as (1 + tanh(x / 2)) / 2 for the sigmoid. A relaxed exp
    and division about triple it.
    """
    v = argument(value)
    steepest = slope(np.maximum(np.abs(v.value) - v.error, 0))
    absolute *= 3 if v.arithmetic.relaxed else 1
    found = _mapped(v, function(v.value), steepest, origin, relative, absolute, non_negative=False)
    return found.plus(*_approximate_exp(v, steepest))


def _approximate_exp(like: Value, slope: Amount) -> list[Term]:
    """What an approximate exp costs a function built on it: as much as a shift of the argument.

    The shift is as large as exp's relative error in a sigmoid, and 1.25 times that in a gelu.
    """
    error = like.arithmetic.exp_error
    return [Term("approximate exp", 1.25 * error / (1 - error), slope)] if error else []


def _activated(v: Value, result: Array, slope: Amount, **facts: Any) -> Value:
    """In an activation's flat tail, an error is wide only against what went in."""
    # fmaxf drops a NaN where a comparison keeps it, and 0 * inf differs likewise.
    finite = np.isfinite(v.value)
    judged = True if finite.all() else finite
    return v.giving(result, scaled(v.terms, slope), magnitude=v.magnitude, judged=judged, **facts)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _least(v: Value) -> Array:
    return np.asarray(np.maximum(v.value - v.error, 0))


def _sign_is_known(v: Value) -> Array | bool:
    """Where the sign of a root's argument is in doubt, a NaN is as right as a number."""
    return v.non_negative or ~(np.abs(v.value) < v.error)


def _root_roundings(like: Value) -> float:
    return like.arithmetic.root_error / like.arithmetic.unit
