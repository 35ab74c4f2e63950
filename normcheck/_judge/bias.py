"""Tests on the errors as a whole: rounding that leans one way, which no single element shows.

Both tests are for the half types. `is_truncated` recognises outputs that are exactly the answers
cut toward zero, and applies under every model that does not allow that. `rounding_bias` takes the
mean error, which also shows a lean among other roundings, and applies under `--tight`.
"""

import math
from collections.abc import Mapping

import numpy as np

from normcheck._bounds.arithmetic import truncated
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.values import Estimate, total
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array, DType
from normcheck._judge import reference
from normcheck._ops import op_for

# Truncation leans by half an ulp. Sound roundings scatter by at most about one ulp, so that
# the mean of this many lies within 0.04 ulp of zero, or 0.17 with the systematic part below.
MIN_SAMPLES = 1000
MAX_BIAS = 0.25
LEAST_MISROUNDING = MIN_SAMPLES * MAX_BIAS  # below this, no bias is worth looking for
# An element counts only if the part of its bound that may lean is below the first of these, and
# its whole bound below the second. Otherwise a sound kernel could move the mean as well.
_SYSTEMATIC_ULPS = 1 / 8
_SCATTERED_ULPS = 5
_ENOUGH_SAMPLES = 100_000  # more would not change the mean, and take longer
# To be called truncated, an output needs this many distinct inexact answers, and nearly all must be
# cut toward zero. A sound kernel whose scale was rounded down reaches at most 92% of them.
LEAST_TRUNCATED = 256
NEARLY_ALL = 0.99
MOSTLY = 0.8  # a quick test comes first, in which equal values count as often as they occur


def is_truncated(actual: Array, expected: Array, dtype: DType) -> bool:
    """Whether these are the answers cut toward zero, and could not be so by sound roundings.

    A scale or a shift that was rounded down leans too. But it mimics truncation only over a
    narrow range of significands, or within one binade.
    """
    cut, inexact = cut_toward_zero(expected, dtype)
    matches = actual == cut
    if np.count_nonzero(matches & inexact) < max(LEAST_TRUNCATED, MOSTLY * inexact.sum()):
        return False
    telling = telling_elements(expected, inexact, dtype)
    return telling is not None and bool(matches.flat[telling].mean() >= NEARLY_ALL)


def cut_toward_zero(expected: Array, dtype: DType) -> tuple[Array, Array]:
    """Return the answers cut toward zero, and a mask of the normal ones that this changes."""
    size = np.abs(expected)
    with np.errstate(all="ignore"):
        cut = truncated(expected, dtype)
        return cut, (cut != expected) & (size >= dtype.smallest_normal) & (size < dtype.highest)


def telling_elements(expected: Array, inexact: Array, dtype: DType) -> Array | None:
    """Pick one element of each distinct size, and return their flat positions.

    Returns None if they are too few, or too alike to tell truncation from a sound rounding.
    """
    # Equal values round alike, so each counts once.
    sizes, distinct = np.unique(np.abs(expected[inexact]), return_index=True)
    if sizes.size < LEAST_TRUNCATED:
        return None
    halved, exponents = np.frexp(sizes)
    # Each limit below leaves a margin to what evenly scattered answers would give. Those have a
    # quarter or more of their significands near either end of a binade, and span several binades.
    near_either_end = min(np.mean(2 * halved < 1.25), np.mean(2 * halved > 1.55))
    fullest_binade = np.bincount(exponents - exponents.min()).max() / sizes.size
    # They also have a quarter in each quarter of an ulp. Answers that all lie just above a value of
    # the type would be rounded down by a sound kernel too.
    lost_ulps = (sizes - truncated(sizes, dtype)) / dtype.spacing(sizes)
    outer_quarters = min(np.mean(lost_ulps < 0.25), np.mean(lost_ulps > 0.75))
    is_spread = near_either_end >= 0.2 and fullest_binade <= 0.75 and outer_quarters >= 0.15
    return np.flatnonzero(inexact)[distinct] if is_spread else None


def misrounding(ulps: Array) -> float:
    """Estimate by how many ulps in all these outputs miss the rounded answers.

    It tells cheaply whether `rounding_bias` could find anything. An element that is u >= 0.5 ulps
    from the answer is at most 2u from the rounded answer.
    """
    return float(np.minimum(ulps[ulps >= 0.5], _SCATTERED_ULPS).sum() * 2)


def rounding_bias(data: CaseData, outputs: Mapping[str, Array], model: ErrorModel) -> float | None:
    """Return an output's mean error in ulps if that is unsound. Toward zero is negative."""
    op = op_for(data.case)
    slots = {name: slot for name, slot in op.output_slots(data.case).items() if name in outputs}
    unseen = {name: math.prod(slot.shape) for name, slot in slots.items() if slot.dtype.is_half}
    samples: dict[str, list[Array]] = {name: [] for name in unseen if unseen[name] >= MIN_SAMPLES}
    if op.exact or not samples:
        return None
    wanted = set(samples)
    for piece, estimate in reference.estimates_by_box(data, model, names=samples):
        if (name := piece.output) in wanted:
            actual = slots[name].layout.unpack(outputs[name], slots[name].shape, piece.box)
            samples[name].append(_leanings(estimate, actual, slots[name].dtype))
            unseen[name] -= actual.size
            if not unseen[name] or sum(part.shape[1] for part in samples[name]) > _ENOUGH_SAMPLES:
                wanted.remove(name)
        if not wanted:
            break
    for parts in samples.values():
        expected, leaning = np.concatenate(parts, axis=1)
        # Equal values round alike, so each counts once.
        _, distinct = np.unique(np.abs(expected), return_index=True)
        if distinct.size >= MIN_SAMPLES and abs(bias := leaning[distinct].mean()) > MAX_BIAS:
            return float(bias)
    return None


def _leanings(estimate: Estimate, actual: Array, dtype: DType) -> Array:
    """Stack the answers and the signed errors in ulps, where the last roundings dominate."""
    y = estimate.value
    with np.errstate(all="ignore"):
        ulp = dtype.spacing(y)
        systematic = total(tuple(term for term in estimate.terms if not term.unbiased), y)
        usable = (
            (np.abs(y) >= dtype.smallest_normal)
            & (np.abs(y) < dtype.highest)
            & (systematic < _SYSTEMATIC_ULPS * ulp)
            & (estimate.error < _SCATTERED_ULPS * ulp)
        )
        error = actual.astype(np.float64).reshape(y.shape) - dtype.round(y).astype(np.float64)
        return np.stack([y[usable], (np.sign(y) * error / ulp)[usable]])
