"""Tolerances and the figures, against values worked out by hand or in exact fractions."""

from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck._core.case import Tolerance
from normcheck._core.dtypes import INT8
from normcheck._core.errors import NormcheckError
from normcheck._diff.measuring import Criterion, measure


def f32(*values):
    return np.array(values, np.float32)


def test_figures(files):
    a = f32(1, 2.5, 0.25, 100, 8, 3).reshape(2, 3)
    b = f32(1, 2.0, 0.125, 104, 8, 3).reshape(2, 3)
    found = files.write(a, b).only(atol=0.0625, rtol=0.125).figures
    assert (found.elements, found.over) == (6, 2)
    assert (found.max_abs_error, found.max_rel_error, found.max_ulp_error) == (4, 1, 2**23)
    assert found.max_ratio == 0.5 / (0.0625 + 0.25)
    worst = found.worst
    assert (worst.index, worst.a, worst.b, worst.allowed) == ((0, 1), 2.5, 2.0, 0.3125)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_factor_of_two_at_1e_minus_20_is_a_difference(files, dtype):
    files.write(np.array([1e-20], dtype), np.array([2e-20], dtype))
    assert files.only().verdict == "differs"
    assert files.only(rtol=0.4).verdict == "differs"
    assert files.only(rtol=0.5).verdict == "within"


def test_the_smallest_subnormal_is_not_zero(files):
    assert files.write(np.array([5e-324]), np.array([0.0])).only(rtol=1e9).verdict == "differs"


def test_atol_rtol_and_ulp_add_up(files):
    files.write(np.float16([1024 + 6]), np.float16([1024]))
    terms = {"atol": 2, "rtol": 2 / 1024, "ulp": 2}
    assert files.only(**terms).verdict == "within"
    for name in terms:
        assert files.only(**{**terms, name: terms[name] * 0.99}).verdict == "differs"


def test_b_is_the_expected_side(files):
    assert files.write(f32(1), f32(2)).only(rtol=0.6).verdict == "within"
    assert files.write(f32(2), f32(1)).only(rtol=0.6).verdict == "differs"


@pytest.mark.parametrize("tolerance", [{}, {"atol": inf, "rtol": inf, "ulp": inf}, {"exact": True}])
def test_nan_and_infinity_equal_only_themselves(files, tolerance):
    values = [nan, inf, -inf, 3e38, 0.0]
    a, b = (f32(*side) for side in zip(*((x, y) for x in values for y in values), strict=True))
    found = files.write(a, b).only(**tolerance).figures
    assert found.unmatched == 18
    assert found.over == (18 if "atol" in tolerance else 20)
    assert found.non_finite == (5, 10, 5, 10)
    assert found.max_abs_error == inf
    assert found.max_matched_error == float(np.float32(3e38))
    assert found.smallest_tolerance == {}


def test_an_infinite_rtol_admits_no_error_at_zero(files):
    assert files.write(f32(1), f32(0)).only(rtol=inf).verdict == "differs"


@pytest.mark.parametrize("size", [3, 40_000])
def test_exact_means_equal_bits_but_any_nan(files, size):
    a, b = np.ones(size, np.float32), np.ones(size, np.float32)
    a[2], b[2] = 0.0, -0.0
    assert files.write(a, b).only().verdict == "equal"
    found = files.only(exact=True).figures
    assert (found.over, found.worst.index) == (1, (2,))
    a.view("u4")[2], b.view("u4")[2] = 0x7FC00000, 0xFF800001
    assert files.write(a, b).only(exact=True).verdict == "equal"


def test_overflow_in_the_subtraction(files):
    assert files.write(f32(3e38), f32(-3e38)).only().figures.max_abs_error == pytest.approx(6e38)
    files.write(np.array([1.7e308]), np.array([-1.7e308]))
    assert files.only(rtol=1.9).verdict == "differs"
    assert files.only(rtol=2).verdict == "within"
    assert files.only().figures.max_rel_error == 2


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        (np.int64(2**53 + 1), np.int64(2**53), 1),
        (np.uint64(2**64 - 1), np.uint64(2**64 - 2), 1),
        (np.int64(2**53 + 1), np.float64(2**53), 1),
        (np.float32(2**63), np.int64(2**63 - 1), 1),
        (np.int64(2**60), np.float32(2**60), 0),
        (np.uint64(2**63), np.int64(2**63 - 1), 1),
        (np.uint64(2**63 - 1), np.int64(2**63 - 1), 0),
        (np.uint64(2**64 - 1), np.int64(-1), 2**64),
        (np.int64(-(2**63)), np.int64(2**63 - 1), 2.0**64),
        (np.int64(-1), np.float64(-1 + 2**-53), 2**-53),
        (np.uint8(1), np.uint8(255), 254),
        (np.int8(-128), np.int8(127), 255),
    ],
)
def test_integers_are_compared_exactly(files, a, b, error):
    entry = files.write(a, b).only()
    assert entry.figures.max_abs_error == error
    assert entry.verdict == ("differs" if error else "equal")
    if error:
        assert (entry.figures.worst.a, entry.figures.worst.b) == (a.item(), b.item())


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-3000, 3000), st.sampled_from("iuf"))
def test_long_integers_against_fractions(value, step, kind):
    other = min(max(value + step, 0 if kind == "u" else -(2**63)), 2**63 - 1)
    a, b = np.array([value], "i8"), np.array([other], f"{kind}8")
    errors = measure(a, b, Criterion(Tolerance(), INT8))
    gap = abs(Fraction(value) - Fraction(b.item()))
    assert errors.error[0] == (gap if gap < 2**53 else pytest.approx(gap, rel=1e-15))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is double here")
def test_long_doubles_keep_their_last_bits(files):
    one = np.ones(1, np.longdouble)
    assert files.write(one + 2.0**-60, one).only().figures.max_abs_error == 2.0**-60
    assert files.write(one, np.ones(1)).only().verdict == "equal"


def test_complex_numbers_are_judged_by_their_modulus(files):
    files.write(
        np.complex64([6 + 8j + 0.75 + 1j, complex(nan, 1)]), np.array([6 + 8j, complex(nan, 1)])
    )
    found = files.only(rtol=0.125).figures
    assert (found.over, found.max_abs_error, found.max_rel_error) == (0, 1.25, 0.125)
    files.write(np.array([complex(nan, 1)]), np.array([complex(1, nan)]))
    assert files.only(atol=9).verdict == "differs"
    assert files.write(np.array([2 + 0j]), np.array([2])).only().verdict == "equal"
    files.write(np.array([complex(1, 0.0)]), np.array([complex(1, -0.0)]))
    assert files.only(exact=True).verdict == "differs"


def test_across_dtypes_an_ulp_is_the_coarser_one(files):
    precise = f32(1 + 2**-12)
    for a, b in ((precise.astype("f2"), precise), (precise, precise.astype("f2"))):
        entry = files.write(a, b).only(ulp=0.25)
        assert (entry.verdict, entry.figures.max_ulp_error) == ("within", 0.25)
        assert {entry.a.dtype, entry.b.dtype} == {"float16", "float32"}


@pytest.mark.parametrize("seed", range(20))
def test_the_smallest_tolerance_passes_and_a_smaller_one_does_not(files, seed):
    random = np.random.default_rng(seed)
    b = random.normal(size=50)
    needed = files.write(b + random.normal(size=50) * 1e-3, b).diff().smallest_tolerance
    assert set(needed) == {"atol", "rtol", "ulp"}
    for name, value in needed.items():
        assert files.diff(**{name: value}).exit_status == 0
        assert files.diff(**{name: value * (1 - 1e-12)}).exit_status == 1


@pytest.mark.parametrize("options", [{"atol": -1}, {"rtol": nan}, {"ulp": 0, "exact": True}])
def test_senseless_tolerances_are_refused(files, options):
    with pytest.raises(NormcheckError, match=f"--{next(iter(options))}"):
        files.write(1, 1).diff(**options)
