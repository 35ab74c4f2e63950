"""The roundings that an error model grants a kernel in one case."""

import math
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from normcheck._core.lazy import lazy

# Arm's vrsqrte is the coarsest estimate in use; x86's rsqrtps has 11 bits.
_ESTIMATED_ROOT_BITS = 8
# In roundings, of which an ulp is at most two. A relaxed division is good to 2.5 ulp, and a
# relaxed square root may be the reciprocal of a reciprocal root, which is then divided by.
_ROOT = 4
_RELAXED_DIVISION = 5
_RELAXED_ROOT = _ROOT + 2 * _RELAXED_DIVISION


@dataclass(frozen=True)
class Arithmetic:
    case: Case
    model: ErrorModel
    affine: bool = False  # the op multiplies its result by a parameter, or adds one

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
        """Those that a value may pass through, unless the kernel is assumed to round once."""
        output = self.case.output_dtype
        # Llama casts to x's type before gamma, whatever the type of the product.
        dtypes = (output, self.case.dtype) if output.is_quantized or self.affine else (output,)
        return tuple(dict.fromkeys(dtype for dtype in dtypes if dtype.is_half))

    @property
    def has_narrow_types(self) -> bool:
        """Whether the assumption of one rounding can change the bound."""
        case = self.case
        least = min(case.dtype.precision, case.output_dtype.precision, case.param_dtype.precision)
        return least < self.accumulator.precision

    @lazy
    def storage_types(self) -> tuple[DType, ...]:
        """The half types in which gamma and beta may be applied."""
        return () if self.model.one_rounding else self.half_types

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

    @property
    def storage_roundings(self) -> int:
        """How many a value may meet in the storage type before the output's own."""
        if self.storage_type is None:
            return 0
        has_cause = self.case.output_dtype.is_quantized or self.affine
        return 2 if has_cause or not self.model.tight else 0

    @lazy
    def parameter_unit(self) -> float:
        """The error of converting gamma or beta to the type in which it is applied."""
        given, applied = self.case.param_dtype, self.storage_type or self.accumulator
        rounding = self.storage_unit or applied.roundoff
        if given.is_quantized:
            return rounding + 2 * self.unit
        return rounding if given.precision > applied.precision else 0.0

    @lazy
    def root_error(self) -> float:
        """The relative error of a reciprocal square root, as it is stored: 2 ulp as a rule."""
        bits = self.model.rsqrt_bits or math.inf
        if "approximate-rsqrt" in self.model.allow:
            bits = min(bits, _ESTIMATED_ROOT_BITS)
        roundings = _RELAXED_ROOT if self.relaxed else _ROOT
        return roundings * self.unit + 2.0**-bits + self.statistics_unit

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

    def growth(self, roundings: float) -> float:
        """The relative error after so many roundings: (1 + unit)^roundings - 1."""
        return math.expm1(min(roundings * math.log1p(self.unit), 100.0))

    def growths(self, roundings: Array) -> Array:
        grown: Array = np.expm1(np.minimum(roundings * math.log1p(self.unit), 100.0))
        return grown

    def depth(self, reduction: Reduction) -> float:
        """The most additions that one addend goes through."""
        depth: float = min(reduction.count - 1, self.model.depth or reduction.count)
        if self.model.tight:
            depth = min(depth, reduction.vector_depth)
        # Half of a float64 case's unit is the reference's, which may use a running sum.
        return (depth + reduction.count - 1) / 2 if self.accumulator == FLOAT64 else depth

    def mean_depth(self, reduction: Reduction) -> float:
        """The same on average over the addends; no tree exceeds a running sum's (n + 1) / 2."""
        return min(self.depth(reduction), (reduction.count + 1) / 2)

    def load_error(self, values: Array, name: str = "x") -> Array | None:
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
