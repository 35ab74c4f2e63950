"""Local response normalization, over a window of channels."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.error_model import STANDARD
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Clue, Code, Strength
from normcheck._formula.evaluation import Tensors
from normcheck._ops.base.common import real
from normcheck._ops.base.op import REQUIRED, Attribute, Op, Scales, TensorSpec, WrongOutput

_real = partial(real, fault_code=Code.WINDOW)


class LocalResponseNorm(Op):
    name = "lrn"
    formula = "y = window_norm(x, size, before, alpha, beta, bias)"
    statistics_over = "NDHW"
    outputs = (TensorSpec("y", role="output", fault_code=Code.WINDOW),)
    attributes = (
        Attribute(
            "size",
            "int",
            REQUIRED,
            "channels in the window: y = x / (bias + alpha / size * its sum of x^2)^beta",
            minimum=1,
            usual=5,
            trials=(1, 2, 3, 4, 9, 17),
        ),
        _real(
            "alpha", 1e-4, "the weight of the squares, divided by size", trials=[None], usual=0.3
        ),
        _real("beta", 0.75, "the exponent", trials=(0.5, 0.6, 1), minimum=None),
        _real("bias", 1.0, "added to the weighted squares", trials=(0.5, 2)),
        Attribute(
            "before",
            "int",
            None,
            "channels before the centre: (size - 1) // 2",
            minimum=0,
            trials=({"size": 4, "before": 2}, {"size": 5, "before": 0}),
            fault_code=Code.WINDOW,
        ),
    )
    min_rank = 2

    def data_scales(self, case: Case) -> Scales:
        """The squares matter once they outweigh the bias."""
        alpha, bias = case.attrs["alpha"], case.attrs["bias"]
        even = math.sqrt(bias / alpha) if alpha and bias else 1.0
        return Scales(2 * even, even / 4)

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
            fix = "Sum each window afresh; never subtract a square."
            yield Clue(Code.WINDOW, message, fix, Strength.SIGN, "sliding sum")

    def independent_axes(self, case: Case) -> dict[str, int]:
        return dict.fromkeys(case.layout.axes.replace("C", ""), 1)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        size, before = attrs["size"], attrs["before"]
        if before is not None and before >= size:
            problem = f"a window of {size} leaves at most {size - 1} channels before the centre."
            raise CaseError("before", problem)
        return {**attrs, "before": (size - 1) // 2 if before is None else before}
