import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck import NormcheckError
from normcheck._spec.families import choices


@pytest.fixture
def cases(load):
    return lambda spec: [plan.case for plan in load(spec)]


@given(st.lists(st.integers(1, 7), min_size=1, max_size=7))
def test_every_pair_of_values_occurs(lengths):
    rows = list(choices(lengths, pairwise=True))
    assert rows == sorted(set(rows))
    for a, b in itertools.combinations(range(len(lengths)), 2):
        pairs = set(itertools.product(range(lengths[a]), range(lengths[b])))
        assert {(row[a], row[b]) for row in rows} == pairs
    assert len(rows) <= 3 * math.prod(sorted(lengths)[-2:])


def test_pairwise_keeps_a_part_of_the_matrix_with_its_ids(cases):
    spec = """
    op: rms_norm
    shape: [9, 8]
    matrix: {C: ladder, dtype: [float32, bfloat16], gamma_offset: [0, 1], gamma: [random, null]}
    """
    every, some = cases(spec), cases(spec + "combine: pairwise")
    assert {case.id for case in some} < {case.id for case in every}
    assert len(some) * 4 == len(every)


def test_the_ladder_has_an_odd_size_and_round_ones_on_every_path(cases):
    sizes = [case.shape[1] for case in cases("{op: l2_norm, shape: [1, 1], matrix: {C: ladder}}")]
    assert sizes[:4] == [1, 2, 3, 4] and {768, 4096, 5120, 14336} < set(sizes)
    for power in range(8, 15):
        between = [size for size in sizes if 2**power < size <= 2 ** (power + 1)]
        assert any(size % 2 for size in between)
        assert any(size % 256 == 128 for size in between)


@pytest.mark.parametrize(
    ("spec", "axis", "step"),
    [
        ("op: group_norm, attrs: {groups: 32}", "C", 32),
        ("op: batch_to_space_nd, attrs: {block_shape: [3]}", "N", 3),
        ("op: space_to_batch_nd, attrs: {block_shape: [5], paddings: [[2, 3]]}", "W", 5),
    ],
)
def test_a_rung_is_raised_to_a_size_that_the_op_takes(cases, spec, axis, step):
    found = cases(f"{{{spec}, shape: [3, 32, 5], matrix: {{{axis}: [ladder, 960]}}}}")
    sizes = [case.sizes[axis] for case in found]
    assert len(set(sizes)) == len(sizes) > 30 and 960 in sizes
    assert min(sizes) == step and all(size % step == 0 for size in sizes)


def test_the_seeds_of_a_matrix_stay_apart_under_another_seed(load):
    spec = "{op: l2_norm, shape: [4], matrix: {seed: [0, 1]}}"
    plans = [plan for seed in (None, 7) for plan in load(spec, seed=seed)]
    assert [plan.case.id for plan in plans[:2]] == ["s/l2_norm[seed=0]", "s/l2_norm[seed=1]"]
    assert len({plan.fills["x"].array().tobytes() for plan in plans}) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matrix: {C: lader}", "s.yaml:3: matrix.C: unknown value 'lader'. Did you mean 'ladder'"),
        ("matrix: {epsilon: ladder}", "s.yaml:3: .*sizes of one axis"),
        ("combine: pairs", "s.yaml:3: combine: .*Did you mean 'pairwise'"),
        ("matrix: {C: [5, 5]}", "duplicate value"),
    ],
)
def test_a_slip_is_refused(cases, line, message):
    with pytest.raises(NormcheckError, match=message):
        cases(f"op: rms_norm\nshape: [2, 8]\n{line}")
