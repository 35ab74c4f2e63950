"""Datasets with a layout. The physical arrays are built here, without the layouts module."""

import numpy as np
import pytest

from normcheck._core.errors import NormcheckError

LOGICAL = np.arange(2 * 6 * 3 * 5, dtype=np.float32).reshape(2, 6, 3, 5)


def physical(x, layout):
    n, c, h, w = x.shape
    if layout == "NC4HW4-compact":
        blocks = (np.moveaxis(x[:, first : first + 4], 1, -1) for first in range(0, c, 4))
        return np.concatenate([block.reshape(n, -1) for block in blocks], axis=1)
    if width := {"NC4HW4": 4, "nChw8c": 8}.get(layout):
        padded = np.pad(x, [(0, 0), (0, -c % width), (0, 0), (0, 0)], constant_values=np.nan)
        return np.moveaxis(padded.reshape(n, -1, width, h, w), 2, -1)
    return x.transpose(["NCHW".index(axis) for axis in layout.replace("channels_last", "NHWC")])


def labelled(values, storage=None, **attributes):
    return lambda file: file.create_dataset("x", data=values, **storage or {}).attrs.update(
        attributes
    )


def stored(x, layout, **storage):
    return labelled(physical(x, layout), storage, layout=layout, channels=x.shape[1])


LAYOUTS = ["NCHW", "NHWC", "CHWN", "channels_last", "NC4HW4", "nChw8c", "NC4HW4-compact"]


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_any_two_layouts_compare_in_logical_order(files, first, second):
    changed = LOGICAL.copy()
    changed[1, 5, 2, 3] = -1
    entry = files.write(stored(changed, first), stored(LOGICAL, second)).only()
    found = entry.figures
    assert (entry.axes, found.elements, found.over, found.worst.a) == ("NCHW", 180, 1, -1)
    flattened = first == second == "NC4HW4-compact"
    assert found.worst.index == ((1, 5, 0, 13) if flattened else (1, 5, 2, 3))


@pytest.mark.parametrize("layout", ["NHWC", "NC4HW4", "NC4HW4-compact"])
@pytest.mark.parametrize("storage", [{}, {"chunks": True, "compression": "gzip"}])
def test_layouts_over_many_boxes(files, layout, storage):
    x = np.random.default_rng(0).integers(0, 9, (1, 7, 300, 310)).astype(np.float32)
    changed = x.copy()
    changed[0, 6, 250, 17] += 1
    found = files.write(stored(changed, "NCHW"), stored(x, layout, **storage)).only().figures
    assert (found.elements, found.over, found.worst.index) == (x.size, 1, (0, 6, 250, 17))


def test_the_same_bytes_in_another_layout_differ(files):
    cube = np.arange(81.0).reshape(3, 3, 3, 3)
    files.write(labelled(cube, layout="NCHW"), labelled(cube, layout=np.bytes_("NHWC")))
    assert files.only().verdict == "differs"
    assert files.only(as_stored=True).verdict == "equal"


def test_a_dataset_without_a_layout_counts_as_logical(files):
    assert files.write(stored(LOGICAL, "NHWC"), LOGICAL).only().verdict == "equal"
    entry = files.write(stored(LOGICAL, "NHWC"), physical(LOGICAL, "NHWC")).only()
    assert (entry.verdict, "only A has a layout" in entry.reason) == ("shape", True)


def test_another_number_of_channels_is_another_shape(files):
    blocked = physical(LOGICAL, "NC4HW4")
    sides = (labelled(blocked, layout="NC4HW4", channels=channels) for channels in (5, 6))
    assert files.write(*sides).only().verdict == "shape"


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"layout": "NHCX"}, "unknown layout"),
        ({"layout": "NHWC"}, "has 4 axes"),
        ({"layout": "NC4HW4"}, "needs an attribute `channels`"),
        ({"layout": "NC4HW4", "channels": 6.5}, "needs an attribute `channels`"),
        ({"layout": "NC4HW4", "channels": 9}, "does not fit"),
        ({"layout": "NC8HW8", "channels": 6}, "does not fit"),
        ({"layout": "NC4HW4-compact", "channels": 6}, "does not fit"),
    ],
)
def test_attributes_that_do_not_fit(files, attributes, cause):
    odd = labelled(physical(LOGICAL, "NC4HW4"), **attributes)
    with pytest.raises(NormcheckError, match=rf"a\.h5: '/x'.*{cause}.*--as-stored"):
        files.write(odd, stored(LOGICAL, "NCHW")).diff()
    assert files.write(odd, odd).only().verdict == "equal"
