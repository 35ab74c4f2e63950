"""Inputs and attributes that several ops share."""

from typing import Final

from normcheck._core.findings import Code
from normcheck._ops.base.op import Attribute, TensorSpec

X = TensorSpec("x")
Y = TensorSpec("y", role="output")
AROUND_ZERO: Final = ("uniform", -1.0, 1.0)
AROUND_ONE: Final = ("uniform", 0.5, 1.5)

EPSILON = Attribute(
    "epsilon",
    "float",
    1e-5,
    "added to the variance, inside the root",
    minimum=0,
    trials=tuple({"epsilon": value} for value in (3e-4, 1e-6, 1e-12, 1e-2)),
)
AXES = Attribute("axes", "axes", None, "the axes that are normalized together")
ACTIVATION = (
    Attribute(
        "activation",
        "choice",
        None,
        "applied last",
        ("relu", "clamp", "leaky_relu", "silu"),
        trials=(
            {"activation": "relu"},
            {"activation": "silu"},
            {"activation": "clamp", "activation_args": [0, 6]},
            {"activation": "clamp", "activation_args": [0.25, 1.5]},
            {"activation": "leaky_relu", "activation_args": [1.5]},
        ),
    ),
    Attribute("activation_args", "floats", None, "[low, high] for clamp, [slope] for leaky_relu"),
)


def gamma(over: str) -> TensorSpec:
    return TensorSpec("gamma", over, "parameter", "gain", True, default_fill=AROUND_ONE)


def beta(over: str, is_variant: bool = False) -> TensorSpec:
    return TensorSpec(
        "beta", over, "parameter", "shift", True, is_variant, default_fill=AROUND_ZERO
    )


def saved_statistics(over: str, centred: bool = True) -> tuple[TensorSpec, ...]:
    """The mean and rstd that a forward pass may save for the backward one."""
    names = ("mean", "rstd") if centred else ("rstd",)
    return tuple(TensorSpec(n, over, "statistic", fault_code=Code.WRONG_STATISTICS) for n in names)
