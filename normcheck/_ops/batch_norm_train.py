import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Tensors
from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import (
    EPSILON,
    X,
    Y,
    beta,
    channel_mean,
    channel_variance,
    gamma,
    saved_statistics,
)
from normcheck._ops.base.formula import PER_CHANNEL, FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec

_RUNNING = ("new_running_mean", "new_running_var")


class BatchNormTrain(FormulaOp):
    name = "batch_norm_train"
    formula = (
        "xhat = standardize(x, epsilon); y = xhat * gamma + beta; "
        "mean = mean_of(xhat); rstd = rstd_of(xhat); var = variance_of(xhat, running_variance); "
        "new_running_mean = moving_average(running_mean, mean, momentum, momentum_weighs); "
        "new_running_var = moving_average(running_var, var, momentum, momentum_weighs)"
    )
    grouping = PER_CHANNEL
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
    min_rank = 2
    quantizable = False

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        changed = partial(self.with_attrs, case, tensors, arithmetic)
        fix = "Follow the case's convention, or state yours in the spec with `{}`."
        yield Mistake(
            Code.RUNNING_STATISTICS,
            "momentum weighs the other term",
            fix.format("momentum_weighs"),
            changed(momentum=1 - case.attrs["momentum"]),
        )
        momentum = case.attrs["momentum"]
        weight = momentum if case.attrs["momentum_weighs"] == "new" else 1 - momentum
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
        yield from super().mistakes(case, tensors, arithmetic)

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


BACKWARD = backward(BatchNormTrain, name="batch_norm_backward")
