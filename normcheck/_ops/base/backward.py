"""What turns a normalization into its backward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.gradients import Gradients
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import BFLOAT16, Array
from normcheck._core.findings import Code
from normcheck._ops.base.common import X, gamma
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Mistake, Outputs, Tensors, TensorSpec


def backward_tensors(
    parameters: str, statistics: str, centred: bool = True
) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and outputs, given the axes of gamma and those of the saved statistics."""
    saved = ("mean", "rstd") if centred else ("rstd",)
    gradients = ("dgamma", "dbeta") if centred else ("dgamma",)
    offered = (TensorSpec(name, statistics, "statistic", offered=True) for name in saved)
    summed = (
        TensorSpec(
            name, parameters, "parameter", only_with="gamma", fault_code=Code.PARAMETER_GRADIENT
        )
        for name in gradients
    )
    dx = TensorSpec("dx", role="output", fault_code=Code.GRADIENT)
    return (X, TensorSpec("dy", meaning="gradient"), gamma(parameters), *offered), (dx, *summed)


class Backward(Normalization):
    formula = (
        "dx = rstd * (g - mean(g) - xhat * mean(g * xhat)) with g = dy * gamma; "
        "dgamma = sum(dy * xhat); dbeta = sum(dy)"
    )
    quantizable = False

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return (
            [self.group(case), self.batch(case)] if "gamma" in case.inputs else [self.group(case)]
        )

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        gradients = Gradients(normalized, tensors["dy"], arithmetic)
        offset = case.attrs.get("gamma_offset", 0.0)
        group, summed = self.group(case), {}
        # These come first: where a group spans boxes, dx ends the pass that takes its sums.
        if "gamma" in case.inputs:
            summed["dgamma"] = gradients.of_gamma(self.batch(case), group)
            if self.centred:
                summed["dbeta"] = gradients.of_beta(self.batch(case))
        return {"dx": gradients.of_x(tensors.get("gamma"), offset, group, self.centred), **summed}

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        arithmetic, group = self.arithmetic(case, STANDARD), self.group(case)
        moments = self.moments(case, tensors, arithmetic)
        saved = {"rstd": self.normalize(case, moments, arithmetic).rstd}
        if not isinstance(moments.mean, float):
            saved["mean"] = moments.mean
        return {name: group.per_group(values) for name, values in saved.items()}

    def features(self, case: Case) -> set[Code]:
        return set()  # without gamma it is another formula, with fewer outputs

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        normalized = self.normalized(case, tensors, arithmetic)
        right = self.finish(case, tensors, normalized, arithmetic)
        dy, xhat, rstd, group = tensors["dy"], normalized.value, normalized.rstd, self.group(case)
        offset = case.attrs.get("gamma_offset", 0.0)
        g = dy * (tensors["gamma"] + offset) if "gamma" in tensors else dy

        def giving(**values: Array) -> Outputs:
            return {name: replace(r, value=values.get(name, r.value)) for name, r in right.items()}

        dx = right["dx"].value
        shift, slope = rstd * group.mean(g), rstd * xhat * group.mean(g * xhat)
        if self.centred:
            wrong = {"dx lacks the term mean(dy * gamma)": dx + shift}
        else:
            wrong = {"dx has a mean term": dx - shift}
        wrong |= {
            "dx lacks the term xhat * mean(dy * gamma * xhat)": dx + slope,
            "dx treats the statistics as constants": rstd * g,
            "the means in dx are divided by n - 1": dx + (dx - rstd * g) / max(group.count - 1, 1),
            "the variance's term in dx is divided by n - 1": dx - slope / max(group.count - 1, 1),
            "dx lacks the factor rstd": dx / rstd,
        }
        fix = f"Use {self.formula.partition(';')[0]}."
        for name, values in wrong.items():
            yield Mistake(
                Code.GRADIENT, name, fix, partial(giving, dx=values), basic="lacks" in name
            )
        if "gamma" not in tensors:
            return

        batch, first = self.batch(case), np.zeros_like(dy)
        first[0] = dy[0]
        fix = "Sum dy * xhat for dgamma, and dy for dbeta, over all the other axes."
        for name, (weights, values) in {
            "dgamma sums dy * x": (dy, tensors["x"]),
            "the parameter gradients sum dy * gamma": (g, xhat),
            "the parameter gradients are averaged": (dy / batch.count, xhat),
            "the parameter gradients cover only the first sample": (first, xhat),
        }.items():
            sums = {"dgamma": batch.sum(weights * values), "dbeta": batch.sum(weights)}
            yield Mistake(Code.PARAMETER_GRADIENT, name, fix, partial(giving, **sums))

        def stalling() -> Outputs:
            addends = {"dgamma": dy * xhat, "dbeta": dy}
            return right | {n: _running_sum(addends[n], batch) for n in addends if n in right}

        name = "the parameter gradients are running sums in half precision"
        yield Mistake(Code.LOW_PRECISION, name, "Accumulate them in float32.", stalling)


def _running_sum(addends: Array, batch: Reduction) -> Estimate:
    """Another order of the addends stalls at much the same value, so the estimate is loose."""
    half = batch.case.dtype if batch.case.dtype.is_half else BFLOAT16
    rows = np.moveaxis(half.round(addends), batch.positions, range(len(batch.positions)))
    exact = batch.sum(addends)
    stalled = np.add.accumulate(rows.reshape(batch.count, -1))[-1].astype(np.float64)
    stalled = stalled.reshape(exact.shape)
    return Estimate(stalled, (Term("order", 0.1, np.abs(stalled - exact) + half.spacing(stalled)),))
