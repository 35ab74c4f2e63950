"""Every kind of dataset that breaks naive code."""

import h5py
import ml_dtypes
import numpy as np
import pytest
from h5py import h5d, h5s, h5t

from normcheck._core.errors import NormcheckError

RECORD = np.dtype([("id", ">i8"), ("at", [("x", "f4"), ("v", "f8", (2,))]), ("tag", "S4")])


def typed(dtype, values):
    def write(file):
        dataset = file.create_dataset("x", (len(values),), dtype)
        for number, value in enumerate(values):
            dataset[number] = value

    return write


def as_float_type(values, order=h5t.ORDER_LE):
    """With the custom HDF5 float type that describes an ml_dtypes array."""
    info, bits = ml_dtypes.finfo(values.dtype), 8 * values.itemsize

    def write(file):
        kind = h5t.IEEE_F32LE.copy()
        kind.set_fields(bits - 1, info.nmant, info.nexp, 0, info.nmant)
        kind.set_size(values.itemsize)
        kind.set_ebias(1 - info.minexp)
        kind.set_order(order)
        stored = values.view(f"u{values.itemsize}")
        stored = stored.byteswap() if order == h5t.ORDER_BE else stored
        dataset = h5d.create(file.id, b"x", kind, h5s.create_simple(values.shape))
        dataset.write(h5s.ALL, h5s.ALL, stored, kind)

    return write


def as_labelled_bytes(values, carrier):
    def write(file):
        file["x"] = values.view(f"{carrier}{values.itemsize}")
        file["x"].attrs["dtype"] = values.dtype.name

    return write


KINDS = {
    "scalar": (np.float32(1.5), np.float32(2.5)),
    "scalar string": ("näme", "name"),
    "scalar record": (np.ones((), [("a", "i4")]), np.zeros((), [("a", "i4")])),
    "bool": ([True, False], [True, True]),
    "fixed strings": (np.array([b"ab", b"c"]), np.array([b"ab", b"d"])),
    "variable strings": (["ab", ""], ["ab", " "]),
    "bad encoding": (np.array([b"\xff"]), np.array([b"\xfe"])),
    "big-endian": (np.array([1, 2], ">f4"), np.array([1, 3], ">f4")),
    "big-endian integers": (np.array([2**62 + 1], ">i8"), np.array([2**62], ">i8")),
    "half": (np.float16([1, 2]), np.float16([1, 3])),
    "complex": (np.array([1j]), np.array([-1j])),
    "opaque": (np.array([b"abc"], "V3"), np.array([b"abd"], "V3")),
    "scalar opaque": (np.void(b"abc"), np.void(b"abd")),
    "times": tuple(
        np.array(["NaT", day], "M8[D]").astype(h5py.opaque_dtype("M8[D]"))
        for day in ("2020-01-01", "2020-01-02")
    ),
    "array type": tuple(typed(np.dtype(("f4", (2, 2))), [np.eye(2) * n]) for n in (1, 2)),
    "lists": tuple(typed(h5py.vlen_dtype("f4"), [[1], [], [2, n]]) for n in (3, 4)),
    "lists of records": tuple(
        typed(h5py.vlen_dtype(np.dtype("i4,f8")), [np.array([(1, np.nan), (n, 0)], "i4,f8")])
        for n in (3, 4)
    ),
    "record with a string": tuple(
        np.array([(name,)], [("name", h5py.string_dtype())]) for name in "ab"
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_equal_and_unequal(files, kind):
    one, other = KINDS[kind]
    assert files.write(one, one).only(exact=True).verdict == "equal"
    entry = files.write(one, other).only()
    assert (entry.verdict, entry.figures.over > 0) == ("differs", True)


def test_every_kind_can_be_reported(files):
    def side(number):
        def write(file):
            for kind, both in KINDS.items():
                group = file.create_group(kind)
                both[number](group) if callable(both[number]) else group.update(x=both[number])

        return write

    report = files.write(side(0), side(1)).json("-v", "--html", "diff.html", status=1)
    worst = {entry["name"]: entry["worst"] for entry in report["datasets"]}
    assert report["summary"]["differs"] == len(KINDS)
    assert worst["/scalar string/x"]["a"] == "näme"
    assert worst["/big-endian integers/x"]["a"] == 2**62 + 1
    assert worst["/complex/x"]["a"] == {"real": 0, "imag": 1}
    assert worst["/bool/x"]["a"] is False
    assert worst["/opaque/x"]["b"] == "0x616264"
    assert worst["/lists/x"]["index"] == [2, 1]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (np.array([1.5, -2], ">f8"), np.array([1.5, -2], "<f4"), "equal"),
        (np.array([b"ab"], "S9"), ["ab"], "equal"),
        ([True, False], np.int8([1, 0]), "equal"),
        (h5py.Empty("f4"), h5py.Empty("f4"), "equal"),
        (np.zeros((0, 3)), np.zeros((0, 3)), "equal"),
        (h5py.Empty("f4"), np.float32(0), "shape"),
        (h5py.Empty("f4"), np.zeros(0), "shape"),
        (np.zeros((0, 3)), np.zeros((3, 0)), "shape"),
        (np.zeros((2, 3)), np.zeros((3, 2)), "shape"),
        (np.zeros((1, 3)), np.zeros(3), "shape"),
        (np.float32(0), np.zeros(1, "f4"), "shape"),
        (["1"], [1], "type"),
        (np.zeros(1, "V4"), np.zeros(1, "V2"), "type"),
        (np.zeros(1, [("a", "f8")]), np.zeros(1), "type"),
    ],
)
def test_shapes_and_types(files, a, b, verdict):
    report = files.write(a, b).diff()
    assert [entry.verdict for entry in report.entries] == [verdict]
    assert report.exit_status == (verdict != "equal")


def test_no_tolerance_applies_to_a_bool(files):
    assert files.write([True], [False]).only(atol=5).verdict == "differs"


def test_enums_compare_by_name(files):
    one, other = (h5py.enum_dtype(codes, "i1") for codes in ({"R": 0, "G": 1}, {"R": 1, "G": 0}))
    assert files.write(np.array([0, 1], one), np.array([1, 0], other)).only().verdict == "equal"
    worst = files.write(np.array([0], one), np.array([0], other)).only(atol=5).figures.worst
    assert (worst.a, worst.b) == ("R", "G")


def test_records_compare_field_by_field(files):
    a = np.array([(2**62, (np.nan, (1, 2)), b"ok")] * 2, RECORD)
    b = np.zeros(2, np.dtype([("new", "u1"), *reversed(RECORD.descr)], align=True))
    for name in RECORD.names:
        b[name] = a[name]
    b["id"][0] += 1
    b["at"]["v"][1, 0] += 0.25
    assert files.write(a, b).verdicts(atol=0.5) == {
        "/x:id": "differs",
        "/x:at.x": "equal",
        "/x:at.v": "within",
        "/x:tag": "equal",
        "/x:new": "missing",
    }
    (inner,) = (entry for entry in files.diff().entries if entry.name == "/x:at.v")
    assert inner.figures.worst.index == (1, 0)


def test_lists_take_a_tolerance_but_their_lengths_do_not(files):
    kind = h5py.vlen_dtype("f8")
    files.write(typed(kind, [[1, np.nan], [3]]), typed(kind, [[1.5, np.nan], [3]]))
    assert files.only(atol=0.5).verdict == "within"
    files.write(typed(kind, [[1, 2], [3]]), typed(kind, [[1], [2, 3]]))
    assert files.only(atol=9).figures.over == 2


def test_big_endian_lists(files):
    big, little = (typed(h5py.vlen_dtype(np.dtype(d)), [[1, 2], [3]]) for d in (">f4", "<f4"))
    assert files.write(big, little).only().verdict == "equal"


def test_references_compare_by_what_they_name(files):
    def side(order, target, stop):
        def write(file):
            for name in order:
                file[name] = np.arange(4)
            file["object"] = np.array([file[target].ref, h5py.Reference()], h5py.ref_dtype)
            file["region"] = np.array([file["p"].regionref[:stop]], h5py.regionref_dtype)

        return write

    assert files.write(side("pq", "p", 2), side("qp", "p", 2)).diff().exit_status == 0
    report = files.write(side("pq", "p", 2), side("qp", "q", 3)).diff()
    assert {entry.name for entry in report.differences} == {"/object", "/region"}


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(
    "stored",
    [
        as_float_type,
        lambda values: as_float_type(values, h5t.ORDER_BE),
        lambda values: as_labelled_bytes(values, "u"),
        lambda values: as_labelled_bytes(values, "V"),
    ],
)
def test_every_value_of_the_narrow_floats(files, name, stored):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        entry = files.write(stored(values), values.astype(np.float32)).only(exact=True)
    assert (entry.verdict, entry.a.dtype) == ("equal", name)


def test_an_ulp_of_bfloat16(files):
    a, b = (as_float_type(np.array([value], ml_dtypes.bfloat16)) for value in (1 + 2**-6, 1))
    assert files.write(a, b).only().figures.max_ulp_error == 2


def raw(kind, data):
    def write(file):
        values = np.frombuffer(data, f"V{kind.get_size()}")
        dataset = h5d.create(file.id, b"x", kind, h5s.create_simple(values.shape))
        dataset.write(h5s.ALL, h5s.ALL, values, kind)

    return write


def opaque(tag):
    kind = h5t.create(h5t.OPAQUE, 4)
    kind.set_tag(tag)
    return kind


def resized(kind, size):
    kind = kind.copy()
    kind.set_size(size)
    kind.set_precision(8 * size)
    return kind


@pytest.mark.parametrize("kind", [opaque(b"jpeg"), h5t.UNIX_D32LE, resized(h5t.STD_I64LE, 16)])
@pytest.mark.parametrize("in_a_record", [False, True])
def test_types_that_numpy_lacks(files, kind, in_a_record):
    if in_a_record:
        kind, field = h5t.create(h5t.COMPOUND, kind.get_size()), kind
        kind.insert(b"f", 0, field)
    one, other = raw(kind, bytes(range(32))), raw(kind, bytes([*range(31), 0]))
    assert files.write(one, one).only().verdict == "equal"
    assert files.write(one, other).only().figures.over == 1


def one_bit():
    """A boolean of PyTables 3.12. h5py cannot set a bitfield's precision, which is encoded last."""
    return h5t.decode(h5t.STD_B8LE.encode()[:-2] + b"\1\0")


def test_bitfields_compare_by_the_bits_that_they_use(files):
    flags = raw(one_bit(), bytes([1, 0, 0b11, 0b10]))
    assert files.write(flags, raw(h5t.STD_B8LE, bytes([1, 0, 1, 0]))).only().verdict == "equal"
    assert files.write(flags, raw(one_bit(), bytes([1, 1, 1, 0]))).only().figures.over == 1
    assert files.write(raw(h5t.STD_B16BE, b"\1\2"), np.uint16([258])).only().verdict == "equal"


def test_another_tag_is_another_type(files):
    entry = files.write(*(raw(opaque(tag), bytes(4)) for tag in (b"jpeg", b"png"))).only()
    assert entry.reason == "A holds opaque32 'jpeg', B holds opaque32 'png'"


def quadruples(*bits, order="little"):
    kind = resized(h5t.IEEE_F64LE, 16)
    kind.set_fields(127, 112, 15, 0, 112)
    kind.set_ebias(16383)
    kind.set_order(h5t.ORDER_LE if order == "little" else h5t.ORDER_BE)
    return raw(kind, b"".join(value.to_bytes(16, order) for value in bits))


def test_floats_of_128_bits_keep_their_last_bit(files):
    one, infinity, minus = 0x3FFF << 112, 0x7FFF << 112, 1 << 127
    special = quadruples(one, minus | one + (3 << 111), minus, infinity, infinity + 1, order="big")
    entry = files.write(special, [1, -3, -0.0, np.inf, np.nan]).only(exact=True)
    assert (entry.verdict, entry.figures.non_finite) == ("equal", (1, 1, 1, 1))
    for a, b, error in ((one + 1, one, 2.0**-112), (one - 1, one + 1, 1.5 * 2.0**-112)):
        found = files.write(quadruples(a), quadruples(b)).only().figures
        assert (found.over, found.max_abs_error, float(found.worst.b)) == (1, error, 1)
        assert files.only(rtol=1e-33).verdict == "within"


def test_records_in_arrays_in_records(files):
    inner = np.dtype([("n", "i2"), ("name", h5py.string_dtype()), ("v", "f4", (2,))])
    a = np.zeros(2, [("first", "f8"), ("items", inner, (3,))])
    a["items"]["name"], a["items"]["v"] = "text", np.arange(12).reshape(2, 3, 2)
    b = a.copy()
    b["items"]["name"][1, 2], b["items"]["v"][1, 1, 0] = "other", -1
    found = {e.name: e.figures.worst for e in files.write(a, b).diff().differences}
    assert {name: (worst.index, worst.a) for name, worst in found.items()} == {
        "/x:items.name": ((1, 2), "text"),
        "/x:items.v": ((1, 1, 0), 8),
    }


@pytest.mark.parametrize("kind", [h5t.UNIX_D32LE, one_bit()])
def test_a_type_that_cannot_be_read_is_not_called_damaged(files, kind):
    def write(file):
        h5d.create(file.id, b"x", h5t.vlen_create(kind), h5s.create_simple((1,)))

    with pytest.raises(NormcheckError, match=r"a\.h5: '/x' has a type.*--exclude"):
        files.write(write, write).diff()
