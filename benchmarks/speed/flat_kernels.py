"""Kernels that work row by row, so that their memory is their inputs and their outputs."""

from types import SimpleNamespace

import numpy as np


def _backward(x, dy, gamma, epsilon):
    dx, dgamma, dbeta = np.empty_like(x), np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for row in range(len(x)):
        wide, slope = x[row].astype(np.float32), dy[row].astype(np.float32)
        rstd = 1 / np.sqrt(wide.var() + epsilon)
        xhat, g = (wide - wide.mean()) * rstd, slope * gamma.astype(np.float32)
        dx[row] = rstd * (g - g.mean() - xhat * np.mean(g * xhat))
        dgamma += slope * xhat
        dbeta += slope
    return {"dx": dx, "dgamma": dgamma.astype(gamma.dtype), "dbeta": dbeta.astype(gamma.dtype)}


def _averaging(x, dy, gamma, epsilon):
    outputs = _backward(x, dy, gamma, epsilon)
    return outputs | {n: (outputs[n] / len(x)).astype(gamma.dtype) for n in ("dgamma", "dbeta")}


sound = SimpleNamespace(layer_norm_backward=_backward)
faulty = SimpleNamespace(layer_norm_backward=_averaging)
