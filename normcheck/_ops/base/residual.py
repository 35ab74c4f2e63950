"""What adds a residual before a normalization."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.rounding import truncated
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._ops.base.common import Y
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.op import Mistake, Outputs, Tensors, TensorSpec

RESIDUAL = TensorSpec("residual")
RESIDUAL_OUT = TensorSpec("residual_out", fault_code=Code.RESIDUAL)


class AfterResidual(OverAxes):
    outputs: tuple[TensorSpec, ...] = (replace(Y, fault_code=Code.RESIDUAL), RESIDUAL_OUT)

    def operand(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> tuple[Array, Array]:
        summed = _sum(tensors, arithmetic)
        exact = summed.value
        # The statistics, the numerator, both or neither may use the sum as it is stored.
        noise = summed.error + 2 * arithmetic.unit * np.abs(exact)
        if case.dtype.is_quantized or (case.dtype.is_half and arithmetic.model.one_rounding):
            return exact, noise
        moved = np.abs(case.dtype.round(exact).astype(np.float64) - exact)
        if case.dtype.is_half and arithmetic.model.truncates:
            moved = np.maximum(moved, np.abs(truncated(exact, case.dtype) - exact))
        noise += moved
        return exact, noise

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        outputs = super().finish(case, tensors, normalized, arithmetic)
        return {**outputs, "residual_out": _sum(tensors, arithmetic)}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        x, residual = tensors["x"], tensors["residual"]

        def using(normalized: Array, returned: Array) -> Outputs:
            alone = {**tensors, "x": normalized, "residual": np.zeros_like(x)}
            return {**self.evaluate(case, alone, arithmetic), "residual_out": Estimate(returned)}

        fix = "Normalize x + residual, and return that sum as residual_out."
        for name, wrong in {
            "the sum is not written back: residual_out is the old residual": (
                x + residual,
                residual,
            ),
            "residual_out is x alone": (x + residual, x),
            "the residual is added twice": (x + 2 * residual, x + residual),
            "x is normalized without the residual": (x, x + residual),
        }.items():
            yield Mistake(Code.RESIDUAL, name, fix, partial(using, *wrong), basic=True)


def _sum(tensors: Tensors, arithmetic: Arithmetic) -> Estimate:
    x, residual = tensors["x"], tensors["residual"]
    errors = (arithmetic.load_error(x), arithmetic.load_error(residual, "residual"))
    terms = tuple(Term("rounding of the input", error) for error in errors if error is not None)
    return Estimate(x + residual, terms, np.abs(x) + np.abs(residual))
