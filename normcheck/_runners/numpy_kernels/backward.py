"""The kernels of the backward ops. They compute afresh from x what a forward pass would save."""

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.numpy_kernels.forward import modulation_axes
from normcheck._runners.numpy_kernels.rows import Rows, by_rows, sigmoid
from normcheck._runners.numpy_kernels.steps import (
    divide_by_l2_norm,
    divide_by_rms,
    standardize,
    to_probabilities,
)


def _standardized_backward(
    rows: Rows, x: Array, dy: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    deviation = standardize(rows, x, epsilon)
    scaled = dy if gamma is None else dy * (gamma + gamma_offset)
    dx = (scaled - rows.mean(scaled) - x * rows.mean(scaled * x)) / deviation
    return {"dx": dx, "dgamma": dy * x, "dbeta": dy}


layer_norm_backward = by_rows(None, "layer_norm_backward")(_standardized_backward)
group_norm_backward = by_rows("DHW", "group_norm_backward")(_standardized_backward)
instance_norm_backward = by_rows("DHW", "instance_norm_backward")(_standardized_backward)
batch_norm_backward = by_rows("NDHW", "batch_norm_backward")(_standardized_backward)


@by_rows()
def add_layer_norm_backward(
    rows: Rows,
    x: Array,
    dy: Array,
    dresidual_out: Array,
    gamma: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> dict[str, Array]:
    own = _standardized_backward(rows, x, dy, gamma, epsilon, gamma_offset)
    return _with_stream(own, dresidual_out)


def _rms_backward(
    rows: Rows, x: Array, dy: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    rms = divide_by_rms(rows, x, epsilon)
    scaled = dy if gamma is None else dy * (gamma + gamma_offset)
    return {"dx": (scaled - x * rows.mean(scaled * x)) / rms, "dgamma": dy * x}


rms_norm_backward = by_rows(None, "rms_norm_backward")(_rms_backward)


@by_rows()
def add_rms_norm_backward(
    rows: Rows,
    x: Array,
    dy: Array,
    dresidual_out: Array,
    gamma: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> dict[str, Array]:
    return _with_stream(_rms_backward(rows, x, dy, gamma, epsilon, gamma_offset), dresidual_out)


def _with_stream(gradients: dict[str, Array], dresidual_out: Array) -> dict[str, Array]:
    gradients["dx"] += dresidual_out
    return {**gradients, "dresidual": gradients["dx"]}


@by_rows(parameter_axes=modulation_axes)
def modulated_layer_norm_backward(
    rows: Rows, x: Array, dy: Array, scale: Array, epsilon: float
) -> dict[str, Array]:
    norm = _standardized_backward(rows, x, dy, scale, epsilon, gamma_offset=1)
    return {"dx": norm["dx"], "dscale": norm["dgamma"], "dshift": norm["dbeta"]}


@by_rows()
def gated_rms_norm_backward(
    rows: Rows, x: Array, z: Array, dy: Array, gamma: Array | None, epsilon: float, gate: str
) -> dict[str, Array]:
    opening = sigmoid(z)
    silu, slope = z * opening, opening * (1 + z * sigmoid(-z))
    if gate == "first":
        norm = _rms_backward(rows, x * silu, dy, gamma, epsilon, gamma_offset=0)
        return {**norm, "dx": norm["dx"] * silu, "dz": norm["dx"] * x * slope}
    norm = _rms_backward(rows, x, dy * silu, gamma, epsilon, gamma_offset=0)
    ungated = x if gamma is None else x * gamma  # x has been normalized in place
    return {**norm, "dz": dy * ungated * slope}


@by_rows()
def l2_norm_backward(
    rows: Rows, x: Array, dy: Array, epsilon: float, epsilon_mode: str
) -> dict[str, Array]:
    divisor, is_floored = divide_by_l2_norm(rows, x, epsilon, epsilon_mode)
    # Under the floor the divisor is a constant, so no gradient flows through it.
    along_x = np.where(is_floored, 0, rows.sum(dy * x))
    return {"dx": (dy - x * along_x) / divisor}


@by_rows()
def softmax_backward(rows: Rows, x: Array, dy: Array) -> dict[str, Array]:
    y = to_probabilities(rows, x)
    return {"dx": y * (dy - rows.sum(dy * y))}


@by_rows()
def log_softmax_backward(rows: Rows, x: Array, dy: Array) -> dict[str, Array]:
    return {"dx": dy - to_probabilities(rows, x) * rows.sum(dy)}
