"""The roundings that an error model grants a kernel in one case, and the means to make them."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import ALL_DTYPES, FLOAT16, FLOAT32, FLOAT64, Array, DType
from normcheck._core.lazy import lazy

Rounding: TypeAlias = Callable[[Array], Array]

# Arm's vrsqrte is the coarsest estimate in use; x86's rsqrtps has 11 bits.
_ESTIMATED_ROOT_BITS = 8
# In roundings, of which an ulp is at most two. A relaxed division is good to 2.5 ulp, and a
# relaxed square root may be the reciprocal of a reciprocal root, which is then divided by.
_ROOT = 4
_RELAXED_DIVISION = 5
_RELAXED_ROOT = _ROOT + 2 * _RELAXED_DIVISION
# How many merges of partial means may follow the elements: one for each lane of the widest vector
# unit, or of a wavefront. Kernels with more parts than that merge them in a tree.
_MERGES = 64


class Arithmetic:
    """A kernel computes in its accumulator, and may keep statistics and steps in narrower types.

    A "unit" is the relative error of one rounding to such a type. `is_bare_norm` says that the op's
    result is that of a norm, with no further step. `is_wide` is for the steps that a formula holds
    in float32.
    """

    def __init__(
        self, case: Case, model: ErrorModel, is_bare_norm: bool = False, is_wide: bool = False
    ) -> None:
        self.case, self.model, self.is_bare_norm, self.is_wide = case, model, is_bare_norm, is_wide
        self.relaxed = "relaxed-math" in model.allow
        self.one_pass = "one-pass-variance" in model.allow
        self.flushes = "flush-to-zero" in model.allow

        usual = FLOAT64 if case.dtype == FLOAT64 else FLOAT32
        # Accelerators that take float32 tensors and compute in half precision use float16.
        half = case.dtype if case.dtype.is_half else FLOAT16
        self.accumulator = half if "half-arithmetic" in model.allow else usual
        self.unit = self.accumulator.roundoff + FLOAT64.roundoff  # the reference rounds too
        self.accumulator_underflow = self.underflow(self.accumulator)
        # Above this a step may overflow. An overflow of a half type is always a fault.
        self.highest = usual.highest

        # The mean, the variance and the reciprocal root are kept in this type.
        self.statistics_type = kept = half if "half-statistics" in model.allow else self.accumulator
        self.statistics_unit = 0.0 if kept is self.accumulator else self.store_unit(kept)
        self.statistics_underflow = self.underflow(kept)

        # Any half type of the case counts: Llama casts to x's type before gamma, whatever y's is.
        declared = (ALL_DTYPES[name] for _, name in case.define.dtypes) if case.define else ()
        dtypes = (case.output_dtype, case.dtype, *declared)
        self.half_types = tuple(dict.fromkeys(dtype for dtype in dtypes if dtype.is_half))
        # The result of a step may be kept in any of these. The coarsest is `storage_type`.
        self.storage_types = types = () if model.one_rounding or is_wide else self.half_types
        self.storage_type = min(types, key=lambda dtype: dtype.precision, default=None)
        self.storage_unit = self.store_unit(self.storage_type) if self.storage_type else 0.0
        self.storage_underflow = max([self.accumulator_underflow, *map(self.underflow, types)])
        # Each way to store a step. They know no subnormals, as underflow has terms of its own.
        ways = (nearest_bits, leading_bits) if model.truncates else (nearest_bits,)
        self.stores = [partial(way, precision=dtype.precision) for dtype in types for way in ways]

        # The roundings that a division costs beyond the one of any operation.
        self.division_excess = _RELAXED_DIVISION - 1 if self.relaxed else 0
        # The relative error of an exponential that is approximated on purpose.
        self.exp_error = 2.0**-model.exp_bits if model.exp_bits else 0.0
        # The relative error of a reciprocal square root, as it is stored: 2 ulp as a rule.
        estimated = _ESTIMATED_ROOT_BITS if "approximate-rsqrt" in model.allow else math.inf
        bits = min(model.rsqrt_bits or math.inf, estimated)
        roundings = _RELAXED_ROOT if self.relaxed else _ROOT
        self.root_error = roundings * self.unit + 2.0**-bits + self.statistics_unit

    @lazy
    def wide(self) -> "Arithmetic":
        return self if self.is_wide else Arithmetic(self.case, self.model, self.is_bare_norm, True)

    @lazy
    def narrow(self) -> "Arithmetic":
        return Arithmetic(self.case, self.model, self.is_bare_norm) if self.is_wide else self

    @property
    def has_narrow_types(self) -> bool:
        """Whether the assumption of one rounding can change the bound."""
        case = self.case
        least = min(case.dtype.precision, case.output_dtype.precision, case.param_dtype.precision)
        return least < self.accumulator.precision

    @property
    def stores_within_a_norm(self) -> int:
        """How many roundings to the storage type a norm may make before it has its result.

        A norm and its next step have two together. Without a next step the norm has both, unless
        the kernel has no cause to leave float32, or `--tight` denies it.
        """
        if self.storage_type is None:
            return 0
        if not self.is_bare_norm or self.case.output_dtype.is_quantized:
            return 1 + self.is_bare_norm
        return 2 if self.case.output_dtype.is_half and not self.model.tight else 0

    def store_unit(self, dtype: DType) -> float:
        """The relative error of a conversion to the narrower `dtype`."""
        return 2 * dtype.roundoff if self.model.truncates else dtype.roundoff

    def underflow(self, dtype: DType) -> float:
        """The absolute error of a result below the normal range of `dtype`."""
        return dtype.smallest_normal if self.flushes else dtype.smallest_subnormal

    def growth(self, roundings: Amount) -> Amount:
        """The relative error after so many roundings: (1 + unit)^roundings - 1.

        It stops at e^100, which admits anything and still leaves room for products.
        """
        exponent = roundings * math.log1p(self.unit)
        if isinstance(exponent, float):
            return math.expm1(min(exponent, 100.0))
        return np.expm1(np.minimum(exponent, 100.0))

    def depth(self, group: Reduction) -> float:
        """The most additions that one addend goes through."""
        depth: float = min(group.count - 1, self.model.depth or group.count)
        if self.model.tight:
            depth = min(depth, group.vector_depth)
        # Half of a float64 case's unit is the reference's, which may use a running sum.
        return (depth + group.count - 1) / 2 if self.accumulator is FLOAT64 else depth

    def depth_of_sum(self, group: Reduction, nonzero: Array) -> Amount:
        """The depth of each plain sum. Adding a zero is exact, so only `nonzero` addends count."""
        return np.minimum(self.depth(group), group.additions(nonzero))

    def depth_of_mean(self, group: Reduction, nonzero: Array) -> Amount:
        """The depth of each mean, which may be a running one.

        A running mean rounds at a zero too, unless all before it were zeros. So the zeros at the
        start of a group are free, if the kernel goes through each part of the group forward.
        """
        depth = self.depth(group)
        if depth <= _MERGES:
            return depth
        return np.minimum(depth, group.after_leading_zeros(nonzero) + _MERGES)

    def after_store(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The range of a value from `low` to `high`, after a store that it may or may not get.

        Rounding is monotonic, so the ends of the range go to the ends. That is the whole proof.
        """
        least, most = low, high
        for rounding in self.stores:
            least, most = np.minimum(least, rounding(low)), np.maximum(most, rounding(high))
        return least, most

    def error_after_store(self, value: Array, error: Amount) -> Array:
        """The same for a value that was within `error`."""
        low, high = self.after_store(value - error, value + error)
        return np.asarray(np.maximum(high - value, value - low))


def truncated(values: Array, dtype: DType) -> Array:
    """Round toward zero."""
    step = dtype.spacing(values)
    return np.asarray(np.trunc(values / step) * step)


def nearest_bits(values: Array, precision: int) -> Array:
    """Round to so many bits, ties to even, whatever the exponent. This is Veltkamp's splitting."""
    scaled = values * (2.0 ** (FLOAT64.precision - precision) + 1)
    scaled -= scaled - values
    return scaled


def leading_bits(values: Array, precision: int) -> Array:
    """Cut to so many bits, whatever the exponent."""
    mask = -1 << (FLOAT64.precision - precision)
    return np.asarray((values.view(np.int64) & mask).view(np.float64))
