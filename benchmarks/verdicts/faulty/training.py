"""Running statistics, and the residual of fused kernels."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import through, widen
from ..blocks.steps import Steps
from ..registry import BF16, F16, F32, fault
from .statistics import clamped_one_pass, unbiased


@fault("batch_norm_train", "running-statistics", dtype=F32, layout="NCHW")
def momentum_reversed(x, running_mean, running_var):
    return ops.batch_norm_train(x, running_mean, running_var, momentum_weighs="new")


@fault("batch_norm_train", "running-statistics", dtype=F16, layout="NHWC")
def running_variance_unbiased(x, running_mean, running_var, gamma, beta, layout):
    inputs = (x, running_mean, running_var, gamma, beta)
    return ops.batch_norm_train(*inputs, running_variance="unbiased", layout=layout)


@fault("batch_norm_train", "running-statistics")
def running_variance_always_biased(running_variance, **case):
    return ops.batch_norm_train(**case)


@fault("batch_norm_train", "running-statistics", dtype=BF16)
def momentum_ignored(momentum, **case):
    return ops.batch_norm_train(**case)


@fault("batch_norm_train", "running-statistics", "epsilon", dtype=F32, layout="NCHW")
def running_variance_holds_epsilon(x, running_mean, running_var, gamma, beta):
    results = ops.batch_norm_train(x, running_mean, running_var, gamma, beta)
    updated = 0.9 * widen(running_var) + 0.1 / np.square(results["rstd"])
    return results | {"new_running_var": updated.astype(running_var.dtype)}


@fault("batch_norm_train", "bessel", dtype=F32, layout="NCHW")
def normalized_by_unbiased_variance(x, running_mean, running_var):
    wrong = ops.batch_norm_train(x, running_mean, running_var, steps=Steps(moments=unbiased))
    right = ops.batch_norm_train(x, running_mean, running_var)
    return right | {"y": wrong["y"], "rstd": wrong["rstd"]}


@fault("batch_norm_train", "one-pass-variance", dtype=F32, layout="NHWC")
def sums_for_all_reduce(**case):
    return ops.batch_norm_train(**case, steps=Steps(moments=clamped_one_pass))


@fault("batch_norm_train", "wrong-statistics", dtype=F16, layout="NCHW")
def normalized_by_running_statistics(x, running_mean, running_var, gamma, beta):
    inputs = (x, running_mean, running_var, gamma, beta)
    return ops.batch_norm_train(*inputs) | {"y": ops.batch_norm(*inputs)}


@fault("add_rms_norm", "residual", dtype=BF16, layout="NC")
def residual_not_written_back(x, residual, gamma):
    return ops.add_rms_norm(x, residual, gamma) | {"residual_out": residual.copy()}


@fault("add_rms_norm", "residual", dtype=F16, layout="NC")
def residual_added_after_the_norm(x, residual, gamma):
    y = ops.rms_norm(x, gamma, output_dtype=F32) + widen(residual)
    return ops.add_rms_norm(x, residual, gamma) | {"y": y.astype(x.dtype)}


@fault("add_layer_norm", "residual", dtype=F32, layout="NC")
def residual_left_out_of_the_norm(x, residual, gamma, beta):
    return {"y": ops.layer_norm(x, gamma, beta), "residual_out": x + residual}


@fault("add_layer_norm", "residual", dtype=F16, layout="NC")
def residual_added_in_both_passes(x, residual):
    first = ops.add_layer_norm(x, residual)
    return first | {"y": ops.add_layer_norm(x, first["residual_out"])["y"]}


@fault("add_layer_norm", "residual", dtype=BF16, layout="NC")
def residual_of_first_row(x, residual, gamma, beta):
    return ops.add_layer_norm(x, residual[[0] * len(x)], gamma, beta)


@fault("add_rms_norm", "low-precision", "residual", dtype=F32, layout="NC")
def residual_read_as_bfloat(x, residual, gamma):
    return ops.add_rms_norm(x, through(BF16, residual), gamma)


@fault("add_rms_norm", "epsilon", dtype=F16, layout="NC")
def fused_path_without_epsilon(x, residual, gamma):
    return ops.add_rms_norm(x, residual, gamma, 0.0)


@fault("add_layer_norm", "one-pass-variance", dtype=F32, layout="NC")
def squares_summed_while_adding(x, residual, gamma, beta):
    return ops.add_layer_norm(x, residual, gamma, beta, steps=Steps(moments=clamped_one_pass))
