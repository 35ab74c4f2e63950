import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.estimate import Amount
from normcheck._bounds.moments import Moments
from normcheck._bounds.normalized import Normalized, affine
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.errors import CaseError
from normcheck._core.findings import Clue, Code, Strength
from normcheck._ops.base.common import X, finite_squares
from normcheck._ops.base.op import (
    REQUIRED,
    Attribute,
    Mistake,
    Op,
    Outputs,
    Scales,
    Tensors,
    TensorSpec,
    WrongOutput,
)


class LocalResponseNorm(Op):
    name = "lrn"
    formula = "y = x / (bias + alpha / size * sum(x^2 over a window of channels))^beta"
    inputs = (X,)
    outputs = (TensorSpec("y", role="output", fault_code=Code.WINDOW),)
    attributes = (
        Attribute(
            "size",
            "int",
            REQUIRED,
            "channels in the window",
            minimum=1,
            usual=5,
            trials=tuple({"size": size} for size in (1, 2, 3, 4, 9, 17)),
        ),
        Attribute(
            "alpha",
            "float",
            1e-4,
            "the weight of the squares, divided by size",
            minimum=0,
            usual=0.3,
            trials=({"alpha": None},),
            fault_code=Code.WINDOW,
        ),
        Attribute(
            "beta",
            "float",
            0.75,
            "the exponent",
            trials=({"beta": 0.5}, {"beta": 0.6}, {"beta": 1}),
            fault_code=Code.WINDOW,
        ),
        Attribute(
            "bias",
            "float",
            1.0,
            "added to the weighted squares",
            minimum=0,
            trials=({"bias": 0.5}, {"bias": 2}),
            fault_code=Code.WINDOW,
        ),
        Attribute(
            "before",
            "int",
            None,
            "channels before the centre: (size - 1) // 2",
            minimum=0,
            trials=({"size": 4, "before": 2}, {"before": 0}),
            fault_code=Code.WINDOW,
        ),
    )
    min_rank = 2

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        x, attrs = tensors["x"], case.attrs
        return _divide(
            x, _window_sums(np.square(x), attrs["size"], attrs["before"]), case, arithmetic
        )

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        x, attrs = tensors["x"], case.attrs
        size, before, alpha = attrs["size"], attrs["before"], attrs["alpha"]
        squares, channels = np.square(x), x.shape[1]
        fix = "Sum the squares of channels c - before to c - before + size - 1 that exist."

        def summing(name: str, sums: Callable[[], Array], fix: str = fix) -> Mistake:
            return Mistake(Code.WINDOW, name, fix, lambda: _divide(x, sums(), case, arithmetic))

        def window(size: int, before: int) -> Callable[[], Array]:
            return lambda: _window_sums(squares, size, before)

        yield summing("the window ends one channel short", window(size - 1, before))
        yield summing("the window starts one channel late", window(size - 1, before - 1))
        too_long = summing("the window is one channel too long", window(size + 1, before))
        yield replace(too_long, basic=True)
        yield summing("the window lies one channel early", window(size, before + 1))
        yield summing("the window lies one channel late", window(size, before - 1))
        yield summing("the window starts at its own channel", window(size, 0))
        yield summing("size is taken as a radius", window(2 * size + 1, size))
        shifts = range(before, before - size, -1)
        yield summing(
            "the window wraps round", lambda: np.sum([np.roll(squares, s, 1) for s in shifts], 0)
        )
        inside = _window_sums(np.ones((1, channels, *[1] * (x.ndim - 2))), size, before)
        yield summing(
            "alpha is divided by the channels in the window, not by size",
            lambda: window(size, before)() * size / inside,
            "Divide by size at the edges too.",
        )
        changed = partial(self.with_attrs, case, tensors, arithmetic)
        yield Mistake(
            Code.WINDOW,
            "alpha is not divided by size",
            "Use alpha / size.",
            changed(alpha=alpha * size),
        )
        if attrs["beta"] == 0.75:
            name = "the power is taken as the fourth root of a cube, which overflows"
            cube = partial(_with_overflowing_cube, x, window(size, before), case, arithmetic)
            yield Mistake(Code.OVERFLOW, name, "Use sqrt(t) * sqrt(sqrt(t)).", cube)

    def data_group(self, case: Case) -> Reduction:
        return Reduction(case, "C")

    def data_scales(self, case: Case) -> Scales:
        """The squares matter once they outweigh the bias."""
        alpha, bias = case.attrs["alpha"], case.attrs["bias"]
        even = math.sqrt(bias / alpha) if alpha and bias else 1.0
        return Scales(2 * even, even / 4)

    def sum_of_squares(self, case: Case, tensors: Tensors) -> Array:
        return np.asarray(np.sum(finite_squares(tensors["x"]), axis=1, keepdims=True))

    def symptoms(self, case: Case, tensors: Tensors, output: WrongOutput) -> Iterator[Clue]:
        """Adding the entering square and subtracting the leaving one keeps an old rounding."""
        attrs, x = case.attrs, tensors["x"]
        if not attrs["beta"]:
            return
        base = (x / output.expected) ** (1 / attrs["beta"])
        rounding = 4 * self.arithmetic(case, STANDARD).unit * np.cumsum(np.square(x), axis=1)
        residue = rounding * attrs["alpha"] / attrs["size"] / base
        error = np.fmin(np.abs(output.actual / output.expected - 1), 1)
        if not np.any((residue < error) & output.wrong):
            message = "errors follow a much larger channel that has left the window: a sliding sum"
            yield Clue(
                Code.WINDOW,
                message,
                "Sum each window afresh; never subtract a square.",
                Strength.SIGN,
            )

    def describe_fault(self, tensors: Tensors, output: WrongOutput, names: list[str]) -> str | None:
        # A window's divisor is positive, or NaN where its sum went negative.
        if np.any((output.actual * output.expected < 0) & output.wrong):
            return None
        return "each x is divided by a wrong sum of squares, or a wrong power of it"

    def independent_axes(self, case: Case) -> dict[str, int]:
        return dict.fromkeys(case.layout.axes.replace("C", ""), 1)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        size, before = attrs["size"], attrs["before"]
        if before is not None and before >= size:
            raise CaseError(
                "before",
                f"a window of {size} leaves at most {size - 1} channels before the centre.",
            )
        return {**attrs, "before": (size - 1) // 2 if before is None else before}


def _divide(x: Array, squares: Array, case: Case, arithmetic: Arithmetic) -> Outputs:
    attrs = case.attrs
    size, before, beta = attrs["size"], attrs["before"], attrs["beta"]
    weight = attrs["alpha"] / size
    base = attrs["bias"] + weight * squares

    kept, noise = arithmetic.statistics_type, arithmetic.load_error(x)
    roundings = size + 6 + arithmetic.division_excess
    error = (arithmetic.growth(roundings) + 2 * arithmetic.statistics_unit) * base
    error += arithmetic.underflow(kept) * (1 + attrs["alpha"] + squares)
    error[np.maximum(squares, base) >= kept.highest] = np.inf
    if noise is not None:
        error += weight * _window_sums(noise * (2 * np.abs(x) + noise), size, before)
    drift = np.maximum(1 - error / base, 0) ** -abs(beta) - 1
    # As exp(-beta * log(base)), or as two roots and a product.
    logarithm = np.abs(beta * np.log(base))
    power = 2 * arithmetic.root_error + 4 * arithmetic.unit * (abs(beta) + logarithm)
    if arithmetic.relaxed:
        # OpenCL's pow, or Vulkan's exp2(beta * log2(base)); then a division.
        relaxed = np.maximum(32, 6 + 8 * abs(beta) + 14 * logarithm) + arithmetic.division_excess
        power = np.maximum(power, relaxed * arithmetic.unit)
    errors: dict[str, Amount] = {"sum of squares": drift, "power": power * (1 + drift)}
    may_vanish = (
        (error >= base) & np.isfinite(error) & (attrs["bias"] <= arithmetic.underflow(kept))
    )
    judged = (np.isfinite(base) & ~may_vanish) | np.isnan(x)
    moments = Moments(0.0, base, x, noise=noise, judged=judged)
    return {"y": affine(Normalized(moments, base**-beta, errors), arithmetic)}


def _window_sums(values: Array, size: int, before: int) -> Array:
    """Added term by term: a sliding or prefix sum would cancel after one large channel."""
    channels = values.shape[1]
    sums = np.zeros_like(values)
    for shift in range(max(-before, 1 - channels), min(size - before, channels)):
        first, last = max(0, -shift), min(channels, channels - shift)
        sums[:, first:last] += values[:, first + shift : last + shift]
    return sums


def _with_overflowing_cube(
    x: Array, sums: Callable[[], Array], case: Case, arithmetic: Arithmetic
) -> Outputs:
    base = case.attrs["bias"] + case.attrs["alpha"] / case.attrs["size"] * sums()
    return _divide(np.where(base**3 > FLOAT32.highest, 0.0, x), sums(), case, arithmetic)
