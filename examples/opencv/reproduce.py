"""OpenCV's layer norm takes the variance in one pass, and its LRN slides one sum along C.

Run, after examples/opencv/run, in the Python that has onnx:
    PYTHONPATH=examples:.runtimes/opencv python examples/opencv/reproduce.py
"""

import numpy as np
import one_pass_check
import onnx.parser
import runtime


def run(x: np.ndarray, node: str, constants: str = "") -> np.ndarray:
    tensor = f"float{list(x.shape)}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        one ({tensor} x) => ({tensor} y) {constants} {{ y = {node} }}
    """)
    return runtime.run(model.SerializeToString(), {"x": x})["y"]


def normalize(row: np.ndarray) -> np.ndarray:
    ones = f"<float[{row.size}] gamma = {{{', '.join('1' * row.size)}}}>"
    return run(row.reshape(1, -1), "LayerNormalization(x, gamma)", ones)


one_pass_check.show({"OpenCV": normalize})

loud = np.array([1e4, 1, 1, 1, 1, 1], np.float32).reshape(1, 6, 1, 1)
y = run(loud, "LRN<size = 3, alpha = 3.0, beta = 1.0, bias = 1.0>(x)")
print(f"\nLRN of a 1 between ones, after a channel of 1e4: {y.flat[3]:g}, not 0.25")
