"""How the tensors of a layer become a case, whether the model is torch's or ONNX's."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from normcheck._core.boxes import Shape
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.layouts import AXES_BY_RANK
from normcheck._judge.results import grouped
from normcheck._ops.base.op import Op
from normcheck._spec.given_arrays import case_of

MOST_AXES = max(AXES_BY_RANK)


@dataclass(frozen=True)
class Reading:
    """One way to read a layer as an op."""

    op: Op
    attrs: Mapping[str, Any]
    shape: Shape  # in which the op sees x
    layout: str | None = None

    @property
    def parameter_axes(self) -> Sequence[int]:
        """The axes of x that gamma and beta span, in an op that has `axes`."""
        return (-2, -1) if "param_axes" in self.attrs else tuple(self.attrs.get("axes", ()))

    def with_attrs(self, **changed: Any) -> Self:
        return replace(self, attrs={**self.attrs, **changed})

    def over_axes(self, axes: Iterable[int]) -> Self:
        """Return the reading that normalizes these axes of x.

        If x has more axes than a case can have, neighbours are merged where both or neither of them
        are normalized.
        """
        sizes = list(self.shape or (1,))
        places = {axis % len(sizes) for axis in axes}
        is_normalized = [place in places for place in range(len(sizes))]
        at = 0
        while len(sizes) > MOST_AXES and at + 1 < len(sizes):
            if is_normalized[at] == is_normalized[at + 1]:
                sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
                del is_normalized[at]
            else:
                at += 1
        merged = tuple(axis for axis in range(-len(sizes), 0) if is_normalized[axis])
        return replace(self, shape=tuple(sizes)).with_attrs(axes=merged)

    def case(self, name: str, inputs: Mapping[str, Array], y_dtype: str) -> CaseData:
        """Make the case of one call. Raises NormcheckError if the inputs do not fit the op."""
        specs = [spec for spec in self.op.inputs if spec.name in inputs]
        arrays = {spec.name: self.shaped(inputs[spec.name], spec.over) for spec in specs}
        # A case has one type for all its parameters, and a wider type loses nothing.
        parameters = {spec.name: arrays[spec.name] for spec in specs if spec.role == "parameter"}
        if len({array.dtype for array in parameters.values()}) > 1:
            widest = np.result_type(np.float32, *(f"f{a.itemsize}" for a in parameters.values()))
            arrays |= {key: array.astype(widest) for key, array in parameters.items()}
        # A gate or a residual may have another type than x. A case can state a wider one. A
        # narrower one, such as Mamba 2's half gate beside its float32 x, widens without loss.
        x, wider = arrays["x"], {}
        for key in (spec.name for spec in specs if spec.over == "all"):
            if arrays[key].itemsize > x.itemsize:
                wider[key] = arrays[key].dtype.name
            elif arrays[key].itemsize < x.itemsize:
                arrays[key] = arrays[key].astype(x.dtype)
        define = self.op.definition and self.op.definition.document()
        keys = {"attrs": self.attrs, "layout": self.layout, "output_dtype": y_dtype}
        return case_of(self.op, arrays, name, define=define, dtypes=wider or None, **keys)

    def shaped(self, array: Array, over: str) -> Array:
        """Reshape a tensor that is `over` all of x or its normalized axes. Any other is flat."""
        spanned = [self.shape[axis] for axis in self.parameter_axes]
        shape = {"all": self.shape, "axes": spanned}.get(over, ())
        return array.reshape(shape if shape and math.prod(shape) == array.size else -1)


class Layer(NamedTuple):
    """One call of a norm layer, as a case with the model's outputs. The case's id is its name."""

    kind: str  # the name of its class, function or node type
    data: CaseData
    outputs: Mapping[str, Array]
    reading: str = ""  # what a hand-written class was taken to compute, in words


class Missed(NamedTuple):
    """A part of the model that normalizes something, and did not become a case."""

    name: str
    kind: str
    reason: str


def in_words(heading: str, missed: Iterable[Missed]) -> Iterator[str]:
    """Give one sentence for each kind and reason, with the names of all layers that share them."""
    for (kind, reason), alike in grouped(missed, lambda each: (each.kind, each.reason)).items():
        names = ", ".join(dict.fromkeys(each.name for each in alike))
        yield f"{heading}: {names} ({kind}): {reason.rstrip('.')}."
