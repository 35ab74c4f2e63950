"""Files of other writers and other formats, and single objects in them."""

import json
import ntpath
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import normcheck
from normcheck import NormcheckError, diff
from normcheck._diff.options import FilePart

# In a process of its own: each library brings an HDF5, and registers filters or a path to them.
WRITERS = """
import h5py, hdf5plugin, netCDF4, numpy as np, tables

for side, n in (("a", 1), ("b", 2)):
    with netCDF4.Dataset(f"{side}.nc", "w") as file:
        for name, size in {"time": None, "x": 4, "bare": 3}.items():
            file.createDimension(name, size)
        file.createVariable("x", "f4", ("x",))[:] = range(4)
        packed = file.createVariable("packed", "i2", ("time", "x", "bare"), zlib=True)
        packed[:2] = np.ones((2, 4, 3))
        packed.scale_factor = n / 4
        file.createVariable("crs", "i4")
        file.createVariable("unset", "f4", ("x",), fill_value=False)
        file.createVariable("names", str, ("x",))[0] = "first"
        file.createGroup("g").createVariable("v", "f8", ("x",), compression="zstd")[:] = n
    with tables.open_file(f"{side}.pt.h5", "w") as file:
        columns = {"when": tables.Time64Col(), "ok": tables.BoolCol(), "n": tables.Int32Col()}
        table = file.create_table("/", "table", {**columns, "z": tables.ComplexCol(16)})
        table.append([(7, True, 100.0 * n, 1j)])
        table.cols.n.create_index()
        for name in ("blosc", "blosc2", "bzip2"):
            file.create_carray("/", name, obj=np.arange(999.0), filters=tables.Filters(5, name))
        file.create_vlarray("/", "points", tables.Float32Atom((2,))).append([[1, 2], [3, n]])
        file.create_vlarray("/", "objects", tables.ObjectAtom()).append({"key": 1})
        file.root._v_attrs.settings = {"seed": 1}
    with h5py.File(f"{side}.h5", "w") as file:
        for name in ("Zstd", "LZ4", "Bitshuffle"):
            values = np.arange(9999) * (n if name == "LZ4" else 1)
            file.create_dataset(name, data=values, **getattr(hdf5plugin, name)())
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writers")
    subprocess.run([sys.executable, "-c", WRITERS], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("suffix", "changed"),
    [
        (".nc", {"/g/v", "/packed@scale_factor"}),
        (".pt.h5", {"/table:when", "/points"}),
        (".h5", {"/LZ4"}),
    ],
)
def test_files_of_the_real_writers(written, suffix, changed):
    a, b = written / f"a{suffix}", written / f"b{suffix}"
    assert diff(a, a, attrs=True).exit_status == 0
    report = diff(a, b, attrs=True)
    assert ({entry.name for entry in report.differences}, report.problems) == (changed, ())


def test_libraries_that_are_missing_are_named(written, folder):
    for name in ("hdf5plugin", "safetensors"):
        folder.write(f"{name}.py", "raise ImportError")
    done = folder.run("diff", written / "a.h5", written / "b.h5", status=2)
    assert "pip install hdf5plugin" in done.text
    save_file({}, folder.path / "a.safetensors")
    done = folder.run("diff", "a.safetensors", "a.safetensors", status=2)
    assert "pip install safetensors" in done.text


def save(path, arrays):
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        (np.savez_compressed if path.stem == "a" else np.savez)(path, **arrays)
    elif path.suffix == ".safetensors":
        save_file(arrays, path)
    else:
        with h5py.File(path, "w") as file:
            file.update({name: values.astype("f4") for name, values in arrays.items()})
    return path


SUFFIXES = [".npy", ".npz", ".safetensors", ".h5"]


@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.parametrize("second", SUFFIXES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_any_two_formats(tmp_path, first, second, dtype):
    b = np.arange(24).reshape(2, 3, 4).astype(dtype)
    a = b.copy()
    a[1, 2, 0] = 21
    paths = save(tmp_path / f"a{first}", {"y": a}), save(tmp_path / f"b{second}", {"y": b})
    (entry,) = diff(*paths).entries
    worst = entry.figures.worst
    assert (entry.figures.over, worst.index, worst.a, worst.b) == (1, (1, 2, 0), 21, 20)
    assert entry.name == ("/a" if first == second == ".npy" else "/y")


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_memory_does_not_grow_with_an_array(tmp_path, suffix):
    b = np.resize(np.arange(1000, dtype=np.float32), (2048, 4096))
    a = b.copy(order="F" if suffix == ".npy" else "C")
    a[2000, 7] += 1
    paths = save(tmp_path / f"c{suffix}", {"y": a}), save(tmp_path / "b.npy", {"y": b})
    tracemalloc.start()
    found = diff(*paths).entries[0].figures
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.over, found.worst.index, peak < b.nbytes / 2) == (1, (2000, 7), True)


def test_every_kind_of_numpy_array(files):
    arrays = {
        "g/scalar": np.array(1.5, ">f8"),
        "empty": np.zeros((0, 3)),
        "bool": np.array([True, False]),
        "columns": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "record": np.array([(1, (2, 3))], [("n", "i2"), ("v", "f4", (2,))]),
    }
    files.write({**arrays, "text": ["näme"], "word": "a"}, 0)
    path = save(files.folder.path / "b.npz", {**arrays, "text": ["näme"], "word": np.array("a")})
    report = diff(files.a, path)
    assert (report.exit_status, report.summary["equal"]) == (0, 8)
    assert diff(f"{files.a}:/g", f"{path}:g").entries[0].name == "/g/scalar"


def test_safetensors_have_float8_and_metadata(tmp_path):
    a, b, values = tmp_path / "a.safetensors", tmp_path / "b.safetensors", np.float32([448, -0.5])
    types = {"e4": ml_dtypes.float8_e4m3fn, "e5": ml_dtypes.float8_e5m2, "i": np.float64}
    save_file({name: values.astype(dtype) for name, dtype in types.items()}, a, {"step": "1"})
    save_file(dict.fromkeys(types, values), b, {"step": "2"})
    report = diff(a, b)
    assert (report.exit_status, report.summary["equal"]) == (0, 3)
    assert [(e.name, e.reason) for e in report.attributes] == [("/@step", '"1" in A, "2" in B')]


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_broken_files_of_arrays(tmp_path, suffix):
    path = save(tmp_path / f"b{suffix}", {"y": np.arange(999.0)})
    sound = path.read_bytes()
    spoilt = {sound[:-8]: "damaged", b"": "damaged", b"version https://git-lfs": "Git LFS"}
    if suffix == ".npz":
        spoilt[sound[:999] + b"?" + sound[1000:]] = "damaged.*CRC"
    for data, cause in spoilt.items():
        path.write_bytes(data)
        with pytest.raises(NormcheckError, match=f"b{suffix} is .*{cause}"):
            diff(path, path)
    with pytest.raises(NormcheckError, match="no such file"):
        diff(tmp_path / f"absent{suffix}", path)


@pytest.mark.parametrize("suffix", SUFFIXES[:2])
def test_pickles_are_not_read(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", {"y": np.array([{}])})
    with pytest.raises(NormcheckError, match="pickled"):
        diff(path, path)


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("suffix", SUFFIXES[:2])
@pytest.mark.parametrize("rows", [2, 300_000])
def test_all_that_numpy_reads_is_read(tmp_path, suffix, rows):
    long_header = [(f"field_number_{number}", "u1") for number in range(600)]
    for dtype in ([("温", "f4")], long_header)[: 2 if rows == 2 else 1]:
        array = np.ones(rows, dtype)
        with h5py.File(tmp_path / "b.h5", "w") as file:
            file["y"] = array
        assert diff(save(tmp_path / f"a{suffix}", {"y": array}), tmp_path / "b.h5").exit_status == 0


def test_sound_files_that_cannot_be_read_are_not_called_damaged(tmp_path):
    for suffix in SUFFIXES[:2]:
        path = save(tmp_path / f"a{suffix}", {"y": np.ones(4, ml_dtypes.float8_e5m2)})
        with pytest.raises(NormcheckError, match="floats of 8 bits"):
            diff(path, path)
    with (path := tmp_path / "two.npy").open("wb") as file:
        np.save(file, [1])
        np.save(file, [2])
    with pytest.raises(NormcheckError, match="several arrays"):
        diff(path, path)


@pytest.mark.parametrize(
    ("old", "new"), [(b"(3,), ", b"(-3,),"), (b"(3,)", b"(9,)"), (b"NUMPY\1", b"NUMPY\7")]
)
def test_a_header_that_does_not_fit_its_values(tmp_path, old, new):
    plain, archive = save(tmp_path / "a.npy", {"y": np.ones(3)}), tmp_path / "a.npz"
    plain.write_bytes(plain.read_bytes().replace(old, new))
    with zipfile.ZipFile(archive, "w") as file:
        file.write(plain, "y.npy")
    for path in (plain, archive):
        with pytest.raises(NormcheckError, match="is damaged"):
            diff(path, path)


def test_a_member_that_is_no_array_compares_by_its_bytes(tmp_path):
    paths = [save(tmp_path / f"{name}.npz", {"y": np.ones(3)}) for name in "abc"]
    for path, text in zip(paths, ("[1]", "[1]", "[2]"), strict=True):
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("meta.json", text)
    assert diff(paths[0], paths[1]).summary["equal"] == 2
    assert [entry.name for entry in diff(paths[0], paths[2]).differences] == ["/meta.json"]


def test_a_type_that_is_not_decoded_compares_by_its_bytes(tmp_path):
    def write(name, dtype, shape, data):
        header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, 2]}})
        (tmp_path / name).write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
        return tmp_path / name

    for dtype, shape in (("F8_E8M0", [2]), ("F4", [2, 2])):
        a = write("a.safetensors", dtype, shape, b"12")
        others = {
            "equal": (dtype, shape, b"12"),
            "differs": (dtype, shape, b"13"),
            "type": ("F4", [1, 4], b"12"),
        }
        for verdict, other in others.items():
            assert diff(a, write("b.safetensors", *other), atol=9).entries[0].verdict == verdict


def test_a_sharded_checkpoint_compares_by_its_index_or_its_folder(tmp_path):
    arrays, folder = {"a": np.ones(2), "b": np.ones(3)}, tmp_path / "model"
    whole = save(tmp_path / "whole.safetensors", arrays | {"b": np.zeros(3)})
    folder.mkdir()
    for name, array in arrays.items():
        save(folder / f"{name}.safetensors", {name: array})
    assert diff(f"{folder}:/a", whole).exit_status == 0
    save(folder / "consolidated.safetensors", arrays)
    with pytest.raises(NormcheckError, match="and in another file"):
        diff(folder, whole)
    index, shards = folder / "model.safetensors.index.json", {n: f"{n}.safetensors" for n in "ab"}
    index.write_text(json.dumps({"weight_map": shards}))
    for path in (index, folder):
        assert [entry.verdict for entry in diff(path, whole).entries] == ["differs", "equal"]
    for shard, cause in (("c.safetensors", "no such file"), ("a.safetensors", "none of its")):
        index.write_text(json.dumps({"weight_map": shards | {"c": shard}}))
        with pytest.raises(NormcheckError, match=cause):
            diff(folder, whole)


def test_two_objects(files):
    files.write({"run1/x": 1, "run1/y": 2, "z": 5}, {"run2/x": 1, "run2/y": 3, "run2/w": 0, "z": 6})
    text = files.folder.run("diff", "a.h5:/run1", "b.h5:/run2/", "--exclude", "w", status=1).text
    assert "A: a.h5:/run1 B: b.h5:/run2 " in text
    assert "DIFFERENT: 1 dataset over tolerance, 1 dataset equal" in text
    assert diff(f"{files.a}:/run1/x", f"{files.b}:/run2/x").exit_status == 0
    assert diff(f"{files.a}:/run1/x", f"{files.a}:/run1/y").exit_status == 1
    assert [entry.figures.worst.b for entry in diff(f"{files.a}:/z", files.b).entries] == [6]


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        (":/g/z", ":/g/x", r"a\.h5 has no '/g/z'.*a\.h5:/g/[xy]"),
        (":/g/x/deeper", ":/g/x", "has no '/g/x/deeper'"),
        (":/g", ":/g/x", "is a group, and .* is a dataset"),
        (":/g/y", "", r"is one array, and .*b\.h5 has none named '/g/y'"),
        ("x:/g", ":/g", r"a\.h5x: no such file"),
    ],
)
def test_objects_that_are_not_there(files, a, b, cause):
    files.write({"g/x": 1, "g/y": 2}, {"g/x": 1, "g/w": 2})
    with pytest.raises(NormcheckError, match=cause):
        diff(f"{files.a}{a}", f"{files.b}{b}")


def test_colons_in_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("12:30.h5", "C"):
        Path(name).touch()
    assert FilePart.parse("12:30.h5") == FilePart(Path("12:30.h5"))
    assert FilePart.parse("12:30.h5:/kernel:0") == FilePart(Path("12:30.h5"), "/kernel:0")
    monkeypatch.setattr("os.path.splitdrive", ntpath.splitdrive)
    assert FilePart.parse("C:/runs/a.h5") == FilePart(Path("C:/runs/a.h5"))
    assert FilePart.parse("C:/runs/a.h5:/y") == FilePart(Path("C:/runs/a.h5"), "/y")


def test_an_array_is_judged_by_the_bound_of_a_golden_file(folder):
    spec = folder.write("s.yaml", "{op: l2_norm, shape: [1, 2], inputs: {x: {values: [3, 4]}}}")
    [golden] = normcheck.generate(spec, out=folder.path)
    for values, verdict in (([0.6, 0.8], "within"), ([0.6, 0.801], "differs")):
        dump = save(folder.path / "y.npy", {"y": np.float32([values])})
        report = diff(dump, f"{golden}:/s/l2_norm/expected.y")
        assert (report.rule, report.entries[0].verdict) == ("stored", verdict)
        dump = save(folder.path / "y.npz", {"y": np.float32([values])})
        assert diff(dump, f"{golden}:/s/l2_norm", include="y").entries[0].verdict == verdict


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["y", "y.npy"])
def test_no_member_of_an_archive_hides_another(tmp_path, name):
    paths = [save(tmp_path / f"{n}.npz", {"y": np.full(3, n)}) for n in (1, 2)]
    for path in paths:
        with zipfile.ZipFile(path, "a") as archive:
            archive.write(save(tmp_path / "same.npy", {"y": np.zeros(3)}), name)
    with pytest.raises(NormcheckError, match="two members named 'y'"):
        diff(*paths)
