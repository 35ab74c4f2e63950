"""The steps that the kernels' formulas share. Each works in place on its first tensor."""

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.numpy_kernels.rows import Rows


def center(rows: Rows, x: Array) -> tuple[Array, Array]:
    """Subtract each row's mean from x. Returns the mean and the variance."""
    mean = rows.mean(x)
    if rows.one_pass:
        variance = np.maximum(rows.mean(x * x) - mean * mean, 0)
        x -= mean
        return mean, variance
    x -= mean
    return mean, rows.mean(x * x)


def divide_by_root(x: Array, square: Array, epsilon: float) -> Array:
    """Divide x by the root of `square + epsilon`, which is returned."""
    root: Array = np.sqrt(square + epsilon)
    x /= root
    return root


def standardize(rows: Rows, x: Array, epsilon: float) -> Array:
    """Give each row of x mean 0 and variance 1. Returns what it was divided by."""
    return divide_by_root(x, center(rows, x)[1], epsilon)


def divide_by_rms(rows: Rows, x: Array, epsilon: float) -> Array:
    return divide_by_root(x, rows.mean(x * x), epsilon)


def divide_by_l2_norm(rows: Rows, x: Array, epsilon: float, mode: str) -> tuple[Array, Array]:
    """Returns each row's divisor, and whether that is the floor which epsilon sets."""
    squares = rows.sum(x * x)
    norm = np.sqrt(squares + epsilon if mode == "add" else squares)
    floor = {"max_norm": epsilon, "max_square": epsilon**0.5, "add": 0}[mode]
    divisor = np.maximum(norm, floor)
    x /= divisor
    return divisor, norm < floor


def to_probabilities(rows: Rows, x: Array) -> Array:
    """Turn each row of x into its softmax."""
    x -= rows.max(x)
    np.exp(x, out=x)
    x /= rows.sum(x)
    return x


def offset(gamma: Array | None, gamma_offset: float) -> Array | None:
    return None if gamma is None else gamma + gamma_offset


def affine(x: Array, gamma: Array | None, beta: Array | None = None) -> Array:
    if gamma is not None:
        x *= gamma
    if beta is not None:
        x += beta
    return x
