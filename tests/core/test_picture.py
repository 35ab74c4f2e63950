import itertools
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from normcheck._core import picture
from normcheck._core.boxes import split, whole
from normcheck._core.picture import Bin, Scale


@given(st.data())
def test_each_cell_holds_the_maximum_of_its_elements_however_the_tensor_is_cut(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 9), min_size=2, max_size=4)))
    down, across = data.draw(st.permutations(range(len(shape))))[:2]
    limits = data.draw(st.tuples(st.integers(1, 9), st.integers(1, 9)))
    ratio = np.random.default_rng(0).random(shape)
    axes = [Scale(name, size) for name, size in zip("NCHW", shape, strict=False)]
    builder = picture.HeatMapBuilder(axes, down, across, limits)
    for box in split(shape, limit=data.draw(st.integers(7, 200))):
        builder.add(box, ratio[box])
    heat_map = builder.build()

    expected = {}
    for index in itertools.product(*map(range, shape)):
        cell = index[down] // heat_map.down.step, index[across] // heat_map.across.step
        expected[cell] = max(expected.get(cell, 0), ratio[index])
    assert dict(np.ndenumerate(heat_map.ratios)) == expected
    assert len(heat_map.ratios) <= limits[0] and len(heat_map.ratios[0]) <= limits[1]


def test_cells_do_not_straddle_blocks():
    across = picture.HeatMapBuilder([Scale("C", 130, edge=16)], None, 0, (1, 48)).build().across
    assert across.step == 4
    assert [cell for cell in range(10) if across.has_edge_before(cell)] == [4, 8]
    assert across.span(32, 32) == "C=128..129"


def test_an_element_that_is_not_judged_hides_no_other():
    builder = picture.HeatMapBuilder([Scale("N", 2), Scale("C", 2)], None, 1, (2, 2))
    builder.add(whole((2, 2)), np.array([[np.nan, np.nan], [7.0, np.nan]]))
    ((first, second),) = builder.build().ratios
    assert first == 7 and math.isnan(second)


def test_the_axis_that_confines_the_fault_is_drawn():
    shape = (2, 5, 9, 4)
    ratio = np.zeros(shape)
    ratio[..., 3] = 2
    builders = picture.candidates(list(map(Scale, "NCHW", shape)))
    for builder in builders:
        builder.add(whole(shape), ratio)
    heat_map = picture.most_telling(builders)
    assert (heat_map.down.name, heat_map.across.name, heat_map.others) == ("W", "C", ("N", "H"))


def test_histogram():
    builder = picture.HistogramBuilder("ulps")
    builder.add(np.array([0.5, 0.51, 1.0, 3.0]), np.array([0.1, 0.1, 1.0, 1.5]))
    builder.add(np.array([np.inf, 0.0]), np.array([np.inf, np.nan]))
    assert builder.build().bins == (
        Bin("0 to 0.5", 1, 0),
        Bin("0.5 to 1", 2, 0),
        Bin("2 to 4", 1, 1),
        Bin("not finite", 1, 1),
    )
