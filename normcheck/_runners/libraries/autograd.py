"""A backward kernel from a forward torch function, through autograd."""

import inspect
from inspect import Parameter
from typing import Any

from normcheck._core.errors import NormcheckError
from normcheck._ops import all_ops, get_op
from normcheck._runners.libraries.calling import Kernel, Keywords, dtype_name, require
from normcheck._runners.libraries.loading import import_library

torch = import_library("torch", "torch")

# What a forward function may name and a backward op lacks. None of these changes a gradient.
FORWARD_ATTRIBUTES = {
    "activation": None,
    "activation_args": None,
    "momentum": 0.1,
    "momentum_weighs": "new",
    "running_variance": "unbiased",
}
FORWARD_ONLY = {
    name
    for op in all_ops().values()
    if op.forward
    for name in get_op(op.forward).keywords - op.keywords
}


def backward_of(forward: Kernel) -> Kernel:
    """The kernel of an op's backward pass, from a differentiable torch kernel of the op.

        layer_norm_backward = backward_of(layer_norm)

    It supports what `forward` does. For batch_norm_backward, `forward` is batch_norm_train.
    """
    parameters = _backward_parameters(forward)

    def backward(out: Keywords, **keywords: Any) -> dict[str, Any]:
        require(
            keywords.get("output_layout") in (None, keywords.get("layout")),
            "autograd gives dx in x's layout",
        )
        require(
            keywords.get("output_dtype") in (None, dtype_name(keywords["x"])),
            "autograd gives dx in x's dtype",
        )
        require(
            "dbeta" not in out or _takes(forward, "beta"),
            "the forward function does not name `beta`, so there is no dbeta",
        )
        return gradients(forward, keywords)

    supports = getattr(forward, "supports", {})
    vars(backward).update(
        __signature__=inspect.Signature(parameters),
        tensors="torch",
        supports={key: supports[key] for key in supports if key not in FORWARD_ONLY}
        | {"in_place": [False]},
    )
    return backward


def gradients(forward: Kernel, keywords: Keywords) -> dict[str, Any]:
    """dx, and with gamma also dgamma and dbeta, as far as `forward` takes those."""
    x, gamma = keywords["x"], keywords.get("gamma")
    leaves = {"x": x, "gamma": gamma, "beta": None if gamma is None else torch.zeros_like(gamma)}
    if (stream := keywords.get("dresidual_out")) is not None:
        leaves["residual"] = torch.zeros_like(x)  # x is the sum already
    leaves = {
        name: tensor.detach().requires_grad_()
        for name, tensor in leaves.items()
        if tensor is not None and _takes(forward, name)
    }
    offered = {**keywords, **FORWARD_ATTRIBUTES, **_running_statistics(keywords), "beta": None}
    arguments = {name: value for name, value in (offered | leaves).items() if _takes(forward, name)}
    with torch.enable_grad():
        result = forward(**arguments)
    y = result["y"] if isinstance(result, dict) else result
    if not getattr(y, "requires_grad", False):
        raise NormcheckError(
            "autograd cannot follow the forward function from x to y. Build y from torch "
            "operations, or wrap the kernel in a torch.autograd.Function."
        )
    ends, given = [y], [keywords["dy"]]
    if stream is not None:
        if not (isinstance(result, dict) and "residual_out" in result):
            raise NormcheckError("the forward function must return a dict of y and residual_out.")
        ends, given = [y, result["residual_out"]], [*given, stream]
    found = torch.autograd.grad(ends, list(leaves.values()), given, materialize_grads=True)
    return {f"d{name}": gradient for name, gradient in zip(leaves, found, strict=True)}


def _running_statistics(keywords: Keywords) -> dict[str, Any]:
    x, gamma = keywords["x"], keywords.get("gamma")
    ones = (x if gamma is None else gamma).new_ones(keywords["shape"]["C"])
    return {"running_mean": torch.zeros_like(ones), "running_var": ones}


def _takes(function: Kernel, name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def _backward_parameters(forward: Kernel) -> list[Parameter]:
    """The forward's own, so that what it does not name stays unsupported and a slip is seen."""
    parameters = dict(inspect.signature(forward).parameters)
    if "out" in parameters and parameters["out"].default is Parameter.empty:
        raise NormcheckError(
            "backward_of needs a function that returns y: remove `out`, or give it a default."
        )
    own = {name: Parameter(name, Parameter.KEYWORD_ONLY) for name in ("dy", "shape", "out")}
    if "residual" in parameters:  # the same function may serve the norm without the add
        own["dresidual_out"] = Parameter("dresidual_out", Parameter.KEYWORD_ONLY, default=None)
    named = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        if name not in FORWARD_ONLY | own.keys()
        and parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    ]
    rest = [
        parameter for parameter in parameters.values() if parameter.kind == Parameter.VAR_KEYWORD
    ]
    return [*named, *own.values(), *rest]
