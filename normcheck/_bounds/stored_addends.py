"""What dgamma loses if rstd, xhat or dy * xhat is rounded to a half type before it is summed.

Rounding is monotonic, so rounding the ends of xhat's range gives the ends of the sum's. That
follows the roundings that really occur, which cancel far below their worst case.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.rounding import leading_bits, nearest_bits
from normcheck._core.dtypes import Array

Function: TypeAlias = Callable[[Array], Array]

_CACHED_ELEMENTS = 1 << 15
_SPARSE = 1 / 4


def stored_addends_error(
    dy: Array, normalized: Normalized, xhat_error: Array, batch: Reduction, arithmetic: Arithmetic
) -> Array:
    ways = (nearest_bits, leading_bits) if arithmetic.model.truncates else (nearest_bits,)
    roundings = [
        partial(way, precision=t.precision) for way in ways for t in arithmetic.storage_types
    ]
    rstd, drift = normalized.rstd, normalized.rstd_error

    def share(rounding: Function) -> Array:
        low, high = rounding(rstd * (1 - drift)) / rstd, rounding(rstd * (1 + drift)) / rstd
        # What multiplies xhat in the middle of its range, and |xhat| in its reach.
        middle = (low + high) / 2
        width = (high - low) / 2 + (arithmetic.unit - drift) * middle
        tensors = (normalized.value, xhat_error, middle, width)
        sums = sum(
            np.stack([add(addends) for addends in _forms(rounding, arithmetic.unit, *part)])
            for add, part in _parts(batch, dy, *tensors)
        )
        assert isinstance(sums, np.ndarray)
        return sums

    totals = (batch.sum_of_shares(partial(share, rounding)) for rounding in roundings)
    error: Array = reduce(np.maximum, (np.max(np.abs(t[1:] - t[0]), axis=0) for t in totals))
    return error


def _forms(
    rounding: Function,
    unit: float,
    dy: Array,
    xhat: Array,
    error: Array,
    middle: Array,
    width: Array,
) -> Iterator[Array]:
    """The exact addends, then those of each way to round them, at both ends of its range."""
    yield dy * xhat
    size = np.abs(xhat)
    for centre, reach in (
        (xhat, error + unit * size),
        (xhat * middle, error * middle + width * size),
    ):
        signed = np.copysign(reach, dy)
        for end in (centre - signed, centre + signed):
            product, cast = dy * end, dy * rounding(end)
            if centre is not xhat:
                yield product
            yield from (rounding(product), cast, rounding(cast))


def _parts(batch: Reduction, dy: Array, *others: Amount) -> Iterator[tuple[Function, list[Array]]]:
    """The tensors in parts that are quick to work on, each with the function that sums it."""
    tensors = [np.broadcast_to(tensor, dy.shape) for tensor in (dy, *others)]
    if np.count_nonzero(dy) > _SPARSE * dy.size:
        step = max(1, _CACHED_ELEMENTS * len(dy) // dy.size) if 0 in batch.positions else len(dy)
        for start in range(0, len(dy), step):
            yield batch.sum_in_box, [tensor[start : start + step] for tensor in tensors]
        return
    at = np.unravel_index(np.flatnonzero(dy != 0), dy.shape)
    shape = batch.shape_of_sums(dy.shape)
    columns = np.ravel_multi_index(at, shape, mode="clip")

    def add(addends: Array) -> Array:
        return np.bincount(columns, addends, np.prod(shape)).reshape(shape)

    yield add, [tensor[at] for tensor in tensors]
