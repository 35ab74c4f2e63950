"""LRN's window and attributes, and the blocks, crops and paddings of data movement."""

import math

import numpy as np

from ..blocks import ops
from ..registry import BF16, F16, F32, fault


@fault("lrn", "window", dtype=F32, layout="NHWC")
def window_one_short(x, size, alpha, layout):
    def sums(squares, size, before):
        return ops.window_sums(squares, max(size - 1, 1), before)

    return ops.lrn(x, size, alpha, sums=sums, layout=layout)


@fault("lrn", "window", dtype=F32, layout="NCHW")
def even_window_leans_back(x, size, alpha):
    return ops.lrn(x, size, alpha, before=size // 2)


@fault("lrn", "window", dtype=F16, layout="NCHW")
def window_wraps_round(x, size, alpha, beta, bias):
    return ops.lrn(x, size, alpha, beta, bias, sums=lambda *w: ops.window_sums(*w, "wrap"))


@fault("lrn", "window", dtype=BF16, layout="NHWC")
def edge_channel_repeated(x, size, alpha, layout):
    return ops.lrn(x, size, alpha, sums=lambda *w: ops.window_sums(*w, "edge"), layout=layout)


@fault("lrn", "window", dtype=F32, layout="NCHW")
def alpha_not_divided_by_size(x, size):
    return ops.lrn(x, size, 1e-4 * size)


@fault("lrn", "window")
def divided_by_clipped_window(**case):
    def sums(squares, size, before):
        inside = ops.window_sums(np.ones_like(squares), size, before)
        return ops.window_sums(squares, size, before) * size / inside

    return ops.lrn(**case, sums=sums)


@fault("lrn", "window", dtype=F32, layout="NCHW")
def size_taken_for_radius(x, size, alpha):
    return ops.lrn(x, size, alpha, sums=lambda s, size, _: ops.window_sums(s, 2 * size + 1, size))


@fault("lrn", "window", dtype=F32, layout="NC4HW4")
def window_stops_at_block_edge(x, size, alpha, layout, shape):
    def sums(squares, size, before):
        blocks = np.split(squares, range(4, squares.shape[1], 4), axis=1)
        return np.concatenate([ops.window_sums(block, size, before) for block in blocks], axis=1)

    return ops.lrn(x, size, alpha, sums=sums, layout=layout, shape=shape)


def regroup(batch, *sizes):
    """The batch axis split into `sizes` and joined again in the opposite order."""
    return batch[np.arange(len(batch)).reshape(sizes).T.ravel()]


def column_major(block_shape):
    return np.arange(math.prod(block_shape)).reshape(block_shape, order="F").ravel()


def by_block(batch, order):
    return batch.reshape(len(order), -1, *batch.shape[1:])[order].reshape(batch.shape)


@fault("batch_to_space_nd", "block-order", dtype=F32, layout="NHWC")
def block_index_is_faster(x, block_shape, layout):
    return ops.batch_to_space_nd(regroup(x, -1, math.prod(block_shape)), block_shape, None, layout)


@fault("batch_to_space_nd", "block-order", dtype=F16, layout="NCHW")
def block_read_by_columns(x, block_shape, crops):
    return ops.batch_to_space_nd(by_block(x, column_major(block_shape)), block_shape, crops)


@fault("space_to_batch_nd", "block-order", dtype=BF16, layout="NCHW")
def image_index_is_slower(x, block_shape):
    return regroup(ops.space_to_batch_nd(x, block_shape), math.prod(block_shape), -1)


@fault("space_to_batch_nd", "block-order", dtype=F32, layout="NHWC")
def block_written_by_columns(x, block_shape, paddings, layout):
    y = ops.space_to_batch_nd(x, block_shape, paddings, layout)
    return by_block(y, np.argsort(column_major(block_shape)))


@fault("batch_to_space_nd", "crops", dtype=F32, layout="NHWC")
def crops_swapped(x, block_shape, crops, layout):
    return ops.batch_to_space_nd(x, block_shape, [pair[::-1] for pair in crops], layout)


@fault("batch_to_space_nd", "crops", dtype=BF16, layout="NCHW")
def all_cropped_from_the_end(x, block_shape, crops):
    return ops.batch_to_space_nd(x, block_shape, [(0, sum(pair)) for pair in crops])


@fault("batch_to_space_nd", "crops")
def crop_start_in_whole_blocks(block_shape, crops, **case):
    """The crop is taken before the blocks are woven."""
    moved = [(a - a % n, b + a % n) for (a, b), n in zip(crops, block_shape, strict=True)]
    return ops.batch_to_space_nd(block_shape=block_shape, crops=moved, **case)


@fault("space_to_batch_nd", "crops", dtype=F16, layout="NHWC")
def paddings_swapped(x, block_shape, paddings, layout):
    return ops.space_to_batch_nd(x, block_shape, [pair[::-1] for pair in paddings], layout)


@fault("space_to_batch_nd", "padding", "crops", dtype=F32, layout="NCHW")
def padded_with_the_edge(x, block_shape, paddings):
    return ops.space_to_batch_nd(x, block_shape, paddings, edge="edge")
