"""Right arithmetic, wrong use of memory: gaps, overruns, padding lanes, aliasing and races."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..blocks import ops
from ..blocks.memory import pad_to_multiple, widen
from ..blocks.steps import Steps, pairwise, running, sum_of_squares, summed_by
from ..registry import BF16, F16, F32, fault

# Stands in for a thread scheduler: the same for each benchmark, different for each call.
scheduler = np.random.default_rng(0)


@fault("layer_norm", "unwritten", dtype=F32, layout="NC")
def grid_stops_at_65535_rows(x, gamma, beta, out):
    out[:65535] = ops.layer_norm(x[:65535], gamma, beta)


@fault("rms_norm", "unwritten", dtype=F16, layout="NC")
def one_tile_of_4096_columns(x, gamma, out):
    out[:, :4096] = ops.rms_norm(x, gamma)[:, :4096]


@fault("batch_norm", "unwritten", "tail", dtype=F32, layout="NHWC")
def no_loop_for_tail_channels(x, mean, var, layout, out):
    whole = len(mean) // 4 * 4
    out[..., :whole] = ops.batch_norm(x, mean, var, layout=layout)[..., :whole]


@fault("l2_norm", "unwritten", dtype=BF16, layout="NC")
def zero_rows_skipped(x, out):
    live = widen(x).any(axis=1)
    out[live] = ops.l2_norm(x)[live]


@fault("space_to_batch_nd", "unwritten", dtype=F32, layout="NHWC")
def paddings_never_filled(x, block_shape, paddings, layout, out):
    inside = ops.space_to_batch_nd(np.ones_like(x), block_shape, paddings, layout) == 1
    out[inside] = ops.space_to_batch_nd(x, block_shape, paddings, layout)[inside]


@fault("batch_norm", "padding", dtype=F32, layout="NC4HW4", suite="guards")
def padding_lanes_hold_nan(x, mean, var, layout, shape):
    """Zero-padded parameters with epsilon folded in beforehand give 0 / 0."""
    mean, var = (pad_to_multiple(widen(given), 4) for given in (mean, widen(var) + 1e-5))
    return ops.batch_norm(x, mean, var, epsilon=0.0, layout=layout, shape=shape | {"C": len(mean)})


@fault("instance_norm", "padding", dtype=F16, layout="NC4HW4", suite="guards")
def last_beta_in_padding_lanes(x, gamma, beta, layout, shape):
    lanes = np.minimum(np.arange(x.shape[1] * 4), shape["C"] - 1)
    gamma, beta = (None if given is None else given[lanes] for given in (gamma, beta))
    return ops.instance_norm(x, gamma, beta, layout=layout, shape=shape | {"C": len(lanes)})


@fault("lrn", "padding", dtype=F32, layout="NC4HW4", suite="guards")
def padding_lanes_trusted(x, size, alpha, layout, shape):
    return ops.lrn(x, size, alpha, layout=layout, shape=shape | {"C": x.shape[1] * 4})


@fault("layer_norm", "input-modified", dtype=F32, layout="NC")
def centred_in_place(x, gamma, beta):
    y = ops.layer_norm(x, gamma, beta)
    x -= x.mean(axis=1, keepdims=True)
    return y


@fault("batch_norm", "input-modified", dtype=F32, layout="NCHW")
def epsilon_added_into_var(x, mean, var):
    var += 1e-5
    return ops.batch_norm(x, mean, var, epsilon=0.0)


@fault("rms_norm", "input-modified", dtype=F32, layout="NC", suite="guards")
def output_used_as_scratch(x, gamma, out):
    """Right unless the output is x."""
    out[...] = x * x
    squares = pairwise(out)
    out[...] = ops.rms_norm(x, gamma, steps=Steps(squares=lambda _: squares))


@fault("rms_norm", "out-of-bounds", dtype=F32, layout="NC")
def last_store_is_a_whole_vector(x, out):
    out[...] = ops.rms_norm(x)
    as_strided(out[-1], shape=(x.shape[1] + -x.shape[1] % 4,))[x.shape[1] :] = 0


@fault("batch_to_space_nd", "out-of-bounds", dtype=F16, layout="NHWC")
def crop_test_off_by_one(x, block_shape, crops, layout, out):
    out[...] = ops.batch_to_space_nd(x, block_shape, crops, layout)
    if crops[-1][1]:
        as_strided(out[-1, -1, -1], shape=(out.shape[-1] + 1,))[-1] = x.flat[-1]


@fault("layer_norm", "nondeterministic", dtype=F32, layout="NC", repeat=3)
def atomic_adds_in_any_order(x):
    return ops.layer_norm(
        x, steps=summed_by(lambda rows: running(scheduler.permuted(rows, axis=1)))
    )


@fault("rms_norm", "nondeterministic", dtype=F16, layout="NC", repeat=3)
def missing_barrier(x, gamma):
    """Now and then a row's sum is read before the second warp has added its share."""

    def squares(x):
        early = scheduler.random((len(x), 1)) < 0.02
        return sum_of_squares(x) - early * sum_of_squares(x[:, 32:64])

    return ops.rms_norm(x, gamma, steps=Steps(squares=squares))


@fault("mean_stddev_norm", "unexplained", dtype=F32, layout="NC")
def stuck_bit(x):
    """No formula is wrong: one value in 256 has a bit of its mantissa flipped."""
    bits = ops.mean_stddev_norm(x).view(np.uint32)
    return np.where(bits % 256 == 77, bits ^ (1 << 21), bits).view(F32)
