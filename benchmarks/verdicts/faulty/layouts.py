"""Memory read or written in another order than the case's."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..blocks import ops
from ..blocks.memory import pack, unpack
from ..registry import BF16, F16, F32, fault


def as_nchw(x):
    """The memory of an NHWC array, taken for NCHW."""
    return x.reshape(unpack(x, "NHWC").shape)


@fault("batch_norm", "layout", dtype=F32, layout="NHWC")
def nhwc_read_as_nchw(x, mean, var, gamma, beta, layout):
    return ops.batch_norm(as_nchw(x), mean, var, gamma, beta).reshape(x.shape)


@fault("group_norm", "layout", layout=("NCHW", "NHWC"))
def half_path_ignores_layout(x, groups, layout):
    if x.dtype == F16 and layout == "NHWC":
        return ops.group_norm(as_nchw(x), groups=groups).reshape(x.shape)
    return ops.group_norm(x, groups=groups, layout=layout)


@fault("instance_norm", "layout", dtype=BF16, layout="NHWC")
def not_transposed_back(x, gamma, beta, layout):
    return ops.instance_norm(unpack(x, layout), gamma, beta).reshape(x.shape)


@fault("instance_norm", "layout")
def output_layout_ignored(output_layout, **case):
    right = ops.instance_norm(**case, output_layout=output_layout)
    return np.resize(ops.instance_norm(**case), right.shape)


@fault("batch_norm", "layout", dtype=F32, layout="NC4HW4")
def lanes_taken_for_planes(x, mean, var, layout, shape):
    planes = x.reshape(len(x), -1, shape["H"], shape["W"]).copy()
    planes[:, : len(mean)] = ops.batch_norm(planes[:, : len(mean)], mean, var)
    return planes.reshape(x.shape)


@fault("instance_norm", "layout", "tail", dtype=F32, layout="NC4HW4-compact")
def compact_tail_taken_for_padded(x, layout, shape):
    blocks = np.zeros((len(x), -(-shape["C"] // 4), shape["H"], shape["W"], 4), x.dtype)
    blocks.reshape(len(x), -1)[:, : x.shape[1]] = x
    y = ops.instance_norm(blocks, layout="NC4HW4", shape=shape)
    return y.reshape(len(x), -1)[:, : x.shape[1]]


@fault("group_norm", "layout", dtype=F32, layout="NHWC")
def height_and_width_swapped(x, groups, layout):
    return ops.group_norm(x.swapaxes(1, 2), groups=groups, layout=layout).reshape(x.shape)


@fault("layer_norm", "layout", dtype=F32, layout="NC", suite="guards")
def row_stride_ignored(x, gamma, beta, row_padding):
    packed = as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize))
    return ops.layer_norm(packed, gamma, beta)


@fault("lrn", "layout", "window", dtype=F32, layout="NHWC")
def window_along_height(x, size, alpha, layout):
    return ops.lrn(x, size, alpha)


@fault("batch_to_space_nd", "layout", dtype=F16, layout="NHWC")
def blocks_moved_as_nchw(x, block_shape, crops, layout):
    y = ops.batch_to_space_nd(as_nchw(x), block_shape, crops)
    return y.reshape(pack(y, layout).shape)
