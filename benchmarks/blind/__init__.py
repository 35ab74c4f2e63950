"""The benchmark on kernels that normcheck was not tuned on."""
