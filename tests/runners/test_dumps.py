"""`--impl dump:PATH`"""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

X = np.linspace(-2, 3, 24).reshape(3, 8).astype(ml_dtypes.bfloat16)
WIDE = X.astype(np.float32)
RSTD = 1 / np.sqrt((WIDE * WIDE).mean(-1) + np.float32(1e-5))
Y = (WIDE * RSTD[:, None]).astype(X.dtype)
SPEC = "op: rms_norm\nshape: [3, 8]\ndtype: bfloat16\ninputs: {x: {file: x.bin}, gamma: null}\n"
WRITERS = {
    "out": lambda path, y: y.tofile(path / "y.bin"),
    "flat": lambda path, y: np.save(path / "y.npy", y.ravel().view(np.uint16)),
    "out.npz": lambda path, y: np.savez(path, y=y[None], x=X, rstd=RSTD),
    "out.safetensors": lambda path, y: safetensors.numpy.save_file({"y": y}, path),
    "output_0.raw": lambda path, y: y.tofile(path),
}


@pytest.fixture
def device(folder):
    folder.write("spec.yaml", SPEC)
    X.tofile(folder.path / "x.bin")
    for name in ("out", "flat"):
        (folder.path / name).mkdir()
    return folder


@pytest.mark.parametrize("name", WRITERS)
def test_a_right_dump_passes_and_a_wrong_one_is_diagnosed(device, name):
    WRITERS[name](device.path / name, Y)
    device.verify("spec.yaml", f"--impl=dump:{name}", status=0)
    centred = WIDE - WIDE.mean(-1, keepdims=True)
    WRITERS[name](device.path / name, (centred / centred.std(-1, keepdims=True)).astype(X.dtype))
    report = device.verify("spec.yaml", f"--impl=dump:{name}", status=1)
    assert report["findings"][0]["code"] == "wrong-statistics"


def test_a_dump_may_have_its_gaps(device):
    device.write("spec.yaml", SPEC + "memory: {y: {gap: {N: 2}}}")
    np.pad(Y, [(0, 0), (0, 2)]).tofile(device.path / "out/y.bin")
    device.verify("spec.yaml", "--impl=dump:out", status=0)


def test_several_cases_need_an_entry_each(device):
    device.write("spec.yaml", SPEC + "cases: [{name: one}, {name: two}]")
    Y.tofile(device.path / "out/y.bin")
    assert "out/two/" in device.run("verify", "spec.yaml", "--impl=dump:out", status=2).text
    np.savez(device.path / "out/two.npz", y=Y[::-1])
    cases = device.verify("spec.yaml", "--impl=dump:out", status=1)["cases"]
    assert [case["status"] for case in cases] == ["pass", "fail"]


def test_a_path_in_the_settings_is_read_from_their_folder(device):
    Y.tofile(device.path / "out/y.bin")
    device.write("normcheck.toml", 'impl = "dump:out"')
    device.path /= "flat"
    device.verify("../spec.yaml", status=0)


@pytest.mark.parametrize(
    ("write", "status", "message"),
    [
        (
            lambda out: np.float32(Y).tofile(out / "y.bin"),
            2,
            "96 bytes, but [3, 8] in bfloat16 takes 48",
        ),
        (lambda out: np.save(out / "rstd.npy", RSTD), 2, "has no output of spec/rms_norm"),
        (lambda out: (Y.tofile(out / "y.bin"), np.save(out / "y.npy", Y)), 2, "has y twice"),
        (lambda out: np.save(out / "y.npy", Y.T), 1, "y has shape [8, 3], not [3, 8]"),
        (lambda out: np.save(out / "y.npy", np.float32(Y)), 1, "y has dtype float32"),
        (lambda out: out.rmdir(), 2, "no such file or folder"),
    ],
)
def test_what_does_not_fit(device, write, status, message):
    write(device.path / "out")
    assert message in device.run("verify", "spec.yaml", "--impl=dump:out", status=status).text


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("debug.npy", 0, "'debug', which the kernel gives, is no output"),
        ("dw.csv", 0, "'dw.csv', which the kernel gives, is no output"),
        ("rrms.npy", 2, "has rrms, which is no output's name, and lacks rstd"),
        ("rstd.pt", 2, "is named for an output, but cannot be read"),
        ("rest.npz", 0, "the answers to rest"),
        ("typo/y.npy", 0, "the answers to typo"),
    ],
)
def test_no_file_of_a_dump_is_passed_over_in_silence(device, name, status, message):
    Y.tofile(device.path / "out/y.bin")
    with device.write(f"out/{name}", "").open("wb") as file:
        np.save(file, RSTD)
    assert message in device.run("verify", "spec.yaml", "--impl=dump:out", status=status).text


def test_an_unknown_array_beside_a_missing_output_is_refused(device):
    device.write("spec.yaml", "op: rms_norm_backward\nshape: [3, 8]")
    np.savez(device.path / "out.npz", dx=WIDE, dw=WIDE[0], dy=WIDE)
    printed = device.run("verify", "spec.yaml", "--impl=dump:out.npz", status=2).text
    assert "has dw, which is no output's name, and lacks dgamma" in printed


def test_a_case_with_two_entries_is_refused_and_one_that_is_filtered_out_is_no_stray(device):
    device.write("spec.yaml", SPEC + "cases: [{name: one}, {name: two}]")
    for name in ("one", "two"):
        np.savez(device.path / f"out/{name}.npz", y=Y)
    assert device.verify("spec.yaml", "--impl=dump:out", "-k", "one", status=0)["notes"] == []
    Y.tofile(device.write("out/one/y.bin", ""))
    assert "both out/one and" in device.run("verify", "spec.yaml", "--impl=dump:out", status=2).text
