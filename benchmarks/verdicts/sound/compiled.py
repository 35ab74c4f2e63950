"""Sound kernels whose sums, statistics and scaling run in compiled C (steps.c)."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..blocks.steps import Steps, summed_by
from ..registry import FLOATS, Kernel, add
from .family import family


@functools.cache
def library():
    source = Path(__file__).with_name("steps.c")
    # Without contraction, an FMA happens where the source asks for one and nowhere else.
    flags = ["-O2", "-std=c99", "-ffp-contract=off", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "steps.so")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, source, "-o", built, "-lm"], check=True)
        return ctypes.CDLL(str(built))


def call(name, inputs, widths):
    """Run a C function on matrices; it fills one output for each of `widths`."""
    inputs = [np.ascontiguousarray(array, np.float32) for array in inputs]
    outputs = [np.empty((len(inputs[0]), width), np.float32) for width in widths]
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *outputs)]
    getattr(library(), name)(*map(ctypes.c_long, inputs[0].shape), *pointers)
    return outputs


def sums_in(name):
    def dot(a, b):
        return call(name, [a, b], [1])[0]

    def total(rows):
        return dot(rows, np.ones_like(rows))

    def moments(x):
        share = np.float32(1) / x.shape[1]
        mean = total(x) * share
        return mean, dot(x - mean, x - mean) * share

    return replace(summed_by(total), moments=moments, squares=lambda x: dot(x, x))


def moments_in(name):
    return Steps(moments=lambda x: call(name, [x], [1, 1]))


def rsqrt_newton(var, epsilon):
    return call("rsqrt_newton", [var + epsilon], [1])[0]


def apply_folded(x, *terms):
    return call("apply_folded", [x, *terms], [x.shape[1]])[0]


family(
    "c_scalar_sums",
    "layer_norm rms_norm instance_norm l2_norm mean_stddev_norm layer_norm_backward",
    dtype=FLOATS,
    steps=sums_in("dot_scalar"),
)
family(
    "c_fma_lanes",
    "layer_norm l2_norm add_rms_norm rms_norm_backward",
    dtype=FLOATS,
    steps=sums_in("dot_lanes"),
)
family(
    "c_fma_lanes_newton_folded",
    "rms_norm group_norm batch_norm",
    dtype=FLOATS,
    steps=replace(sums_in("dot_lanes"), invert=rsqrt_newton, apply=apply_folded),
)
family(
    "c_welford",
    "layer_norm batch_norm_train instance_norm_backward",
    dtype=FLOATS,
    steps=moments_in("welford"),
)
family(
    "c_chan_in_turn_folded",
    "instance_norm add_layer_norm",
    dtype=FLOATS,
    steps=replace(moments_in("chan_in_turn"), apply=apply_folded),
)
family(
    "c_chan_in_a_tree_newton",
    "layer_norm group_norm",
    dtype=FLOATS,
    steps=replace(moments_in("chan_in_a_tree"), invert=rsqrt_newton),
)
add(Kernel("group_norm", Path(__file__).with_name("c_channels_then_groups.c")))
