"""Other libraries' own kernels, as Python kernels: `--impl torch`, `onnxruntime` and `litert`."""
