"""The steps of a normalization, each in a sound form. They work on the rows of a matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .memory import encode


def pairwise(rows):
    return np.ascontiguousarray(rows).sum(axis=1, keepdims=True)


def running(rows):
    return np.cumsum(rows, axis=1)[:, -1:]


def average(rows, total=pairwise):
    return total(rows) / rows.shape[1]


def two_pass(x, total=pairwise):
    mean = average(x, total)
    return mean, average(np.square(x - mean), total)


def sum_of_squares(x, total=pairwise):
    return total(x * x)


def inverse_root(var, epsilon):
    return 1 / np.sqrt(var + epsilon)


def centred(x, mean, rstd, gamma, beta):
    return (x - mean) * rstd * gamma + beta


def folded(x, mean, rstd, gamma, beta):
    scale = gamma * rstd
    return x * scale + (beta - mean * scale)


def activate(y, activation, args):
    match activation:
        case "relu":
            return np.maximum(y, 0)
        case "clamp":
            return np.clip(y, *args)
        case "leaky_relu":
            return np.where(y < 0, y * args[0], y)
        case "silu":
            decay = np.exp(-np.abs(y))
            return y * np.where(y < 0, decay, 1) / (1 + decay)
    return y


def input_gradient(g, x, mean, rstd, total=pairwise):
    """dx from g = dy * gamma. `mean` is None for RMS norm."""
    if mean is None:
        return rstd * (g - x * rstd * average(g * (x * rstd), total))
    unit = (x - mean) * rstd
    return rstd * (g - average(g, total) - unit * average(g * unit, total))


def gamma_terms(dy, x, mean, rstd):
    return dy * ((x if mean is None else x - mean) * rstd)


@dataclass(frozen=True)
class Steps:
    moments: Callable = two_pass
    squares: Callable = sum_of_squares
    invert: Callable = inverse_root
    apply: Callable = centred
    activate: Callable = activate
    cast: Callable = encode
    gradient: Callable = input_gradient
    gamma_terms: Callable = gamma_terms
    gamma_total: Callable = pairwise
    beta_total: Callable = pairwise


SOUND = Steps()


def summed_by(total):
    """Sound steps in which `total` takes every sum."""
    return Steps(
        moments=lambda x: two_pass(x, total),
        squares=lambda x: sum_of_squares(x, total),
        gradient=lambda *terms: input_gradient(*terms, total),
        gamma_total=total,
        beta_total=total,
    )
