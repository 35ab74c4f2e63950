"""Inputs and attributes that several ops share."""

from dataclasses import replace
from typing import Any, Final

from normcheck._core.findings import Code
from normcheck._ops.base.op import Attribute, TensorSpec

X = TensorSpec("x")
Y = TensorSpec("y", role="output")
AROUND_ZERO: Final = ("uniform", -1.0, 1.0)
AROUND_ONE: Final = ("uniform", 0.5, 1.5)

EPSILON_TRIALS = (3e-4, 1e-6, 1e-12, 1e-2)


def real(name: str, default: float | None, help: str, **facts: Any) -> Attribute:
    """A float that is not negative, unless the `facts` give it another `minimum`."""
    return Attribute(name, "float", default, help, **{"minimum": 0, **facts})


def choice(name: str, choices: tuple[str, ...], help: str, **facts: Any) -> Attribute:
    """One of several words. The first is the default, and the drawn cases try the others."""
    trials = (*choices[1:], *facts.pop("trials", ()))
    return Attribute(name, "choice", choices[0], help, choices, trials=trials, **facts)


# For a norm. Another op declares its own, with a help that says where it is applied.
EPSILON = real("epsilon", 1e-5, "added to the variance, inside the root", trials=EPSILON_TRIALS)
AXES = Attribute("axes", "axes", None, "the axes that are normalized together")
_ACTIVATIONS = ("relu", "clamp", "leaky_relu", "silu")
_ACTIVATION_TRIALS = (
    "relu",
    "silu",
    {"activation": "clamp", "activation_args": [0, 6]},
    {"activation": "clamp", "activation_args": [0.25, 1.5]},
    {"activation": "leaky_relu", "activation_args": [1.5]},
)
ACTIVATION = (
    Attribute(
        "activation", "choice", None, "applied last", _ACTIVATIONS, trials=_ACTIVATION_TRIALS
    ),
    Attribute("activation_args", "floats", None, "[low, high] for clamp, [slope] for leaky_relu"),
)


def gamma(over: str) -> TensorSpec:
    return TensorSpec("gamma", over, "parameter", "gain", optional=True, default_fill=AROUND_ONE)


def beta(over: str, is_variant: bool = False) -> TensorSpec:
    shift = TensorSpec("beta", over, "parameter", "shift", optional=True, default_fill=AROUND_ZERO)
    return replace(shift, is_variant=is_variant)


def saved_statistics(over: str, centred: bool = True) -> tuple[TensorSpec, ...]:
    """The mean and rstd that a forward pass may save for the backward one."""
    names = ("mean", "rstd") if centred else ("rstd",)
    return tuple(TensorSpec(n, over, "statistic", fault_code=Code.WRONG_STATISTICS) for n in names)
