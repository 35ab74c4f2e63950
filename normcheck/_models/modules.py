"""What a torch layer holds and is given, and how to run it without leaving a trace."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from normcheck._core.errors import NormcheckError, squash
from normcheck._ops import all_ops, find_op

# LayerNorm, Normalize and BN2d, but not a Normal distribution.
_NORM_IN_NAME = re.compile(r"[Nn]orm(?!al(?!i[sz]))|(GRN|LN|LRN|BN|RMS)(\dd)?$")
_TORCH_SPELLINGS = {
    **dict.fromkeys(("softmax", "softmax2d", "softmin", "specialsoftmax"), "softmax"),
    **dict.fromkeys(("logsoftmax", "speciallogsoftmax"), "log_softmax"),
    "normalize": "l2_norm",
    "crossmaplrn2d": "lrn",
}
_BUILT_IN_NORMS = re.compile(r"(log_)?softmax|(layer|rms|group|batch|instance)_norm")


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
    model: Module, stand_ins: Mapping[Tensor, Tensor] | None = None
) -> Iterator[None]:
    """Run the block without gradients, and then put back all that it changed in the model.

    Within it the model has copies of its buffers, and `stand_ins` for some of its tensors. Plain
    attributes are put back too, as a cache may be part buffer and part number.
    """
    tables = [
        (table, dict(table))
        for module in model.modules()
        for table in (vars(module), module._parameters, module._buffers, module._modules)
    ]
    stand_ins = {buffer: buffer.clone() for buffer in model.buffers()} | dict(stand_ins or {})
    # Random numbers may be drawn on any device, also on one that holds no parameter.
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        for table, content in tables:
            table.update({k: stand_ins.get(v, v) for k, v in content.items() if torch.is_tensor(v)})
        with torch.random.fork_rng(devices), torch.no_grad():
            yield
    finally:
        for table, content in tables:
            table.clear()
            table.update(content)


def copied(value: Any, stand_ins: Mapping[Tensor, Tensor] | None = None) -> Any:
    """Clone each tensor in plain lists, tuples and dicts, or else the one that stands in for it."""
    return tree_map_only(
        Tensor,
        lambda tensor: (stand_ins or {}).get(tensor, tensor).detach().clone(),
        value,
        is_leaf=lambda each: type(each) not in (list, tuple, dict),
    )


def tensors_among(values: Any, keywords: Mapping[str, Any] | None = None) -> list[Tensor]:
    """List the tensors among a call's arguments, or among what it returned."""
    values = values if isinstance(values, tuple | list) else [values]
    return [each for each in (*values, *(keywords or {}).values()) if isinstance(each, Tensor)]


def arguments_by_name(operation: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """Return all arguments of one of ATen's operations, in its order and with its defaults."""
    defaults = {each.name: each.default_value for each in operation._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


@dataclass(frozen=True)
class Snapshot:
    """What a layer, or a call of one of torch's functions, has at one moment."""

    kind: str  # the name of the class or the function
    declared: str  # the op that this name, or a base's, stands for; empty if none does
    given: Sequence[Tensor]  # by the call; the first is x
    tensors: Mapping[str, Tensor]  # that it holds
    settings: Mapping[str, Any]  # numbers and shapes, by name
    training: bool
    from_torch: bool = True  # one of torch's norms or a subclass, so its conventions are known
    stock: bool = True  # nothing but torch's own code decides what it computes
    rank_without_batch: int | None = None  # of an x without N, if the layer takes one

    @property
    def epsilon(self) -> float | None:
        held = (value for name, value in self.settings.items() if _is_epsilon(name))
        return next((float(value) for value in held if isinstance(value, int | float)), None)

    @property
    def is_softmin(self) -> bool:
        return self.from_torch and "softmin" in self.kind.lower()

    @property
    def normalized_sizes(self) -> tuple[int, ...]:
        """The sizes of the axes that the layer's parameters span; none if it does not tell."""
        stated = self.settings.get("normalized_shape")
        vectors = [tensor.shape for tensor in self.tensors.values() if tensor.numel() > 1]
        if vectors and not (stated and self.stock):
            return tuple(size for size in vectors[0] if size > 1)
        return (stated,) if isinstance(stated, int) else tuple(stated or ())

    def frozen(self) -> "Snapshot":
        """Copy the tensors, which the layer may go on to change."""
        return replace(self, given=copied(self.given), tensors=copied(self.tensors))


def snapshot_of(module: Module, given: Sequence[Tensor] = ()) -> Snapshot:
    kind, from_torch = type(module), _is_torch_norm(module)
    values = {**module._parameters, **module._buffers, **vars(module)}
    # A parametrization makes a property of a parameter.
    values |= {name: getattr(module, name) for name in getattr(module, "parametrizations", ())}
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
        given,
        *_tensors_and_settings(values),
        training=module.training,
        from_torch=from_torch,
        stock=from_torch and is_from_torch_nn(kind.forward),
        rank_without_batch=getattr(module, "_get_no_batch_dim", lambda: None)(),
    )


def snapshot_of_call(function: Any, args: Sequence[Any], kwargs: Any) -> Snapshot | None:
    """Return the arguments of one of torch's norm functions, or None for any other function."""
    name = getattr(function, "__name__", "").removeprefix("special_")
    # An extension's op may have the name of one of torch's, and other arguments.
    is_built_in = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
    if inspect.isfunction(function) and is_from_torch_nn(function) and declared_op(name):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        kind, values = f"F.{name}", dict(bound.arguments)
    elif is_built_in and _BUILT_IN_NORMS.fullmatch(name):
        operation = getattr(getattr(torch.ops.aten, name), "int" if "max" in name else "default")
        keywords = {"dim" if key == "axis" else key: value for key, value in kwargs.items()}
        kind, values = f"torch.{name}", arguments_by_name(operation, args, keywords)
    else:
        return None
    x = tensors_among([values.pop(key, None) for key in ("input", "self", "out")])[:1]
    training = bool(values.get("training") or values.get("use_input_stats"))
    return Snapshot(kind, declared_op(name), x, *_tensors_and_settings(values), training)


def _tensors_and_settings(values: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, settings = {}, {}
    for name, value in values.items():
        if isinstance(value, Tensor) and _is_epsilon(name) and value.numel() == 1:
            settings[name] = value.item()
        elif isinstance(value, Tensor) and value.is_floating_point():
            tensors[name] = value
        elif isinstance(value, int | float | str | tuple | list):
            settings[name] = value
    return tensors, settings


def _is_epsilon(name: str) -> bool:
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


def _is_torch_norm(module: Module) -> bool:
    bases = filter(is_from_torch_nn, type(module).__mro__)
    return any(declared_op(base.__name__) for base in bases)


def is_norm(module: Module) -> bool:
    """Whether a module is one norm, going by its class, its name and what it holds.

    A block is often named for its norm, so a module that contains one is none itself. A telling
    name counts unless the module has trained layers and no epsilon. Without such a name, it has to
    be small, and hold both an epsilon and a tensor.
    """
    if _is_torch_norm(module):
        return True
    if not _is_users_and_innermost(module):
        return False
    held = snapshot_of(module)
    if any(_NORM_IN_NAME.search(base.__name__) for base in type(module).__mro__):
        return held.epsilon is not None or not has_trained_children(module)
    return is_small(module) and held.epsilon is not None and bool(held.tensors)


def is_small(module: Module) -> bool:
    """Whether it is the user's, and has at most vectors of its own: no matrix, no trained part."""
    are_vectors = (each.numel() == max(each.shape, default=1) for each in module.parameters())
    return not has_trained_children(module) and all(are_vectors) and _is_users_and_innermost(module)


def _is_users_and_innermost(module: Module) -> bool:
    """Whether its class is not one of torch's, and it contains no norm."""
    return not (is_from_torch_nn(type(module)) or any(map(is_norm, list(module.modules())[1:])))


def has_trained_children(module: Module) -> bool:
    return any(True for child in module.children() for _ in child.parameters())
