"""The fast paths must give the very figures of the plain one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normcheck._arrays.nodes import FileTensor, element_of
from normcheck._core.case import Tolerance
from normcheck._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8
from normcheck._diff.comparing import Comparer, Pair
from normcheck._diff.measuring import Criterion, figures_of, measure
from normcheck._diff.options import DiffOptions
from normcheck._diff.results import Figures, TensorDiff
from normcheck._diff.screens import screen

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
    st.sampled_from(["steps", "steps", "noise", "unrelated", "equal", "powers", "zeros"]),
    st.sampled_from([None, None, None, 0.0, -0.0, np.nan, np.inf]),
)


def make_block(random, types, scale, kind, special):
    with np.errstate(all="ignore"):
        b = random.normal(size=SIZE) * scale
        if kind == "powers":
            b = np.exp2(np.round(np.log2(np.abs(b))))
        if kind == "zeros":
            b = np.maximum(b, 0)
        b = types[1].round(b).astype(np.float64)
        a = {
            "noise": b + random.normal(size=SIZE) * scale * 1e-3,
            "unrelated": random.normal(size=SIZE) * random.choice(SCALES),
            "equal": b.copy(),
        }.get(kind, b + random.integers(-3, 4, SIZE) * types[0].spacing(b))
        if kind == "zeros":
            a[b == 0] = 0
        if special is not None:
            a[:3], b[1:4] = special, abs(special)
        carriers = [np.float32 if dtype == BFLOAT16 else dtype.numpy for dtype in types]
        return [t.round(v).astype(c) for t, v, c in zip(types, (a, b), carriers, strict=True)]


class BothWays:
    """The figures of some blocks: with every element measured, and with only the suspects."""

    def __init__(self, criterion):
        self.criterion, self.blocks = criterion, 0
        self.plain, self.fast = Figures(), Figures()

    def add(self, a, b, stored=None):
        """Returns whether the screen took the block."""
        self.blocks += 1
        everything = np.arange(a.size)
        self.plain = self.plain.joined(self.measured(a, b, stored, everything))
        found = screen(a, b, stored, self.criterion, self.fast)
        suspects, over = found or (everything, 0)
        self.fast = self.fast.joined(Figures(a.size - suspects.size, over))
        if suspects.size:
            self.fast = self.fast.joined(self.measured(a, b, stored, suspects))
        assert repr(self.fast) == repr(self.plain)
        return found is not None

    def measured(self, a, b, stored, at):
        found = measure(a[at], b[at], self.criterion, None if stored is None else stored[at])
        return figures_of(a[at], b[at], found, [at.size], [lambda n: (self.blocks, at[n])])[0]


def criterion_of(types, tolerance, exact=False):
    unit = min(types, key=lambda dtype: dtype.precision)
    return Criterion(tolerance, unit, exact, types[0] == types[1])


@settings(max_examples=400)
@given(TYPES, TOLERANCES | st.none(), st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_screening_changes_no_figure(types, tolerance, blocks, seed):
    random = np.random.default_rng(seed)
    both = BothWays(criterion_of(types, tolerance or Tolerance(), exact=tolerance is None))
    for block in blocks:
        both.add(*make_block(random, types, *block))


@settings(max_examples=200)
@given(TYPES, st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_screening_under_stored_bounds_changes_no_figure(types, blocks, seed):
    random, both = np.random.default_rng(seed), BothWays(criterion_of(types, Tolerance()))
    for block in blocks:
        a, b = make_block(random, types, *block)
        steps = random.choice([1.5, 2.5, 3, 1e9, np.inf, 0, np.nan][: 1 + seed % 7], SIZE)
        with np.errstate(all="ignore"):
            stored = steps * types[0].spacing(b)
        both.add(a, b, stored)


@pytest.mark.parametrize("tolerance", [Tolerance(), Tolerance(ulp=2), Tolerance(1e-7, 1e-7, 1)])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, FLOAT16])
def test_ordinary_data_are_screened(tolerance, dtype):
    a, b = make_block(np.random.default_rng(0), (dtype, dtype), 1, "steps", None)
    a[0] = b[0] = 0
    assert BothWays(criterion_of((dtype, dtype), tolerance)).add(a, b)
    assert BothWays(criterion_of((dtype, dtype), tolerance)).add(a, b, np.full(SIZE, 0.3))


def test_a_zero_on_both_sides_hides_no_record(files):
    """The element with the most ulps has neither the largest absolute nor relative error."""
    b = np.ones(40_000, np.float32)
    b[0], b[7] = 0, 1.9 * 2.0**-8
    a = b.copy()
    a[5], a[7] = 1 + 3 * 2.0**-23, b[7] + 4 * 2.0**-31
    found = files.write(a, b).only(ulp=3).figures
    assert (found.over, found.max_ulp_error, found.worst.index) == (1, 4, (7,))


def test_extreme_tolerances_are_not_screened():
    a, b = make_block(np.random.default_rng(0), (FLOAT32, FLOAT32), 1, "steps", None)
    for tolerance in (Tolerance(atol=1e-45), Tolerance(rtol=np.inf)):
        assert not BothWays(Criterion(tolerance, FLOAT32)).add(a, b)


INTEGERS = st.sampled_from(["i1", "i1", "u1", ">i2", "u2", "i4", "i8", "u8"])


@settings(max_examples=200)
@given(INTEGERS, INTEGERS | st.none(), TOLERANCES | st.none(), st.integers(0, 99))
def test_screening_integers_changes_no_figure(first, second, tolerance, seed):
    random, types = np.random.default_rng(seed), [np.dtype(t) for t in (first, second or first)]
    both = BothWays(Criterion(replace(tolerance or Tolerance(), rtol=0), INT8, tolerance is None))
    for _ in range(6):
        size, step = (int(random.choice([1, 3, 100, 128, 2**15, 2**62])) for _ in range(2))
        b = random.integers(-size, size, SIZE) | random.integers(0, 2)
        a, b = (b + random.integers(0, step, SIZE)).astype(types[0]), b.astype(types[1])
        assert both.add(a, b) or 8 in (a.itemsize, b.itemsize)


@settings(max_examples=150)
@given(TYPES, TOLERANCES | st.none(), st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_a_batch_changes_no_figure(types, tolerance, blocks, seed):
    random = np.random.default_rng(seed)
    options = DiffOptions(**vars(tolerance)) if tolerance else DiffOptions(exact=True)
    batch, single, together, alone = Comparer(options), Comparer(options), [], []
    for block in blocks:
        shape = (2, random.integers(1, SIZE // 2))
        a, b = (np.resize(values, shape) for values in make_block(random, types, *block))
        allowed = (
            [random.choice([0, 1e-7, 1, np.inf, np.nan][: seed % 6], shape)] if seed % 6 else []
        )
        sides = [FileTensor(v, element_of(v.dtype), column_major=seed % 2 == 0) for v in (a, b)]
        for comparer, entries in ((batch, together), (single, alone)):
            entries.append(TensorDiff("x"))
            comparer.add(Pair(entries[-1], *sides, allowed))
        single.flush()
    batch.flush()
    assert repr(together) == repr(alone)
