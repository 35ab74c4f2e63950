"""The backward pass of an add and a normalization. x is the sum that the forward pass stored."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.normalized import Normalized
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.op import Mistake, Outputs, Tensors, TensorSpec

_FIX = "Add dresidual_out to the norm's dx, last, and return that sum as dx and as dresidual."


def fused_tensors(centred: bool) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    (x, dy, *parameters), (dx, *summed) = backward_tensors("axes", "rest", centred)
    return (
        (x, dy, TensorSpec("dresidual_out", meaning="gradient"), *parameters),
        (dx, TensorSpec("dresidual", fault_code=Code.RESIDUAL), *summed),
    )


class BackwardToResidual(Backward, OverAxes):
    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        outputs = super().finish(case, tensors, normalized, arithmetic)
        return _joined(outputs, tensors["dresidual_out"], arithmetic)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        stream = tensors["dresidual_out"]
        alone = {**tensors, "dresidual_out": np.zeros_like(stream)}

        def joining(compute: Callable[[], Outputs], addend: Array) -> Outputs:
            return _joined(compute(), addend, arithmetic)

        for mistake in super().mistakes(case, alone, arithmetic):
            yield replace(mistake, compute=partial(joining, mistake.compute, stream))

        normalized = self.normalized(case, alone, arithmetic)
        own = self.finish(case, alone, normalized, arithmetic)
        right = _joined(own, stream, arithmetic)
        early = {**alone, "dy": tensors["dy"] + stream}
        wrong: dict[str, Callable[[], Outputs]] = {
            "dresidual_out is not added": lambda: own,
            "dresidual_out is subtracted": partial(_joined, own, -stream, arithmetic),
            "dresidual_out is added twice": partial(_joined, own, 2 * stream, arithmetic),
            "dresidual_out is added before the factor rstd": lambda: _joined(
                own, stream * normalized.rstd, arithmetic
            ),
            "dresidual_out is added to dy": lambda: self.finish(
                case, early, normalized, arithmetic
            ),
            "dx lacks dresidual_out": lambda: right | {"dx": own["dx"]},
            "dresidual lacks dresidual_out": lambda: right | {"dresidual": own["dx"]},
            "dresidual is dresidual_out alone": lambda: right | {"dresidual": Estimate(stream)},
        }
        for name, compute in wrong.items():
            yield Mistake(Code.RESIDUAL, name, _FIX, compute, basic="not added" in name)


def _joined(outputs: Outputs, stream: Array, arithmetic: Arithmetic) -> Outputs:
    own = outputs["dx"]
    # Autograd stores the norm's own dx before it adds.
    terms = [
        Term("dx in the storage type", arithmetic.storage_unit, np.abs(own.value), unbiased=True),
        Term("underflow", arithmetic.storage_underflow),
    ]
    if (error := arithmetic.load_error(stream, "dresidual_out")) is not None:
        terms.append(Term("rounding of the input", error))
    size = np.abs(stream)
    terms.append(Term("subtractions and products", 2 * arithmetic.unit, size))
    total = replace(own.plus(*terms), value=own.value + stream, magnitude=own.magnitude + size)
    return {**outputs, "dx": total, "dresidual": total}
