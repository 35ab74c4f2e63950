"""What the built-in kernels compute on one tile of rows.

Each reading of an input gives a copy, so the steps work in place. The backward passes compute
afresh from x what a forward pass would save.
"""

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._runners.numpy_kernels.rows import Rows

Outputs = dict[str, Array]


def norm(rows: Rows, centred: bool) -> Outputs:
    """Layer, instance, group or RMS norm, with the residual and the quantization that it has."""
    x, outputs = rows["x"], {}
    if (residual := rows["residual"]) is not None:
        x += residual
        outputs["residual_out"] = x.copy()
    _normalize(rows, x, centred)
    y = _finish(rows, x)
    return outputs | (_quantized(rows, y) if "scale" in rows.call.outputs else {"y": y})


def norm_backward(rows: Rows, centred: bool) -> Outputs:
    gradients = _gradients(rows, rows["x"], rows["dy"], _gamma(rows), centred)
    if (stream := rows["dresidual_out"]) is not None:
        gradients["dx"] += stream
    return {**gradients, "dresidual": gradients["dx"]}


def batch_norm(rows: Rows) -> Outputs:
    return {"y": _finish(rows, (rows["x"] - rows["mean"]) / np.sqrt(rows["var"] + rows["epsilon"]))}


def batch_norm_train(rows: Rows) -> Outputs:
    x = rows["x"]
    mean, variance = _centre(rows, x)
    deviation = np.sqrt(variance + rows["epsilon"])
    if rows["running_variance"] == "unbiased":
        variance = variance * rows.length / (rows.length - 1)
    weights = rows["momentum"], 1 - rows["momentum"]
    old, new = weights if rows["momentum_weighs"] == "old" else reversed(weights)
    return {
        "y": _finish(rows, x / deviation),
        "mean": mean,
        "rstd": 1 / deviation,
        "new_running_mean": old * rows["running_mean"] + new * mean,
        "new_running_var": old * rows["running_var"] + new * variance,
    }


def gated_rms_norm(rows: Rows) -> Outputs:
    x, z, is_first = rows["x"], rows["z"], rows["gate"] == "first"
    z *= _sigmoid(z)
    if is_first:
        x *= z
    _normalize(rows, x, centred=False)
    return {"y": _finish(rows, x) if is_first else _finish(rows, x) * z}


def gated_rms_norm_backward(rows: Rows) -> Outputs:
    x, z, dy, gamma = rows["x"], rows["z"], rows["dy"], _gamma(rows)
    opening = _sigmoid(z)
    silu, slope = z * opening, opening * (1 + z * _sigmoid(-z))
    if rows["gate"] == "first":
        inner = _gradients(rows, x * silu, dy, gamma, centred=False)
        return {**inner, "dx": inner["dx"] * silu, "dz": inner["dx"] * x * slope}
    inner = _gradients(rows, x, dy * silu, gamma, centred=False)
    return {**inner, "dz": dy * _finish(rows, x) * slope}  # x has been normalized in place


def modulated_layer_norm(rows: Rows) -> Outputs:
    x = rows["x"]
    _normalize(rows, x, centred=True)
    return {"y": x * (1 + rows["scale"]) + rows["shift"]}


def modulated_layer_norm_backward(rows: Rows) -> Outputs:
    inner = _gradients(rows, rows["x"], rows["dy"], 1 + rows["scale"], centred=True)
    return {"dx": inner["dx"], "dscale": inner["dgamma"], "dshift": inner["dbeta"]}


def l2_norm(rows: Rows) -> Outputs:
    x = rows["x"]
    return {"y": x / np.maximum(*_length_and_floor(rows, x))}


def l2_norm_backward(rows: Rows) -> Outputs:
    x, dy = rows["x"], rows["dy"]
    length, floor = _length_and_floor(rows, x)
    divisor = np.maximum(length, floor)
    x /= divisor
    # Under the floor the divisor is a constant, so no gradient flows through it.
    return {"dx": (dy - x * np.where(length < floor, 0, rows.sum(dy * x))) / divisor}


def lrn(rows: Rows) -> Outputs:
    x, size, before = rows["x"], rows["size"], rows["before"]
    channels = x.shape[-1]
    squares, window = x * x, np.zeros_like(x)
    for shift in range(max(-before, 1 - channels), min(size - before, channels)):
        first, end = max(0, -shift), min(channels, channels - shift)
        window[..., first:end] += squares[..., first + shift : end + shift]
    return {"y": x / (rows["bias"] + rows["alpha"] / size * window) ** rows["beta"]}


def softmax(rows: Rows) -> Outputs:
    x = rows["x"]
    x -= rows.max(x)
    np.exp(x, out=x)
    return {"y": x / rows.sum(x)}


def softmax_backward(rows: Rows) -> Outputs:
    y, dy = softmax(rows)["y"], rows["dy"]
    return {"dx": y * (dy - rows.sum(dy * y))}


def log_softmax(rows: Rows) -> Outputs:
    x = rows["x"]
    x -= rows.max(x)
    return {"y": x - np.log(rows.sum(np.exp(x)))}


def log_softmax_backward(rows: Rows) -> Outputs:
    dy = rows["dy"]
    return {"dx": dy - softmax(rows)["y"] * rows.sum(dy)}


def _centre(rows: Rows, x: Array) -> tuple[Array, Array]:
    """Subtract each row's mean from x. Returns the mean and the variance."""
    mean = rows.mean(x)
    if rows["options"].get("variance") == "one-pass":
        variance = np.maximum(rows.mean(x * x) - mean * mean, 0)
        x -= mean
        return mean, variance
    x -= mean
    return mean, rows.mean(x * x)


def _normalize(rows: Rows, x: Array, centred: bool) -> Array:
    """Give each row of x a mean square of 1, and if `centred` a mean of 0. Returns its divisor."""
    mean_square = _centre(rows, x)[1] if centred else rows.mean(x * x)
    root: Array = np.sqrt(mean_square + rows["epsilon"])
    x /= root
    return root


def _gradients(rows: Rows, x: Array, dy: Array, gamma: Array | None, centred: bool) -> Outputs:
    """The backward pass of `_normalize`, gamma and beta. It leaves x normalized."""
    root = _normalize(rows, x, centred)
    scaled = dy if gamma is None else dy * gamma
    shifted = scaled - rows.mean(scaled) if centred else scaled
    return {"dx": (shifted - x * rows.mean(scaled * x)) / root, "dgamma": dy * x, "dbeta": dy}


def _length_and_floor(rows: Rows, x: Array) -> tuple[Array, float]:
    """Each row's L2 norm, and the floor that epsilon puts under it."""
    squares, epsilon, mode = rows.sum(x * x), rows["epsilon"], rows["epsilon_mode"]
    floor = {"max_norm": epsilon, "max_square": epsilon**0.5, "add": 0}[mode]
    return np.sqrt(squares + epsilon if mode == "add" else squares), floor


def _gamma(rows: Rows) -> Array | None:
    gamma = rows["gamma"]
    return None if gamma is None else gamma + rows["gamma_offset"]


def _finish(rows: Rows, y: Array) -> Array:
    """Apply gamma, beta and the activation, as far as the case has them."""
    if (gamma := _gamma(rows)) is not None:
        y *= gamma
    if (beta := rows["beta"]) is not None:
        y += beta
    activation, arguments = rows["activation"], rows["activation_args"]
    if activation == "relu":
        np.maximum(y, 0, out=y)
    elif activation == "clamp":
        np.clip(y, arguments[0], arguments[1], out=y)
    elif activation == "leaky_relu":
        np.multiply(y, arguments[0], out=y, where=y < 0)
    elif activation == "silu":
        y *= _sigmoid(y)
    return y


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # taking exp of -|x| alone keeps it from overflowing
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _quantized(rows: Rows, values: Array) -> Outputs:
    """Codes, and the scale of each row or block, which its largest value sets."""
    kept = values.shape[: len(rows.kept)]
    dtype = parse_dtype(rows.call.outputs["y"].dtype.name)
    qmax = rows["qmax"] or dtype.highest
    width = rows["block"] or rows.length
    # Zeros fill up a last block that is partial, and leave its maximum as it is.
    padding = [(0, 0)] * len(kept) + [(0, -rows.length % width)]
    blocks = np.pad(values.reshape(*kept, -1), padding).reshape(*kept, -1, width)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    if rows["upper"] is not None:
        largest = np.minimum(largest, rows["upper"])
    scale = np.maximum(largest / qmax, rows["least"])
    codes = np.clip(blocks / np.where(scale > 0, scale, 1), -qmax, qmax)
    codes = codes.reshape(*kept, -1)[..., : rows.length].reshape(values.shape)
    return {
        "y": np.rint(np.nan_to_num(codes)) if dtype.is_integer else codes,
        "scale": scale.reshape(*kept, -1, *[1] * (values.ndim - len(kept) - 1)),
    }
