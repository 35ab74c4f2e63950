"""What all normalizations share: statistics first, then whatever the op makes of them."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from normcheck._bounds.activations import activate, is_monotonic
from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.moments import Moments, centred_moments, square_moments
from normcheck._bounds.normalized import Normalized, affine, corners, normalize
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._ops.base.common import activation_arguments, check_groups, finite_squares
from normcheck._ops.base.op import Op, Outputs, Scales, Tensors
from normcheck._ops.base.saved import saved_estimates


class Normalization(Op):
    """y = activation((x - mean) / sqrt(variance + epsilon) * gamma + beta)"""

    centred: ClassVar[bool] = True  # otherwise the mean is zero and the variance the mean square
    averages: ClassVar[bool] = True  # otherwise the squares are only summed

    @abstractmethod
    def group(self, case: Case) -> Reduction:
        """The elements that share their statistics."""

    def arithmetic(self, case: Case, model: ErrorModel) -> Arithmetic:
        return Arithmetic(case, model, affine="gamma" in case.inputs or "beta" in case.inputs)

    def batch(self, case: Case) -> Reduction:
        """The elements that share one value of gamma, or of beta. The case must have one."""
        slots = self.input_slots(case)
        own = (slots.get("gamma") or slots["beta"]).layout.axes
        return Reduction(case, "".join(axis for axis in case.layout.axes if axis not in own))

    def operand(
        self, case: Case, tensors: Tensors, arithmetic: Arithmetic
    ) -> tuple[Array, Array | None]:
        """What is normalized, and how far a kernel's copy of it may be off."""
        return tensors["x"], arithmetic.load_error(tensors["x"])

    def moments(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Moments:
        x, noise = self.operand(case, tensors, arithmetic)
        measure = centred_moments if self.centred else square_moments
        return measure(x, self.group(case), arithmetic, noise)

    def normalize(self, case: Case, moments: Moments, arithmetic: Arithmetic) -> Normalized:
        return normalize(moments, case.attrs["epsilon"], arithmetic)

    def normalized(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Normalized:
        return self.normalize(case, self.moments(case, tensors, arithmetic), arithmetic)

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        attrs = case.attrs
        offset = attrs.get("gamma_offset", 0.0)
        y = affine(normalized, arithmetic, tensors.get("gamma"), tensors.get("beta"), offset)
        args = attrs.get("activation_args") or ()
        saved = saved_estimates(normalized, self.group(case)) if case.saved else {}
        y = activate(y, attrs.get("activation"), args, arithmetic)
        return {"y": y, **{name: saved[name] for name, _ in case.saved}}

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        return self.finish(case, tensors, self.normalized(case, tensors, arithmetic), arithmetic)

    def extremes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Outputs]:
        """A forward pass is monotonic in (x - mean) * rstd, if its activation is."""
        name, args = case.attrs.get("activation"), case.attrs.get("activation_args") or ()
        if self.forward or not is_monotonic(name, args):
            return
        moments = self.moments(case, tensors, arithmetic)
        loss = moments.variance_error if moments.variance_loss is None else moments.variance_loss
        falling = self.normalize(case, replace(moments, variance_error=loss), arithmetic).divisors
        rising = self.normalize(case, moments, arithmetic).divisors
        assert falling and rising
        for corner in corners(moments, falling[0], rising[1], arithmetic):
            yield self.finish(case, tensors, corner, arithmetic)

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return (self.group(case),)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        if "groups" not in attrs:
            return shape
        return (shape[0], shape[1] + -shape[1] % attrs["groups"], *shape[2:])

    def data_group(self, case: Case) -> Reduction:
        return self.group(case)

    def data_scales(self, case: Case) -> Scales:
        return Scales(faint=math.sqrt(case.attrs["epsilon"]) or 0.01)

    def features(self, case: Case) -> set[Code]:
        on = {
            Code.ACTIVATION: case.attrs.get("activation") is not None,
            Code.AFFINE: "gamma" in case.inputs or "beta" in case.inputs,
        }
        return {code for code in on if on[code]}

    def sum_of_squares(self, case: Case, tensors: Tensors) -> Array:
        group = self.group(case)
        return np.asarray(np.maximum(group.sum(finite_squares(tensors["x"])), group.count))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        completed = dict(attrs)
        if "activation" in attrs:
            completed["activation_args"] = activation_arguments(attrs)
        if "groups" in attrs:
            check_groups(attrs["groups"], shape[1])
        if attrs.get("param_axes") and not set(attrs["axes"]) <= set(attrs["param_axes"]):
            raise CaseError("param_axes", f"it must include the reduced axes, {attrs['axes']}.")
        return completed


class OverAxes(Normalization):
    """A normalization over the axes that its `axes` attribute names."""

    def group(self, case: Case) -> Reduction:
        return Reduction(case, case.attrs["axes"])
