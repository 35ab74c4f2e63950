"""Paddle Lite's instance_norm for x86 takes the variance in one pass.

Run, after examples/paddle_lite/run:
    PYTHONPATH=examples .runtimes/paddle_lite/env/bin/python \
        examples/paddle_lite/reproduce_one_pass.py
"""

import kernels
import numpy as np
import one_pass_check


def instance_norm(row: np.ndarray) -> np.ndarray:
    return kernels.instance_norm(row.reshape(1, 1, 8, -1), None, None, one_pass_check.EPSILON)


one_pass_check.show({"Paddle Lite": instance_norm})
