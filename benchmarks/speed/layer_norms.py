"""A layer norm as a user would write it, and nothing else: `verify` finds one op in this file."""

import numpy as np


def layer_norm(x, gamma, beta, epsilon, options):
    """With the option `form`, it rounds in another way, or is wrong."""
    form = options.get("form")
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    centred = wide - wide.mean(-1, keepdims=True)
    variance = np.mean(centred * centred, -1, keepdims=True)
    root = np.sqrt(variance * (1.1 if form == "wrong" else 1) + epsilon)
    y = centred * (1 / root) if form == "reciprocal" else centred / root
    y = y if gamma is None else y * gamma.astype(y.dtype)
    return (y if beta is None else y + beta.astype(y.dtype)).astype(x.dtype)
