"""The fast paths must give the very figures of the plain one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normcheck._arrays.nodes import FileTensor, element_of
from normcheck._core.case import Tolerance
from normcheck._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8
from normcheck._diff.batches import Batch
from normcheck._diff.comparing import compare_pair
from normcheck._diff.measuring import Criterion, PairTally, figures, measure
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import Pair
from normcheck._diff.screens import IntegerScreen, Screen, can_screen

SIZE = 64
TYPES = st.sampled_from(
    [(FLOAT32, FLOAT32)] * 4
    + [(dtype, dtype) for dtype in (FLOAT64, FLOAT16, BFLOAT16)]
    + [(FLOAT16, FLOAT32), (FLOAT32, BFLOAT16), (FLOAT32, FLOAT64), (FLOAT64, FLOAT16)]
)
TOLERANCES = st.builds(
    Tolerance,
    atol=st.sampled_from([0, 0, 0, 1e-30, 2.0**-22, 1e-7, 1e-3, 0.5, 1e30]),
    rtol=st.sampled_from([0, 0, 0, 1e-30, 2.0**-23, 2e-7, 1e-3, 1, 2]),
    ulp=st.sampled_from([0, 0, 0, 0.5, 1, 2, 3, 2.0**23, 1e30]),
)
SCALES = [1, 1, 1, 1e-5, 6e4, 1e-38, 1e-43, 3e38, 1e-310, 1e150]
BLOCKS = st.tuples(
    st.sampled_from(SCALES),
    st.sampled_from(["steps", "steps", "noise", "unrelated", "equal", "powers"]),
    st.sampled_from([None, None, None, 0.0, -0.0, np.nan, np.inf]),
)


def make_block(random, types, scale, kind, special):
    with np.errstate(all="ignore"):
        b = random.normal(size=SIZE) * scale
        if kind == "powers":
            b = np.exp2(np.round(np.log2(np.abs(b))))
        b = types[1].round(b).astype(np.float64)
        a = {
            "noise": b + random.normal(size=SIZE) * scale * 1e-3,
            "unrelated": random.normal(size=SIZE) * random.choice(SCALES),
            "equal": b.copy(),
        }.get(kind, b + random.integers(-3, 4, SIZE) * types[0].spacing(b))
        if special is not None:
            a[:3], b[1:4] = special, abs(special)
        carriers = [np.float32 if dtype == BFLOAT16 else dtype.numpy for dtype in types]
        return [t.round(v).astype(c) for t, v, c in zip(types, (a, b), carriers, strict=True)]


@settings(max_examples=400)
@given(TYPES, TOLERANCES | st.none(), st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_screening_changes_no_figure(types, tolerance, blocks, seed):
    random = np.random.default_rng(seed)
    unit = min(types, key=lambda dtype: dtype.precision)
    criterion = Criterion(tolerance or Tolerance(), unit, exact=tolerance is None)
    assert can_screen(criterion)
    screen = Screen(criterion, FLOAT64 in types, types[0] == types[1], SIZE)
    plain, fast = PairTally(), PairTally()
    for number, block in enumerate(blocks):
        a, b = make_block(random, types, *block)

        def locate(position, number=number):
            return number, position

        plain.box = fast.box = number
        plain.add_block(a, b, measure(a, b, criterion), locate)
        if not screen.add(fast, a, b, locate):
            fast.add_block(a, b, measure(a, b, criterion), locate)
    assert repr(figures([fast])) == repr(figures([plain]))


@settings(max_examples=200)
@given(TYPES, st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_screening_under_stored_bounds_changes_no_figure(types, blocks, seed):
    random = np.random.default_rng(seed)
    criterion = Criterion(Tolerance(), min(types, key=lambda dtype: dtype.precision))
    screen = Screen(criterion, FLOAT64 in types, types[0] == types[1], SIZE)
    plain, fast = PairTally(), PairTally()
    for number, block in enumerate(blocks):
        a, b = make_block(random, types, *block)
        steps = random.choice([1.5, 2.5, 3, 1e9, np.inf, 0, np.nan][: 1 + seed % 7], SIZE)
        with np.errstate(all="ignore"):
            stored = steps * types[0].spacing(b)

        def locate(position, number=number):
            return number, position

        plain.box = fast.box = number
        plain.add_block(a, b, measure(a, b, criterion, stored), locate)
        if not screen.add(fast, a, b, locate, stored):
            fast.add_block(a, b, measure(a, b, criterion, stored), locate)
    assert repr(figures([fast])) == repr(figures([plain]))


@pytest.mark.parametrize("tolerance", [Tolerance(), Tolerance(ulp=2), Tolerance(1e-7, 1e-7, 1)])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, FLOAT16])
def test_ordinary_data_are_screened(tolerance, dtype):
    a, b = make_block(np.random.default_rng(0), (dtype, dtype), 1, "steps", None)
    a[0] = b[0] = 0
    screen = Screen(Criterion(tolerance, dtype), dtype == FLOAT64, True, SIZE)
    assert screen.add(PairTally(), a, b, lambda position: (position,))
    assert screen.add(PairTally(), a, b, lambda position: (position,), np.full(SIZE, 0.3))


def test_extreme_tolerances_are_not_screened():
    assert not can_screen(Criterion(Tolerance(atol=1e-45), FLOAT32))
    assert not can_screen(Criterion(Tolerance(rtol=np.inf), FLOAT32))


INTEGERS = st.sampled_from(["i1", "i1", "u1", ">i2", "u2", "i4", "i8", "u8"])


@settings(max_examples=200)
@given(INTEGERS, INTEGERS | st.none(), TOLERANCES | st.none(), st.integers(0, 99))
def test_screening_integers_changes_no_figure(first, second, tolerance, seed):
    random, types = np.random.default_rng(seed), [np.dtype(t) for t in (first, second or first)]
    criterion = Criterion(replace(tolerance or Tolerance(), rtol=0), INT8, tolerance is None)
    plain, fast, screen = PairTally(), PairTally(), IntegerScreen(criterion)
    for number in range(6):
        size, step = (int(random.choice([1, 3, 100, 128, 2**15, 2**62])) for _ in range(2))
        b = random.integers(-size, size, SIZE) | random.integers(0, 2)
        a, b = (b + random.integers(0, step, SIZE)).astype(types[0]), b.astype(types[1])

        def locate(position, number=number):
            return number, position

        plain.add_block(a, b, measure(a, b, criterion), locate)
        if not screen.add(fast, a, b, locate):
            assert 8 in (a.itemsize, b.itemsize)
            fast.add_block(a, b, measure(a, b, criterion), locate)
    assert repr(figures([fast])) == repr(figures([plain]))


@settings(max_examples=150)
@given(TYPES, TOLERANCES | st.none(), st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_a_batch_changes_no_figure(types, tolerance, blocks, seed):
    random = np.random.default_rng(seed)
    options = DiffOptions(**vars(tolerance)) if tolerance else DiffOptions(exact=True)
    batch, alone = Batch(options), {}
    for number, block in enumerate(blocks):
        shape = (2, random.integers(1, SIZE // 2))
        a, b = (np.resize(values, shape) for values in make_block(random, types, *block))
        allowed = (
            [random.choice([0, 1e-7, 1, np.inf, np.nan][: seed % 6], shape)] if seed % 6 else []
        )
        sides = (FileTensor(v, element_of(v.dtype), column_major=seed % 2 == 0) for v in (a, b))
        pair = Pair("x", *sides, tuple(allowed))
        batch.add(number, pair)
        alone[number] = repr(compare_pair(pair, options))
    assert {number: repr(entry) for number, _, entry in batch.empty()} == alone
