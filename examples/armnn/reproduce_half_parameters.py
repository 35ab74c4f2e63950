"""Arm NN rounds the float32 parameters of a float16 batch norm to float16, without a warning.

Run: /usr/bin/python3 examples/armnn/reproduce_half_parameters.py
"""

import kernels
import numpy as np

mean = np.array([1000.2], np.float32)  # the nearest float16 is 1000
var = np.array([1], np.float32)

print("x = 1000, float32 mean = 1000.2, var = 1, epsilon = 0: y should be -0.2")
for dtype in "float32", "float16":
    x, y = np.full((1, 1, 1, 1), 1000, dtype), np.full((1, 1, 1, 1), np.nan, dtype)
    kernels.batch_norm(x, mean, var, None, None, 0.0, "NCHW", None, y)
    print(f"{dtype} x: y = {y.item():.4f}")
