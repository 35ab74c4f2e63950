"""Keeping the memory of freed arrays at hand."""

from functools import cache

import numpy as np

_RECYCLED_BYTES = 31 << 20  # it learns from none above 32 MiB


@cache
def keep_freed_memory() -> None:
    """glibc returns each freed array to the system, until it has seen a larger one freed.

    Faulting those pages in again can take as long as all the arithmetic on them.
    """
    np.empty(_RECYCLED_BYTES, np.uint8)
