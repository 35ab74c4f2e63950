"""Other libraries as Python kernels: `--impl torch`, `onnxruntime`, `litert` and `onnx:FILE.py`."""
