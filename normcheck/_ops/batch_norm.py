from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.moments import Moments
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.findings import Code
from normcheck._ops.base.common import (
    ACTIVATION,
    EPSILON,
    X,
    beta,
    channel_mean,
    channel_variance,
    gamma,
)
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Attribute, Mistake, Tensors


class PerChannel(Normalization):
    min_rank = 2

    def group(self, case: Case) -> Reduction:
        return Reduction(case, case.layout.axes.replace("C", ""))


class BatchNorm(PerChannel):
    name = "batch_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon) * gamma + beta, with given statistics"
    inputs = (X, channel_mean("mean"), channel_variance("var"), gamma("C"), beta("C"))
    attributes = (
        EPSILON,
        Attribute("momentum", "float", 0.9, "has no effect at inference", inert=True),
        *ACTIVATION,
    )

    def moments(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Moments:
        x, noise = self.operand(case, tensors, arithmetic)
        mean, variance = tensors["mean"], tensors["var"]
        given, kept = case.param_dtype, arithmetic.statistics_type
        converted = given.is_quantized or given.precision > kept.precision
        rounding = kept.roundoff + 2 * arithmetic.unit if converted else 0.0
        flushed = given.smallest_normal if arithmetic.flushes and not given.is_integer else 0.0
        errors = (rounding * np.abs(mean) + flushed, rounding * variance + flushed)
        return Moments(mean, variance, x - mean, *errors, noise)

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return ()

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        x, mean, variance, batch = tensors["x"], tensors["mean"], tensors["var"], self.group(case)
        own_mean = batch.mean(x)
        fix = "Normalize each channel with its given mean and var."
        for name, wrong in {
            "the batch's own statistics replace the given ones": (
                own_mean,
                batch.mean((x - own_mean) ** 2),
            ),
            "mean and var are swapped": (variance, mean),
        }.items():
            changed = {**tensors, "mean": wrong[0], "var": wrong[1]}
            yield Mistake(
                Code.WRONG_STATISTICS, name, fix, partial(self.evaluate, case, changed, arithmetic)
            )
