"""Running a module without leaving a trace in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch

from normcheck._core.errors import NormcheckError

Module: TypeAlias = Any
Tensor: TypeAlias = Any


def require_plain(model: Module) -> None:
    """Refuse a model whose layers cannot be watched, or which a run would change for good."""
    for name, module in model.named_modules():
        what = name or "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise NormcheckError(f"{what} is TorchScript. Give the module that it was made from.")
        if hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None):
            raise NormcheckError(
                f"{what} is compiled, so it would not run as it does in use. Give the module "
                "that it was compiled from, or check a compiled function with `verify`."
            )
        if any(map(torch.nn.parameter.is_lazy, (*module._parameters.values(), *module.buffers()))):
            raise NormcheckError(f"{what} has no parameters yet. Run the model once first.")


@contextmanager
def borrowed(model: Module, tensors: Mapping[str, Tensor] | None = None) -> Iterator[None]:
    """Within the block the model has copies of its buffers, and `tensors` under their names.

    Attributes are put back too, as a cache may be part buffer and part number.
    """
    modules = list(model.modules())
    tables: list[Any] = [
        t for m in modules for t in (vars(m), m._parameters, m._buffers, m._modules)
    ]
    contents = [dict(table) for table in tables]
    copies = {buffer: buffer.clone() for buffer in model.buffers()}
    devices = {tensor.device.index for tensor in model.parameters() if tensor.is_cuda}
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
    """With each tensor cloned, also in plain lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
