"""Mistakes at the end of a group whose length is no multiple of a vector's."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from normcheck._core.findings import Code
from normcheck._ops.base.lanes import TAIL_FIX, idle_lanes, last_vectors, places, tails
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

_BUFFERS = tuple(1 << power for power in range(7, 17))
_BUFFER_FIX = "Loop over the whole group, however long it is."


def mistakes(steps: Steps) -> Iterator[Mistake]:
    if not steps.measures:
        return
    count, moments = steps.group.count, steps.moments
    positions = cache(partial(places, steps.group))

    def dropping(tail: int, divisor: int) -> Outputs:
        kept = positions() < count - tail
        return steps.with_sums(lambda values: steps.group.sum(np.where(kept, values, 0)) / divisor)

    def centring(lanes: int) -> Outputs:
        return steps.with_statistics(variance=moments.variance + moments.mean**2 * lanes / count)

    def counting(lanes: int) -> Outputs:
        mean = moments.mean * count / (count + lanes)
        squares = steps.group.sum(np.square(steps.x - mean)) + lanes * mean**2
        return steps.with_statistics(mean, squares / (count + lanes))

    lost = dict.fromkeys(last_vectors(count), "the last whole vector")
    for tail, part in (lost | dict.fromkeys(tails(count), "the tail")).items():
        name = f"the statistics leave out {part}"
        detail = f"the statistics leave out the last {tail} of {count} elements"
        for divisor in {count, count - tail} - {0}:
            yield Mistake(Code.TAIL, name, TAIL_FIX, partial(dropping, tail, divisor), detail)
    for limit in (size for size in _BUFFERS if size < count):
        name = "the statistics stop at a fixed length"
        detail = f"the statistics cover only the first {limit} of {count} elements"
        for divisor in (count, limit):
            yield Mistake(
                Code.TAIL, name, _BUFFER_FIX, partial(dropping, count - limit, divisor), detail
            )
    for lanes in idle_lanes(count):
        padded = f"{count} elements padded to {count + lanes}"
        name = "padding is counted in the statistics"
        yield Mistake(Code.TAIL, name, TAIL_FIX, partial(counting, lanes), f"{name} ({padded})")
        if steps.op.centred:
            name = "masked lanes add the squared mean to the variance"
            yield Mistake(Code.TAIL, name, TAIL_FIX, partial(centring, lanes), f"{name} ({padded})")
