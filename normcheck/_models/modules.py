"""What a torch layer holds and is given, and how to run it without leaving a trace."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from normcheck._core.errors import NormcheckError, squash
from normcheck._ops import all_ops, find_op

Module: TypeAlias = Any
Tensor: TypeAlias = Any

# LayerNorm, Normalize and BN2d, but not a Normal distribution.
_NORM_IN_NAME = re.compile(r"[Nn]orm(?!al(?!i[sz]))|(GRN|LN|LRN|BN|RMS)(\dd)?$")
_TORCH_SPELLINGS = {
    "softmax": "softmax",
    "softmax2d": "softmax",
    "softmin": "softmax",
    "logsoftmax": "log_softmax",
    "specialsoftmax": "softmax",
    "speciallogsoftmax": "log_softmax",
    "normalize": "l2_norm",
    "crossmaplrn2d": "lrn",
}
# torch's compiled functions have no signature to inspect.
_BUILT_IN_PARAMETERS = {
    "softmax": "input dim",
    "log_softmax": "input dim",
    "layer_norm": "input normalized_shape weight bias eps",
    "rms_norm": "input normalized_shape weight eps",
    "group_norm": "input num_groups weight bias eps",
    "batch_norm": "input weight bias running_mean running_var training momentum eps",
    "instance_norm": "input weight bias running_mean running_var use_input_stats momentum eps",
}


def require_plain(model: Module) -> None:
    """Refuse a model whose layers cannot be watched, or which a run would change for good."""
    for name, module in model.named_modules():
        what = name or "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise NormcheckError(f"{what} is TorchScript. Give the module that it was made from.")
        if hasattr(module, "_orig_mod") or module._compiled_call_impl:
            raise NormcheckError(
                f"{what} is compiled, so it would not run as it does in use. Give the module "
                "that it was compiled from, or check a compiled function with `verify`."
            )
        if any(map(torch.nn.parameter.is_lazy, (*module._parameters.values(), *module.buffers()))):
            raise NormcheckError(f"{what} has no parameters yet. Run the model once first.")


@contextmanager
def restored_afterwards(
    model: Module, tensors: Mapping[str, Tensor] | None = None
) -> Iterator[None]:
    """Run the block without gradients, and then put back all that it changed in the model.

    Within it the model has copies of its buffers, and `tensors` in place of its own of those names.
    Plain attributes are put back too, as a cache may be part buffer and part number.
    """
    modules = list(model.modules())
    tables: list[Any] = [
        table for m in modules for table in (vars(m), m._parameters, m._buffers, m._modules)
    ]
    contents = [dict(table) for table in tables]
    copies = {buffer: buffer.clone() for buffer in model.buffers()}
    # Random numbers may be drawn on any device, also on one that holds no parameter.
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        for buffers in (module._buffers for module in modules):
            buffers.update({name: copies.get(buffer) for name, buffer in buffers.items()})
        for table in tables[:3]:  # the model's own attributes, parameters and buffers
            table.update({name: value for name, value in (tensors or {}).items() if name in table})
        with torch.random.fork_rng(devices), torch.no_grad():
            yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            table.clear()
            table.update(content)


def copied(value: Any) -> Any:
    """Clone a tensor, or each tensor in plain lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        """The arguments that are tensors. The first is x."""
        return [v for v in (*self.args, *self.kwargs.values()) if isinstance(v, torch.Tensor)]

    def with_x(self, x: Tensor) -> "Arguments":
        old = self.tensors[0]
        args = tuple(x if value is old else value for value in self.args)
        return Arguments(
            args, {key: x if value is old else value for key, value in self.kwargs.items()}
        )


@dataclass(frozen=True)
class Snapshot:
    """What a layer, or a call of one of torch's functions, has at one moment."""

    kind: str  # the name of the class or the function
    declared: str  # the op that this name, or a base's, stands for; empty if none does
    tensors: Mapping[str, Tensor]
    settings: Mapping[str, Any]  # numbers and shapes, by name
    training: bool
    from_torch: bool = True  # one of torch's norms or a subclass, so its conventions are known
    stock: bool = True  # nothing but torch's own code decides what it computes
    rank_without_batch: int | None = None  # of an x without N, if the layer takes one

    @property
    def epsilon(self) -> float | None:
        held = (value for name, value in self.settings.items() if is_epsilon(name))
        return next((float(value) for value in held if isinstance(value, int | float)), None)

    def frozen(self) -> "Snapshot":
        """Copy the tensors, which the layer may go on to change."""
        return replace(self, tensors=copied(dict(self.tensors)))


def is_epsilon(name: str) -> bool:
    return not {"eps", "epsilon"}.isdisjoint(name.lower().split("_"))


def declared_op(name: str) -> str:
    """Return the plainest op whose name is part of this one: rms_norm for Mamba2RMSNormGated."""
    spelling = squash(name).replace("normalization", "norm")
    if spelling in _TORCH_SPELLINGS:
        return _TORCH_SPELLINGS[spelling]
    ops = (op for op in all_ops() if "norm" in op and squash(op) in spelling)
    whole = find_op(name) if "norm" in spelling else None
    return min(ops, key=len, default=whole.name if whole else "")


def is_from_torch_nn(thing: Any) -> bool:
    return str(thing.__module__).startswith("torch.nn.")


def is_torch_norm(module: Module) -> bool:
    return any(
        is_from_torch_nn(base) and declared_op(base.__name__) for base in type(module).__mro__
    )


def is_norm(module: Module) -> bool:
    """Whether a module is one norm, going by its class, its name and what it holds.

    A block is often named for its norm, so a module that contains one is none itself. A telling
    name counts unless the module has trained layers and no epsilon. Without such a name, it has to
    be small, and hold both an epsilon and a tensor.
    """
    if is_torch_norm(module):
        return True
    if is_from_torch_nn(type(module)) or _contains_a_norm(module):
        return False
    named = any(_NORM_IN_NAME.search(base.__name__) for base in type(module).__mro__)
    held = snapshot_of(module)
    if named:
        return held.epsilon is not None or not has_trained_children(module)
    return is_small(module) and held.epsilon is not None and bool(held.tensors)


def _contains_a_norm(module: Module) -> bool:
    return any(map(is_norm, list(module.modules())[1:]))


def is_small(module: Module) -> bool:
    """Whether it is the user's, and has at most vectors of its own: no matrix, no trained part."""
    own = list(module.parameters(recurse=False))
    return (
        not is_from_torch_nn(type(module))
        and len(own) == len(list(module.parameters()))
        and all(tensor.numel() == max(tensor.shape, default=1) for tensor in own)
        and not _contains_a_norm(module)
    )


def has_trained_children(module: Module) -> bool:
    return any(True for child in module.children() for _ in child.parameters())


def snapshot_of(module: Module) -> Snapshot:
    kind = type(module)
    values = {**module._parameters, **module._buffers, **vars(module)}
    # A parametrization makes a property of a parameter.
    values |= {name: getattr(module, name) for name in getattr(module, "parametrizations", ())}
    from_torch = is_torch_norm(module)
    if isinstance(module, torch.nn.Softmax2d):
        values["dim"] = -3
    if from_torch and module.training and values.get("track_running_stats") is False:
        values |= {"running_mean": None, "running_var": None}
    if values.get("momentum", 0) is None and values.get("num_batches_tracked") is not None:
        # torch then keeps a plain average over all batches, the coming one included.
        values["momentum"] = 1 / (int(values["num_batches_tracked"]) + 1)
    return Snapshot(
        kind.__name__,
        next(filter(None, (declared_op(base.__name__) for base in kind.__mro__)), ""),
        *_tensors_and_settings(values),
        training=module.training,
        from_torch=from_torch,
        stock=from_torch and is_from_torch_nn(kind.forward),
        rank_without_batch=getattr(module, "_get_no_batch_dim", lambda: None)(),
    )


def snapshot_of_function(function: Any, call: Arguments) -> tuple[Snapshot, Tensor] | None:
    """Return the arguments of one of torch's norm functions, and its x. None for any other."""
    name = getattr(function, "__name__", "").removeprefix("special_")
    if inspect.isfunction(function) and is_from_torch_nn(function) and declared_op(name):
        bound = inspect.signature(function).bind(*call.args, **call.kwargs)
        bound.apply_defaults()
        kind, values = f"F.{name}", dict(bound.arguments)
    elif name in _BUILT_IN_PARAMETERS and not inspect.isfunction(function) and _is_torchs(function):
        kind = f"torch.{name}"
        values = {} if name == "rms_norm" else {"eps": 1e-5}
        values |= dict(zip(_BUILT_IN_PARAMETERS[name].split(), call.args, strict=False))
        values |= {"dim" if key == "axis" else key: value for key, value in call.kwargs.items()}
    else:
        return None
    x = values.pop("input")
    values.pop("out", None)
    training = bool(values.get("training") or values.get("use_input_stats"))
    return Snapshot(kind, declared_op(name), *_tensors_and_settings(values), training), x


def _is_torchs(function: Any) -> bool:
    """Tell torch's own built-in from an extension's op of that name, whose arguments differ."""
    return inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)


def _tensors_and_settings(values: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, settings = {}, {}
    for name, value in values.items():
        if isinstance(value, torch.Tensor) and is_epsilon(name) and value.numel() == 1:
            settings[name] = value.item()
        elif isinstance(value, torch.Tensor) and value.is_floating_point():
            tensors[name] = value
        elif isinstance(value, int | float | str | tuple | list):
            settings[name] = value
    return tensors, settings
