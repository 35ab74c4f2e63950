"""Every op, one element at a time, in 50 digits. Shares nothing with normcheck's references."""

import itertools
import math

import mpmath
import numpy as np

mpmath.mp.dps = 50
LETTERS = {1: "C", 2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}
DIFFERENTIATED = ("x", "z", "gamma", "scale", "shift")


def exact(array):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(array, np.float64))


def forward(op, tensors, attrs):
    """All outputs, from arrays of mpf in logical order."""
    if op in ("batch_to_space_nd", "space_to_batch_nd", "lrn"):
        return {"y": globals()[op](tensors["x"], attrs)}
    if op.endswith("_quant"):
        return _quantized(forward(op.removesuffix("_quant"), tensors, attrs), attrs)
    if op in ("softmax", "log_softmax", "gated_rms_norm", "modulated_layer_norm"):
        return {"y": globals()[op](tensors, attrs)}
    x = tensors["x"] + tensors["residual"] if "residual" in tensors else tensors["x"]
    key, parameter = _indexing(op, x.shape, attrs)
    groups = {}
    for index in np.ndindex(x.shape):
        groups.setdefault(key(index), []).append(x[index])
    statistics = {k: _statistics(op, values, k, tensors) for k, values in groups.items()}
    y = np.empty(x.shape, object)
    for index in np.ndindex(x.shape):
        mean, variance = statistics[key(index)]
        value = (x[index] - mean) / _divisor(variance, attrs)
        if "gamma" in tensors:
            value *= tensors["gamma"][parameter(index)] + attrs.get("gamma_offset", 0)
        if "beta" in tensors:
            value += tensors["beta"][parameter(index)]
        y[index] = _activation(value, attrs)
    if op == "batch_norm_train":
        return {"y": y, **_training(statistics, x.size // x.shape[1], tensors, attrs)}
    return {"y": y, "residual_out": x} if "residual" in tensors else {"y": y}


def backward(op, tensors, attrs):
    """Central differences of sum(dy * y), whose step of 1e-20 is harmless at 50 digits."""
    op, step = op.removesuffix("_backward"), mpmath.mpf("1e-20")
    inputs = {name: tensors[name].copy() for name in DIFFERENTIATED if name in tensors}
    if "dresidual_out" in tensors:
        inputs["residual"] = exact(np.zeros(inputs["x"].shape))
    weights = {"y": tensors["dy"], "residual_out": tensors.get("dresidual_out")}
    if "gamma" in inputs and "rms" not in op:
        inputs["beta"] = exact(np.zeros(inputs["gamma"].shape))
    op = "batch_statistics" if op == "batch_norm" else op
    gradients = {}
    for name, values in inputs.items():
        gradients["d" + name] = np.empty(values.shape, object)
        for index in np.ndindex(values.shape):
            centre, losses = values[index], []
            for values[index] in (centre + step, centre - step):
                outputs = forward(op, inputs, attrs)
                losses.append(sum((outputs[name] * weights[name]).sum() for name in outputs))
            values[index] = centre
            gradients["d" + name][index] = (losses[0] - losses[1]) / (2 * step)
    return gradients


def _indexing(op, shape, attrs):
    """An element's group, and the index of its gamma."""
    if "axes" in attrs:
        inside = [letter in attrs["axes"] for letter in LETTERS[len(shape)]]
        own = [a in attrs.get("param_axes", attrs["axes"]) for a in LETTERS[len(shape)]]
        return (
            lambda index: tuple(i for i, a in zip(index, inside, strict=True) if not a),
            lambda index: tuple(itertools.compress(index, own)),
        )
    width = shape[1] // attrs.get("groups", shape[1])
    if op.startswith("batch"):
        return lambda index: index[1], lambda index: index[1]
    return lambda index: (index[0], index[1] // width), lambda index: index[1]


def _statistics(op, values, key, tensors):
    if op == "batch_norm":
        return tensors["mean"][key], tensors["var"][key]
    mean = 0 if "rms" in op or op == "l2_norm" else mpmath.fsum(values) / len(values)
    squares = mpmath.fsum((value - mean) ** 2 for value in values)
    return mean, squares if op == "l2_norm" else squares / len(values)


def _divisor(variance, attrs):
    mode, epsilon = attrs.get("epsilon_mode", "add"), mpmath.mpf(attrs["epsilon"])
    if mode == "max_norm":
        return max(mpmath.sqrt(variance), epsilon)
    return mpmath.sqrt(max(variance, epsilon) if mode == "max_square" else variance + epsilon)


def _activation(value, attrs):
    args = attrs.get("activation_args")
    match attrs.get("activation"):
        case "relu":
            return max(value, 0)
        case "clamp":
            return min(max(value, args[0]), args[1])
        case "leaky_relu":
            return value if value > 0 else value * args[0]
        case "silu":
            return value / (1 + mpmath.exp(-value))
    return value


def _training(statistics, count, tensors, attrs):
    mean, variance = np.array([statistics[c] for c in range(len(statistics))], object).T
    momentum = mpmath.mpf(attrs["momentum"])
    old = momentum if attrs["momentum_weighs"] == "old" else 1 - momentum
    tracked = variance * count / (count - (attrs["running_variance"] == "unbiased"))
    return {
        "mean": mean,
        "rstd": np.array([1 / _divisor(v, attrs) for v in variance], object),
        "new_running_mean": tensors["running_mean"] * old + mean * (1 - old),
        "new_running_var": tensors["running_var"] * old + tracked * (1 - old),
    }


def _quantized(outputs, attrs):
    """For int8 rows. y stays real."""
    y = outputs["y"]
    blocks = y.reshape(len(y), -1, attrs["block"] or y.shape[1])
    scale = np.empty(blocks.shape[:2], object)
    for index in np.ndindex(scale.shape):
        largest = min(max(map(abs, blocks[index])), attrs["upper"] or mpmath.inf)
        scale[index] = max(largest / mpmath.mpf(127), attrs["least"])
        blocks[index] = [
            min(max(v, -127 * scale[index]), 127 * scale[index]) for v in blocks[index]
        ]
    return outputs | {"scale": scale if attrs["block"] else scale[:, 0]}


def softmax(tensors, attrs):
    powers = np.vectorize(mpmath.exp)(tensors["x"])
    axes = tuple(LETTERS[powers.ndim].index(letter) for letter in attrs["axes"])
    return powers / powers.sum(axes, keepdims=True)


def log_softmax(tensors, attrs):
    return np.vectorize(mpmath.log)(softmax(tensors, attrs))


def gated_rms_norm(tensors, attrs):
    gate = np.vectorize(lambda z: _activation(z, {"activation": "silu"}))(tensors["z"])
    if attrs["gate"] == "first":
        return forward("rms_norm", {**tensors, "x": tensors["x"] * gate}, attrs)["y"]
    return forward("rms_norm", tensors, attrs)["y"] * gate


def modulated_layer_norm(tensors, attrs):
    y = forward("layer_norm", tensors, attrs)["y"]
    own = [attrs["modulation"] == "token" or a in "N" + attrs["axes"] for a in LETTERS[y.ndim]]
    for index in np.ndindex(y.shape):
        at = tuple(itertools.compress(index, own))
        y[index] += y[index] * tensors["scale"][at] + tensors["shift"][at]
    return y


def lrn(x, attrs):
    y = np.empty(x.shape, object)
    for n, c, *rest in np.ndindex(x.shape):
        window = range(c - attrs["before"], c - attrs["before"] + attrs["size"])
        squares = mpmath.fsum(x[n, k, *rest] ** 2 for k in window if 0 <= k < x.shape[1])
        base = attrs["bias"] + squares * attrs["alpha"] / attrs["size"]
        y[n, c, *rest] = x[n, c, *rest] / base ** attrs["beta"]
    return y


def _pairs(batch_shape, block, margins):
    """For each element of the batched tensor, its index in the spatial one; it may lie outside."""
    images = batch_shape[0] // math.prod(block)
    for index in np.ndindex(batch_shape):
        phase, n = divmod(index[0], images)
        spatial = list(index[2:])
        for axis in reversed(range(len(block))):
            phase, offset = divmod(phase, block[axis])
            spatial[axis] = spatial[axis] * block[axis] + offset - margins[axis][0]
        yield index, (n, index[1], *spatial)


def _inside(index, shape):
    return all(0 <= i < size for i, size in zip(index, shape, strict=True))


def batch_to_space_nd(x, attrs):
    block, crops = attrs["block_shape"], attrs["crops"]
    grown = [x.shape[2 + a] * block[a] - sum(crops[a]) for a in range(len(block))]
    shape = (x.shape[0] // math.prod(block), x.shape[1], *grown, *x.shape[2 + len(block) :])
    y = np.empty(shape, object)
    for batched, spatial in _pairs(x.shape, block, crops):
        if _inside(spatial, shape):
            y[spatial] = x[batched]
    return y


def space_to_batch_nd(x, attrs):
    block, paddings = attrs["block_shape"], attrs["paddings"]
    shrunk = [(x.shape[2 + a] + sum(paddings[a])) // block[a] for a in range(len(block))]
    shape = (x.shape[0] * math.prod(block), x.shape[1], *shrunk, *x.shape[2 + len(block) :])
    y = np.empty(shape, object)
    for batched, spatial in _pairs(shape, block, paddings):
        y[batched] = x[spatial] if _inside(spatial, x.shape) else 0
    return y
