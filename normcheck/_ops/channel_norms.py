"""The norms of convolutional networks, in which the channels have a role of their own."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Clue, Code, Strength
from normcheck._formula.evaluation import Mistake, Tensors
from normcheck._ops.base.common import (
    ACTIVATION,
    AROUND_ZERO,
    EPSILON,
    X,
    Y,
    beta,
    choice,
    gamma,
    real,
    saved_statistics,
)
from normcheck._ops.base.op import REQUIRED, Attribute, Op, Scales, TensorSpec, WrongOutput

MEAN = TensorSpec("mean", "C", "parameter", "mean", default_fill=AROUND_ZERO)
VARIANCE = TensorSpec(
    "var", "C", "parameter", "variance", non_negative=True, default_fill=("uniform", 0.5, 2.0)
)
GROUPS = Attribute(
    "groups",
    "int",
    REQUIRED,
    "how many groups the channels form",
    minimum=1,
    usual=8,
    trials=(1, 2, 3, 32, 32, 64, 67),
)
_RUNNING = ("new_running_mean", "new_running_var")
_window_number = partial(real, fault_code=Code.WINDOW)


class InstanceNorm(Op):
    name = "instance_norm"
    formula = "y = standardize(x, epsilon) * gamma + beta"
    statistics_over = "NC"
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NC")
    attributes = (EPSILON, *ACTIVATION)
    min_rank = 3
    backward = "instance_norm_backward"


class GroupNorm(Op):
    name = "group_norm"
    formula = "y = standardize(x, epsilon) * gamma + beta"
    statistics_over = "NG"
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NG")
    attributes = (GROUPS, EPSILON, *ACTIVATION)
    min_rank = 2
    backward = "group_norm_backward"


class BatchNorm(Op):
    name = "batch_norm"
    formula = "y = standardize_by(x, mean, var, epsilon) * gamma + beta"
    statistics_over = "C"
    inputs = (X, MEAN, VARIANCE, gamma("C"), beta("C"))
    attributes = (
        EPSILON,
        Attribute("momentum", "float", 0.9, "has no effect at inference", inert=True),
        *ACTIVATION,
    )
    min_rank = 2


class BatchNormTrain(Op):
    name = "batch_norm_train"
    formula = (
        "xhat = standardize(x, epsilon); y = xhat * gamma + beta; "
        "mean = mean_of(xhat); rstd = rstd_of(xhat); var = variance_of(xhat, running_variance); "
        "new_running_mean = moving_average(running_mean, mean, momentum, momentum_weighs); "
        "new_running_var = moving_average(running_var, var, momentum, momentum_weighs)"
    )
    statistics_over = "C"
    inputs = (
        X,
        replace(MEAN, name="running_mean", only_for=("new_running_mean",)),
        replace(VARIANCE, name="running_var", only_for=("new_running_var",)),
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
        real(
            "momentum",
            0.9,
            "a weight in the running statistics",
            trials=(0.25, 0, 1),
            only_for=_RUNNING,
            fault_code=Code.RUNNING_STATISTICS,
        ),
        choice(
            "momentum_weighs",
            ("old", "new"),
            "the running value (ONNX, Paddle, Keras) or the batch's (torch)",
            trials=[{"momentum": 0.1, "momentum_weighs": "new", "running_variance": "unbiased"}],
            only_for=_RUNNING,
        ),
        choice(
            "running_variance",
            ("biased", "unbiased"),
            "divided by n (ONNX, Paddle, Keras) or by n - 1 (torch)",
            only_for=("new_running_var",),
        ),
    )
    min_rank = 2
    quantizable = False
    backward = "batch_norm_backward"

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        changed, momentum = (
            partial(self.with_attrs, case, tensors, arithmetic),
            case.attrs["momentum"],
        )
        mistake = partial(Mistake, Code.RUNNING_STATISTICS)
        follow = "Follow the case's convention, or state yours in the spec with `{}`.".format
        compute = changed(momentum=1 - momentum)
        yield mistake("momentum weighs the other term", follow("momentum_weighs"), compute)
        weight = momentum if case.attrs["momentum_weighs"] == "new" else 1 - momentum
        if weight < 1:
            raised = tensors["running_var"] + case.attrs["epsilon"] * weight / (1 - weight)
            compute = partial(self.evaluate, case, {**tensors, "running_var": raised}, arithmetic)
            fix = "Track the variance itself; add epsilon only under the root."
            yield mistake("the running variance includes epsilon", fix, compute)
        if self.group(case).count > 1:
            other = "unbiased" if case.attrs["running_variance"] == "biased" else "biased"
            name = f"the running variance is the {other} one"
            yield mistake(name, follow("running_variance"), changed(running_variance=other))

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        too_few = attrs["running_variance"] == "unbiased" and math.prod(shape) == shape[1]
        return (2, *shape[1:]) if too_few else shape

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        if attrs["momentum"] > 1:
            raise CaseError("momentum", "a weight lies between 0 and 1.")
        if shape != self.nearest_shape(attrs, shape):
            problem = "one value has no unbiased variance. Use a larger batch."
            raise CaseError("running_variance", problem)
        return super().complete(attrs, shape)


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
        _window_number(
            "alpha", 1e-4, "the weight of the squares, divided by size", trials=[None], usual=0.3
        ),
        _window_number("beta", 0.75, "the exponent", trials=(0.5, 0.6, 1), minimum=None),
        _window_number("bias", 1.0, "added to the weighted squares", trials=(0.5, 2)),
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
