"""The ways to reach a kernel or its outputs, the wire format, and the built-in kernels."""
