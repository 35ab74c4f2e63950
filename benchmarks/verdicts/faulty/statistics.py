"""The mean and variance by the wrong formula, or of the wrong elements."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import widen
from ..blocks.steps import Steps, average, pairwise, running, sum_of_squares, two_pass
from ..registry import BF16, F16, F32, fault


def unbiased(x):
    mean, var = two_pass(x)
    return mean, var * x.shape[1] / max(x.shape[1] - 1, 1)


def one_pass(x, total=pairwise):
    mean = average(x, total)
    return mean, average(x * x, total) - mean * mean


def clamped_one_pass(x):
    mean, var = one_pass(x, running)
    return mean, np.maximum(var, 0)


@fault("layer_norm", "bessel", dtype=F32, layout="NC")
def unbiased_variance(x):
    return ops.layer_norm(x, steps=Steps(moments=unbiased))


@fault("group_norm", "bessel", dtype=BF16, layout="NHWC")
def unbiased_groups(x, gamma, beta, groups, layout):
    return ops.group_norm(x, gamma, beta, steps=Steps(unbiased), groups=groups, layout=layout)


@fault("instance_norm", "bessel", dtype=F16, layout="NCHW")
def unbiased_planes(x):
    return ops.instance_norm(x, steps=Steps(moments=unbiased))


@fault("mean_stddev_norm", "bessel")
def sample_deviation(**case):
    return ops.mean_stddev_norm(**case, steps=Steps(moments=unbiased))


@fault("layer_norm", "one-pass-variance", dtype=F32, layout="NC")
def mean_of_squares(x):
    return ops.layer_norm(x, steps=Steps(moments=one_pass))


@fault("layer_norm", "one-pass-variance", dtype=F16, layout="NC")
def half_input_mean_of_squares(x, gamma, beta):
    return ops.layer_norm(x, gamma, beta, steps=Steps(moments=clamped_one_pass))


@fault("layer_norm", "one-pass-variance", dtype=F32)
def shifted_by_first_element(x, gamma, beta, axes, epsilon):
    def moments(x):
        mean, var = one_pass(x - x[:, :1], running)
        return mean + x[:, :1], np.maximum(var, 0)

    return ops.layer_norm(x, gamma, beta, epsilon, Steps(moments=moments), axes=axes)


@fault("group_norm", "one-pass-variance")
def one_pass_in_channels_last_only(**case):
    moments = clamped_one_pass if case["layout"].endswith("C") else two_pass
    return ops.group_norm(**case, steps=Steps(moments=moments))


@fault("instance_norm", "one-pass-variance", dtype=F32, layout="NC4HW4")
def double_sums_of_float_squares(x, gamma, beta, layout, shape):
    def moments(x):
        mean, var = one_pass(x, lambda rows: pairwise(rows.astype(np.float64)))
        return mean.astype(F32), var.astype(F32)

    return ops.instance_norm(x, gamma, beta, steps=Steps(moments), layout=layout, shape=shape)


@fault("instance_norm", "one-pass-variance", dtype=BF16, layout="NCHW")
def bfloat_input_mean_of_squares(x):
    return ops.instance_norm(x, steps=Steps(moments=lambda x: one_pass(x, running)))


@fault("mean_stddev_norm", "one-pass-variance", dtype=F32, layout="NC")
def single_step(x):
    return ops.mean_stddev_norm(x, steps=Steps(moments=clamped_one_pass))


@fault("layer_norm", "wrong-statistics", dtype=F32, layout="NC")
def statistics_of_previous_row(x, gamma, beta):
    stale = np.maximum(np.arange(len(x)) - 1, 0)
    return ops.layer_norm(x, gamma, beta, steps=Steps(moments=lambda x: two_pass(x[stale])))


@fault("rms_norm", "wrong-statistics", dtype=F16, layout="NC")
def accumulator_not_cleared(x, gamma):
    """The previous row's mean square is still in the accumulator."""

    def squares(x):
        sums = sum_of_squares(x)
        sums[1:] += sums[:-1] / x.shape[1]
        return sums

    return ops.rms_norm(x, gamma, steps=Steps(squares=squares))


@fault("layer_norm", "wrong-statistics", dtype=BF16, layout="NC")
def variance_about_zero(x):
    return ops.layer_norm(x, steps=Steps(moments=lambda x: (average(x), average(x * x))))


@fault("layer_norm", "wrong-statistics", dtype=F32, layout="NC")
def welford_merge_without_cross_term(x):
    def moments(x):
        chunks = np.split(x, range(256, x.shape[1], 256), axis=1)
        return average(x), sum(two_pass(c)[1] * c.shape[1] for c in chunks) / x.shape[1]

    return ops.layer_norm(x, steps=Steps(moments=moments))


@fault("layer_norm", "wrong-statistics")
def last_axis_only(x, gamma, beta, axes, epsilon):
    def moments(rows):
        lines = rows.reshape(-1, x.shape[axes[-1]])
        return [np.broadcast_to(s, lines.shape).reshape(rows.shape) for s in two_pass(lines)]

    return ops.layer_norm(x, gamma, beta, epsilon, Steps(moments=moments), axes=axes)


@fault("rms_norm", "wrong-statistics", dtype=F32, layout="NC")
def variance_for_mean_square(x, gamma):
    return ops.rms_norm(x, gamma, steps=Steps(squares=lambda x: two_pass(x)[1] * x.shape[1]))


@fault("rms_norm", "wrong-statistics", dtype=BF16, layout="NC")
def first_tile_only(x, gamma):
    steps = Steps(squares=lambda x: average(np.square(x[:, :1024])) * x.shape[1])
    return ops.rms_norm(x, gamma, steps=steps)


@fault("rms_norm", "wrong-statistics", dtype=F32, layout="NC")
def row_index_wraps_at_16_bits(x):
    wrapped = np.arange(len(x)).astype(np.uint16)
    return ops.rms_norm(x, steps=Steps(squares=lambda x: sum_of_squares(x)[wrapped]))


@fault("mean_stddev_norm", "wrong-statistics", dtype=F32, layout="NC")
def accumulator_cleared_by_multiplying(x):
    """Zero times the previous row's NaN is NaN."""

    def moments(x):
        mean, var = two_pass(x)
        return mean + np.cumsum(0 * mean, axis=0), var

    return ops.mean_stddev_norm(x, steps=Steps(moments=moments))


@fault("instance_norm", "wrong-statistics", dtype=F32, layout="NCHW")
def statistics_of_first_image(x, gamma, beta):
    first = np.tile(np.arange(x.shape[1]), len(x))
    return ops.instance_norm(x, gamma, beta, steps=Steps(moments=lambda x: two_pass(x[first])))


@fault("instance_norm", "wrong-statistics", dtype=F16, layout="NHWC")
def statistics_over_the_batch(x, layout):
    return ops.layer_norm(x, axes=(0, 1, 2))


@fault("group_norm", "wrong-statistics", dtype=F32, layout="NCHW")
def group_is_channel_modulo_groups(x, groups):
    return ops.layer_norm(x.reshape(len(x), -1, groups, x[0, 0].size), axes=(1, 3)).reshape(x.shape)


@fault("group_norm", "wrong-statistics", dtype=F16, layout="NHWC")
def variance_averaged_over_channels(x, gamma, beta, groups, layout):
    def moments(rows):
        var = two_pass(rows.reshape(len(x) * x.shape[-1], -1))[1]
        return average(rows), average(var.reshape(len(rows), -1))

    return ops.group_norm(x, gamma, beta, steps=Steps(moments), groups=groups, layout=layout)


@fault("batch_norm", "wrong-statistics", dtype=F32, layout="NCHW")
def left_in_training_mode(x, mean, var, gamma, beta):
    return ops.batch_norm(x, x.mean((0, 2, 3)), x.var((0, 2, 3)), gamma, beta)


@fault("batch_norm", "wrong-statistics", dtype=BF16, layout="NHWC")
def variance_taken_for_deviation(x, mean, var, layout):
    return ops.batch_norm(x, mean, np.square(widen(var)), layout=layout)


@fault("l2_norm", "wrong-statistics", dtype=F32)
def axes_ignored(x, axes):
    return ops.l2_norm(x)
