"""Links, chunks, filters, and data that are not where they seem to be."""

import ctypes
import math
import tracemalloc

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t, h5z

from normcheck._arrays.nodes import Element, FileTensor
from normcheck._core.boxes import LazyTensor, box_shape
from normcheck._core.errors import NormcheckError
from normcheck._diff.comparing import boxes_of

NET = {"net/layer1/y": 1, "net/layer1/gamma": 2, "net/layer10/y": 3, "y": 4, "time[s]": 5}


def created(**arguments):
    return lambda file: file.create_dataset("x", **arguments)


def test_a_dataset_on_one_side_only(files):
    report = files.write({"g/same": 1, "g/old": 2}, {"g/same": 1, "g/old/new": 2}).diff()
    assert report.exit_status == 1
    found = {entry.name: entry.reason for entry in report.differences}
    assert found == {"/g/old": "only in A", "/g/old/new": "only in B"}


def test_soft_links_and_second_names_are_compared(files):
    def side(target):
        def write(file):
            file.update({"g/p": 1, "g/q": 2, "alias": h5py.SoftLink("/g")})
            file["g/latest"], file["hard"] = h5py.SoftLink(target), file["g"][target]

        return write

    names = {entry.name for entry in files.write(side("p"), side("q")).diff().differences}
    assert names == {"/g/latest", "/alias/latest", "/hard"}


def hard_cycle(file):
    file.create_group("x")["up"] = file["/"]


def nearly_empty(file):
    file.create_dataset("x", (2**19, 2**19), "f4", chunks=(64, 64), fillvalue=1)[0, 0] = 2


def missing_filter(file):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((4,))
    properties.set_filter(32999, h5z.FLAG_OPTIONAL)
    dataset = h5d.create(file.id, b"x", h5t.IEEE_F32LE, h5s.create_simple((4,)), properties)
    dataset.write_direct_chunk((0,), bytes(16))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (hard_cycle, "link cycle"),
        (lambda file: file.update(x=h5py.SoftLink("/x")), "link cycle"),
        (lambda file: file.update(x=h5py.SoftLink("/")), "link cycle"),
        (missing_filter, "filter 32999"),
        (nearly_empty, "limit"),
    ],
)
def test_what_cannot_be_trusted_is_refused_unless_left_out(files, write, cause):
    def side(file):
        file["fine"] = 1
        write(file)

    with pytest.raises(NormcheckError, match=cause):
        files.write(side, side).diff()
    assert files.verdicts(exclude="x") == {"/fine": "equal"}
    if cause != "link cycle":
        assert files.verdicts(include="fine") == {"/fine": "equal"}


def half_written(**arguments):
    def write(file):
        file.create_dataset("x", (8,), "f4", chunks=(4,), **arguments)[:4] = 0

    return write


@pytest.mark.parametrize(
    "holed",
    [
        created(shape=(8,), dtype="f4"),
        half_written(),
        half_written(compression="gzip"),
        half_written(fillvalue=7, fill_time="never"),
    ],
)
def test_unwritten_regions_do_not_pass_for_zeros(files, holed):
    report = files.write(holed, np.zeros(8, "f4")).diff()
    assert report.exit_status == 2
    assert "'/x' was never written" in report.problems[0]
    assert files.diff(allow_unwritten=True).exit_status == 0
    assert files.write(holed, np.ones(8, "f4")).diff().exit_status == 1


@pytest.mark.parametrize(
    "holed",
    [created(shape=(2**38,), dtype="f4"), created(shape=(3,), dtype="S2,f4"), half_written()],
)
def test_what_is_unwritten_alike_is_no_problem(files, holed):
    report = files.write(holed, holed).diff()
    assert (report.exit_status, {entry.verdict for entry in report.entries}) == (0, {"equal"})


def test_what_is_unwritten_in_other_ways(files):
    def other_half(file):
        file.create_dataset("x", (8,), "f4", chunks=(4,))[4:] = 0

    assert len(files.write(half_written(), other_half).diff().problems) == 2
    sides = (created(shape=(8,), dtype="f4", fillvalue=value) for value in (1, 2))
    assert files.write(*sides).only().figures.over == 8
    sides = (created(shape=(size,), dtype="f4") for size in (8, 9))
    assert files.write(*sides).only().verdict == "shape"


def test_unwritten_bytes_add_up(files, monkeypatch):
    def write(file):
        for name in "ab":
            file.create_dataset(name, (1000,), "u1", chunks=(400,))[0] = 1

    monkeypatch.setenv("NORMCHECK_MAX_UNWRITTEN_BYTES", "1000")
    with pytest.raises(NormcheckError, match="other datasets leave 600 unwritten"):
        files.write(write, write).diff()
    assert files.diff(include="a").exit_status == 0


def test_a_chosen_fill_value_is_data(files):
    assert files.write(half_written(fillvalue=7), np.repeat([0, 7], 4)).diff().exit_status == 0


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ({"include": "y"}, {"/y", "/net/layer1/y", "/net/layer10/y"}),
        ({"include": "/y"}, {"/y"}),
        ({"include": "layer1"}, {"/net/layer1/y", "/net/layer1/gamma"}),
        ({"include": "net/*/y"}, {"/net/layer1/y", "/net/layer10/y"}),
        ({"include": ["time[s]", "*mm*"]}, {"/time[s]", "/net/layer1/gamma"}),
        ({"exclude": "/net/"}, {"/y", "/time[s]"}),
        ({"include": "net", "exclude": ["y", "absent"]}, {"/net/layer1/gamma"}),
    ],
)
def test_patterns(files, patterns, names):
    assert set(files.write(NET, NET).verdicts(**patterns)) == names


def test_many_wildcards_take_no_time(files):
    content = {"a" * 200: 1}
    files.write(content, content).run("--exclude", "*a" * 30 + "*b", status=0)


@pytest.mark.parametrize(
    ("content", "patterns", "cause"),
    [
        ({}, {}, "the files hold no dataset"),
        (NET, {"exclude": "*"}, "the patterns leave no dataset"),
        (NET, {"include": ["y", "layer"]}, "'layer' matches nothing"),
    ],
)
def test_comparing_too_little_is_no_pass(files, content, patterns, cause):
    report = files.write(content, content).diff(**patterns)
    assert report.exit_status == 2
    assert cause in report.problems[0]


STORAGE = [
    {},
    {"chunks": (3, 70, 90)},
    {"chunks": (3, 70, 90), "compression": "gzip", "compression_opts": 1},
    {"chunks": (2, 64, 64), "compression": "gzip", "shuffle": True, "dtype": ">f4"},
    {"chunks": (9, 500, 1), "compression": "lzf", "fletcher32": True},
    {"chunks": (9, 500, 510), "compression": "gzip", "compression_opts": 1},
]


@pytest.mark.parametrize("number", range(len(STORAGE)))
def test_large_datasets_in_any_storage(files, number):
    b = np.resize(np.arange(1, 1000, dtype=np.float32), (9, 500, 510))
    a = b + 0.25
    a[::2, 499, 509] += 1
    a[7, 300, 200] += 8
    files.write(created(data=a, **STORAGE[number]), created(data=b, **STORAGE[number - 1]))
    found = files.only(atol=0.5).figures
    assert (found.elements, found.over, found.max_abs_error) == (b.size, 6, 8.25)
    assert found.worst.index == (7, 300, 200)
    assert found.max_rel_error == (np.abs(a - b.astype("f8")) / b).max()


def test_a_chunk_that_skipped_its_filter(files):
    values = np.arange(8192, dtype="f4")

    def write(file):
        dataset = file.create_dataset("x", (8192,), "f4", chunks=(8192,), compression="gzip")
        dataset.id.write_direct_chunk((0,), values.tobytes(), filter_mask=1)

    assert files.write(write, values).only().verdict == "equal"


def test_edge_chunks_that_are_stored_unfiltered(files):
    values = np.arange(10_000, dtype="f4")

    def write(file):
        properties = h5p.create(h5p.DATASET_CREATE)
        properties.set_chunk((8192,))
        properties.set_deflate(1)
        # h5py has no name for this option.
        hdf5, dont_filter_partial_chunks = ctypes.CDLL(h5p.__file__), 2
        assert not hdf5.H5Pset_chunk_opts(ctypes.c_int64(properties.id), dont_filter_partial_chunks)
        file.create_dataset("x", data=values, dcpl=properties)

    assert "SAME: 1 dataset equal" in files.write(write, values).run(status=0).text


@pytest.mark.parametrize("driver", ["core", "stdio"])
def test_any_driver_of_hdf5(files, driver):
    values = created(data=np.arange(1 << 21, dtype="f4"), chunks=(1 << 10,))
    done = files.write(values, values).run(status=0, env={"HDF5_DRIVER": driver})
    assert "SAME: 1 dataset equal" in done.text


def test_memory_does_not_grow_with_the_dataset(files):
    values = np.arange(1 << 23, dtype="f4")
    files.write(values + 1, created(data=values, chunks=(1 << 16,)))
    tracemalloc.start()
    over = files.only().figures.over
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert over == values.size
    assert peak < values.nbytes / 2


def test_memory_does_not_grow_with_the_number_of_datasets(files):
    values = np.random.default_rng(0).random((100, 1 << 16), np.float32)
    files.write(*({f"t{n}": row * gain for n, row in enumerate(values)} for gain in (1, 1.001)))
    tracemalloc.start()
    differing = files.diff().summary["differs"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (differing, peak < values.nbytes / 2) == (100, True)


def boxes(shape, *grains):
    tensors = (
        FileTensor(LazyTensor(shape, None), Element("", "number"), None, g, 4) for g in grains
    )
    return boxes_of(*tensors)[0]


def test_boxes_follow_the_chunks_of_both_files():
    for box in boxes((3000, 3000), (30, 100), (20, 250)):
        assert (box[0].start % 60, box[1].start % 500) == (0, 0)


def test_rows_against_columns_stay_small():
    sizes = [math.prod(box_shape(box)) for box in boxes((9000, 9000), (1, 9000), (9000, 1))]
    assert sum(sizes) == 9000 * 9000
    assert max(sizes) <= 1 << 20


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<i2"])
@pytest.mark.parametrize("userblock", [0, 512])
def test_a_large_contiguous_dataset_is_read_from_the_right_place(files, dtype, userblock):
    values = (np.arange(1200 * 1001) % 30011).reshape(1200, 1001).astype(dtype)
    with h5py.File(files.a, "w", userblock_size=userblock) as file:
        file["x"] = values
    values[1100, 7] += 3
    with h5py.File(files.b, "w") as file:
        file.create_dataset("x", data=values, chunks=(100, 1001))
    figures = files.only().figures
    assert (figures.over, figures.max_abs_error, figures.worst.index) == (1, 3, (1100, 7))
