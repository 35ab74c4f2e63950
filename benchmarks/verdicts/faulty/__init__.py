"""Kernels with one fault each, labelled with the finding that their author would want first."""

from . import (
    affine,
    backward,
    buffers,
    epsilon,
    layouts,
    precision,
    quantized,
    statistics,
    tails,
    training,
    windows,
)

__all__ = [
    "affine",
    "backward",
    "buffers",
    "epsilon",
    "layouts",
    "precision",
    "quantized",
    "statistics",
    "tails",
    "training",
    "windows",
]
