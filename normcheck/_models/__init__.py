"""The norm layers of torch and ONNX models: finding them, judging them, and writing them out."""
