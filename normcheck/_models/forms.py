"""The ways in which a layer may be one of the ops, judging by what it holds.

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

from normcheck._arrays.in_memory import as_array, dtype_name
from normcheck._core.boxes import Shape
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.layouts import AXES_BY_RANK, parse_layout
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._models.layers import within_rank_limit
from normcheck._models.modules import Snapshot, Tensor
from normcheck._ops import all_ops, get_op
from normcheck._ops.base.op import Op
from normcheck._spec.given_arrays import case_of, is_needed

_MOST_AXES = max(AXES_BY_RANK)
_ALONG_DIM = ("softmax", "log_softmax", "l2_norm")  # in torch, these take their axes as `dim`


@dataclass(frozen=True)
class LayerForm:
    """One way to read a layer as an op."""

    op: Op
    # For each input, the name of a tensor that the layer holds, or its place among the call's.
    sources: Mapping[str, str | int]
    attrs: Mapping[str, Any]
    shape: Shape  # in which the op sees x
    layout: str | None = None
    added_to_gamma: float = 0  # by the layer, where the op has no attribute for that
    negates_x: bool = False  # as a softmin does
    then: str = ""  # an activation that follows, and that the op has no attribute for
    unexplained: tuple[str, ...] = ()  # what the layer has, and the op has no place for

    def with_attrs(self, **changed: Any) -> "LayerForm":
        return replace(self, attrs={**self.attrs, **changed})

    def in_words(self, attrs: Mapping[str, Any]) -> str:
        """Say in words what a hand-written class was taken to compute."""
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

    def case(self, held: Snapshot, given: Sequence[Tensor], y: Tensor, name: str = "") -> CaseData:
        """Make the case of one call. Raises NormcheckError if the tensors do not fit the op."""
        arrays = {}
        for spec in (spec for spec in self.op.inputs if spec.name in self.sources):
            source = self.sources[spec.name]
            array = as_array(
                given[source] if isinstance(source, int) else held.tensors[source], name
            )
            shape = self._shape_over(spec.over)
            arrays[spec.name] = array.reshape(shape if math.prod(shape) == array.size else -1)
        if self.negates_x:
            arrays["x"] = -arrays["x"]
        parameters = [t.name for t in self.op.inputs if t.role == "parameter" and t.name in arrays]
        if self.added_to_gamma or len({arrays[key].dtype for key in parameters}) > 1:
            wide = np.float64 if any(arrays[key].itemsize > 4 for key in parameters) else np.float32
            arrays |= {key: arrays[key].astype(wide) for key in parameters}
        if self.added_to_gamma:
            arrays["gamma"] = arrays["gamma"] + self.added_to_gamma
        keys = {"attrs": self.attrs, "layout": self.layout, "output_dtype": dtype_name(y.dtype)}
        # A gate or a residual may have another type than x. A case can state a wider one. A
        # narrower one, such as Mamba 2's half gate beside its float32 x, widens without loss.
        x, wider = arrays["x"], {}
        for key in (t.name for t in self.op.inputs if t.over == "all" and t.name in arrays):
            if arrays[key].itemsize > x.itemsize:
                wider[key] = arrays[key].dtype.name
            elif arrays[key].itemsize < x.itemsize:
                arrays[key] = arrays[key].astype(x.dtype)
        return case_of(self.op, arrays, name, dtypes=wider or None, **keys)

    def _shape_over(self, over: str) -> Shape:
        if over == "axes":
            axes = (-2, -1) if "param_axes" in self.attrs else self.attrs["axes"]
            return tuple(self.shape[axis] for axis in axes)
        return self.shape if over == "all" else (-1,)

    def outputs(self, held: Snapshot, returned: Sequence[Tensor]) -> dict[str, Tensor]:
        """Name what the layer returned, and the tensors that torch's layers update in place."""
        names = (spec.name for spec in self.op.outputs if spec.over == "all")
        alike = (tensor for tensor in returned if tensor.shape == returned[0].shape)
        found = dict(zip(names, alike, strict=False))
        for spec in self.op.inputs:
            if held.from_torch and spec.name in self.sources:
                found |= dict.fromkeys(
                    spec.only_for, held.tensors.get(str(self.sources[spec.name]))
                )
        return found

    def output_arrays(self, held: Snapshot, returned: Sequence[Tensor]) -> dict[str, Array]:
        arrays = {}
        for name, tensor in self.outputs(held, returned).items():
            array = as_array(tensor, name)
            fits = name in self.op.like_x and array.size == math.prod(self.shape)
            arrays[name] = array.reshape(self.shape) if fits else array
        return arrays


def forms(held: Snapshot, given: Sequence[Tensor]) -> Iterator[LayerForm]:
    """Give the likeliest form first, which for a stock layer is the right one. Some may not fit."""
    bound = filter(None, (_bind(op, held, given) for op in _family(held)))
    for form in sorted(bound, key=lambda form: len(form.unexplained)):
        for view in _views(form, held):
            yield from _variants(view)


def _family(held: Snapshot) -> list[Op]:
    """List the ops that the layer's name admits: a class called RMSNorm is never a layer norm."""
    has_statistics = any("mean" in name for name in held.tensors)
    if held.declared in ("softmax", "log_softmax", "lrn") and held.from_torch:
        names = [held.declared]
    elif has_statistics and not held.training:
        names = ["batch_norm"]
    elif held.declared == "batch_norm":
        names = ["batch_norm_train", "batch_norm"]  # a frozen one ignores the mode
    else:
        # T5 and its heirs call their RMS norm a layer norm. They hold a gain, and nothing else.
        loosely = held.declared == "layer_norm" and not held.from_torch and len(held.tensors) == 1
        words = [held.declared or "norm", *["rms_norm"] * loosely]
        names = [name for word in words for name in sorted(all_ops(), key=len) if word in name]
    return [op for op in map(get_op, names) if not op.forward]


def _bind(op: Op, held: Snapshot, given: Sequence[Tensor]) -> LayerForm | None:
    """Match the layer's tensors and numbers to the op's inputs and attributes, if they suffice."""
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

    attrs = stated_attributes(op, held)
    if held.from_torch:
        attrs = _torch_conventions(op, held, x) | attrs
    unexplained = [
        *(name for name in held.tensors if name not in sources.values()),
        *("a further argument" for place in range(len(given)) if place not in sources.values()),
        *(key for key in _group_settings(held) if "groups" not in attrs),
    ]
    is_softmin = held.from_torch and "softmin" in held.kind.lower()
    return LayerForm(
        op, sources, attrs, tuple(x.shape), negates_x=is_softmin, unexplained=tuple(unexplained)
    )


def stated_attributes(op: Op, held: Snapshot) -> dict[str, Any]:
    """Return the op's numbers that the layer has, under the op's names or their synonyms."""
    numbers = [a.name for a in op.attributes if a.kind in ("int", "float") and not a.inert]
    settings = {key: value for key, value in held.settings.items() if type(value) in (int, float)}
    attrs = {name: settings[key] for key in settings if (name := accepted_name(key, numbers))}
    if held.epsilon is not None and "epsilon" in numbers:
        attrs["epsilon"] = held.epsilon
    return attrs


def _group_settings(held: Snapshot) -> dict[str, int]:
    """Return the settings that may be a number of groups, or their size."""
    return {k: v for k, v in held.settings.items() if "group" in k and type(v) is int and v > 0}


def _parameter_names() -> set[str]:
    return {spec.name for op in all_ops().values() for spec in op.inputs if spec.over != "all"}


def _torch_conventions(op: Op, held: Snapshot, x: Tensor) -> dict[str, Any]:
    """Return the attributes that torch fixes, and that its layers therefore do not hold."""
    conventions = {
        "epsilon": _default_rms_epsilon(x.dtype) if op.name == "rms_norm" else 0,
        "momentum_weighs": "new",
        "running_variance": "unbiased",
        "before": held.settings.get("size", 0) // 2,
    }
    return {name: value for name, value in conventions.items() if name in op.keywords}


@cache
def _default_rms_epsilon(dtype: Any) -> float:
    """For a half type, older versions of torch take its own epsilon, and newer ones float32's."""
    own, wide = torch.finfo(dtype).eps, torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    # This x gives about 1 under float32's epsilon, and at most 0.13 under a half type's.
    y = torch.nn.functional.rms_norm(torch.full((1,), 2.0**-8, dtype=dtype, device="cpu"), (1,))
    return float(wide if y > 0.5 else own)


def _views(form: LayerForm, held: Snapshot) -> Iterator[LayerForm]:
    """Give a form for each place in x where the channels, or the normalized axes, may lie."""
    shape, sizes = form.shape, normalized_sizes(held)
    if "axes" not in form.op.keywords:
        yield from _channel_views(form, held)
    elif held.stock:
        yield _over_axes(form, _stock_axes(held, len(shape)))
    else:
        if len(sizes) > 1 and shape[-len(sizes) :] == sizes:
            whole = _over_axes(form, range(-len(sizes), 0))
            yield replace(whole, unexplained=(*form.unexplained, "parameters with several axes"))
            # Each head may be normalized by itself, under parameters that span all heads.
            yield from _in_groups(form, math.prod(sizes), math.prod(sizes[:-1]))
        for axis in range(-1, -max(len(shape), 2), -1):
            if not sizes or shape[axis] == math.prod(sizes):
                yield _over_axes(form, [axis])
        for key, number in _group_settings(held).items():
            explained = replace(form, unexplained=tuple(set(form.unexplained) - {key}))
            if shape[-1] % number == 0:
                for groups in dict.fromkeys([number, shape[-1] // number]):
                    yield from _in_groups(explained, shape[-1], groups)


def _channel_views(form: LayerForm, held: Snapshot) -> Iterator[LayerForm]:
    shape = (1, *form.shape) if len(form.shape) == held.rank_without_batch else form.shape
    if len(shape) > _MOST_AXES:
        shape = (*shape[:2], math.prod(shape[2:]))
    yield replace(form, shape=shape)
    if 2 < len(form.shape) <= _MOST_AXES:
        yield replace(form, layout=parse_layout("channels_last", len(form.shape)).name)


def _stock_axes(held: Snapshot, rank: int) -> Sequence[int]:
    if held.declared not in _ALONG_DIM:
        return range(-len(normalized_sizes(held)), 0)
    # Without a `dim`, F.normalize takes all axes, and a softmax chooses one by x's rank.
    implicit = () if held.declared == "l2_norm" else 0 if rank in (0, 1, 3) else 1
    dim = held.settings.get("dim", implicit)
    return [dim] if isinstance(dim, int) else dim or range(rank)


def _over_axes(form: LayerForm, axes: Sequence[int]) -> LayerForm:
    shape, places = within_rank_limit(form.shape or (1,), axes)
    return replace(form, shape=shape).with_attrs(axes=tuple(a - len(shape) for a in places))


def _in_groups(form: LayerForm, width: int, groups: int) -> Iterator[LayerForm]:
    """See each row of this width as groups, with statistics for each and parameters for all."""
    rows = math.prod(form.shape) // width
    if groups == 1:
        yield replace(form, shape=(rows, width)).with_attrs(axes=(-1,))
    elif groups < width and "param_axes" in form.op.keywords:
        grouped = replace(form, shape=(rows, groups, width // groups))
        yield grouped.with_attrs(axes=(-1,), param_axes="CW")


def normalized_sizes(held: Snapshot) -> Shape:
    """Return the sizes of the axes that the layer's parameters span; none if it does not tell."""
    stated = held.settings.get("normalized_shape")
    stated = (stated,) if isinstance(stated, int) else stated
    vectors = [tensor.shape for tensor in held.tensors.values() if tensor.numel() > 1]
    if vectors and not (stated and held.stock):
        return tuple(size for size in vectors[0] if size > 1)
    return tuple(stated or ())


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
