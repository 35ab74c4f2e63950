"""What a layer holds and is called, and what it is given in one call."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from normcheck._core.errors import squash
from normcheck._models.state import Module, Tensor, copied
from normcheck._ops import all_ops, find_op


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        """The first is x."""
        return [v for v in (*self.args, *self.kwargs.values()) if isinstance(v, torch.Tensor)]

    def with_x(self, x: Tensor) -> "Call":
        old = self.tensors[0]
        args = tuple(x if value is old else value for value in self.args)
        return Call(args, {key: x if value is old else value for key, value in self.kwargs.items()})


@dataclass(frozen=True)
class Holdings:
    kind: str  # the name of the class or the function
    declared: str  # the op that this name, or a base's, stands for; empty if none does
    tensors: Mapping[str, Tensor]
    settings: Mapping[str, Any]  # numbers and shapes, by name
    training: bool
    from_torch: bool = True  # one of torch's norms or a subclass, so its conventions are known
    stock: bool = True  # nothing but torch's own code decides what it computes
    rank_without_batch: int | None = None  # if it takes such an x

    @property
    def epsilon(self) -> float | None:
        held = (value for name, value in self.settings.items() if is_epsilon(name))
        return next((float(value) for value in held if isinstance(value, int | float)), None)

    def frozen(self) -> "Holdings":
        """With copies of the tensors, which the layer may go on to change."""
        return replace(self, tensors=copied(dict(self.tensors)))


def is_epsilon(name: str) -> bool:
    return not {"eps", "epsilon"}.isdisjoint(name.lower().split("_"))


def declared_op(name: str) -> str:
    """The plainest op whose name is part of this one: rms_norm for Mamba2RMSNormGated."""
    spelling = squash(name).replace("normalization", "norm")
    ops = (op for op in all_ops() if "norm" in op and squash(op) in spelling)
    whole = find_op(name) if "norm" in spelling else None
    return min(ops, key=len, default=whole.name if whole else "")


def is_torchs(thing: Any) -> bool:
    return str(thing.__module__).startswith("torch.nn.")


def is_torch_norm(module: Module) -> bool:
    return any(is_torchs(base) and declared_op(base.__name__) for base in type(module).__mro__)


def has_trained_children(module: Module) -> bool:
    return any(True for child in module.children() for _ in child.parameters())


def of_module(module: Module) -> Holdings:
    kind = type(module)
    values = {**module._parameters, **module._buffers, **vars(module)}
    # A parametrization makes a property of a parameter.
    values |= {name: getattr(module, name) for name in getattr(module, "parametrizations", ())}
    from_torch = is_torch_norm(module)
    if from_torch and module.training and values.get("track_running_stats") is False:
        values |= {"running_mean": None, "running_var": None}
    if values.get("momentum", 0) is None and values.get("num_batches_tracked") is not None:
        values["momentum"] = 1 / (int(values["num_batches_tracked"]) + 1)
    return Holdings(
        kind.__name__,
        next(filter(None, (declared_op(base.__name__) for base in kind.__mro__)), ""),
        *_sorted(values),
        training=module.training,
        from_torch=from_torch,
        stock=from_torch and is_torchs(kind.forward),
        rank_without_batch=getattr(module, "_get_no_batch_dim", lambda: None)(),
    )


def of_function(function: Callable[..., Any], call: Call) -> tuple[Holdings, Tensor]:
    """A norm of torch.nn.functional, whose arguments are named as its module's attributes; x."""
    bound = inspect.signature(function).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    values, name = dict(bound.arguments), function.__name__
    x = values.pop("input")
    training = bool(values.get("training") or values.get("use_input_stats"))
    return Holdings(f"F.{name}", declared_op(name), *_sorted(values), training), x


def _sorted(values: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, settings = {}, {}
    for name, value in values.items():
        if isinstance(value, torch.Tensor) and is_epsilon(name) and value.numel() == 1:
            settings[name] = value.item()
        elif isinstance(value, torch.Tensor) and value.is_floating_point():
            tensors[name] = value
        elif isinstance(value, int | float | str | tuple | list):
            settings[name] = value
    return tensors, settings
