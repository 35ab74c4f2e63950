"""A faster way to the same figures, for blocks of integers: their gaps stay integers."""

import math
from fractions import Fraction

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._diff.measure import LARGEST_EXACT_INTEGER, Criterion
from normcheck._diff.tally import Locate, PairTally


class IntegerScreen:
    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self._allowed = float(criterion.tolerance.allowed(np.zeros(1), criterion.unit)[0])

    def add(self, tally: PairTally, a: Array, b: Array, locate: Locate) -> bool:
        """Add a flat block to `tally`, or leave that as it is and return False."""
        common = np.result_type(a, b)
        if common.kind == "f":  # as for int64 and uint64
            return False
        gaps = np.maximum(a, b)
        # This may wrap round, to the right value without a sign.
        gaps = np.subtract(gaps, np.minimum(a, b), out=gaps).view(f"u{common.itemsize}")
        if top := int(gaps.max()):
            rtol = self._criterion.tolerance.rtol
            if rtol or top > LARGEST_EXACT_INTEGER or math.isinf(self._allowed):
                return False
            suspects = _relative_record(b, gaps, top, tally.relative)
            if top > tally.absolute:
                suspects = np.union1d(suspects, [gaps.argmax()])
            if suspects.size:
                tally.add_suspects(a, b, suspects, self._criterion, locate)
            if top > self._allowed:
                tally.over += int(np.count_nonzero(gaps > math.floor(self._allowed)))
        tally.elements += a.size
        return True


def _relative_record(b: Array, gaps: Array, top: int, record: float) -> Array:
    """Where the largest relative error is, if it beats `record`. `top` is the largest gap."""
    if math.isinf(record):
        return np.empty(0, np.intp)
    small = gaps > 0
    # Only a value below this bound can.
    if record and (bound := math.ceil(top / Fraction(record))) < LARGEST_EXACT_INTEGER:
        small &= (b < bound) & (b > -bound)
    at = np.flatnonzero(small)
    with np.errstate(divide="ignore"):
        relative = gaps[at] / np.abs(b[at].astype(np.float64))
    return at[[relative.argmax()]] if relative.max(initial=0) > record else at[:0]
