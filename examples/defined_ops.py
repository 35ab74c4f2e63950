"""Kernels for defined_ops.yaml: normcheck verify defined_ops.yaml --impl defined_ops.py"""

import numpy as np


def _wide(*tensors):
    return (tensor.astype(np.float32) for tensor in tensors)


def weight_norm(x, g, axes):
    v, g = _wide(x, g)
    norm = np.sqrt((v * v).sum(axes, keepdims=True))
    return {"y": (v * (g.reshape(norm.shape) / norm)).astype(x.dtype), "norm": norm.ravel()}


def dynamic_tanh(x, alpha, gamma, beta):
    v, alpha, gamma, beta = _wide(x, alpha, gamma, beta)
    return (gamma * np.tanh(alpha * v) + beta).astype(x.dtype)


def grn(x, gamma, beta, axes, epsilon):
    v, gamma, beta = _wide(x, gamma, beta)
    norms = np.sqrt((v * v).sum(axes, keepdims=True))
    response = norms / (norms.mean(-1, keepdims=True) + np.float32(epsilon))
    return (gamma * (v * response) + beta + v).astype(x.dtype)


def rms_norm_with_bias(x, gamma, bias, epsilon):
    v, gamma, bias = _wide(x, gamma, bias)
    rstd = 1 / np.sqrt((v * v).mean(-1, keepdims=True) + np.float32(epsilon))
    return (v * rstd * gamma + bias).astype(x.dtype)
