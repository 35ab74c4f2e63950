"""Gradients with a term missing, or summed over the wrong elements."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import through
from ..blocks.steps import Steps, average, input_gradient, pairwise
from ..registry import BF16, F16, F32, fault
from .precision import lanes_of
from .statistics import clamped_one_pass
from .tails import in_tail, to_power_of_two


def projection(g, x, mean, rstd):
    """The term of dx that comes through the variance."""
    unit = (x - mean) * rstd
    return unit * average(g * unit)


@fault("layer_norm_backward", "gradient", dtype=F32, layout="NC")
def mean_term_dropped(x, dy):
    steps = Steps(gradient=lambda g, x, mean, rstd: rstd * (g - projection(g, x, mean, rstd)))
    return ops.layer_norm_backward(x, dy, steps=steps)


@fault("instance_norm_backward", "gradient", dtype=F16, layout="NCHW")
def variance_term_dropped(x, dy, gamma):
    steps = Steps(gradient=lambda g, x, mean, rstd: rstd * (g - average(g)))
    return ops.instance_norm_backward(x, dy, gamma, steps=steps)


@fault("batch_norm_backward", "gradient", dtype=F32, layout="NHWC")
def gradient_of_inference_mode(x, dy, gamma, layout):
    steps = Steps(gradient=lambda g, x, mean, rstd: g * rstd)
    return ops.batch_norm_backward(x, dy, gamma, steps=steps, layout=layout)


@fault("layer_norm_backward", "gradient", dtype=BF16, layout="NC")
def gamma_applied_after_the_sums(x, dy, gamma):
    results = ops.layer_norm_backward(x, dy, gamma)
    if gamma is not None:
        bare = ops.layer_norm_backward(x, dy, output_dtype=F32)["dx"]
        results["dx"] = (bare * gamma.astype(F32)).astype(x.dtype)
    return results


@fault("rms_norm_backward", "gradient", dtype=F32, layout="NC")
def rstd_squared_for_cubed(x, dy, gamma):
    steps = Steps(gradient=lambda g, x, _, rstd: rstd * g - x * rstd * rstd * average(g * x))
    return ops.rms_norm_backward(x, dy, gamma, steps=steps)


@fault("rms_norm_backward", "gradient", "affine", dtype=BF16)
def gamma_offset_missing_from_dx(gamma_offset, **case):
    return ops.rms_norm_backward(**case)


@fault("group_norm_backward", "gradient", dtype=F32, layout="NCHW")
def sums_divided_by_plane_size(x, dy, gamma, groups):
    def gradient(*terms):
        return input_gradient(*terms, lambda rows: pairwise(rows) * (x.shape[1] // groups))

    return ops.group_norm_backward(x, dy, gamma, steps=Steps(gradient=gradient), groups=groups)


@fault("batch_norm_backward", "gradient", "bessel", dtype=F32, layout="NCHW")
def variance_term_over_n_minus_1(x, dy, gamma):
    def gradient(g, x, mean, rstd):
        factor = x.shape[1] / max(x.shape[1] - 1, 1)
        return rstd * (g - average(g) - factor * projection(g, x, mean, rstd))

    return ops.batch_norm_backward(x, dy, gamma, steps=Steps(gradient=gradient))


@fault("layer_norm_backward", "parameter-gradient", dtype=F32, layout="NC")
def dgamma_from_raw_input(x, dy, gamma):
    steps = Steps(gamma_terms=lambda dy, x, mean, rstd: dy * x * rstd)
    return ops.layer_norm_backward(x, dy, gamma, steps=steps)


@fault("layer_norm_backward", "parameter-gradient", dtype=F16, layout="NC")
def dgamma_over_first_256_rows(x, dy, gamma):
    steps = Steps(gamma_total=lambda terms: pairwise(terms[:, :256]))
    return ops.layer_norm_backward(x, dy, gamma, steps=steps)


@fault("rms_norm_backward", "parameter-gradient", "tail", dtype=F32, layout="NC")
def dgamma_misses_leftover_rows(x, dy, gamma):
    steps = Steps(gamma_total=lambda terms: pairwise(np.where(in_tail(len(x), 4), 0, terms)))
    return ops.rms_norm_backward(x, dy, gamma, steps=steps)


@fault("instance_norm_backward", "parameter-gradient", dtype=F32, layout="NHWC")
def last_image_overwrites_the_sums(x, dy, gamma, layout):
    last = ops.instance_norm_backward(x[-1:], dy[-1:], gamma, layout=layout)
    return last | {"dx": ops.instance_norm_backward(x, dy, gamma, layout=layout)["dx"]}


@fault("group_norm_backward", "parameter-gradient", dtype=BF16, layout="NCHW")
def dgamma_and_dbeta_swapped(x, dy, gamma, groups):
    results = ops.group_norm_backward(x, dy, gamma, groups=groups)
    other = {"dx": "dx", "dgamma": "dbeta", "dbeta": "dgamma"}
    return {other[name]: value for name, value in results.items()}


@fault("batch_norm_backward", "parameter-gradient", dtype=F16, layout="NCHW")
def dbeta_is_a_mean(x, dy, gamma):
    return ops.batch_norm_backward(x, dy, gamma, steps=Steps(beta_total=average))


@fault("rms_norm_backward", "low-precision", dtype=BF16, layout="NC")
def dgamma_summed_in_bfloat(x, dy, gamma):
    return ops.rms_norm_backward(x, dy, gamma, steps=Steps(gamma_total=lanes_of(BF16)))


@fault("layer_norm_backward", "low-precision", dtype=F16, layout="NC")
def dgamma_by_half_atomics(x, dy, gamma):
    steps = Steps(gamma_total=lambda terms: np.cumsum(terms.astype(F16), axis=1)[:, -1])
    return ops.layer_norm_backward(x, dy, gamma, steps=steps)


@fault("group_norm_backward", "low-precision", dtype=F32, layout="NHWC")
def saved_rstd_in_bfloat(rstd, **case):
    return ops.group_norm_backward(**case, saved=True, rstd=through(BF16, rstd))


@fault("rms_norm_backward", "epsilon", dtype=F16, layout="NC")
def rstd_recomputed_with_other_epsilon(x, dy, gamma):
    return ops.rms_norm_backward(x, dy, gamma, 1e-6)


@fault("instance_norm_backward", "one-pass-variance", dtype=F32, layout="NCHW")
def variance_recomputed_in_one_pass(x, dy, gamma):
    return ops.instance_norm_backward(x, dy, gamma, steps=Steps(moments=clamped_one_pass))


@fault("layer_norm_backward", "tail", dtype=F32, layout="NC")
def sums_divided_by_block_size(x, dy, gamma):
    def total(rows):
        return average(to_power_of_two(rows)) * rows.shape[1]

    steps = Steps(gradient=lambda *terms: input_gradient(*terms, total))
    return ops.layer_norm_backward(x, dy, gamma, steps=steps)


@fault("group_norm_backward", "wrong-statistics", dtype=F32, layout="NCHW")
def saved_statistics_of_first_image(mean, rstd, **case):
    first = [0] * len(mean)
    return ops.group_norm_backward(**case, saved=True, mean=mean[first], rstd=rstd[first])
