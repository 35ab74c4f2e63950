"""The ways to reach a kernel, which all carry one wire format, and the built-in kernels."""
