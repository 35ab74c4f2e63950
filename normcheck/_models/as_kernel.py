"""A torch module as a kernel, with hard cases at its own width and epsilon."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from normcheck._arrays.in_memory import dtype_name
from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._models import modules
from normcheck._models.modules import Snapshot, restored_afterwards, snapshot_of, tensors_among
from normcheck._models.recognition import recognise
from normcheck._ops import get_op
from normcheck._runners.libraries.calling import require
from normcheck._spec.writing import as_yaml, case_keys, presence

_ANY_WIDTH = 768  # for a module that has none of its own
# The module fixes its width, so the other sizes vary: one, a few, and just over a vector's lanes.
_BATCHES = (1, 9, 67)
_LENGTHS = (7, 130)
_INSTEAD = "Give a function that calls it, with op=; or for a whole model, call `check_model`."


class ModuleKernel:
    """Calls the module with a case's parameters, as its own, often ones and zeros, hide faults."""

    tensors = "torch"

    def __init__(self, module: Module) -> None:
        modules.require_plain(module)
        try:
            self._x = x = _example(module, snapshot_of(module))
            self._held = held = snapshot_of(module, [x])
            if held.is_softmin:
                raise NormcheckError("it is a softmax of -x")
            self._form = recognise(module, held, (x,), {})
            layer = self._form.layer("", held, held, [x])
        except NormcheckError as error:
            problem = f"{type(module).__name__} is not one op: {str(error).rstrip('.')}."
            raise NormcheckError(f"{problem} {_INSTEAD}") from None
        self._module, self._case = module, layer.data.case
        self.op, self.device = self._form.op, str(x.device)
        self.reading, self.gives = layer.reading, list(layer.outputs)

    def spec(self, dtypes: Sequence[str]) -> str:
        """Write a spec of hard cases with the module's own width and attributes."""
        case, form = self._case, self._form
        keys = {key: value for key, value in case_keys(case).items() if "dtype" not in key}
        inputs: dict[str, Any] = presence(form.op, case.inputs)
        if form.added_to_gamma:
            inputs["gamma"] = {"uniform": [0.5, 2]}  # from which 1 is subtracted without rounding
        names = dict.fromkeys(parse_dtype(name).name for name in dtypes or [case.dtype.name])
        # One row has no unbiased variance.
        needs_two = case.attrs.get("running_variance") == "unbiased" and len(case.shape) == 2
        matrix = {"dtype": list(names), "N": list(_BATCHES[1:] if needs_two else _BATCHES)}
        if "W" in case.sizes and "W" not in case.attrs.get("axes", ""):
            matrix["W"] = list(_LENGTHS)
        return as_yaml({**keys, "data": "hard", "inputs": inputs, "matrix": matrix})

    def __call__(
        self, beta: Any = None, gamma_offset: float = 0, param_axes: Any = None, **case: Any
    ) -> dict[str, Tensor]:
        # Some ops give these only to a kernel that names them.
        case |= {"beta": beta, "gamma_offset": gamma_offset, "param_axes": param_axes}
        form, x, own = self._form, case["x"], self._held.tensors
        self._require_own(case)
        if form.added_to_gamma:  # the module will add it again
            case["gamma"] = case["gamma"] - form.added_to_gamma
        stand_ins = {
            own[name]: case[key].clone().reshape(own[name].shape)
            for key, name in form.sources.items()
            if isinstance(name, str)
        }
        # The op may see x in groups, which the module knows nothing of.
        viewed = form.shape != self._x.shape
        with restored_afterwards(self._module, stand_ins):
            result = self._module(x.reshape(-1, *self._x.shape[1:]) if viewed else x)
            outputs = form.outputs(snapshot_of(self._module), tensors_among(result))
        return {
            n: y.reshape(x.shape) if viewed and n in form.op.like_x else y
            for n, y in outputs.items()
        }

    def _require_own(self, case: dict[str, Any]) -> None:
        """Decline a case that asks for anything but what this module is set to compute."""
        own, form, x = self._case, self._form, case["x"]
        require(x.is_floating_point(), "the module takes floats")
        require(
            (case["output_dtype"], case["output_layout"]) == (dtype_name(x.dtype), case["layout"]),
            "the module's output is like its x",
        )
        if "axes" in form.attrs:
            axes = tuple(axis - x.ndim for axis in case["axes"] or ())
            same_rank = x.ndim == len(own.shape) or axes[-1:] == (-1,)
            require(axes == form.attrs["axes"] and same_rank, "the module reduces other axes")
        else:
            require(case["layout"] == own.layout.name, f"the module takes {own.layout}")
        for attribute in form.op.attributes:
            name = attribute.name
            value, asked = (each.get(name, attribute.default) for each in (own.attrs, case))
            same = attribute.kind == "axes" or attribute.inert or asked == value
            require(same, f"the module's {name} is {value}")
        slots = form.op.input_slots(own)
        for spec in (spec for spec in form.op.inputs if spec.over != "all"):
            shape = slots[spec.name].physical_shape if spec.name in slots else None
            given = None if case.get(spec.name) is None else tuple(case[spec.name].shape)
            require(given == shape, f"the module has no such {spec.name}")
        sizes = self._held.normalized_sizes
        reduced = math.prod(x.shape[axis] for axis in form.parameter_axes)
        require(not sizes or reduced in (1, math.prod(sizes)), "the module has another width")


def _example(module: Module, held: Snapshot) -> Tensor:
    """Find an x that the module takes: rows or planes of its own width, the likelier ones first."""
    if modules.has_trained_children(module):
        raise NormcheckError("it has layers of its own")
    counts = (held.settings.get(name) for name in ("num_features", "num_channels"))
    sizes = held.normalized_sizes or (next(filter(None, counts), _ANY_WIDTH),)
    rows = [(9, *sizes)]
    planes = [(2, *sizes, *spatial) for spatial in ((3, 5), (5,), (2, 3, 5))]
    on_rows = not held.declared or "axes" in get_op(held.declared).keywords
    shapes = [*(rows + planes if on_rows else planes + rows), (2, 5, *sizes), (2, 3, 5, *sizes)]
    like = next(iter(held.tensors.values()), torch.zeros(()))
    for shape in (shape for shape in shapes if len(shape) != held.rank_without_batch):
        with suppress(Exception), restored_afterwards(module):
            if tensors_among(type(module).forward(module, like.new_ones(shape)))[0].shape == shape:
                return like.new_ones(shape)
    raise NormcheckError("it takes no x of the usual shapes as its only argument")
