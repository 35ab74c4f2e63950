import numpy as np
import pytest

from normcheck._core.compare import error_ratio, unequal_bits
from normcheck._core.dtypes import BFLOAT16, DTYPES, FLOAT8_E4M3FN, FLOAT16, INT8, parse_dtype
from normcheck._core.errors import NormcheckError

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    "dtype", [d for d in DTYPES.values() if d.itemsize <= 2 and d.precision], ids=str
)
def test_spacing_and_rounding_against_all_values_of_a_format(dtype):
    codes = np.arange(1 << (8 * dtype.itemsize - 1), dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype.numpy).astype(np.float64)
    values = values[np.isfinite(values)]
    assert (values[1], values[-1]) == (dtype.smallest_subnormal, dtype.highest)
    low, high = values[:-1], values[1:]
    assert np.array_equal(dtype.spacing(-low), high - low)
    middle = (low + high) / 2
    even = np.where(np.arange(low.size) % 2, high, low)
    # One float64 step past a tie is lost by whatever rounds to float32 first.
    for given, wanted in (
        (middle, even),
        (np.nextafter(middle, INF), high),
        (np.nextafter(middle, 0), low),
    ):
        assert np.array_equal(dtype.round(given).astype(np.float64), wanted)


def test_quantized_formats_saturate_and_the_others_overflow():
    assert INT8.round([-300, 2.5, 3.5, 300]).tolist() == [-128, 2, 4, 127]
    assert FLOAT8_E4M3FN.round([1e4, -INF]).astype(float).tolist() == [448, -448]
    assert FLOAT16.round([65519, 65520]).tolist() == [65504, INF]
    assert BFLOAT16.round([-1e39, INF]).astype(float).tolist() == [-INF, INF]


@pytest.mark.parametrize(
    ("actual", "expected", "allowed", "ratio"),
    [
        (1.5, 1, 0.25, 2),
        (1, 1, 0, 0),
        (1e-300, 0, 0, INF),
        (NAN, NAN, 0, 0),
        (NAN, 1, INF, INF),
        (1, NAN, INF, INF),
        (INF, INF, 0, 0),
        (INF, -INF, INF, INF),
        (INF, NAN, 1, INF),
        (1e300, 1, INF, 0),
        (NAN, 1, NAN, 0),
    ],
)
def test_share_of_the_allowed_error(actual, expected, allowed, ratio):
    arrays = (np.array([value, 0], float) for value in (actual, expected, allowed))
    assert error_ratio(*arrays)[1].tolist() == [ratio, 0]


def test_equal_bits_tell_zeros_apart_but_not_nans():
    a, b = np.array([0.0, NAN, 1, NAN]), np.array([-0.0, -NAN, 1, 1])
    assert unequal_bits(a, b).tolist() == [True, False, False, True]


def test_float8_e4m3_is_not_taken_for_the_type_without_infinities():
    assert {parse_dtype(name).highest for name in ("float8_e4m3fn", "e4m3", "fp8_e4m3")} == {448}
    with pytest.raises(NormcheckError, match=r"ends at 240.*write 'float8_e4m3fn'"):
        parse_dtype("float8_e4m3")
