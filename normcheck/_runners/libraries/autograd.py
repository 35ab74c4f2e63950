"""A backward kernel from a forward torch function, through autograd."""

import inspect
from collections.abc import Collection, Sequence
from inspect import Parameter
from typing import Any

from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries.calling import (
    Kernel,
    Keywords,
    dtype_name,
    import_library,
    require,
)

torch = import_library("torch", "torch")

# The outputs for which a gradient arrives in the built-in backward ops.
BUILT_IN_OUTPUTS = ("y", "residual_out")

# A built-in backward op lacks these keywords of its forward op, since none changes a gradient.
# The forward function may name them all the same, so `_stand_ins` makes up their values.
FORWARD_TENSORS = ("beta", "residual", "running_mean", "running_var")
FORWARD_ATTRIBUTES = {
    "activation": None,
    "activation_args": None,
    "momentum": 0.1,
    "momentum_weighs": "new",
    "running_variance": "unbiased",
}


def backward_of(forward: Kernel, outputs: Sequence[str] = BUILT_IN_OUTPUTS) -> Kernel:
    """The kernel of an op's backward pass, from a differentiable torch kernel of the op.

        layer_norm_backward = backward_of(layer_norm)

    It supports what `forward` does. For batch_norm_backward, `forward` is batch_norm_train.
    For a defined op that has other outputs than y, `outputs` lists the names of them all.
    """
    if isinstance(outputs, str) or not outputs:
        raise NormcheckError("backward_of: `outputs` must be a list of names, such as ['y'].")

    def backward(out: Any, **keywords: Any) -> dict[str, Any]:
        for key, own in (("layout", keywords.get("layout")), ("dtype", dtype_name(keywords["x"]))):
            require(keywords.get(f"output_{key}") in (None, own), f"autograd gives dx in x's {key}")
        return gradients(forward, keywords, out if isinstance(out, dict) else ["dx"], outputs)

    supports = getattr(forward, "supports", {})
    vars(backward).update(
        __signature__=_backward_signature(forward, outputs),
        tensors="torch",
        supports={key: supports[key] for key in supports if key not in FORWARD_ATTRIBUTES}
        | {"in_place": [False]},
    )
    return backward


def gradients(
    forward: Kernel,
    keywords: Keywords,
    wanted: Collection[str],
    outputs: Sequence[str] = BUILT_IN_OUTPUTS,
) -> dict[str, Any]:
    """Run `forward` on the keywords of a backward case, and give each `wanted` gradient.

    Names connect everything: dNAME in `wanted` is the gradient of the input NAME, and dNAME in
    `keywords` is the gradient that arrives for the output NAME.
    """
    offered = {**_stand_ins(keywords), **keywords}
    parameters = inspect.signature(forward).parameters
    takes_all = any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = {name: value for name, value in offered.items() if takes_all or name in parameters}
    leaves = {}
    for gradient in wanted:
        name = gradient.removeprefix("d")
        reason = f"the forward function does not name `{name}`, so there is no {gradient}"
        require(name in arguments, reason)
        leaves[gradient] = arguments[name] = arguments[name].detach().requires_grad_()
    with torch.enable_grad():
        result = forward(**arguments)

    results = result if isinstance(result, dict) else {outputs[0]: result}
    ends = [name for name in {**dict.fromkeys(outputs), **results} if f"d{name}" in keywords]
    if not ends:
        raise NormcheckError("the op has no output y. Give backward_of the names as `outputs`.")
    if not results.keys() >= set(ends):
        raise NormcheckError(f"the forward function must return a dict of {' and '.join(ends)}.")
    for name in ends:
        if not getattr(results[name], "requires_grad", False):
            raise NormcheckError(
                f"autograd cannot follow the forward function from its inputs to {name}. Build "
                f"{name} from torch operations, or wrap the kernel in a torch.autograd.Function."
            )
    found = torch.autograd.grad(
        [results[name] for name in ends],
        list(leaves.values()),
        [keywords[f"d{name}"] for name in ends],
        materialize_grads=True,
    )
    return dict(zip(leaves, found, strict=True))


def _stand_ins(keywords: Keywords) -> dict[str, Any]:
    """Values for the keywords that only the forward op has."""
    x, gamma = keywords["x"], keywords.get("gamma")
    ones = (x if gamma is None else gamma).new_ones(keywords["shape"]["C"])
    tensors = {
        "beta": None if gamma is None else torch.zeros_like(gamma),
        "running_mean": torch.zeros_like(ones),
        "running_var": ones,
    }
    if "dresidual_out" in keywords:
        tensors["residual"] = torch.zeros_like(x)  # x is the sum already
    return FORWARD_ATTRIBUTES | tensors


def _backward_signature(forward: Kernel, outputs: Sequence[str]) -> inspect.Signature:
    """The forward's parameters and the arriving gradients.

    So what the forward function does not name stays unsupported, and a misspelling is still seen.
    """
    parameters = inspect.signature(forward).parameters
    if "out" in parameters and parameters["out"].default is Parameter.empty:
        raise NormcheckError(
            "backward_of needs a function that returns y: remove `out`, or give it a default."
        )
    defaults = {
        name: None if name in (*FORWARD_TENSORS, *FORWARD_ATTRIBUTES) else parameter.default
        for name, parameter in parameters.items()
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }
    defaults |= {f"d{name}": None for name in outputs}
    defaults |= dict.fromkeys(("shape", "out"), Parameter.empty)
    if "running_mean" in defaults:
        defaults["mean"] = None  # or it would be taken for a misspelling of the saved `mean`
    named = [Parameter(name, Parameter.KEYWORD_ONLY, default=d) for name, d in defaults.items()]
    rest = [each for each in parameters.values() if each.kind == Parameter.VAR_KEYWORD]
    return inspect.Signature([*named, *rest])
