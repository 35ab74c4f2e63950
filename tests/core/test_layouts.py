import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck._core.boxes import split
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import AXES_BY_RANK, Layout, parse_layout


@st.composite
def tensors(draw):
    axes = AXES_BY_RANK[draw(st.integers(1, 5))]
    shape = tuple(draw(st.integers(1, 19 if axis == "C" else 3)) for axis in axes)
    if len(axes) > 1 and draw(st.booleans()):
        blocks = (("C", draw(st.sampled_from([1, 3, 4, 8, 16]))),)
        layout = Layout(axes, axes, blocks, draw(st.booleans()))
    else:
        block = st.tuples(st.sampled_from(axes), st.integers(1, 4))
        blocks = draw(st.lists(block, max_size=3 if len(axes) > 1 else 0))
        layout = Layout(axes, "".join(draw(st.permutations(axes))), tuple(blocks))
    return layout, np.arange(1, np.prod(shape) + 1).reshape(shape)


@given(tensors())
def test_every_element_lies_at_its_offset_and_the_rest_is_padding(tensor):
    layout, logical = tensor
    physical = layout.pack(logical, padding=-1)
    assert physical.shape == layout.physical_shape(logical.shape)
    offsets = [layout.offset(index, logical.shape) for index in np.ndindex(logical.shape)]
    assert physical.ravel()[offsets].tolist() == logical.ravel().tolist()
    padding = physical[layout.padding(logical.shape)]
    assert (padding == -1).all()
    assert padding.size == physical.size - logical.size


@given(tensors(), st.data())
def test_any_box_unpacks(tensor, data):
    layout, logical = tensor
    starts = [data.draw(st.integers(0, size - 1)) for size in logical.shape]
    box = tuple(
        slice(start, data.draw(st.integers(start + 1, size)))
        for start, size in zip(starts, logical.shape, strict=True)
    )
    assert np.array_equal(layout.unpack(layout.pack(logical), logical.shape, box), logical[box])


@given(tensors())
def test_a_name_reads_back(tensor):
    layout = tensor[0]
    assert (
        parse_layout(layout.name)
        == layout
        == Layout.restore(*json.loads(json.dumps(layout.stored)))
    )


@pytest.mark.parametrize("name", ["NHWC", "NC8HW8", "NC8HW8-compact", "NHWC4", "NCHW32h32w"])
def test_a_tensor_of_many_boxes_packs(name):
    layout, logical = parse_layout(name), np.arange(19 * 300 * 301).reshape(1, 19, 300, 301)
    physical = layout.pack(logical)
    assert np.array_equal(layout.unpack(physical, logical.shape), logical)
    index = (0, 13, 299, 7)
    assert physical.ravel()[layout.offset(index, logical.shape)] == logical[index]


@pytest.mark.parametrize(
    ("name", "index", "offset"),
    [
        ("NCHW", (1, 5, 1, 2), 36 + 5 * 6 + 3 + 2),
        ("NHWC", (1, 4, 0, 2), 36 + 2 * 6 + 4),
        ("CHWN", (1, 4, 0, 2), 4 * 12 + 2 * 2 + 1),
        ("NC4HW4", (0, 3, 1, 0), 3 * 4 + 3),
        ("NC4HW4", (1, 5, 1, 0), 48 + 24 + 3 * 4 + 1),
        ("NC8HW8", (1, 5, 1, 0), 48 + 3 * 8 + 5),
        ("NC4HW4-compact", (1, 3, 1, 0), 36 + 3 * 4 + 3),
        ("NC4HW4-compact", (1, 5, 1, 0), 36 + 24 + 3 * 2 + 1),
        ("NHWC4", (1, 5, 1, 0), 48 + 3 * 8 + 5),
        ("NCHW2h2w", (1, 5, 1, 2), (6 + 5) * 8 + 4 + 2),
        ("NHWC2c2n2c", (1, 5, 0, 1), 1 * 16 + 8 + 0 + 2 + 1),
    ],
)
def test_offsets_worked_out_on_paper(name, index, offset):
    logical = np.zeros((2, 6, 2, 3))
    logical[index] = 1
    assert parse_layout(name).offset(index, logical.shape) == offset
    assert np.flatnonzero(parse_layout(name).pack(logical)).tolist() == [offset]


@pytest.mark.parametrize(
    ("text", "rank", "name"),
    [
        ("nhwc", 4, "NHWC"),
        ("BHWC", 4, "NHWC"),
        ("channels_last", 3, "NWC"),
        ("channels_first", 5, "NCDHW"),
        ("nChw8c", 4, "NC8HW8"),
        ("nCdhw16c", 5, "NC16DHW16"),
        ("nc4hw4_compact", 4, "NC4HW4-compact"),
        ("NC1HWC0", 4, "NC16HW16"),
        ("NDC1HWC0", 5, "NDCHW16c"),
        ("FRACTAL_NZ", 2, "CN16n16c"),
        ("nhwc4", 4, "NHWC4"),
        ("NChw16n16c", 4, "NCHW16n16c"),
    ],
)
def test_other_spellings(text, rank, name):
    assert parse_layout(text, rank).name == name


@pytest.mark.parametrize(
    "text", ["NHHC", "NC4HW8", "NC0HW0", "NCH", "NCHW-compact", "", "NCHW4", "NC4h"]
)
def test_what_is_no_layout_is_refused(text):
    with pytest.raises(NormcheckError, match="unknown layout"):
        parse_layout(text)


@pytest.mark.parametrize(
    ("name", "reduced", "group_width", "run"),
    [
        ("NCHW", "HW", 0, 35),
        ("NHWC", "HW", 0, 1),
        ("NHWC", "C", 0, 16),
        ("NCHW", "CHW", 4, 140),
        ("NHWC", "CHW", 4, 4),
        ("NCHW", "NHW", 0, 35),
        ("NC8HW8", "HW", 0, 1),
        ("NC8HW8", "C", 0, 8),
        ("NC8HW8", "CHW", 4, 4),
    ],
)
def test_contiguous_runs(name, reduced, group_width, run):
    sizes = {"N": 2, "C": 16, "H": 5, "W": 7}
    assert parse_layout(name).contiguous_run(reduced, sizes, group_width) == run


@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.integers(1, 60))
def test_boxes_cover_a_tensor_once_and_in_order(shape, limit):
    flat = np.arange(np.prod(shape)).reshape(shape)
    parts = [flat[box].ravel() for box in split(tuple(shape), limit=limit)]
    assert np.concatenate(parts).tolist() == flat.ravel().tolist()
    assert max(map(len, parts)) <= limit
