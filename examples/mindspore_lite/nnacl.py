"""MindSpore Lite's three float32 instance norm kernels, called through ctypes. Python 3.7."""

from __future__ import annotations

import ctypes
import math
from pathlib import Path

import mindspore_lite  # also loads the libraries that the one below needs
import numpy as np

LIBRARY = ctypes.CDLL(str(Path(mindspore_lite.__file__).parent / "lib/liblite-unified-executor.so"))

# The blocked kernels read a compact last block, and write NHWC.
KERNELS = {
    "NCHW": LIBRARY.InstanceNorm,
    "NC4HW4-compact": LIBRARY.InstanceNormNC4HW4,
    "NC8HW8-compact": LIBRARY.InstanceNormNC8HW8,
}
CHANNELS_PER_TASK = 8


class Parameter(ctypes.Structure):
    """InstanceNormParameter as the 2.0.0 wheel for x86-64 lays it out; other builds differ."""

    _fields_ = (
        ("name_and_type", ctypes.c_char * 104),
        ("threads", ctypes.c_int),
        ("rest_of_op_parameter", ctypes.c_char * 20),
        ("epsilon", ctypes.c_float),
        ("batch", ctypes.c_int),
        ("channels", ctypes.c_int),
        ("plane", ctypes.c_int),
    )


def run(
    layout: str,
    x: np.ndarray,
    y: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray,
    epsilon: float,
    shape: dict[str, int],
    threads: int = 1,
) -> None:
    """Split the channels into tasks as MindSpore Lite's runtime does, and run them in turn."""
    if not (x.flags.c_contiguous and y.flags.c_contiguous):
        raise NotImplementedError("the kernels take no strides")
    tasks = min(math.ceil(shape["C"] / CHANNELS_PER_TASK), threads)
    parameter = Parameter(
        threads=tasks,
        epsilon=epsilon,
        batch=shape["N"],
        channels=shape["C"],
        plane=shape["H"] * shape["W"],
    )
    pointers = x.ctypes, y.ctypes, gamma.ctypes, beta.ctypes, ctypes.byref(parameter)
    for task in range(tasks):
        status = KERNELS[layout](*pointers, task)
        if status != 0:
            raise RuntimeError(f"{KERNELS[layout].__name__} returned {status}")
