"""What adds a residual before a normalization."""

import numpy as np

from normcheck.bounds.arithmetic import Arithmetic
from normcheck.bounds.estimate import Estimate, Term
from normcheck.bounds.normalized import Normalized
from normcheck.case import Case
from normcheck.dtypes import Array
from normcheck.ops.base import Tensor, Tensors
from normcheck.ops.common import Y
from normcheck.ops.normalization import OverAxes

RESIDUAL = Tensor("residual")


class AfterResidual(OverAxes):
    outputs = (Y, Tensor("residual_out"))

    def operand(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> tuple[Array, Array]:
        summed = _sum(tensors, arithmetic)
        exact = summed.value
        # The statistics, the numerator, both or neither may use the sum as it is stored.
        noise = summed.error + 2 * arithmetic.unit * np.abs(exact)
        if not case.dtype.is_quantized:
            noise += np.abs(case.dtype.round(exact).astype(np.float64) - exact)
        return exact, noise

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> dict[str, Estimate]:
        outputs = super().finish(case, tensors, normalized, arithmetic)
        return {**outputs, "residual_out": _sum(tensors, arithmetic)}


def _sum(tensors: Tensors, arithmetic: Arithmetic) -> Estimate:
    x, residual = tensors["x"], tensors["residual"]
    errors = (arithmetic.load_error(x), arithmetic.load_error(residual))
    terms = tuple(Term("rounding of the input", error) for error in errors if error is not None)
    return Estimate(x + residual, terms, np.abs(x) + np.abs(residual))
