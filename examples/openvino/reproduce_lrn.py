"""OpenVINO's LRN cuts its bias to an integer, shortens an even window, and overflows in a cube.

Run, after examples/openvino/run, in the Python that has onnx:
    PYTHONPATH=.runtimes/openvino python examples/openvino/reproduce_lrn.py
"""

import numpy as np
import onnx.parser
import runtime


def first_output(x: list[float], size: int, beta: float, bias: float) -> float:
    """With alpha equal to size, the divisor is (bias + the sum of squares)^beta."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        lrn (float[1, 16, 1, 1] x) => (float[1, 16, 1, 1] y) {{
            y = LRN<size = {size}, alpha = {size}.0, beta = {beta}, bias = {bias}>(x)
        }}
    """)
    channels = np.pad(np.float32(x), (0, 16 - len(x))).reshape(1, 16, 1, 1)
    return runtime.run(model.SerializeToString(), {"x": channels})["y"].flat[0]


print(f"bias 0.5:    {first_output([1, 2], 3, 1.0, 0.5):.4g}, not {1 / 5.5:.4g}")
print(f"size 2:      {first_output([1, 2], 2, 1.0, 1.0):.4g}, not {1 / 6:.4g}")
print(f"an x of 1e7: {first_output([1e7], 5, 0.75, 1.0):.4g}, not {1e7 / 1e14**0.75:.4g}")
