"""The caller's own Python objects: arrays and tensors as a case, and functions as kernels."""
