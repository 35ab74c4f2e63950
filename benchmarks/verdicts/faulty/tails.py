"""What is left over after the last whole vector, tile or block."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import pad_to_multiple, through
from ..blocks.steps import Steps, average, centred, pairwise, sum_of_squares, two_pass
from ..registry import BF16, F16, F32, fault


def to_power_of_two(x):
    return pad_to_multiple(x, 1 << (x.shape[1] - 1).bit_length())


def in_tail(length, width):
    return np.arange(length) >= length - length % width


@fault("layer_norm", "tail", dtype=F32, layout="NC")
def masked_lanes_in_variance(x, gamma, beta):
    def moments(x):
        return average(x), pairwise(np.square(to_power_of_two(x) - average(x))) / x.shape[1]

    return ops.layer_norm(x, gamma, beta, steps=Steps(moments=moments))


@fault("group_norm", "tail", dtype=F16, layout="NCHW")
def group_size_rounded_up(x, groups):
    def moments(rows):
        channels = rows.reshape(len(rows), x.shape[1] // groups, -1)
        padded = pad_to_multiple(channels, 1 << (channels.shape[1] - 1).bit_length(), axis=1)
        deviations = padded.reshape(len(rows), -1) - average(rows)
        return average(rows), sum_of_squares(deviations) / rows.shape[1]

    return ops.group_norm(x, steps=Steps(moments=moments), groups=groups)


@fault("rms_norm", "tail", dtype=BF16, layout="NC")
def tail_left_out_of_sum(x, gamma):
    steps = Steps(squares=lambda x: sum_of_squares(np.where(in_tail(x.shape[1], 8), 0, x)))
    return ops.rms_norm(x, gamma, steps=steps)


@fault("rms_norm", "tail", dtype=F16, layout="NC")
def divided_by_padded_width(x):
    steps = Steps(squares=lambda x: average(np.square(pad_to_multiple(x, 32))) * x.shape[1])
    return ops.rms_norm(x, steps=steps)


@fault("l2_norm", "tail", dtype=F32, layout="NC")
def last_vector_overlaps(x):
    def squares(x):
        whole = x.shape[1] // 4 * 4
        return sum_of_squares(np.hstack([x[:, :whole], x[:, -4:]]) if whole < x.shape[1] else x)

    return ops.l2_norm(x, steps=Steps(squares=squares))


@fault("mean_stddev_norm", "tail", dtype=F32, layout="NC")
def last_vector_reads_next_row(x):
    def total(rows):
        return pairwise(np.hstack([rows, np.roll(rows, -1, axis=0)[:, : -rows.shape[1] % 4]]))

    def moments(x):
        return average(x, total), two_pass(x)[1]

    return ops.mean_stddev_norm(x, steps=Steps(moments=moments))


@fault("instance_norm", "tail", dtype=F32, layout="NCHW")
def plane_tail_copied(x):
    def apply(x, *terms):
        return np.where(in_tail(x.shape[1], 4), x, centred(x, *terms))

    return ops.instance_norm(x, steps=Steps(apply=apply))


@fault("layer_norm", "tail", "affine", dtype=F16, layout="NC")
def tail_loop_forgets_beta(x, gamma, beta):
    def apply(x, mean, rstd, gamma, beta):
        return centred(x, mean, rstd, gamma, np.where(in_tail(x.shape[1], 8), 0, beta))

    return ops.layer_norm(x, gamma, beta, steps=Steps(apply=apply))


@fault("batch_norm", "tail", dtype=F32, layout="NC4HW4")
def tail_block_uses_first_lane(x, mean, var, layout, shape):
    channels = np.arange(len(mean))
    source = np.where(in_tail(len(mean), 4), channels // 4 * 4, channels)
    return ops.batch_norm(x, mean[source], var[source], layout=layout, shape=shape)


@fault("batch_norm", "tail", dtype=F16, layout="NHWC")
def tail_channels_start_again(x, mean, var, gamma, beta, layout):
    channels = np.arange(len(mean))
    source = np.where(in_tail(len(mean), 8), channels % 8, channels)
    inputs = [None if given is None else given[source] for given in (mean, var, gamma, beta)]
    return ops.batch_norm(x, *inputs, layout=layout)


@fault("instance_norm", "tail", "low-precision", dtype=F32, layout="NHWC")
def tail_channels_through_half(x, layout):
    y = ops.instance_norm(x, layout=layout)
    return np.where(in_tail(x.shape[-1], 4), through(F16, y), y)


@fault("layer_norm", "tail", "wrong-statistics", dtype=BF16, layout="NC")
def odd_last_row_reuses_statistics(x):
    source = np.maximum(np.arange(len(x)) - in_tail(len(x), 2), 0)
    return ops.layer_norm(x, steps=Steps(moments=lambda x: two_pass(x[source])))
