"""Liger's RMS norm and group norm, and their backward passes, under Triton's interpreter."""

import interpreter  # noqa: F401
import liger_kernel.ops as liger

from normcheck.libraries.torch import backward_of


def rms_norm(x, gamma, epsilon, gamma_offset):
    casting = "gemma" if gamma_offset else "llama"
    # The last argument keeps the backward pass from writing dx over dy.
    return liger.LigerRMSNormFunction.apply(x, gamma, epsilon, gamma_offset, casting, False)


def group_norm(x, gamma, beta, groups, epsilon):
    if gamma is None or beta is None:
        raise NotImplementedError("Liger's group norm needs gamma and beta")
    return liger.LigerGroupNormFunction.apply(x, gamma, beta, x.shape[1], groups, epsilon)


for kernel in rms_norm, group_norm:
    kernel.tensors = "torch"
    kernel.supports = {"dtype": ["float32", "float16", "bfloat16"]}

rms_norm_backward = backward_of(rms_norm)
group_norm_backward = backward_of(group_norm)
# The interpreter has no bfloat16 atomics.
group_norm_backward.supports["dtype"] = ["float32", "float16"]
