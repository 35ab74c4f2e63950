"""Sound kernels in NumPy. Half types and codes accumulate in float32."""

from dataclasses import replace

import numpy as np

from ..blocks import ops
from ..blocks.memory import through, widen
from ..blocks.steps import Steps, average, folded, pairwise, running, summed_by
from ..registry import CODES, F32, F64, FLOATS, HALVES, sound
from .family import family

EVERY_DTYPE = (F64, *FLOATS, *CODES)

# These are the faulty kernels without their faults, so they run under the flags that those need.
family(
    "pairwise",
    "batch_norm instance_norm group_norm layer_norm rms_norm mean_stddev_norm l2_norm lrn "
    "batch_to_space_nd space_to_batch_nd batch_norm_train add_rms_norm add_layer_norm "
    "layer_norm_backward rms_norm_backward group_norm_backward instance_norm_backward "
    "batch_norm_backward",
    dtype=EVERY_DTYPE,
    tight=True,
    repeat=2,
)
family(
    "reversed_sums_folded",
    "layer_norm batch_norm_train",
    dtype=EVERY_DTYPE,
    steps=replace(summed_by(lambda rows: running(rows[:, ::-1])), apply=folded),
)
family(
    "sorted_sums",
    "mean_stddev_norm rms_norm batch_norm_backward",
    dtype=(F64, F32),
    steps=summed_by(lambda rows: running(np.sort(rows, axis=1))),
)
family("folded", "batch_norm", dtype=EVERY_DTYPE, steps=Steps(apply=folded))
family("sum_rounded_first", "add_rms_norm add_layer_norm", dtype=FLOATS, round_sum=True)
family("saved_statistics", "rms_norm_backward batch_norm_backward", dtype=FLOATS, saved=True)


@sound("rms_norm", dtype=HALVES)
def llama(x, gamma, epsilon):
    wide = widen(x)
    unit = (wide / np.sqrt(np.mean(wide * wide, -1, keepdims=True) + epsilon)).astype(x.dtype)
    return unit if gamma is None else (widen(unit) * widen(gamma)).astype(x.dtype)


@sound("rms_norm")
def gemma(x, gamma, epsilon, gamma_offset):
    wide = widen(x)
    unit = wide * (np.mean(wide * wide, -1, keepdims=True) + epsilon) ** -0.5
    return (unit if gamma is None else unit * (gamma_offset + widen(gamma))).astype(x.dtype)


@sound("layer_norm", dtype=HALVES)
def affine_in_storage_type(x, gamma, beta, axes, epsilon):
    def apply(rows, mean, rstd, gamma, beta):
        return through(x.dtype, through(x.dtype, (rows - mean) * rstd) * gamma) + beta

    return ops.layer_norm(x, gamma, beta, epsilon, Steps(apply=apply), axes=axes)


@sound("l2_norm")
def times_reciprocal(x, axes, epsilon):
    norm = np.sqrt(np.square(widen(x)).sum(axes, keepdims=True))
    return (widen(x) * (1 / np.maximum(norm, epsilon))).astype(x.dtype)


@sound("lrn")
def scaled_terms_negative_power(x, size, alpha, beta, bias, before):
    wide = widen(x)
    base = np.full_like(wide, bias)
    for channel in range(x.shape[1]):
        first = channel - before
        for other in range(max(first, 0), min(first + size, x.shape[1])):
            base[:, channel] += alpha / size * wide[:, other] * wide[:, other]
    return (wide * base**-beta).astype(x.dtype)


@sound("batch_to_space_nd", dtype=EVERY_DTYPE, layout="NHWC")
def gather_into_out(x, block_shape, crops, layout, out):
    if len(block_shape) != 2:
        raise NotImplementedError("two block axes only")
    n, h, w = np.indices(out.shape[:3])
    h, w = h + crops[0][0], w + crops[1][0]
    block = h % block_shape[0] * block_shape[1] + w % block_shape[1]
    out[...] = x[block * len(out) + n, h // block_shape[0], w // block_shape[1]]


def expanded_gradient(g, x, mean, rstd):
    """dx = rstd * g + b * x + c, as torch's CPU kernels have it."""
    b = (average(g) * mean - average(g * x)) * rstd * rstd * rstd
    return rstd * g + b * x + (-b * mean - average(g) * rstd)


EXPANDED = Steps(
    gradient=expanded_gradient,
    gamma_terms=lambda dy, x, mean, rstd: dy * (rstd * x - rstd * mean),
    gamma_total=running,
    beta_total=running,
)
family("expanded_form", "layer_norm_backward", dtype=FLOATS, steps=EXPANDED, saved=True)


@sound("group_norm_backward")
def expanded_form(x, dy, gamma, groups, epsilon, mean, rstd):
    """dgamma too comes from each plane's sums of dy * x and of dy."""
    results = ops.group_norm_backward(
        x, dy, gamma, epsilon, EXPANDED, saved=True, groups=groups, mean=mean, rstd=rstd
    )
    if gamma is not None:
        planes, slopes = (widen(a).reshape(len(x) * len(gamma), -1) for a in (x, dy))
        ds, db = (pairwise(t).reshape(len(x), groups, -1) for t in (slopes * planes, slopes))
        dgamma = ((ds - db * mean[..., None]) * rstd[..., None]).sum(0)
        results["dgamma"] = dgamma.ravel().astype(gamma.dtype)
    return results
