"""Kernels under test. Each function is named for an op, and is given the keywords that it names."""

import numpy as np


def layer_norm(x, gamma, beta, axes, epsilon):
    """Put your own kernel here, or call it from here. gamma and beta may be None."""
    wide = x.astype(np.float64)
    centred = wide - wide.mean(axes, keepdims=True)
    y = centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)
    parameter_shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    if gamma is not None:
        y *= gamma.reshape(parameter_shape)
    if beta is not None:
        y += beta.reshape(parameter_shape)
    return y.astype(x.dtype)


# Other cases count as unsupported. Without this line, the function gets every dtype.
layer_norm.supports = {"dtype": ["float32", "float16"]}
