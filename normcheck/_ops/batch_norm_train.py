import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Estimate, Term
from normcheck._bounds.normalized import Normalized
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._ops.base.common import EPSILON, X, Y, beta, channel_mean, channel_variance, gamma
from normcheck._ops.base.op import Attribute, Mistake, Outputs, Tensors, TensorSpec
from normcheck._ops.base.saved import saved_estimates, saved_statistics
from normcheck._ops.batch_norm import PerChannel

_RUNNING = ("new_running_mean", "new_running_var")


class BatchNormTrain(PerChannel):
    name = "batch_norm_train"
    formula = (
        "batch_norm with the batch's own statistics; "
        "new_running = momentum * running + (1 - momentum) * statistic"
    )
    inputs = (
        X,
        replace(channel_mean("running_mean"), only_for=("new_running_mean",)),
        replace(channel_variance("running_var"), only_for=("new_running_var",)),
        gamma("C"),
        beta("C"),
    )
    outputs = (
        Y,
        *saved_statistics("C"),
        TensorSpec("new_running_mean", "C", "parameter", fault_code=Code.RUNNING_STATISTICS),
        TensorSpec("new_running_var", "C", "parameter", fault_code=Code.RUNNING_STATISTICS),
    )
    attributes = (
        EPSILON,
        Attribute(
            "momentum",
            "float",
            0.9,
            "a weight in the running statistics",
            minimum=0,
            only_for=_RUNNING,
            trials=({"momentum": 0.25}, {"momentum": 0}, {"momentum": 1}),
            fault_code=Code.RUNNING_STATISTICS,
        ),
        Attribute(
            "momentum_weighs",
            "choice",
            "old",
            "the running value (ONNX, Paddle, Keras) or the batch's (torch)",
            ("old", "new"),
            only_for=_RUNNING,
            trials=(
                {"momentum_weighs": "new"},
                {"momentum": 0.1, "momentum_weighs": "new", "running_variance": "unbiased"},
            ),
        ),
        Attribute(
            "running_variance",
            "choice",
            "biased",
            "divided by n (ONNX, Paddle, Keras) or by n - 1 (torch)",
            ("biased", "unbiased"),
            only_for=("new_running_var",),
            trials=({"running_variance": "unbiased"},),
        ),
    )
    quantizable = False

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        moments, rstd, count = normalized.moments, normalized.rstd, self.group(case).count
        saved = saved_estimates(normalized, self.group(case))
        variance_error = moments.variance_error + arithmetic.statistics_unit * moments.variance
        variance = Estimate(moments.variance, (Term("variance", variance_error),), rstd**-2)
        if case.attrs["running_variance"] == "unbiased":
            variance = variance.mapped(variance.value * count / (count - 1), count / (count - 1))
        return {
            **super().finish(case, tensors, normalized, arithmetic),
            **saved,
            "new_running_mean": _update(tensors["running_mean"], saved["mean"], case, arithmetic),
            "new_running_var": _update(tensors["running_var"], variance, case, arithmetic),
        }

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        changed = partial(self.with_attrs, case, tensors, arithmetic)
        fix = "Follow the case's convention, or state yours in the spec with `{}`."
        yield Mistake(
            Code.RUNNING_STATISTICS,
            "momentum weighs the other term",
            fix.format("momentum_weighs"),
            changed(momentum=1 - case.attrs["momentum"]),
        )
        weight = _batch_weight(case)
        if weight < 1:
            raised = tensors["running_var"] + case.attrs["epsilon"] * weight / (1 - weight)
            yield Mistake(
                Code.RUNNING_STATISTICS,
                "the running variance includes epsilon",
                "Track the variance itself; add epsilon only under the root.",
                partial(self.evaluate, case, {**tensors, "running_var": raised}, arithmetic),
            )
        if self.group(case).count > 1:
            other = "unbiased" if case.attrs["running_variance"] == "biased" else "biased"
            yield Mistake(
                Code.RUNNING_STATISTICS,
                f"the running variance is the {other} one",
                fix.format("running_variance"),
                changed(running_variance=other),
            )

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        too_few = attrs["running_variance"] == "unbiased" and math.prod(shape) == shape[1]
        return (2, *shape[1:]) if too_few else shape

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        if attrs["momentum"] > 1:
            raise CaseError("momentum", "a weight lies between 0 and 1.")
        if shape != self.nearest_shape(attrs, shape):
            raise CaseError(
                "running_variance", "one value has no unbiased variance. Use a larger batch."
            )
        return super().complete(attrs, shape)


def _batch_weight(case: Case) -> float:
    momentum: float = case.attrs["momentum"]
    return momentum if case.attrs["momentum_weighs"] == "new" else 1 - momentum


def _update(old: Array, new: Estimate, case: Case, arithmetic: Arithmetic) -> Estimate:
    weight = _batch_weight(case)
    kept, added = (1 - weight) * old, weight * new.value
    parts: Amount = np.abs(kept) + np.abs(added)
    in_half = case.param_dtype.is_half and not arithmetic.model.one_rounding
    storage = arithmetic.store_unit(case.param_dtype) if in_half else 0.0
    roundings = 5 + arithmetic.division_excess
    terms = (
        *new.mapped(added, weight).terms,
        # 1 - momentum inherits momentum's absolute error, so the weights do not scale this.
        Term("update", arithmetic.growth(roundings), np.abs(old) + np.abs(new.value)),
        Term("update in the storage type", storage, parts, unbiased=True),
    )
    magnitude = np.maximum(parts, weight * new.magnitude)
    return Estimate(kept + added, terms, magnitude, judged=np.isfinite(new.value))
