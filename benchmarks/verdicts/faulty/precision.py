"""Too few digits, or too little range."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import pad_to_multiple, through, widen
from ..blocks.steps import Steps, inverse_root, pairwise, running, summed_by, two_pass
from ..registry import BF16, F16, F32, F64, fault


def keep_bits(values, bits):
    """float32 values cut, toward zero, to `bits` bits after the leading one."""
    mask = np.uint32(0xFFFFFFFF << (23 - bits) & 0xFFFFFFFF)
    return (np.ascontiguousarray(values, F32).view(np.uint32) & mask).view(F32)


def lanes_of(dtype):
    """A sum in eight accumulators of `dtype`, folded in float32."""

    def total(rows):
        vectors = pad_to_multiple(rows, 8).reshape(len(rows), -1, 8).astype(dtype)
        return pairwise(widen(np.cumsum(vectors, axis=1, dtype=dtype)[:, -1]))

    return total


TRUNCATING = Steps(cast=lambda y, dtype, _: keep_bits(y, 7).astype(dtype))


@fault("instance_norm", "low-precision", dtype=F16, layout="NCHW")
def mean_kept_in_half(x, gamma, beta):
    steps = Steps(moments=lambda x: (through(F16, two_pass(x)[0]), two_pass(x)[1]))
    return ops.instance_norm(x, gamma, beta, steps=steps)


@fault("group_norm", "low-precision", dtype=BF16, layout="NHWC")
def statistics_kept_in_bfloat(x, groups, layout):
    steps = Steps(moments=lambda x: [through(BF16, s) for s in two_pass(x)])
    return ops.group_norm(x, steps=steps, groups=groups, layout=layout)


@fault("rms_norm", "low-precision", dtype=BF16, layout="NC")
def bfloat_accumulators(x, gamma):
    return ops.rms_norm(x, gamma, steps=summed_by(lanes_of(BF16)))


@fault("layer_norm", "low-precision", dtype=F32, layout="NC")
def rsqrt_estimate_unrefined(x):
    steps = Steps(invert=lambda var, epsilon: keep_bits(inverse_root(var, epsilon), 12))
    return ops.layer_norm(x, steps=steps)


@fault("rms_norm", "low-precision", dtype=F32, layout="NC")
def one_newton_step_from_8_bits(x):
    def invert(var, epsilon):
        estimate = keep_bits(inverse_root(var, epsilon), 8)
        return estimate * (1.5 - 0.5 * (var + epsilon) * estimate * estimate)

    return ops.rms_norm(x, steps=Steps(invert=invert))


@fault("l2_norm", "low-precision", dtype=F32, layout="NC")
def squares_by_tf32_matmul(x):
    return ops.l2_norm(x, steps=Steps(squares=lambda x: pairwise(np.square(keep_bits(x, 10)))))


@fault("batch_norm", "low-precision", dtype=F16, layout="NCHW")
def folded_in_half(x, mean, var, gamma, beta):
    def apply(x, mean, rstd, gamma, beta):
        scale = through(F16, gamma * rstd)
        return x * scale + through(F16, beta - mean * scale)

    return ops.batch_norm(x, mean, var, gamma, beta, steps=Steps(apply=apply))


@fault("layer_norm", "low-precision", dtype=F64, suite="guards")
def doubles_computed_in_float(x, gamma, beta, axes, epsilon):
    return ops.layer_norm(x.astype(F32), gamma, beta, epsilon, axes=axes).astype(F64)


@fault("lrn", "low-precision", "window", dtype=F32, layout="NCHW")
def sliding_sum_cancels(x, size, alpha, beta, bias):
    """Adds the square that enters and subtracts the one that leaves."""

    def sums(squares, size, before):
        padded = np.pad(squares, [(0, 0), (before, size - 1 - before), (0, 0), (0, 0)])
        totals = [padded[:, :size].sum(1)]
        for c in range(1, squares.shape[1]):
            totals.append(totals[-1] + padded[:, c + size - 1] - padded[:, c - 1])
        return np.stack(totals, axis=1)

    return ops.lrn(x, size, alpha, beta, bias, sums=sums)


@fault("layer_norm", "low-precision", dtype=F32, layout="NC", tight=True)
def long_sum_drifts(x):
    return ops.layer_norm(x, steps=summed_by(running))


@fault("instance_norm", "low-precision", dtype=F32, layout="NCHW", tight=True)
def plane_sum_drifts(x, gamma, beta):
    return ops.instance_norm(x, gamma, beta, steps=summed_by(running))


@fault("rms_norm", "low-precision", dtype=BF16, layout="NC")
def truncated_to_bfloat(x, gamma):
    return ops.rms_norm(x, gamma, steps=TRUNCATING)


@fault("group_norm", "low-precision", dtype=BF16, layout="NCHW")
def groups_truncated_to_bfloat(x, groups):
    return ops.group_norm(x, steps=TRUNCATING, groups=groups)


@fault("rms_norm", "overflow", dtype=F16, layout="NC")
def squares_in_half(x):
    return ops.rms_norm(x, steps=Steps(squares=lambda x: pairwise(through(F16, x * x))))


@fault("l2_norm", "overflow", dtype=F16, layout="NC")
def sum_of_squares_in_half(x):
    return ops.l2_norm(x, steps=Steps(squares=lambda x: through(F16, pairwise(x * x))))


@fault("layer_norm", "overflow", dtype=F16, layout="NC")
def variance_stored_in_half(x, gamma, beta):
    steps = Steps(invert=lambda var, epsilon: inverse_root(through(F16, var), epsilon))
    return ops.layer_norm(x, gamma, beta, steps=steps)


@fault("instance_norm", "overflow", dtype=F16, layout="NCHW")
def count_in_half(x):
    def moments(x):
        count = np.inf if x.shape[1] > 65504 else x.shape[1]
        mean = pairwise(x) / count
        return mean, pairwise(np.square(x - mean)) / count

    return ops.instance_norm(x, steps=Steps(moments=moments))


@fault("group_norm", "overflow", dtype=F16, layout="NHWC")
def squares_saturate_in_half(x, groups, layout):
    steps = summed_by(lambda rows: pairwise(np.minimum(rows, 65504)))
    return ops.group_norm(x, steps=steps, groups=groups, layout=layout)


@fault("lrn", "overflow", dtype=F16, layout="NCHW")
def window_sum_in_half(x, size, alpha):
    return ops.lrn(x, size, alpha, sums=lambda *window: through(F16, ops.window_sums(*window)))


@fault("mean_stddev_norm", "overflow", dtype=BF16, layout="NC")
def bfloat_passed_through_half(x):
    return ops.mean_stddev_norm(through(F16, widen(x))).astype(BF16)


@fault("l2_norm", "overflow", "low-precision", dtype=F16, layout="NC")
def subnormal_inputs_flushed(x):
    return ops.l2_norm(np.where(np.abs(x) < np.finfo(F16).smallest_normal, 0, x))
