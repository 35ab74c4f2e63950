"""Check normalization kernels."""
