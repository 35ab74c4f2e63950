"""Helpers for kernels that are written with another library."""
