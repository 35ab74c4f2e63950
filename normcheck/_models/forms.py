"""The ways in which a torch layer may be one of the ops, judging by what it holds.

A form says which op, which of the layer's tensors is which input, and where in x the normalized
axes lie. One of torch's own layers has one right form. For a hand-written class, `recognition`
tries them all.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from normcheck._arrays.in_memory import as_array, dtype_name
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import parse_layout
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._models.layers import MOST_AXES, Layer, Reading
from normcheck._models.modules import Snapshot
from normcheck._ops import all_ops, get_op
from normcheck._ops.base.op import Op
from normcheck._spec.given_arrays import is_needed

_ALONG_DIM = ("softmax", "log_softmax", "l2_norm")  # in torch, these take their axes as `dim`


@dataclass(frozen=True, kw_only=True)
class LayerForm(Reading):
    """A reading of a torch layer, which also says where the op's inputs are."""

    # For each input, the name of a tensor that the layer holds, or its place among those given.
    sources: Mapping[str, str | int]
    added_to_gamma: float = 0  # by the layer, where the op has no attribute for that
    then: Module | None = None  # an activation that follows, and that the op has no attribute for
    unexplained: tuple[str, ...] = ()  # what the layer has, and the op has no place for

    def layer(
        self, name: str, before: Snapshot, after: Snapshot, returned: Sequence[Tensor]
    ) -> Layer:
        """Make a case of one call. Raises NormcheckError if the tensors do not fit the op."""
        if self.then:
            raise NormcheckError(f"it is {self.op.name} and then {self.then}, which no op is")
        inputs = {
            key: as_array(before.given[at] if isinstance(at, int) else before.tensors[at], key)
            for key, at in self.sources.items()
        }
        if before.is_softmin:
            inputs["x"] = -inputs["x"]
        if self.added_to_gamma:
            wide = np.float64 if inputs["gamma"].itemsize > 4 else np.float32
            inputs["gamma"] = np.add(inputs["gamma"].astype(wide), self.added_to_gamma)
        data = self.case(name, inputs, dtype_name((returned or before.given)[0].dtype))
        outputs = {
            key: self.shaped(as_array(tensor, key), "all" if key in self.op.like_x else "")
            for key, tensor in self.outputs(after, returned).items()
        }
        words = "" if before.stock else self._in_words(data.case.attrs)
        return Layer(before.kind, data, outputs, words)

    def outputs(self, after: Snapshot, returned: Sequence[Tensor]) -> dict[str, Tensor]:
        """Name what the layer returned, and the tensors that torch's layers update in place."""
        names = (spec.name for spec in self.op.outputs if spec.over == "all")
        alike = (tensor for tensor in returned if tensor.shape == returned[0].shape)
        found = dict(zip(names, alike, strict=False))
        for spec in self.op.inputs:
            if after.from_torch and (source := str(self.sources.get(spec.name))) in after.tensors:
                found |= dict.fromkeys(spec.only_for, after.tensors[source])
        return found

    def _in_words(self, attrs: Mapping[str, Any]) -> str:
        axes = self.attrs.get("axes", (-1,))
        parts = [
            self.op.name,
            "" if axes == (-1,) else f"axes {list(axes)}",
            f"{self.shape[1]} groups" if "param_axes" in self.attrs else "",
            self.layout,
            f"epsilon {attrs['epsilon']:g}" if "epsilon" in attrs else "",
            "1 + gamma" if self.added_to_gamma or attrs.get("gamma_offset") else "",
            attrs.get("activation"),
        ]
        return ", ".join(filter(None, parts))


def forms(held: Snapshot) -> Iterator[LayerForm]:
    """Give the likeliest form first, which for a stock layer is the right one. Some may not fit."""
    bound = filter(None, (_bind(op, held) for op in _family(held)))
    for form in sorted(bound, key=lambda form: len(form.unexplained)):
        views = _axis_views if "axes" in form.op.keywords else _channel_views
        for view in views(form, held):
            yield from _variants(view)


def _family(held: Snapshot) -> list[Op]:
    """List the ops that the layer's name admits: a class called RMSNorm is never a layer norm."""
    if any("mean" in name for name in held.tensors) and not held.training:
        names = ["batch_norm"]
    elif held.declared == "batch_norm":
        names = ["batch_norm_train", "batch_norm"]  # a frozen one ignores the mode
    elif held.from_torch and "norm" not in held.declared:
        names = [held.declared]
    else:
        # T5 and its heirs call their RMS norm a layer norm. They hold a gain, and nothing else.
        loosely = held.declared == "layer_norm" and not held.from_torch and len(held.tensors) == 1
        words = [held.declared or "norm", *(["rms_norm"] if loosely else [])]
        names = [name for word in words for name in sorted(all_ops(), key=len) if word in name]
    return [op for op in map(get_op, names) if not op.forward]


def _bind(op: Op, held: Snapshot) -> LayerForm | None:
    """Match the layer's tensors and numbers to the op's inputs and attributes, if they suffice."""
    shape = held.given[0].shape
    like_x = (place for place, tensor in enumerate(held.given) if tensor.shape == shape)
    wanted = (spec.name for spec in op.inputs if spec.over == "all")
    sources: dict[str, str | int] = dict(zip(wanted, like_x, strict=False))
    sources |= {meant: name for name in held.tensors if (meant := meant_name(name, _held_by(op)))}
    # Parameters under names of their own come in the usual order: the gain, then the shift.
    known = {name for each in all_ops().values() for name in _held_by(each)}
    unnamed = [n for n, t in held.tensors.items() if t.numel() > 1 and not meant_name(n, known)]
    unfilled = [spec.name for spec in op.inputs if spec.optional and spec.name not in sources]
    sources |= dict(zip(unfilled, unnamed, strict=False))
    if any(is_needed(spec, ()) and spec.name not in sources for spec in op.inputs):
        return None
    attrs = _attributes(op, held)
    unexplained = (
        *(name for name in held.tensors if name not in sources.values()),
        *("a further argument" for at in range(len(held.given)) if at not in sources.values()),
        *(key for key in _group_settings(held) if "groups" not in attrs),
    )
    return LayerForm(op, attrs, tuple(shape), sources=sources, unexplained=unexplained)


def _held_by(op: Op) -> list[str]:
    """List the inputs of an op that a layer would hold, as they do not come with each call."""
    return [spec.name for spec in op.inputs if spec.over != "all"]


def _attributes(op: Op, held: Snapshot) -> dict[str, Any]:
    """Return the op's numbers that the layer holds, and those that torch fixes for its own."""
    conventions = {
        "epsilon": _default_rms_epsilon(held.given[0].dtype) if op.name == "rms_norm" else 0,
        "momentum_weighs": "new",
        "running_variance": "unbiased",
        "before": held.settings.get("size", 0) // 2 if op.name == "lrn" else 0,
    }
    attrs = {k: v for k, v in conventions.items() if held.from_torch and k in op.keywords}
    numbers = [a.name for a in op.attributes if a.kind in ("int", "float") and not a.inert]
    settings = {key: value for key, value in held.settings.items() if type(value) in (int, float)}
    attrs |= {name: settings[key] for key in settings if (name := accepted_name(key, numbers))}
    if held.epsilon is not None and "epsilon" in numbers:
        attrs["epsilon"] = held.epsilon
    return attrs


@cache
def _default_rms_epsilon(dtype: torch.dtype) -> float:
    """For a half type, older versions of torch take its own epsilon, and newer ones float32's."""
    own, wide = torch.finfo(dtype).eps, torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    # This x gives about 1 under float32's epsilon, and at most 0.13 under a half type's.
    y = torch.nn.functional.rms_norm(torch.full((1,), 2.0**-8, dtype=dtype, device="cpu"), (1,))
    return float(wide if y > 0.5 else own)


def _group_settings(held: Snapshot) -> dict[str, int]:
    """Return the settings that may be a number of groups, or their size."""
    return {k: v for k, v in held.settings.items() if "group" in k and type(v) is int and v > 0}


def _channel_views(form: LayerForm, held: Snapshot) -> Iterator[LayerForm]:
    """Give a form for each place in x where the channels may lie."""
    shape = (1, *form.shape) if len(form.shape) == held.rank_without_batch else form.shape
    if len(shape) > MOST_AXES:
        shape = (*shape[:2], math.prod(shape[2:]))
    yield replace(form, shape=shape)
    if 2 < len(form.shape) <= MOST_AXES:
        yield replace(form, layout=parse_layout("channels_last", len(form.shape)).name)


def _axis_views(form: LayerForm, held: Snapshot) -> Iterator[LayerForm]:
    """Give a form for each place in x where the normalized axes may lie."""
    shape, sizes = form.shape, held.normalized_sizes
    if held.stock:
        yield form.over_axes(_stock_axes(held, len(shape)))
        return
    if len(sizes) > 1 and shape[-len(sizes) :] == sizes:
        whole = form.over_axes(range(-len(sizes), 0))
        yield replace(whole, unexplained=(*form.unexplained, "parameters with several axes"))
        # Each head may be normalized by itself, under parameters that span all heads.
        yield from _in_groups(form, math.prod(sizes), math.prod(sizes[:-1]))
    for axis in range(-1, -max(len(shape), 2), -1):
        if not sizes or shape[axis] == math.prod(sizes):
            yield form.over_axes([axis])
    for key, number in _group_settings(held).items():
        explained = replace(form, unexplained=tuple(set(form.unexplained) - {key}))
        if shape[-1] % number == 0:
            for groups in dict.fromkeys([number, shape[-1] // number]):
                yield from _in_groups(explained, shape[-1], groups)


def _stock_axes(held: Snapshot, rank: int) -> Sequence[int]:
    if held.declared not in _ALONG_DIM:
        return range(-len(held.normalized_sizes), 0)
    # Without a `dim`, F.normalize takes all axes, and a softmax chooses one by x's rank.
    implicit = () if held.declared == "l2_norm" else 0 if rank in (0, 1, 3) else 1
    dim = held.settings.get("dim", implicit)
    return [dim] if isinstance(dim, int) else dim or range(rank)


def _in_groups(form: LayerForm, width: int, groups: int) -> Iterator[LayerForm]:
    """See each row of this width as groups, with statistics for each and parameters for all."""
    rows = math.prod(form.shape) // width
    if groups == 1:
        yield replace(form, shape=(rows, width)).with_attrs(axes=(-1,))
    elif groups < width and "param_axes" in form.op.keywords:
        grouped = replace(form, shape=(rows, groups, width // groups))
        yield grouped.with_attrs(axes=(-1,), param_axes="CW")


def _variants(form: LayerForm) -> Iterator[LayerForm]:
    """Give a form for each choice that the op offers, with gamma as it is and as 1 + gamma."""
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
