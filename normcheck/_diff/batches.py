"""A faster way to the same figures for small tensors.

A call of NumPy costs more than the arithmetic on a small tensor. So pairs of the same types are
joined end to end and measured at once, and `reduceat` takes each pair's figures from its stretch.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from normcheck._core.boxes import Shape, Sliceable, whole
from normcheck._core.compare import Comparison
from normcheck._core.dtypes import Array
from normcheck._diff.comparing import compare_pair, criterion_for, entry_of
from normcheck._diff.measuring import (
    MEASURED_ELEMENTS,
    measure,
    relative_errors,
)
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import Pair
from normcheck._diff.results import Figures, TensorDiff, WorstElement

Key = TypeVar("Key")

_MOST_PAIRS = 64  # in a batch, as each may keep its datasets open


class _FlatPair(NamedTuple):
    """A pair's values, flat, in the order in which B is stored."""

    pair: Pair
    a: Array
    b: Array
    allowed: Array | None


def fits_a_batch(pair: Pair) -> bool:
    a, b = pair.a, pair.b
    return (
        a.element.kind == b.element.kind == "number"
        and a.values.shape == b.values.shape
        and 0 < math.prod(b.values.shape) < MEASURED_ELEMENTS
        and max(a.element_bytes, b.element_bytes) <= 8
        and not (a.is_null or b.is_null)
    )


class Batch(Generic[Key]):
    """Pairs that wait to be measured. Each one's entry comes back with its key, in any order."""

    def __init__(self, options: DiffOptions) -> None:
        self._options = options
        self._by_type: dict[object, list[tuple[Key, _FlatPair]]] = {}
        self._pairs = self._elements = 0

    def add(self, key: Key, pair: Pair) -> bool:
        """Read a pair. Returns whether it is time to `empty` the batch."""
        order = pair.b.order
        a, b = _flat(pair.a.values, order), _flat(pair.b.values, order)
        allowed = pair.allowed_in(whole(pair.b.values.shape)) if pair.allowed else None
        read = _FlatPair(pair, a, b, None if allowed is None else _flat(allowed, order))
        types = a.dtype, b.dtype, pair.a.element.name, pair.b.element.name, allowed is None
        self._by_type.setdefault(types, []).append((key, read))
        self._pairs, self._elements = self._pairs + 1, self._elements + b.size
        return self._pairs >= _MOST_PAIRS or self._elements >= MEASURED_ELEMENTS

    def empty(self) -> Iterator[tuple[Key, Pair, TensorDiff]]:
        groups, self._by_type, self._pairs, self._elements = self._by_type, {}, 0, 0
        for group in groups.values():
            measured = _measure([read for _, read in group], self._options)
            for (key, (pair, *_)), found in zip(group, measured, strict=True):
                entry = entry_of(pair, found) if found else compare_pair(pair, self._options)
                yield key, pair, entry


def _flat(tensor: Sliceable, order: Shape) -> Array:
    values = tensor if isinstance(tensor, np.ndarray) else np.asarray(tensor[whole(tensor.shape)])
    return values.transpose(order).ravel()


def _measure(reads: list[_FlatPair], options: DiffOptions) -> Iterator[Figures | None]:
    """Give each pair's figures, or None if any of its elements is not finite or not judged."""
    a, b = np.concatenate([r.a for r in reads]), np.concatenate([r.b for r in reads])
    if a.dtype == b.dtype and a.tobytes() == b.tobytes() and np.isfinite(b).all():
        yield from (Figures(read.b.size) for read in reads)
        return
    stored = [read.allowed for read in reads if read.allowed is not None]
    criterion = criterion_for(reads[0].pair, options)
    found = measure(a, b, criterion, np.concatenate(stored) if stored else None)
    sizes = np.array([read.b.size for read in reads])
    starts = np.cumsum(sizes) - sizes
    largest = partial(np.maximum.reduceat, indices=starts)
    ordinary = np.isfinite(a) & np.isfinite(b) & np.isfinite(found.error) & ~np.isnan(found.allowed)
    at = _worst(found, starts, sizes)
    columns = (
        np.logical_and.reduceat(ordinary, starts),
        np.add.reduceat(found.ratio > 1, starts, dtype=np.intp),
        *map(largest, (found.error, relative_errors(found), found.ulps)),
        found.ratio[at],
        at - starts,
        *(values[at] for values in (a, b, found.error, found.allowed)),
    )
    for read, row in zip(reads, zip(*(c.tolist() for c in columns), strict=True), strict=True):
        is_ordinary, over, absolute, rel, ulps, ratio, position, *element = row
        if not is_ordinary:
            yield None
            continue
        worst = WorstElement(_index(read.pair, position), *element) if ratio or absolute else None
        yield Figures(read.b.size, over, 0, 0, absolute, rel, ulps, ratio, absolute, worst=worst)


def _worst(found: Comparison, starts: Array, sizes: Array) -> Array:
    """Find the position of the worst element of each pair, as `Comparison.worst` would."""
    top = np.repeat(np.maximum.reduceat(found.ratio, starts), sizes)
    by_error = (top == 0) | np.isinf(top)
    rank = np.where(found.ratio == top, np.where(by_error, found.error, 0.0), -1.0)
    best = np.flatnonzero(rank == np.repeat(np.maximum.reduceat(rank, starts), sizes))
    return np.asarray(best[np.searchsorted(best, starts)])


def _index(pair: Pair, position: int) -> tuple[int, ...]:
    shape = pair.b.values.shape
    index = [0] * len(shape)
    for axis in reversed(pair.b.order):
        position, index[axis] = divmod(position, shape[axis])
    return tuple(index)
