"""Reads gzip-compressed chunks outside HDF5, whose lock would let only one thread inflate."""

import itertools
import math
import zlib
from typing import Any

import numpy as np
from h5py import h5z

from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.dtypes import Array

# Below this, the Python around each chunk costs more than a second thread gains.
SMALLEST_CHUNK_BYTES = 16 << 10
PIPELINES = ((h5z.FILTER_DEFLATE,), (h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE))


def read_chunks(
    dataset: Any, chunk: Shape, filters: tuple[int, ...], dtype: np.dtype[Any], box: Box
) -> Array:
    """A box of a fully written dataset whose filters are one of PIPELINES."""
    values = np.empty(box_shape(box), dtype)
    starts = (range(s.start - s.start % n, s.stop, n) for s, n in zip(box, chunk, strict=True))
    for corner in itertools.product(*starts):
        source, destination = [], []
        for part, first, size in zip(box, corner, chunk, strict=True):
            start, stop = max(part.start, first), min(part.stop, first + size)
            source.append(slice(start - first, stop - first))
            destination.append(slice(start - part.start, stop - part.start))
        values[tuple(destination)] = _chunk(dataset, corner, chunk, filters, dtype)[tuple(source)]
    return values


def _chunk(
    dataset: Any, corner: Shape, chunk: Shape, filters: tuple[int, ...], dtype: np.dtype[Any]
) -> Array:
    skipped, data = dataset.read_direct_chunk(corner)
    applied = [code for place, code in enumerate(filters) if not skipped >> place & 1]
    size = math.prod(chunk) * dtype.itemsize
    if h5z.FILTER_DEFLATE in applied:
        data = _inflate(data, size)
    if len(data) != size:
        raise OSError(f"a chunk holds {len(data)} bytes instead of {size}")
    stored = np.frombuffer(data, np.uint8)
    if h5z.FILTER_SHUFFLE in applied:
        planes = stored.reshape(dtype.itemsize, -1)
        stored = np.empty(size, np.uint8)
        for byte, plane in enumerate(planes):
            stored[byte :: dtype.itemsize] = plane
    return stored.view(dtype).reshape(chunk)


def _inflate(data: bytes, size: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, size + 1)
    except zlib.error as error:
        raise OSError(f"a compressed chunk is corrupt: {error}") from None
    if not inflater.eof:
        raise OSError("a compressed chunk does not end where it should")
    return inflated
