import pickle
import struct

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

X, GAMMA = [[1, -2, 0.5], [3, 0.25, -8]], [2, 4, 0.5]
NORM = "op: rms_norm\nshape: [2, 3]\n"


def inputs(plan):
    return {name: fill.array().astype(float).tolist() for name, fill in plan.fills.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("x", "gamma"),
    [
        ("x.npy", "g.npy"),
        ("x.bin", "G.RAW"),
        ("a.npz", "a.npz"),
        ("a.h5:/block/x", "a.h5"),
        ("shards", "shards:weight"),
        ("a.npz:x", "one.npz"),
        ("a.safetensors", "a.safetensors:model.norm/w:0"),
    ],
)
def test_every_format_gives_the_same_tensors(folder, load, dtype, x, gamma):
    path, data, weight = folder.path, np.array(X, dtype), np.array(GAMMA, dtype)
    np.save(path / "x.npy", data)
    np.save(path / "g.npy", weight)
    data.tofile(path / "x.bin")
    weight.tofile(path / "G.RAW")
    np.savez_compressed(path / "a.npz", weight=weight, x=data)
    np.savez(path / "one.npz", weight)
    save_file({"input": data, "model.norm/w:0": weight}, path / "a.safetensors")
    (path / "shards").mkdir()
    save_file({"x": data}, path / "shards/1.safetensors")
    save_file({"weight": weight}, path / "shards/2.safetensors")
    with h5py.File(path / "a.h5", "w") as file:
        file["block/x"], file["gamma"] = data.astype(">f4"), weight.astype("f2")
    recipes = f"inputs:\n  x: {{file: '{x}'}}\n  gamma: {{file: '{gamma}'}}"
    (plan,) = load(f"{NORM}dtype: {np.dtype(dtype)}\n{recipes}")
    assert inputs(plan) == {"x": X, "gamma": GAMMA}
    assert inputs(pickle.loads(pickle.dumps(plan))) == inputs(plan)


def test_a_raw_file_with_a_stated_dtype_serves_any(folder, load):
    (folder.path / "x.bin").write_bytes(struct.pack("<6e", *X[0], *X[1]))
    plans = load(NORM + "inputs: {x: {file: x.bin:fp16}}\nmatrix: {dtype: [float32, bfloat16]}")
    assert [inputs(plan)["x"] for plan in plans] == [X, X]


@pytest.mark.parametrize(
    ("layout", "shape", "memory"),
    [
        ("NCW", [1, 3, 2], [1, 2, 3, 4, 5, 6]),
        ("NWC", [1, 2, 3], [1, 3, 5, 2, 4, 6]),
        ("NC4W4", [1, 3, 2], [1, 3, 5, 0, 2, 4, 6, 0]),
    ],
)
def test_a_raw_file_is_a_copy_of_memory(folder, load, layout, shape, memory):
    np.float32(memory).tofile(folder.path / "x.bin")
    text = f"op: instance_norm\nlayout: {layout}\nshape: {shape}\ninputs: {{x: {{file: x.bin}}}}"
    assert inputs(load(text)[0])["x"] == [[[1, 2], [3, 4], [5, 6]]]


def test_a_literal_answer_in_a_raw_file_has_the_outputs_dtype(folder, load):
    np.float16([0, -1]).tofile(folder.path / "y.bin")
    (plan,) = load("""
        op: l2_norm
        shape: [2]
        output_dtype: float16
        inputs: {x: {values: [0, -3]}}
        expected: {y: {file: y.bin}}
        tolerance: {atol: 1e-3}
    """)
    assert plan.literals["y"].tolist() == [0, -1]


@pytest.mark.parametrize("name", ["x.bin", "x.dat"])
def test_a_npy_file_may_have_any_name(folder, load, name):
    with (folder.path / name).open("wb") as file:
        np.save(file, X)
    assert inputs(load(NORM + f"inputs: {{x: {{file: {name}}}}}")[0])["x"] == X


@pytest.mark.parametrize(
    ("file", "more", "words"),
    [
        ("x.bin", "", "has 12 bytes, but [2, 3] in float32 takes 24. That would fit a dtype of 16"),
        ("cut.bin", "", "has 23 bytes, but [2, 3] in float32 takes 24. Check the shape"),
        ("x.bin", "matrix: {dtype: [float16, bfloat16]}", "both as float16 and as bfloat16"),
        ("x.bin:real", "", "unknown dtype 'real'"),
        ("lfs.bin", "", "Git LFS pointer"),
        ("a.npz", "", "no array 'x'. Write a.npz:NAME, with one of: "),
        ("a.npz:bitz", "", "no array 'bitz'. Write a.npz:NAME, with one of: bits, long."),
        ("a.npz:long", "", "7 values do not fit: the tensor's shape is [2, 3] (NC), which takes 6"),
        ("a.npz:bits", "dtype: bfloat16", "may be numbers or the bits of bfloat16"),
        ("b.npz:bits", "", "Did you mean 'a.npz'?"),
        ("cut.npz", "", "is damaged"),
        ("a.h5:/unset", "", "'/unset' was never written"),
        ("a.h5:/words", "", "is no dataset of numbers"),
        ("a.h5:/unsett", "", "with one of: unset, words"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(folder, refusal, file, more, words):
    path = folder.path
    np.float16(X).tofile(path / "x.bin")
    (path / "cut.bin").write_bytes(bytes(23))
    (path / "lfs.bin").write_text("version https://git-lfs.github.com/spec/v1")
    np.savez(path / "a.npz", bits=np.ones((2, 3), np.uint16), long=np.ones(7))
    (path / "cut.npz").write_bytes((path / "a.npz").read_bytes()[:-30])
    with h5py.File(path / "a.h5", "w") as hdf5:
        hdf5["words"] = "text"
        hdf5.create_dataset("unset", (2, 3), "f4")
    message = refusal(NORM + f"inputs: {{x: {{file: '{file}'}}}}\n{more}")
    assert message.startswith("s.yaml:3: inputs.x.file: ") and words in message, message
