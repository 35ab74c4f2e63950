"""LiteRT's GPU path turns a two-pass graph into a one-pass variance. Its CPU path does not.

Run, after examples/litert/run:
    VK_DRIVER_FILES=$PWD/.runtimes/litert/env/share/vulkan/icd.d/lvp_icd.x86_64.json \
        PYTHONPATH=examples .runtimes/litert/env/bin/python examples/litert/reproduce_one_pass.py
"""

from functools import partial

import mean_stddev_model
import numpy as np
import one_pass_check


def normalize(device: str, row: np.ndarray) -> np.ndarray:
    return mean_stddev_model.run(row.reshape(1, 1, 1, -1), one_pass_check.EPSILON, device)


one_pass_check.show({f"LiteRT {device}": partial(normalize, device) for device in ("cpu", "gpu")})

vector = np.array([100] + [101, 99] * 136, np.float32)
one_pass = 1 / np.sqrt((vector * vector).mean() - vector.mean() ** 2)
print(f"\nTFLite's large vector, y[1]: exact {np.sqrt(273 / 272):.7f}, one-pass {one_pass:.7f}")
for device in "cpu", "gpu":
    y = mean_stddev_model.run(vector.reshape(1, 1, 1, -1), 1e-8, device)
    print(f"LiteRT {device}: {y.ravel()[1]:.7f}")
