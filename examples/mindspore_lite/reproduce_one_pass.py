"""MindSpore Lite's three instance norm kernels take the variance in one pass.

Run, after examples/mindspore_lite/run:
    PYTHONPATH=examples .runtimes/mindspore_lite/env/bin/python \
        examples/mindspore_lite/reproduce_one_pass.py
"""

from functools import partial

import nnacl
import numpy as np
import one_pass_check


def instance_norm(layout: str, channels: int, row: np.ndarray) -> np.ndarray:
    """One block of equal channels: in memory, each value of the row once for each channel."""
    x = np.repeat(row, channels)
    y = np.full_like(x, np.nan)
    gamma, beta = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    shape = {"N": 1, "C": channels, "H": 1, "W": row.size}
    nnacl.run(layout, x, y, gamma, beta, one_pass_check.EPSILON, shape)
    return y[::channels]


BLOCKS = {"NCHW": 1, "NC4HW4-compact": 4, "NC8HW8-compact": 8}
one_pass_check.show({name: partial(instance_norm, name, width) for name, width in BLOCKS.items()})
