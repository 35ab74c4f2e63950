"""The forward kernels, with those that quantize their output by scales of their own."""

from collections.abc import Callable

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._runners.numpy_kernels.call import Call
from normcheck._runners.numpy_kernels.rows import Formula, Rows, activate, by_rows
from normcheck._runners.numpy_kernels.steps import (
    affine,
    center,
    divide_by_l2_norm,
    divide_by_rms,
    divide_by_root,
    offset,
    standardize,
    to_probabilities,
)


@by_rows("")
def batch_norm(
    rows: Rows,
    x: Array,
    mean: Array,
    var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
) -> Array:
    x -= mean
    divide_by_root(x, var, epsilon)
    return affine(x, gamma, beta)


@by_rows("NDHW")
def batch_norm_train(
    rows: Rows,
    x: Array,
    running_mean: Array,
    running_var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    momentum: float,
    momentum_weighs: str,
    running_variance: str,
) -> dict[str, Array]:
    mean, variance = center(rows, x)
    deviation = divide_by_root(x, variance, epsilon)
    if running_variance == "unbiased":
        variance = variance * rows.length / (rows.length - 1)
    old, new = (momentum, 1 - momentum) if momentum_weighs == "old" else (1 - momentum, momentum)
    return {
        "y": affine(x, gamma, beta),
        "mean": mean,
        "rstd": 1 / deviation,
        "new_running_mean": old * running_mean + new * mean,
        "new_running_var": old * running_var + new * variance,
    }


def _standardize_rows(
    rows: Rows,
    x: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> Array:
    standardize(rows, x, epsilon)
    return affine(x, offset(gamma, gamma_offset), beta)


layer_norm = by_rows(None, "layer_norm")(_standardize_rows)
instance_norm = by_rows("DHW", "instance_norm")(_standardize_rows)
group_norm = by_rows("DHW", "group_norm")(_standardize_rows)


def _rms_rows(
    rows: Rows,
    x: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> Array:
    divide_by_rms(rows, x, epsilon)
    return affine(x, offset(gamma, gamma_offset), beta)


def _after_add(norm: Callable[..., Array]) -> Formula:
    def formula(
        rows: Rows,
        x: Array,
        residual: Array,
        gamma: Array | None,
        beta: Array | None,
        epsilon: float,
        gamma_offset: float,
    ) -> dict[str, Array]:
        residual += x
        x[...] = residual
        return {"y": norm(rows, x, gamma, beta, epsilon, gamma_offset), "residual_out": residual}

    return formula


rms_norm = by_rows(None, "rms_norm")(_rms_rows)
add_layer_norm = by_rows(None, "add_layer_norm")(_after_add(_standardize_rows))
add_rms_norm = by_rows(None, "add_rms_norm")(_after_add(_rms_rows))


@by_rows()
def mean_stddev_norm(rows: Rows, x: Array, epsilon: float) -> Array:
    standardize(rows, x, epsilon)
    return x


@by_rows()
def l2_norm(rows: Rows, x: Array, epsilon: float, epsilon_mode: str) -> Array:
    divide_by_l2_norm(rows, x, epsilon, epsilon_mode)
    return x


@by_rows("C")
def lrn(
    rows: Rows, x: Array, size: int, alpha: float, beta: float, bias: float, before: int
) -> Array:
    channels = x.shape[-1]
    squares, window = x * x, np.zeros_like(x)
    for shift in range(max(-before, 1 - channels), min(size - before, channels)):
        first, end = max(0, -shift), min(channels, channels - shift)
        window[..., first:end] += squares[..., first + shift : end + shift]
    x /= (bias + alpha / size * window) ** beta
    return x


@by_rows()
def softmax(rows: Rows, x: Array) -> Array:
    return to_probabilities(rows, x)


@by_rows()
def log_softmax(rows: Rows, x: Array) -> Array:
    x -= rows.max(x)
    x -= np.log(rows.sum(np.exp(x)))
    return x


@by_rows()
def gated_rms_norm(
    rows: Rows, x: Array, z: Array, gamma: Array | None, epsilon: float, gate: str
) -> Array:
    z = activate(z, "silu", None)
    if gate == "first":
        x *= z
    divide_by_rms(rows, x, epsilon)
    return affine(x, gamma) if gate == "first" else affine(affine(x, gamma), z)


def modulation_axes(call: Call) -> str:
    """The axes that scale and shift have."""
    per_token = call.keywords["modulation"] == "token"
    return "".join(a for a in call.layout.axes if per_token or a == "N" or a in call.named_axes)


@by_rows(parameter_axes=modulation_axes)
def modulated_layer_norm(rows: Rows, x: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    standardize(rows, x, epsilon)
    return affine(x, 1 + scale, shift)


def _quantized(rows: Rows, v: Array) -> dict[str, Array]:
    given, kept = rows.keywords, v.shape[: len(rows.kept)]
    dtype = parse_dtype(given["output_dtype"])
    qmax = given["qmax"] or dtype.highest
    width = given["block"] or rows.length
    # Zeros fill up a last block that is partial, and leave its maximum as it is.
    padding = [(0, 0)] * len(kept) + [(0, -rows.length % width)]
    blocks = np.pad(v.reshape(*kept, -1), padding).reshape(*kept, -1, width)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    if given["upper"] is not None:
        largest = np.minimum(largest, given["upper"])
    scale = np.maximum(largest / qmax, given["least"])
    codes = np.clip(blocks / np.where(scale > 0, scale, 1), -qmax, qmax)
    codes = codes.reshape(*kept, -1)[..., : rows.length].reshape(v.shape)
    return {
        "y": np.rint(np.nan_to_num(codes)) if dtype.is_integer else codes,
        "scale": scale.reshape(*kept, -1, *[1] * (v.ndim - len(kept) - 1)),
    }


@by_rows()
def rms_norm_quant(
    rows: Rows, x: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    divide_by_rms(rows, x, epsilon)
    return _quantized(rows, affine(x, offset(gamma, gamma_offset)))


@by_rows()
def add_rms_norm_quant(
    rows: Rows, x: Array, residual: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    residual += x
    x[...] = residual
    divide_by_rms(rows, x, epsilon)
    return {**_quantized(rows, affine(x, offset(gamma, gamma_offset))), "residual_out": residual}


@by_rows()
def layer_norm_quant(
    rows: Rows, x: Array, gamma: Array | None, beta: Array | None, epsilon: float
) -> dict[str, Array]:
    standardize(rows, x, epsilon)
    return _quantized(rows, affine(x, gamma, beta))
