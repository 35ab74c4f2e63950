"""Inputs and attributes that several ops share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._ops.base.op import REQUIRED, Attribute, TensorSpec

X = TensorSpec("x")
Y = TensorSpec("y", role="output")
RESIDUAL = TensorSpec("residual")
RESIDUAL_OUT = TensorSpec("residual_out", fault_code=Code.RESIDUAL)

EPSILON = Attribute(
    "epsilon",
    "float",
    1e-5,
    "added to the variance, inside the root",
    minimum=0,
    trials=tuple({"epsilon": value} for value in (3e-4, 1e-6, 1e-12, 1e-2)),
)
AXES = Attribute("axes", "axes", None, "the axes that are normalized together")
GROUPS = Attribute(
    "groups",
    "int",
    REQUIRED,
    "how many groups the channels form",
    minimum=1,
    usual=8,
    trials=tuple({"groups": groups} for groups in (1, 2, 3, 32, 32, 64, 67)),
)
GAMMA_OFFSET = Attribute(
    "gamma_offset", "float", 0.0, "added to gamma: 1 gives 1 + gamma", trials=({"gamma_offset": 1},)
)
VARIANT_GAMMA_OFFSET = replace(GAMMA_OFFSET, is_variant=True)
PARAM_AXES = Attribute(
    "param_axes",
    "letters",
    None,
    "those of gamma and beta, if more than `axes`, as for a gamma for each head",
    is_variant=True,
)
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

_ARGUMENTS = {"clamp": ("low", "high"), "leaky_relu": ("slope",)}
_USUAL_SLOPE = (0.01,)


def gamma(over: str) -> TensorSpec:
    return TensorSpec(
        "gamma", over, "parameter", "gain", optional=True, default_fill=("uniform", 0.5, 1.5)
    )


def beta(over: str, is_variant: bool = False) -> TensorSpec:
    fill: Any = ("uniform", -1.0, 1.0)
    return TensorSpec("beta", over, "parameter", "shift", True, is_variant, default_fill=fill)


def channel_mean(name: str) -> TensorSpec:
    return TensorSpec(name, "C", "parameter", "mean", default_fill=("uniform", -1.0, 1.0))


def channel_variance(name: str) -> TensorSpec:
    return TensorSpec(
        name, "C", "parameter", "variance", non_negative=True, default_fill=("uniform", 0.5, 2.0)
    )


def saved_statistics(over: str, centred: bool = True) -> tuple[TensorSpec, ...]:
    """The mean and rstd that a forward pass may save for the backward one."""
    names = ("mean", "rstd") if centred else ("rstd",)
    return tuple(TensorSpec(n, over, "statistic", fault_code=Code.WRONG_STATISTICS) for n in names)


def activation_arguments(attrs: Mapping[str, Any]) -> tuple[float, ...] | None:
    name, args = attrs["activation"], attrs["activation_args"] or None
    if name == "leaky_relu" and args is None:
        return _USUAL_SLOPE
    wanted = _ARGUMENTS.get(name, ())
    if not wanted:
        # A matrix may cross one list of arguments with activations that take none.
        if name is None and args is not None:
            raise CaseError("activation_args", "there is no activation. Set `activation` too.")
        return None
    if args is None or len(args) != len(wanted):
        key = "activation" if args is None else "activation_args"
        raise CaseError(key, f"{name} needs `activation_args: [{', '.join(wanted)}]`.")
    if name == "clamp" and args[0] > args[1]:
        raise CaseError("activation_args", "low is above high. Write them as [low, high].")
    return tuple(args)


def check_groups(groups: int, channels: int) -> None:
    if channels % groups:
        divisors = [str(n) for n in range(1, min(channels, 64) + 1) if channels % n == 0]
        raise CaseError(
            "groups", f"{groups} groups do not divide C = {channels}. Use {', '.join(divisors)}."
        )
