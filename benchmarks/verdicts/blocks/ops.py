"""Every op, in any layout and dtype. What a kernel does not pass on has its default."""

import math

import numpy as np

from .memory import Rows, decode, encode, pack, through, unpack, widen
from .steps import SOUND


def _finish(rows, mean, rstd, gamma, beta, steps, case):
    y = steps.apply(rows.x, mean, rstd, rows.spread(gamma, 1), rows.spread(beta, 0))
    y = steps.activate(y, case.get("activation"), case.get("activation_args"))
    return rows.store(y, steps.cast)


def _standardize(rows, gamma, beta, epsilon, steps, case):
    mean, var = steps.moments(rows.x)
    gamma, beta = rows.real(gamma, "gamma"), rows.real(beta, "beta")
    return _finish(rows, mean, steps.invert(var, epsilon), gamma, beta, steps, case)


def _root_mean_square(rows, gamma, epsilon, gamma_offset, steps):
    rstd = steps.invert(steps.squares(rows.x) / rows.x.shape[1], epsilon)
    gamma = None if gamma is None else rows.real(gamma, "gamma").astype(rows.x.dtype) + gamma_offset
    return _finish(rows, np.zeros_like(rstd), rstd, gamma, None, steps, {})


def layer_norm(x, gamma=None, beta=None, epsilon=1e-5, steps=SOUND, **case):
    return _standardize(Rows("axes", x, **case), gamma, beta, epsilon, steps, case)


def mean_stddev_norm(x, epsilon=1e-8, steps=SOUND, **case):
    return layer_norm(x, None, None, epsilon, steps, **case)


def group_norm(x, gamma=None, beta=None, epsilon=1e-5, steps=SOUND, **case):
    return _standardize(Rows("groups", x, **case), gamma, beta, epsilon, steps, case)


instance_norm = group_norm  # without `groups`, each channel is one


def rms_norm(x, gamma=None, epsilon=1e-5, gamma_offset=0, steps=SOUND, **case):
    return _root_mean_square(Rows("axes", x, **case), gamma, epsilon, gamma_offset, steps)


def l2_norm(x, epsilon=1e-12, epsilon_mode="max_norm", steps=SOUND, **case):
    rows = Rows("axes", x, **case)
    squares = steps.squares(rows.x)
    norms = {
        "max_norm": np.maximum(np.sqrt(squares), epsilon),
        "max_square": np.sqrt(np.maximum(squares, epsilon)),
        "add": np.sqrt(squares + epsilon),
    }
    return rows.store(rows.x / norms[epsilon_mode], steps.cast)


def batch_norm(x, mean, var, gamma=None, beta=None, epsilon=1e-5, steps=SOUND, **case):
    rows = Rows("batch", x, **case)
    mean, var = (given.astype(rows.x.dtype)[:, None] for given in (mean, var))
    return _finish(rows, mean, steps.invert(var, epsilon), gamma, beta, steps, case)


def window_sums(squares, size, before, edge="constant"):
    """For each channel c, the sum over channels c - before ... c - before + size - 1."""
    widths = [(0, 0)] * squares.ndim
    widths[1] = (before, max(size - 1 - before, 0))
    padded = np.pad(squares, widths, edge)
    return sum(padded[:, k : k + squares.shape[1]] for k in range(size))


def lrn(x, size, alpha=1e-4, beta=0.75, bias=1, before=None, sums=window_sums, **case):
    layout, codings = case.get("layout"), case.get("quantization") or {}
    values = decode(unpack(x, layout, case.get("shape")), codings.get("x"))
    before = (size - 1) // 2 if before is None else before
    y = values / (bias + alpha / size * sums(values * values, size, before)) ** beta
    y = SOUND.cast(y, case.get("output_dtype") or x.dtype, codings.get("y"))
    return pack(y, case.get("output_layout") or layout)


def batch_to_space_nd(x, block_shape, crops=None, layout=None, **case):
    x, count = unpack(x, layout, case.get("shape")), len(block_shape)
    split = x.reshape(*block_shape, -1, *x.shape[1:])
    woven = np.moveaxis(split, range(count), range(3, 3 + 2 * count, 2))
    sizes = [n * block for n, block in zip(x.shape[2:], block_shape, strict=False)]
    whole = woven.reshape(-1, x.shape[1], *sizes, *x.shape[2 + count :])
    kept = [slice(start, n - end) for (start, end), n in zip(crops or (), sizes, strict=False)]
    return pack(whole[:, :, *kept], case.get("output_layout") or layout)


def space_to_batch_nd(x, block_shape, paddings=None, layout=None, edge=None, **case):
    x, count = unpack(x, layout, case.get("shape")), len(block_shape)
    widths = [(0, 0), (0, 0), *(paddings or ())]
    widths += [(0, 0)] * (x.ndim - len(widths))
    zero = ((case.get("quantization") or {}).get("x") or {}).get("zero_point", 0)
    x = np.pad(x, widths, edge) if edge else np.pad(x, widths, constant_values=zero)
    pairs = [(n // block, block) for n, block in zip(x.shape[2:], block_shape, strict=False)]
    split = x.reshape(*x.shape[:2], *np.ravel(pairs), *x.shape[2 + count :])
    moved = np.moveaxis(split, range(3, 3 + 2 * count, 2), range(count))
    y = moved.reshape(math.prod(block_shape) * len(x), *moved.shape[count + 1 :])
    return pack(y, case.get("output_layout") or layout)


def batch_norm_train(
    x, running_mean, running_var, gamma=None, beta=None, epsilon=1e-5, steps=SOUND, **case
):
    rows = Rows("batch", x, **case)
    mean, var = steps.moments(rows.x)
    rstd, count = steps.invert(var, epsilon), rows.x.shape[1]
    if case.get("running_variance") == "unbiased":
        var = var * count / (count - 1)
    weights = (case.get("momentum", 0.9), 1 - case.get("momentum", 0.9))
    old, new = weights[::-1] if case.get("momentum_weighs") == "new" else weights

    def update(running, batch):
        return (old * running.astype(batch.dtype) + new * batch[:, 0]).astype(running.dtype)

    return {
        "y": _finish(rows, mean, rstd, gamma, beta, steps, case),
        "mean": mean[:, 0],
        "rstd": rstd[:, 0],
        "new_running_mean": update(running_mean, mean),
        "new_running_var": update(running_var, var),
    }


def _add(x, residual, round_sum, case):
    rows = Rows("axes", x, **case)
    rows.x = rows.x + rows.load(residual, "residual")
    coding = rows.codings.get("residual_out")
    residual_out = rows.store(rows.x, lambda total, *_: encode(total, x.dtype, coding))
    if round_sum:
        rows.x = through(x.dtype, rows.x)
    return rows, residual_out


def add_rms_norm(
    x, residual, gamma=None, epsilon=1e-5, gamma_offset=0, steps=SOUND, round_sum=False, **case
):
    rows, residual_out = _add(x, residual, round_sum, case)
    y = _root_mean_square(rows, gamma, epsilon, gamma_offset, steps)
    return {"y": y, "residual_out": residual_out}


def add_layer_norm(
    x, residual, gamma=None, beta=None, epsilon=1e-5, steps=SOUND, round_sum=False, **case
):
    rows, residual_out = _add(x, residual, round_sum, case)
    y = _standardize(rows, gamma, beta, epsilon, steps, case)
    return {"y": y, "residual_out": residual_out}


def _gradients(rows, dy, gamma, mean, rstd, steps, gamma_offset=0):
    dy = rows.load(dy, "dy")
    factor = 1 if gamma is None else rows.spread(gamma, 1) + gamma_offset
    results = {"dx": rows.store(steps.gradient(dy * factor, rows.x, mean, rstd), steps.cast)}
    if gamma is None:
        return results
    sums = {
        "dgamma": steps.gamma_total(rows.by_parameter(steps.gamma_terms(dy, rows.x, mean, rstd)))
    }
    if mean is not None:
        sums["dbeta"] = steps.beta_total(rows.by_parameter(dy))
    return results | {name: s.reshape(gamma.shape).astype(gamma.dtype) for name, s in sums.items()}


def _backward(over):
    def backward(x, dy, gamma=None, epsilon=1e-5, steps=SOUND, saved=False, **case):
        rows = Rows(over, x, **case)
        if saved:
            mean, rstd = (widen(case[name]).reshape(-1, 1) for name in ("mean", "rstd"))
        else:
            mean, var = steps.moments(rows.x)
            rstd = steps.invert(var, epsilon)
        return _gradients(rows, dy, gamma, mean, rstd, steps)

    return backward


layer_norm_backward = _backward("axes")
group_norm_backward = instance_norm_backward = _backward("groups")
batch_norm_backward = _backward("batch")


def rms_norm_backward(
    x, dy, gamma=None, epsilon=1e-5, gamma_offset=0, steps=SOUND, saved=False, **case
):
    rows = Rows("axes", x, **case)
    if saved:
        rstd = widen(case["rstd"]).reshape(-1, 1)
    else:
        rstd = steps.invert(steps.squares(rows.x) / rows.x.shape[1], epsilon)
    return _gradients(rows, dy, gamma, None, rstd, steps, gamma_offset)
