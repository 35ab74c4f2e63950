import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck._core.boxes import split, whole
from normcheck._core.dtypes import FLOAT64
from normcheck._core.layouts import default_layout
from normcheck._spec.fills.sources import (
    Fill,
    Overwrite,
    Placement,
    Recipe,
    random_words,
    standard_normal,
)


@pytest.fixture
def made(load):
    def make(recipe, shape, dtype="float64"):
        (plan,) = load(f"op: l2_norm\nshape: {shape}\ndtype: {dtype}\ninputs: {{x: {recipe}}}")
        return plan.fills["x"].array()

    return make


def pcg64_words(stream, count):
    """PCG XSL RR 128/64 from its definition, in Python's integers."""
    digest = hashlib.sha256(stream.encode()).digest()
    state, increment = int.from_bytes(digest[:16]), int.from_bytes(digest[16:]) | 1
    words = []
    while len(words) < count:
        state = (state * 0x2360ED051FC65DA44385DF649FCCF645 + increment) % 2**128
        folded, turn = (state >> 64) ^ (state % 2**64), state >> 122
        output = (folded >> turn | folded << (64 - turn)) % 2**64
        words += [output % 2**32, output >> 32]
    return words[:count]


def exact_quantile(probability):
    return mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(probability) - 1)


def test_words_are_those_of_pcg64():
    assert random_words("a", (3, 5), whole((3, 5))).ravel().tolist() == pcg64_words("a", 15)


def test_recipes_follow_their_definitions(made):
    def words(source):
        return pcg64_words(f"0 l2_norm x (20,) {source}", 20)

    def knot(number):
        return int(mpmath.nint(exact_quantile(number / 4096) * 2**16)) / 2**16

    def normal(word):
        segment, rest = divmod(word, 2**20)
        return knot(segment) + (knot(segment + 1) - knot(segment)) * rest / 2**20

    assert made("{normal: [100, 3]}", [20]).tolist() == [
        normal(word) * 3 + 100 for word in words("Normal(mean=100.0, std=3.0)")
    ]
    assert made("{uniform: [1, 5]}", [20]).tolist() == [
        1 + word / 2**30 for word in words("Uniform(low=1.0, high=5.0)")
    ]
    assert made("{integers: [-3, 3]}", [20]).tolist() == [
        word * 7 // 2**32 - 3 for word in words("Integers(low=-3, high=3)")
    ]


def test_values_never_change(made):
    """Recorded once, to show that other platforms and NumPy versions give the same bits."""
    assert made("random", [3]).tolist() == [
        0.6246861257532146,
        1.9103745470783906,
        0.7587584215507377,
    ]
    assert made("{uniform: [-1, 1]}", [3]).tolist() == [
        0.031800467520952225,
        0.6192961423657835,
        0.812273170799017,
    ]
    assert made("{choice: [0, 5, 7]}", [8]).tolist() == [0, 5, 5, 7, 7, 7, 0, 5]
    large = made("{normal: [0.1, 0.3]}", [300, 1001]).astype("<f8")
    assert hashlib.sha256(large.tobytes()).hexdigest()[:16] == "cb07444109286f26"


def test_no_maths_library_could_round_the_table_another_way():
    scaled = np.array([NormalDist().inv_cdf(i / 4096) for i in range(1, 2048)]) * 2**16
    assert np.abs(scaled % 1 - 0.5).min() > 1e-6  # libraries differ by about 1e-10 here


def test_normal_has_its_moments_and_its_tails(made):
    x = made("random", [1000, 2000]).ravel()
    error = 4 / math.sqrt(x.size)
    assert abs(x.mean()) < error
    assert abs(x.var() - 1) < error * math.sqrt(2)
    assert abs((x**3).mean()) < error * math.sqrt(15)
    assert abs((x**4).mean() - 3) < error * math.sqrt(96)
    assert abs((x[1:] * x[:-1]).mean()) < error
    assert (np.abs(x) > 3).mean() == pytest.approx(0.0027, rel=0.06)
    ends = standard_normal(np.array([0, 2**31, 2**32 - 1], np.uint32))
    assert ends.tolist() == pytest.approx([-4, 0, 4], abs=1e-6)


def test_float64_data_do_not_fit_float32(made):
    x = made("random", [1000])
    assert (x.astype(np.float32) != x).mean() > 0.9


def test_choices_are_equally_likely(made):
    x = made("{choice: [0, 0, 0, nan]}", [40_000])
    assert np.isnan(x).mean() == pytest.approx(0.25, abs=0.01)


def test_ramp(made):
    assert made("{ramp: [5, 0]}", [2, 3]).tolist() == [[5, 4, 3], [2, 1, 0]]
    assert made("{ramp: [0.1, 0.7]}", [50])[[0, -1]].tolist() == [0.1, 0.7]
    assert made("{ramp: [2, 9]}", [1]).tolist() == [2]


def test_changes_apply_in_their_order(made):
    recipe = (
        "{set: [{at: {N: 0, C: -1}, value: 99}, {at: {C: 1}, value: -7}], clip: [0, 50], "
        "shift: {C: [0, 0, 1], N: [0, 2]}, scale: {N: [1, 10], C: [1, 3]}, constant: 2}"
    )
    assert made(recipe, [2, 4]).tolist() == [[2, -7, 3, 99], [22, -7, 23, 50]]


def test_values_are_rounded_once(made):
    # Through float32 this would land on the tie and go down to 1.
    assert made("{constant: 1.0039062500001}", [1], "bfloat16").astype(float) == [1.0078125]
    assert made("{ramp: [0, 3]}", [3], "uint8").tolist() == [0, 2, 3]


@st.composite
def boxed_shapes(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 7, 20, 300]), min_size=1, max_size=5))
    while math.prod(shape) > 200_000:
        shape.pop(0)
    starts = [draw(st.integers(0, size - 1)) for size in shape]
    box = [slice(a, draw(st.integers(a + 1, size))) for a, size in zip(starts, shape, strict=True)]
    return tuple(shape), tuple(box)


@given(boxed_shapes(), st.sampled_from([("normal", (1.0, 2.0)), ("ramp", (0.0, 1.0))]))
def test_any_box_is_a_part_of_the_whole(boxed, base):
    shape, box = boxed
    pattern = (("C", (1.0, 2.0, 3.0)),)
    recipe = Recipe(*base, pattern, pattern, (0, 5), (Overwrite((("C", -1),), 9),))
    fill = Fill(recipe, Placement(shape, default_layout(len(shape)).axes, "s"), FLOAT64)
    at_once = recipe(fill.placement, whole(shape))
    assert np.array_equal(fill[box], at_once[box])
    assert np.array_equal(fill.array(), at_once)


def test_threads_do_not_disturb_one_another(load):
    fill = load("op: l2_norm\nshape: [400, 500]")[0].fills["x"]
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(fill.__getitem__, split(fill.shape, limit=500)))
    assert np.array_equal(np.concatenate(rows), fill.array())


def test_a_file_in_fortran_order_is_read_by_its_indices(folder, made):
    np.save(folder.path / "x.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]], np.int16))
    assert made("{file: x.npy}", [2, 3], "half").tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_recipe_without_a_base_keeps_whole_numbers_in_their_range(load, dtype):
    inputs = "{x: all, i: {over: rest, values: [2, 5]}}"
    define = f"{{inputs: {inputs}, dtypes: {{i: {dtype}}}, outputs: {{y: x * i}}}}"
    recipe = "{set: {at: {N: 0}, value: 3}}"
    [plan] = load(f"op: mine\nshape: [99, 4]\ndefine: {define}\ninputs: {{i: {recipe}}}")
    values = plan.fills["i"].array().tolist()
    assert values[0] == 3 and set(values) == {2, 3, 4, 5}
