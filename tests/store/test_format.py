"""What golden and result files hold, as other tools and later versions see it."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import normcheck
from normcheck._store.reader import CaseFile

# Written once, in format 1, and never again: every later version has to read them.
KEPT = Path(__file__).parent / "format1"
# Of x = [[1, 5], [7, -5]], whose columns both have the root mean square 5, and gamma = [1, 2].
Y = np.array([[[0.2, 1], [2.8, -2]]])
needs_hdf5_tools = pytest.mark.skipif(not shutil.which("h5repack"), reason="needs hdf5-tools")


@pytest.fixture
def spec(folder):
    with h5py.File(KEPT / "golden.h5") as file:
        return folder.write("kept.yaml", file[".normcheck/spec"][()].decode())


@pytest.fixture
def written(folder, spec):
    [golden] = normcheck.generate(spec, out=folder.path)
    results = folder.path / "results.h5"
    assert normcheck.verify(golden, impl="numpy", results=results).summary["pass"] == 6
    return golden, results


def test_the_kept_golden_file_still_verifies():
    report = normcheck.verify(KEPT / "golden.h5", impl="numpy", in_process=True)
    assert (report.summary["pass"], report.exit_status) == (6, 0)
    assert [result.rule for result in report.cases] == ["derived"] * 4 + ["spec", "derived"]


@pytest.mark.parametrize("name", ["golden.h5", "results.h5"])
def test_the_kept_files_still_hold_their_values(name):
    with CaseFile(KEPT / name) as file:
        assert len(file.rows) == 6
        for row in file.rows:
            y = file.outputs(row)["y"]
            values = y.values[0:1, 0:2, 0:2].astype(float)
            scale = 0.5 if row.id == "kept/float8" else 1
            precision = {"float32": 1e-6, "bfloat16": 2**-8, "float8_e4m3fn": 2**-4}[y.element.name]
            np.testing.assert_allclose(values * scale, Y, rtol=precision)


def test_a_fresh_run_has_the_kept_files_inputs(written):
    hashes = []
    for path in (*written, KEPT / "golden.h5", KEPT / "results.h5"):
        with CaseFile(path) as file:
            hashes.append([row.inputs_sha256 for row in file.rows])
    assert hashes == [hashes[0]] * 4
    float32_plain, float32_blocked, bfloat16_plain, *_ = hashes[0]
    assert float32_plain == float32_blocked != bfloat16_plain


def test_h5py_browses_a_golden_file(written, spec):
    with h5py.File(written[0]) as file:
        assert file.attrs["format_version"] == 1
        assert file.attrs["normcheck_version"].decode() == normcheck.__version__
        assert file[".normcheck/spec"][()] == spec.read_bytes()
        assert hashlib.sha256(spec.read_bytes()).hexdigest() in str(file[".normcheck/header"][()])
        case = file["kept/plain[dtype=bfloat16,layout=NC4W4]"]
        assert set(case) == {"x", "gamma", "expected.y", "allowed.y"}
        assert case["x"].id.get_type().get_size() == 2
        assert case["x"].astype("f4")[()].tolist() == [[[1, 5], [7, -5]]]
        np.testing.assert_allclose(case["expected.y"], Y, rtol=1e-15)
        assert file["kept/literal/literal.y"][()].tolist() == Y.tolist()


def test_a_result_file_holds_what_the_kernel_returned(written):
    with h5py.File(written[1]) as file:
        assert set(file[".normcheck/cases"]["status"]) == {b"pass"}
        y = file["kept/plain[dtype=float32,layout=NC4W4]/y"]
        assert (y.shape, dict(y.attrs)) == ((1, 1, 2, 4), {"layout": b"NC4W4", "channels": 2})
        np.testing.assert_allclose(y[0, 0, :, :2], Y[0].T, rtol=1e-6)
        assert not file["kept/plain[dtype=float32,layout=NCW]/y"].attrs
        assert (file["kept/literal/allowed.y"][()] == 1e-3).all()
        codes = file["kept/float8/y"]
        assert (codes.dtype, codes.attrs["dtype"]) == (np.uint8, b"float8_e4m3fn")
        assert codes[0, :, 1].tolist() == [0b0_1000_000, 0b1_1001_000]  # 2 and -4


@needs_hdf5_tools
def test_h5dump_browses_both(written):
    for path in written:
        dump = subprocess.run(["h5dump", path], capture_output=True, text=True, check=True)
        assert dump.stderr == ""
        assert 'GROUP "plain[dtype=bfloat16,layout=NCW]"' in dump.stdout
    assert "(0,1,0): 2.79688, -2" in dump.stdout  # 2.8 in bfloat16


@needs_hdf5_tools
@pytest.mark.parametrize(
    "flags", [[], ["-m", "1", "-f", "SHUF", "-f", "GZIP=4"], ["-l", "COMPA"], ["--latest"]]
)
def test_h5repack_rewrites_both(written, flags):
    for path in written:
        copy = path.with_name(f"repacked-{path.name}")
        subprocess.run(["h5repack", *flags, path, copy], check=True)
        assert copy.read_bytes() != path.read_bytes()
        with CaseFile(path) as before, CaseFile(copy) as after:
            assert before.rows == after.rows
            for row in before.rows:
                for name, tensor in after.tensors(row).items():
                    assert tensor.tobytes() == before.tensors(row)[name].tobytes()


def test_no_name_steers_a_path(folder):
    names = ["../../up", "/root", ".", "a/x", "a", "a%2Fx", "é \\e[31m\\n", "n" * 1000]
    cases = ", ".join(f'{{name: "{name}"}}' for name in names)
    spec = folder.write(".normcheck.yaml", f"op: l2_norm\nshape: [3]\ncases: [{cases}]")
    [golden] = normcheck.generate(spec, out=folder.path / "out")
    assert set(folder.path.rglob("*")) == {spec, golden.parent, golden}
    with h5py.File(golden) as file:
        assert set(file) == {".normcheck", "%2Enormcheck"}
        assert len(file["%2Enormcheck"]) == len(names)
    report = normcheck.verify(golden, impl="numpy", in_process=True)
    assert report.summary["pass"] == len(names)
    assert report.cases[0].case.id == ".normcheck/../../up"
