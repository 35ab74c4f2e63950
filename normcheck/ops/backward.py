"""What turns a normalization into its backward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck.bounds.arithmetic import Arithmetic
from normcheck.bounds.estimate import Estimate, Term
from normcheck.bounds.gradients import Gradients
from normcheck.bounds.normalized import Normalized
from normcheck.bounds.reduction import Reduction
from normcheck.case import Case
from normcheck.dtypes import BFLOAT16, Array, DType
from normcheck.model import STANDARD
from normcheck.ops.base import Mistake, Tensor, Tensors
from normcheck.ops.common import X, gamma
from normcheck.ops.normalization import Normalization


def backward_tensors(
    parameters: str, statistics: str, centred: bool = True
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The inputs and outputs, given the axes of gamma and those of the saved statistics."""
    saved = ("mean", "rstd") if centred else ("rstd",)
    gradients = ("dgamma", "dbeta") if centred else ("dgamma",)
    offered = (Tensor(name, statistics, "statistic", offered=True) for name in saved)
    summed = (
        Tensor(name, parameters, "parameter", only_with="gamma", fault_code="parameter-gradient")
        for name in gradients
    )
    return (X, Tensor("dy"), gamma(parameters), *offered), (
        Tensor("dx", role="output", fault_code="gradient"),
        *summed,
    )


class Backward(Normalization):
    formula = (
        "dx = rstd * (g - mean(g) - xhat * mean(g * xhat)) with g = dy * gamma; "
        "dgamma = sum(dy * xhat); dbeta = sum(dy)"
    )
    quantizable = False

    def batch(self, case: Case) -> Reduction:
        """The elements that share one value of gamma."""
        own = self.input_slots(case)["gamma"].layout.axes
        return Reduction(case, "".join(axis for axis in case.layout.axes if axis not in own))

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return (
            (self.group(case), self.batch(case)) if "gamma" in case.inputs else (self.group(case),)
        )

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> dict[str, Estimate]:
        gradients = Gradients(normalized, tensors["dy"], arithmetic)
        offset = case.attrs.get("gamma_offset", 0.0)
        found = {"dx": gradients.of_x(tensors.get("gamma"), offset, self.group(case), self.centred)}
        if "gamma" in case.inputs:
            found["dgamma"] = gradients.of_gamma(self.batch(case), self.group(case))
            if self.centred:
                found["dbeta"] = gradients.of_beta(self.batch(case))
        return found

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        normalized = self.normalize(case, self.moments(case, tensors, arithmetic), arithmetic)
        right = self.finish(case, tensors, normalized, arithmetic)
        dy, xhat, rstd, group = tensors["dy"], normalized.value, normalized.rstd, self.group(case)
        g = dy * (case.attrs.get("gamma_offset", 0) + tensors["gamma"] if "gamma" in tensors else 1)

        def giving(values: dict[str, Array]) -> dict[str, Estimate]:
            return right | {
                name: replace(right[name], value=values[name]) for name in values if name in right
            }

        dx, shift = right["dx"].value, rstd * group.mean(g)
        for name, wrong in {
            "dx lacks the term mean(dy * gamma)" if self.centred else "dx has a mean term": dx
            + (shift if self.centred else -shift),
            "dx lacks the term xhat * mean(dy * gamma * xhat)": dx
            + rstd * xhat * group.mean(g * xhat),
            "dx treats the statistics as constants": rstd * g,
            "the means in dx are divided by n - 1": dx + (dx - rstd * g) / max(group.count - 1, 1),
            "dx lacks the factor rstd": dx / rstd,
        }.items():
            yield Mistake(
                "gradient",
                name,
                f"Use {self.formula.split(';')[0]}.",
                partial(giving, {"dx": wrong}),
            )
        if "gamma" not in tensors:
            return
        batch, first = self.batch(case), np.zeros_like(dy)
        first[0] = dy[0]
        for name, (weights, values) in {
            "dgamma sums dy * x": (dy, tensors["x"]),
            "the parameter gradients sum dy * gamma": (g, xhat),
            "the parameter gradients are averaged": (dy / batch.count, xhat),
            "the parameter gradients cover only the first sample": (first, xhat),
        }.items():
            sums = {"dgamma": batch.sum(weights * values), "dbeta": batch.sum(weights)}
            fix = "Sum dy * xhat for dgamma, and dy for dbeta, over all the other axes."
            yield Mistake("parameter-gradient", name, fix, partial(giving, sums))

        def stalling() -> dict[str, Estimate]:
            half = case.dtype if case.dtype.is_half else BFLOAT16
            addends = {"dgamma": dy * xhat, "dbeta": dy}
            return right | {
                name: _running_sum(addends[name], batch, half) for name in right if name in addends
            }

        name = "the parameter gradients are running sums in half precision"
        yield Mistake("low-precision", name, "Accumulate them in float32.", stalling)

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        arithmetic, group = Arithmetic(case, STANDARD), self.group(case)
        moments = self.moments(case, tensors, arithmetic)
        saved = {"rstd": self.normalize(case, moments, arithmetic).rstd}
        if not isinstance(moments.mean, float):
            saved["mean"] = moments.mean
        return {name: group.per_group(values) for name, values in saved.items()}


def _running_sum(addends: Array, batch: Reduction, dtype: DType) -> Estimate:
    """Another order of the addends stalls at much the same value, so the estimate is loose."""
    count = len(batch.positions)
    rows = np.moveaxis(dtype.round(addends), batch.positions, range(count)).reshape(batch.count, -1)
    exact = batch.sum(addends)
    stalled = np.add.accumulate(rows)[-1].astype(np.float64).reshape(exact.shape)
    return Estimate(
        stalled, (Term("order", 0.1, np.abs(stalled - exact) + dtype.spacing(stalled)),)
    )
