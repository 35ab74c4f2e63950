"""Number formats: their limits, their spacing, rounding to them, and the scales of codes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from normcheck._core.boxes import Shape
from normcheck._core.errors import NormcheckError, squash, suggest

Array: TypeAlias = NDArray[Any]

_EXPONENT_BITS = 0x7FF << 52  # of a float64


@dataclass(frozen=True)
class DType:
    """A number format. Unlike NumPy's dtypes, it needs no library for bfloat16 or float8."""

    name: str
    itemsize: int
    lowest: float
    highest: float
    precision: int = 0  # significand bits, the hidden one included; 0 for an integer
    min_exponent: int = 0  # of the smallest normal number

    def __str__(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        return self.precision == 0

    @property
    def is_quantized(self) -> bool:
        """Whether values are codes that come with a scale and saturate."""
        return self.itemsize == 1 or self.is_integer

    @property
    def is_half(self) -> bool:
        return self.itemsize == 2 and not self.is_integer

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding to nearest."""
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest_subnormal(self) -> float:
        return 2.0 ** (self.min_exponent - self.precision + 1)

    @property
    def is_native(self) -> bool:
        """Whether NumPy has this type without ml_dtypes."""
        return not self.name.startswith(("bfloat", "float8"))

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_native:
            return np.dtype(self.name)
        import ml_dtypes

        scalar_type: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar_type)

    def spacing(self, values: ArrayLike) -> Array:
        """Return one ulp of this format at each value, as float64. An integer's is 1."""
        wide = np.asarray(values, dtype=np.float64)
        if self.is_integer:
            return np.ones_like(wide)
        binade = self.binade(wide)
        binade *= 2 * self.roundoff
        return binade

    def binade(self, values: Array) -> Array:
        """Round the size of each float64 down to a power of two in this format's normal range."""
        binade = np.asarray(values.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        highest = 2.0 ** (math.frexp(self.highest)[1] - 1)
        clipped: Array = binade.clip(self.smallest_normal, highest, out=binade)
        return clipped

    def round(self, values: ArrayLike) -> Array:
        """Round to the nearest values of this format, ties to even. Quantized ones saturate."""
        wide = np.asarray(values, dtype=np.float64)
        if self.is_quantized:
            wide = np.clip(wide, self.lowest, self.highest)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_integer or not self.is_native:
                # ml_dtypes goes through float32, which would round twice.
                step = self.spacing(wide)
                wide = np.rint(wide / step) * step
            return np.asarray(wide).astype(self.numpy, copy=False)


FLOAT64 = DType("float64", 8, -1.7976931348623157e308, 1.7976931348623157e308, 53, -1022)
FLOAT32 = DType("float32", 4, -3.4028234663852886e38, 3.4028234663852886e38, 24, -126)
FLOAT16 = DType("float16", 2, -65504.0, 65504.0, 11, -14)
BFLOAT16 = DType("bfloat16", 2, -3.3895313892515355e38, 3.3895313892515355e38, 8, -126)
FLOAT8_E4M3FN = DType("float8_e4m3fn", 1, -448.0, 448.0, 4, -6)
FLOAT8_E5M2 = DType("float8_e5m2", 1, -57344.0, 57344.0, 3, -14)
FLOAT8_E4M3FNUZ = DType("float8_e4m3fnuz", 1, -240.0, 240.0, 4, -7)
UINT8 = DType("uint8", 1, 0, 255)
INT8 = DType("int8", 1, -128, 127)
INT16 = DType("int16", 2, -(2**15), 2**15 - 1)
INT32 = DType("int32", 4, -(2**31), 2**31 - 1)
INT64 = DType("int64", 8, -(2**63), 2**63 - 1)
BOOL = DType("bool", 1, 0, 1)

_SPELLINGS = {
    FLOAT64: "fp64 f64 double",
    FLOAT32: "fp32 f32 float single",
    FLOAT16: "fp16 f16 half",
    BFLOAT16: "bf16",
    FLOAT8_E4M3FN: "fp8e4m3 f8e4m3 e4m3 e4m3fn",
    FLOAT8_E5M2: "fp8e5m2 f8e5m2 e5m2",
    FLOAT8_E4M3FNUZ: "e4m3fnuz",
    UINT8: "u8 qasymm8 quint8",
    INT8: "i8 s8 qint8",
    INT16: "i16 s16 qint16 qsymm16 q15",
    INT32: "i32 s32 qint32 q31",
}
DTYPES = {dtype.name: dtype for dtype in _SPELLINGS}
# Only the indices and masks of a defined op have the last two.
ALL_DTYPES = DTYPES | {dtype.name: dtype for dtype in (INT64, BOOL)}
_BY_SPELLING = {
    squash(spelling): dtype
    for dtype, others in _SPELLINGS.items()
    for spelling in (dtype.name, *others.split())
}


def find_dtype(text: str) -> DType | None:
    return DTYPES.get(text) or _BY_SPELLING.get(squash(text))


def parse_dtype(text: str) -> DType:
    dtype = find_dtype(text)
    if squash(text) == "float8e4m3":
        raise NormcheckError(
            f"unsupported dtype '{text}': it has infinities and ends at 240. For the usual E4M3, "
            "which has none and ends at 448, write 'float8_e4m3fn'."
        )
    if dtype is None:
        raise NormcheckError(f"unknown dtype '{text}'. {suggest(text, DTYPES)}")
    return dtype


@dataclass(frozen=True)
class Quantization:
    """How codes stand for real values: real = scale * (code - zero_point).

    If they vary along `axis`, the lists `scales` and `zero_points` repeat along it. `scale` is then
    the least of the scales, and `zero_point` the largest of the zero points.
    """

    scale: float = 1.0
    zero_point: int = 0
    axis: str = ""
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()

    @property
    def origin(self) -> float:
        """The largest size of a real value that the code 0 stands for."""
        zero_point = max(map(abs, self.zero_points or [self.zero_point]))
        return max(self.scales or [self.scale]) * zero_point

    def starting_at(self, starts: Mapping[str, int]) -> "Quantization":
        """Return the quantization of the part of the tensor that begins at these positions."""
        if not (start := starts.get(self.axis, 0)):
            return self
        one, other = start % len(self.scales), start % len(self.zero_points)
        return replace(
            self,
            scales=self.scales[one:] + self.scales[:one],
            zero_points=self.zero_points[other:] + self.zero_points[:other],
        )

    def over(self, axes: str, shape: Shape) -> tuple[Array | float, Array | int]:
        """Return the scale and the zero point, to broadcast against an array with these axes."""
        if not self.axis:
            return self.scale, self.zero_point
        along = [size if a == self.axis else 1 for a, size in zip(axes, shape, strict=True)]
        return np.resize(self.scales, along), np.resize(self.zero_points, along)
