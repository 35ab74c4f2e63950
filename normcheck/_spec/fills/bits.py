"""One random 32-bit word for each element of a tensor, readable in any order.

NumPy promises that PCG64's raw output never changes. It promises nothing of its distributions.
"""

import hashlib
import itertools
import math
import threading

import numpy as np

from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.dtypes import Array

WORD_VALUES = 1 << 32
_CHEAPER_THAN_A_SEEK = 256  # words


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Setting the state of one generator is ten times faster than making another.
        self.generator = np.random.PCG64(0)


_local = _PerThread()


def random_words(stream: str, shape: Shape, box: Box) -> Array:
    """A box of the tensor that has the words of `stream` in row-major order."""
    digest = hashlib.sha256(stream.encode()).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    sizes = box_shape(box)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Each run covers the box's part of axis `cut`, and all of the axes after it.
    cut = len(shape) - 1
    while cut and (sizes[cut:] == shape[cut:] or strides[cut - 1] <= _CHEAPER_THAN_A_SEEK):
        cut -= 1
    offsets = (
        range(part.start * stride, part.stop * stride, stride)
        for part, stride in zip(box[:cut], strides, strict=False)
    )
    first, count = box[cut].start * strides[cut], sizes[cut] * strides[cut]
    runs = [
        _run(state, first + sum(outer), count).reshape(-1, *shape[cut + 1 :])[:, *box[cut + 1 :]]
        for outer in itertools.product(*offsets)
    ]
    return (runs[0] if len(runs) == 1 else np.concatenate(runs)).reshape(sizes)


def _run(state: dict[str, int], start: int, count: int) -> Array:
    generator = _local.generator
    generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state["state"], "inc": state["inc"]},
        "has_uint32": 0,
        "uinteger": 0,
    }
    pairs, odd = divmod(start, 2)
    if pairs:
        generator.advance(pairs)
    raw = generator.random_raw((odd + count + 1) // 2)
    return raw.astype("<u8", copy=False).view("<u4")[odd : odd + count]
