"""The roundings that an error model grants a kernel in one case."""

import math
from dataclasses import dataclass, replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.estimate import Amount
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.rounding import Rounding, ways_to_round
from normcheck._core.case import Case
from normcheck._core.dtypes import ALL_DTYPES, FLOAT16, FLOAT32, FLOAT64, Array, DType
from normcheck._core.lazy import lazy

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


@dataclass(frozen=True)
class Arithmetic:
    case: Case
    model: ErrorModel
    is_bare_norm: bool = False  # the op's result is that of a norm, with no further step
    is_wide: bool = False  # for the steps that a formula holds in float32

    @lazy
    def wide(self) -> "Arithmetic":
        return self if self.is_wide else replace(self, is_wide=True)

    @lazy
    def narrow(self) -> "Arithmetic":
        return replace(self, is_wide=False) if self.is_wide else self

    @lazy
    def accumulator(self) -> DType:
        if "half-arithmetic" in self.model.allow:
            return self._half_type
        return FLOAT64 if self.case.dtype == FLOAT64 else FLOAT32

    @lazy
    def unit(self) -> float:
        """The relative error of one operation. It includes the float64 reference's own."""
        return self.accumulator.roundoff + FLOAT64.roundoff

    @lazy
    def statistics_type(self) -> DType:
        """What the mean, the variance and the reciprocal root are kept in."""
        return self._half_type if "half-statistics" in self.model.allow else self.accumulator

    @lazy
    def statistics_unit(self) -> float:
        """The error of storing a statistic in a type narrower than the accumulator."""
        kept = self.statistics_type
        return 0.0 if kept == self.accumulator else self.store_unit(kept)

    @lazy
    def half_types(self) -> tuple[DType, ...]:
        """The half types that a value may pass through, unless the kernel rounds only once."""
        # Llama casts to x's type before gamma, whatever the type of the product.
        case = self.case
        declared = (ALL_DTYPES[name] for _, name in case.define.dtypes) if case.define else ()
        dtypes = (case.output_dtype, case.dtype, *declared)
        return tuple(dict.fromkeys(dtype for dtype in dtypes if dtype.is_half))

    @property
    def has_narrow_types(self) -> bool:
        """Whether the assumption of one rounding can change the bound."""
        case = self.case
        least = min(case.dtype.precision, case.output_dtype.precision, case.param_dtype.precision)
        return least < self.accumulator.precision

    @lazy
    def storage_types(self) -> tuple[DType, ...]:
        """The half types in which a kernel may keep the result of a step."""
        return () if self.model.one_rounding or self.is_wide else self.half_types

    @lazy
    def storage_type(self) -> DType | None:
        """The coarsest of them."""
        return min(self.storage_types, key=lambda dtype: dtype.precision, default=None)

    @lazy
    def storage_unit(self) -> float:
        return self.store_unit(self.storage_type) if self.storage_type else 0.0

    @lazy
    def storage_underflow(self) -> float:
        return max(map(self.underflow, (self.accumulator, *self.storage_types)))

    @lazy
    def stores(self) -> tuple[Rounding, ...]:
        """Each way in which a step's result may be rounded to a storage type."""
        return ways_to_round(self.storage_types, self.model.truncates)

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

    @property
    def highest(self) -> float:
        """Above this a step may overflow. An overflow of a half type is always a fault."""
        return FLOAT64.highest if self.case.dtype == FLOAT64 else FLOAT32.highest

    @lazy
    def root_error(self) -> float:
        """The relative error of a reciprocal square root, as it is stored: 2 ulp as a rule."""
        bits = self.model.rsqrt_bits or math.inf
        if "approximate-rsqrt" in self.model.allow:
            bits = min(bits, _ESTIMATED_ROOT_BITS)
        roundings = _RELAXED_ROOT if self.relaxed else _ROOT
        return roundings * self.unit + 2.0**-bits + self.statistics_unit

    @property
    def exp_error(self) -> float:
        """The relative error of an exponential that is approximated on purpose."""
        return 2.0**-self.model.exp_bits if self.model.exp_bits else 0.0

    @property
    def relaxed(self) -> bool:
        return "relaxed-math" in self.model.allow

    @property
    def division_excess(self) -> int:
        """The roundings that a division costs beyond the one of any operation."""
        return _RELAXED_DIVISION - 1 if self.relaxed else 0

    @property
    def one_pass(self) -> bool:
        return "one-pass-variance" in self.model.allow

    @property
    def flushes(self) -> bool:
        return "flush-to-zero" in self.model.allow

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
        grown: Array = np.expm1(np.minimum(exponent, 100.0))
        return grown

    def depth(self, reduction: Reduction) -> float:
        """The most additions that one addend goes through."""
        depth: float = min(reduction.count - 1, self.model.depth or reduction.count)
        if self.model.tight:
            depth = min(depth, reduction.vector_depth)
        # Half of a float64 case's unit is the reference's, which may use a running sum.
        return (depth + reduction.count - 1) / 2 if self.accumulator == FLOAT64 else depth

    def depth_of_sum(self, reduction: Reduction, nonzero: Array) -> Amount:
        """The depth of each plain sum. Adding a zero is exact, so only `nonzero` addends count."""
        depth: Array = np.minimum(self.depth(reduction), reduction.additions(nonzero))
        return depth

    def depth_of_mean(self, reduction: Reduction, nonzero: Array) -> Amount:
        """The depth of each mean, which may be a running one.

        A running mean rounds at a zero too, unless all before it were zeros. So the zeros at the
        start of a group are free, if the kernel goes through each part of the group forward.
        """
        depth = self.depth(reduction)
        if depth <= _MERGES:
            return depth
        shallower: Array = np.minimum(depth, reduction.after_leading_zeros(nonzero) + _MERGES)
        return shallower

    def average_depth(self, reduction: Reduction) -> float:
        """The depth on average over the addends. No tree exceeds a running sum's (n + 1) / 2."""
        return min(self.depth(reduction), (reduction.count + 1) / 2)

    def load_error(self, values: Array, name: str) -> Array | None:
        """How far an input of x's dtype may move as it is loaded; None if not at all."""
        dtype = self.case.dtype
        errors = []
        if dtype.is_quantized:
            scaled = self.case.quantization.get(name)
            origin = scaled.origin if scaled else 0.0
            errors.append(3 * self.unit * (np.abs(values) + 2 * origin))
        elif dtype.precision > self.accumulator.precision:
            errors.append(self.unit * np.abs(values) + self.underflow(self.accumulator))
        if self.flushes and not dtype.is_integer:
            magnitude = np.abs(values)
            errors.append(np.where(magnitude < dtype.smallest_normal, magnitude, 0.0))
        return sum(errors[1:], errors[0]) if errors else None

    @property
    def _half_type(self) -> DType:
        """Accelerators that take float32 tensors and compute in half precision use float16."""
        return self.case.dtype if self.case.dtype.is_half else FLOAT16
