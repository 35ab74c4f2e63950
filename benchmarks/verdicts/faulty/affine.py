"""What follows the normalization: gamma, beta and the fused activation."""

import numpy as np

from ..blocks import ops
from ..blocks.steps import Steps, activate, centred
from ..registry import BF16, F16, F32, fault


def replacing(name, wrong):
    """Steps in which the activation `name` is `wrong(y, args)`."""
    return Steps(
        activate=lambda y, asked, args: (
            wrong(y, args) if asked == name else activate(y, asked, args)
        )
    )


@fault("layer_norm", "affine", dtype=F32, layout="NC")
def beta_before_gamma(x, gamma, beta):
    steps = Steps(apply=lambda x, mean, rstd, gamma, beta: ((x - mean) * rstd + beta) * gamma)
    return ops.layer_norm(x, gamma, beta, steps=steps)


@fault("layer_norm", "affine")
def beta_skipped_without_gamma(gamma, beta, **case):
    return ops.layer_norm(gamma=gamma, beta=None if gamma is None else beta, **case)


@fault("layer_norm", "affine", "layout", dtype=F32)
def gamma_in_column_order(x, gamma, beta, axes):
    return ops.layer_norm(
        x, None if gamma is None else gamma.T.reshape(gamma.shape), beta, axes=axes
    )


@fault("rms_norm", "affine", dtype=BF16, layout="NC")
def gamma_offset_ignored(x, gamma, gamma_offset):
    return ops.rms_norm(x, gamma)


@fault("rms_norm", "affine", dtype=F16, layout="NC")
def gamma_index_stays_in_tile(x, gamma):
    return ops.rms_norm(x, None if gamma is None else gamma[np.arange(len(gamma)) % 1024])


@fault("group_norm", "affine", dtype=F32, layout="NCHW")
def gamma_indexed_by_group(x, gamma, beta, groups):
    group = np.arange(x.shape[1]) // (x.shape[1] // groups)
    return ops.group_norm(x, None if gamma is None else gamma[group], beta, groups=groups)


@fault("instance_norm", "affine", dtype=F16, layout="NHWC")
def gamma_loses_its_sign(x, gamma, beta, layout):
    """As in 1 / sqrt(var / gamma^2)."""
    return ops.instance_norm(x, None if gamma is None else np.abs(gamma), beta, layout=layout)


@fault("batch_norm", "affine", dtype=F32, layout="NCHW")
def folded_shift_lacks_gamma(x, mean, var, gamma, beta):
    steps = Steps(apply=lambda x, mean, rstd, gamma, beta: x * rstd * gamma + (beta - mean * rstd))
    return ops.batch_norm(x, mean, var, gamma, beta, steps=steps)


@fault("batch_norm", "affine", dtype=F32, layout="NHWC")
def parameter_cache_of_256_channels(x, mean, var, gamma, beta, layout):
    cached = [None if p is None else p[np.arange(len(p)) % 256] for p in (gamma, beta)]
    return ops.batch_norm(x, mean, var, *cached, layout=layout)


@fault("instance_norm", "affine", dtype=BF16, layout="NCHW")
def beta_dropped(x, gamma, beta):
    return ops.instance_norm(x, gamma)


@fault("batch_norm", "activation", dtype=F32, layout="NCHW")
def relu_is_relu6(**case):
    return ops.batch_norm(**case, steps=replacing("relu", lambda y, _: np.clip(y, 0, 6)))


@fault("batch_norm", "activation", dtype=F16, layout="NHWC")
def clamp_starts_at_zero(**case):
    return ops.batch_norm(**case, steps=replacing("clamp", lambda y, args: np.clip(y, 0, args[1])))


@fault("instance_norm", "activation", dtype=F32)
def slope_is_the_default(**case):
    steps = replacing("leaky_relu", lambda y, _: np.maximum(y, 0.01 * y))
    return ops.instance_norm(**case, steps=steps)


@fault("group_norm", "activation", dtype=F16, layout="NHWC")
def silu_is_hard_swish(**case):
    return ops.group_norm(
        **case, steps=replacing("silu", lambda y, _: y * np.clip(y + 3, 0, 6) / 6)
    )


@fault("group_norm", "activation", dtype=BF16, layout="NCHW")
def activation_before_affine(activation, activation_args, **case):
    def apply(x, mean, rstd, gamma, beta):
        return activate(centred(x, mean, rstd, 1, 0), activation, activation_args) * gamma + beta

    return ops.group_norm(**case, steps=Steps(apply=apply))


@fault("instance_norm", "activation")
def activation_skipped_when_blocked(activation, **case):
    return ops.instance_norm(**case, activation=activation if case["layout"].isalpha() else None)
