"""Kernels that the standard model admits. None may ever fail."""

from . import compiled, numpy_kernels

__all__ = ["compiled", "numpy_kernels"]
