"""The ways in which a layer may be one of the ops, judging by what it holds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from normcheck._core.boxes import Shape
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.layouts import AXES_BY_RANK, parse_layout
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._models.holdings import Holdings
from normcheck._models.state import Tensor
from normcheck._objects.arrays import as_array, dtype_name
from normcheck._objects.cases import case_of, is_needed
from normcheck._ops import all_ops, get_op
from normcheck._ops.base.op import Op

_MOST_AXES = max(AXES_BY_RANK)


@dataclass(frozen=True)
class Form:
    op: Op
    # For each input, the name of a tensor that the layer holds, or its place among the call's.
    sources: Mapping[str, str | int]
    attrs: Mapping[str, Any]
    shape: Shape  # in which the op sees x
    layout: str | None = None
    added_to_gamma: float = 0  # by the layer, where the op has no attribute for that
    then: str = ""  # an activation that follows, and that the op has no attribute for
    unexplained: tuple[str, ...] = ()  # what the layer has, and the op has no place for

    def with_attrs(self, **changed: Any) -> "Form":
        return replace(self, attrs={**self.attrs, **changed})

    def case(self, held: Holdings, given: Sequence[Tensor], y: Tensor, name: str = "") -> CaseData:
        """Raises NormcheckError if the tensors do not fit the op."""
        arrays = {}
        for spec in (spec for spec in self.op.inputs if spec.name in self.sources):
            source = self.sources[spec.name]
            array = as_array(
                given[source] if isinstance(source, int) else held.tensors[source], name
            )
            shape = self._shape_over(spec.over)
            arrays[spec.name] = array.reshape(shape if math.prod(shape) == array.size else -1)
        parameters = [t.name for t in self.op.inputs if t.role == "parameter" and t.name in arrays]
        if self.added_to_gamma or len({arrays[key].dtype for key in parameters}) > 1:
            wide = np.float64 if any(arrays[key].itemsize > 4 for key in parameters) else np.float32
            arrays |= {key: arrays[key].astype(wide) for key in parameters}
        if self.added_to_gamma:
            arrays["gamma"] = arrays["gamma"] + self.added_to_gamma
        keys = {"attrs": self.attrs, "layout": self.layout, "output_dtype": dtype_name(y.dtype)}
        return case_of(self.op, arrays, name, **keys)

    def _shape_over(self, over: str) -> Shape:
        if over == "axes":
            return tuple(self.shape[axis] for axis in self.attrs["axes"])
        return self.shape if over == "all" else (-1,)

    def outputs(self, held: Holdings, returned: Sequence[Tensor]) -> dict[str, Tensor]:
        """What the layer returned, and the tensors that torch's layers update in place."""
        names = (spec.name for spec in self.op.outputs if spec.over == "all")
        alike = (tensor for tensor in returned if tensor.shape == returned[0].shape)
        found = dict(zip(names, alike, strict=False))
        for spec in self.op.inputs:
            if held.from_torch and spec.name in self.sources:
                found |= dict.fromkeys(
                    spec.only_for, held.tensors.get(str(self.sources[spec.name]))
                )
        return found

    def output_arrays(self, held: Holdings, returned: Sequence[Tensor]) -> dict[str, Array]:
        arrays = {}
        for name, tensor in self.outputs(held, returned).items():
            array = as_array(tensor, name)
            fits = name in self.op.like_x and array.size == math.prod(self.shape)
            arrays[name] = array.reshape(self.shape) if fits else array
        return arrays


def forms(held: Holdings, given: Sequence[Tensor]) -> Iterator[Form]:
    """The likeliest first, which for a stock layer is the right one. Some may not fit."""
    bound = filter(None, (_bind(op, held, given) for op in _family(held)))
    for form in sorted(bound, key=lambda form: len(form.unexplained)):
        for view in _views(form, held):
            yield from _variants(view)


def _family(held: Holdings) -> list[Op]:
    """A name is a promise: a class called RMSNorm does not get to be a layer norm."""
    has_statistics = any("mean" in name for name in held.tensors)
    if has_statistics and not held.training:
        names = ["batch_norm"]
    elif held.declared == "batch_norm":
        names = ["batch_norm_train", "batch_norm"]  # a frozen one ignores the mode
    else:
        # T5 and its heirs call their RMS norm a layer norm. They hold a gain, and nothing else.
        loosely = held.declared == "layer_norm" and not held.from_torch and len(held.tensors) == 1
        words = [held.declared or "norm", *["rms_norm"] * loosely]
        names = [name for word in words for name in sorted(all_ops(), key=len) if word in name]
    return [op for op in map(get_op, names) if not op.forward]


def _bind(op: Op, held: Holdings, given: Sequence[Tensor]) -> Form | None:
    x = given[0]
    like_x = (place for place, tensor in enumerate(given) if tensor.shape == x.shape)
    wanted = (spec.name for spec in op.inputs if spec.over == "all")
    sources: dict[str, str | int] = dict(zip(wanted, like_x, strict=False))
    own = [spec.name for spec in op.inputs if spec.over != "all"]
    sources |= {meant: name for name in held.tensors if (meant := meant_name(name, own))}
    # Parameters under names of their own come in the usual order: the gain, then the shift.
    vectors = (name for name, tensor in held.tensors.items() if tensor.numel() > 1)
    unnamed = [name for name in vectors if not meant_name(name, _parameter_names())]
    unfilled = [spec.name for spec in op.inputs if spec.optional and spec.name not in sources]
    sources |= dict(zip(unfilled, unnamed, strict=False))
    if any(is_needed(spec, ()) and spec.name not in sources for spec in op.inputs):
        return None

    numbers = [a.name for a in op.attributes if a.kind in ("int", "float") and not a.inert]
    settings = {key: value for key, value in held.settings.items() if type(value) in (int, float)}
    attrs = {name: settings[key] for key in settings if (name := accepted_name(key, numbers))}
    if held.epsilon is not None and "epsilon" in numbers:
        attrs["epsilon"] = held.epsilon
    if held.from_torch:
        attrs = _torch_conventions(op, attrs, x) | attrs
    unexplained = [
        *(name for name in held.tensors if name not in sources.values()),
        *("a further argument" for place in range(len(given)) if place not in sources.values()),
        *(key for key in settings if "group" in key and "groups" not in attrs),
    ]
    return Form(op, sources, attrs, tuple(x.shape), unexplained=tuple(unexplained))


def _parameter_names() -> set[str]:
    return {spec.name for op in all_ops().values() for spec in op.inputs if spec.over != "all"}


def _torch_conventions(op: Op, attrs: Mapping[str, Any], x: Tensor) -> dict[str, Any]:
    conventions = {
        "epsilon": torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps,
        "momentum_weighs": "new",
        "running_variance": "unbiased",
        "before": attrs.get("size", 0) // 2,
    }
    return {name: value for name, value in conventions.items() if name in op.keywords}


def _views(form: Form, held: Holdings) -> Iterator[Form]:
    """Where in x the channels, or the normalized axes, may lie."""
    shape = form.shape
    if "axes" not in form.op.keywords:
        yield replace(form, shape=(1, *shape)) if len(shape) == held.rank_without_batch else form
        if 2 < len(shape) <= _MOST_AXES:
            yield replace(form, layout=parse_layout("channels_last", len(shape)).name)
        return
    if len(shape) > _MOST_AXES:
        shape = (math.prod(shape[: 1 - _MOST_AXES]), *shape[1 - _MOST_AXES :])
    form, sizes = replace(form, shape=shape), normalized_sizes(held)
    if len(sizes) > 1 and shape[-len(sizes) :] == sizes:
        # Each head may be normalized by itself, under parameters that span all heads.
        whole = form.with_attrs(axes=tuple(range(-len(sizes), 0)))
        yield replace(whole, unexplained=(*form.unexplained, "parameters with several axes"))
        if form.op.name == "layer_norm":
            rows = (math.prod(shape[: -len(sizes)]), math.prod(sizes))
            attrs = {**form.attrs, "groups": math.prod(sizes[:-1])}
            yield replace(form, op=get_op("group_norm"), shape=rows, attrs=attrs)
    for axis in range(-1, -max(len(shape), 2), -1):
        if not sizes or shape[axis] == math.prod(sizes):
            yield form.with_attrs(axes=(axis,))


def normalized_sizes(held: Holdings) -> Shape:
    """The sizes of the axes that the layer's parameters span; empty if it does not tell."""
    stated = held.settings.get("normalized_shape")
    stated = (stated,) if isinstance(stated, int) else stated
    vectors = [tensor.shape for tensor in held.tensors.values() if tensor.numel() > 1]
    if vectors and not (stated and held.stock):
        return tuple(size for size in vectors[0] if size > 1)
    return tuple(stated or ())


def _variants(form: Form) -> Iterator[Form]:
    """Each choice that the op offers, and gamma as it is or as 1 + gamma."""
    open_choices = {
        attribute.name: dict.fromkeys([attribute.default, *attribute.choices])
        for attribute in form.op.attributes
        if attribute.choices and attribute.default is not None and attribute.name not in form.attrs
    }
    for values in itertools.product(*open_choices.values()):
        chosen = form.with_attrs(**dict(zip(open_choices, values, strict=True)))
        yield chosen
        if "gamma" in form.sources and "gamma_offset" in form.op.keywords:
            yield chosen.with_attrs(gamma_offset=1)
        elif "gamma" in form.sources:
            yield replace(chosen, added_to_gamma=1)
