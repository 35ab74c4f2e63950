"""A slip is refused with its file, line, key and fix."""

import pickle

import numpy as np
import pytest

from normcheck._core.errors import NormcheckError
from normcheck._spec.loader import load_spec

# Each has two lines, so that what follows starts on line 3.
NORM = "op: batch_norm\nshape: [1, 2]\n"
ROWS = "op: layer_norm\nshape: [2, 3, 4, 5]\n"
MOVE = "op: batch_to_space_nd\nshape: [4, 1, 2, 2]\n"
BLOCK = MOVE + "attrs: {block_shape: [2, 2]}\n"

YAML = [
    (NORM + "attrs:\n\tepsilon: 1", 4, "tab"),
    (NORM + "attrs:\n  epsilon: 1\n\tmomentum: 1", 5, "tab"),
    (NORM + "attrs:\n\u00a0\u00a0epsilon: 1", 4, "invisible character"),
    (NORM + "attrs: {epsilon: 1\nseed: 1", 4, "starts on line 3"),
    (NORM + "attrs: {epsilon:1}", 3, "a colon and a space"),
    (NORM + "seed: 1\x07", 3, "U+0007"),
    (NORM + "shape: [2]", 3, "duplicate key 'shape': line 2"),
    (NORM + "attrs:\n  eps: 1\n  epsilon: 2", 5, "line 4 has it already, as 'eps'"),
    (NORM + "seed: *lost", 3, "anchor &lost"),
    (NORM + "attrs: &a {epsilon: *a}", 3, "anchor &a"),
    (NORM + "<<: 3", 3, "a merge takes a mapping"),
    (NORM + "[a]: 3", 3, "a key must be a name"),
    (NORM + "seed: !!python/object/apply:int ['1']", 3, "takes no tag"),
    (NORM + "<<<<<<< HEAD\nseed: 1", 3, "merge conflict"),
    ("```yaml\n" + NORM + "```", 1, "Markdown fence"),
    (NORM + "dtype:\u00a0half\nseed: 1", 3, "no-break space"),
    ("# nothing", 1, "empty"),
    ("- op: lrn", 1, "expected keys and values"),
    ("version https://git-lfs.github.com/spec/v1\nsize 1", 1, "git lfs pull"),
]
NAMES = [
    (NORM + "tolerence: {atol: 1}", 3, "Did you mean 'tolerance'?"),
    (NORM + "epsilon: 1", 3, "belongs under attrs"),
    (NORM + "atol: 1", 3, "belongs under tolerance"),
    (NORM + "attrs: {gamma: 1}", 3, "belongs under inputs"),
    (NORM + "attrs: {dtype: half}", 3, "one level up"),
    (
        NORM + "attrs:\n  epsilom: 1",
        4,
        "attrs: unknown attribute 'epsilom'. Did you mean 'epsilon'",
    ),
    (NORM + "attrs: {groups: 1}", 3, "for batch_norm. Choose from: epsilon, momentum"),
    (NORM + "attrs: {activation: rellu}", 3, "Did you mean 'relu'?"),
    (NORM + "inputs: {gama: null}", 3, "Did you mean 'gamma'?"),
    (NORM + "inputs: {x: {norml: [0, 1]}}", 3, "inputs.x: unknown key 'norml'. Did you mean 'norm"),
    (NORM + "matrix: {layuot: [NC]}", 3, "Did you mean 'layout'?"),
    (NORM + "dtype: float17", 3, "dtype: unknown dtype"),
    (NORM + "tolerance: {atoll: 1}", 3, "Did you mean 'atol'?"),
    (NORM + "tolerance: {flaot16: {atol: 1}}", 3, "Did you mean 'float16'?"),
    (NORM + "expected: {z: {constant: 0}}", 3, "unknown output 'z'"),
    (NORM + "cases:\n  - name: a\n    atrs: {}", 5, "Did you mean 'attrs'?"),
    (ROWS + "attrs: {axis: 1}", 3, "Did you mean 'axes'?"),
    ("shape: [2]\nop: layer_nrom", 2, "Did you mean 'layer_norm'?"),
    ("op: rms_norm_backward\nshape: [2]\ninputs: {rstd: random}", 3, "computed from the other"),
]
NUMBERS = [
    (NORM + "seed: 010", 3, "seed: '010' has a leading zero"),
    ("op: l2_norm\nshape: [1,024]", 2, "leading zero"),
    (NORM + "attrs:\n  epsilon: 0,001", 4, "decimal comma"),
    (NORM + "attrs: {momentum: 0,9}", 3, "decimal comma"),
    (NORM + "matrix: {momentum: [0,9, 0,99]}", 3, "decimal comma"),
    (NORM + "inputs: {x: {uniform: [0,5, 1,5]}}", 3, "decimal comma"),
    (NORM + "inputs: {x: {values: [0,5, 1,5]}}", 3, "decimal comma"),
    (NORM + "attrs: {epsilon: -1e-5}", 3, "attrs.epsilon: must not be negative"),
    (NORM + "attrs: {epsilon: nan}", 3, "not NaN"),
    (NORM + "attrs: {epsilon: 1e999}", 3, "too large"),
    (NORM + "attrs: {epsilon: tiny}", 3, "not a number"),
    (NORM + "attrs: {epsilon: [1, 2]}", 3, "under matrix"),
    (NORM + "attrs:\n  epsilon:", 4, "the value is missing"),
    (NORM + "tolerance: {atol: inf}", 3, "finite"),
    (NORM + "tolerance: {rtol: -1}", 3, "negative"),
    (NORM + "tolerance: 1e-3", 3, "{atol: 1e-5"),
    (NORM + "tolerance: {half: {float32: {atol: 1}}}", 3, "no case can match"),
    (NORM + "seed: -1", 3, "at least 0"),
    (NORM + "in_place: maybe", 3, "true or false"),
]
SHAPES = [
    ("shape: [2]", 1, "'op' is missing"),
    ("op: l2_norm", 1, "'shape' is missing"),
    ("op: l2_norm\nshape: [2, 0]", 2, "at least 1"),
    ("op: l2_norm\nshape: [2, 1.5]", 2, "whole number"),
    ("op: l2_norm\nshape: [1, 1, 1, 1, 1, 1]", 2, "1 to 5 axes"),
    ("op: instance_norm\nshape: [2, 3]", 2, "at least 3 axes"),
    (NORM + "layout: NHWC", 3, "NHWC has 4 axes, but the shape has 2"),
    (NORM + "output_layout: NWC", 3, "output_layout: layout NWC has 3 axes"),
    (NORM + "matrix: {H: [2]}", 3, "has no axis H"),
    (NORM + "matrix: {shape: [2, 3]}", 3, "[[2, 8], [3, 5]]"),
    (NORM + "matrix: {C: []}", 3, "no case"),
    (NORM + "matrix: {layout: [CN]}", 3, "outside the matrix: layout: NC or layout: CN"),
    (ROWS, 1, "required above rank 3"),
    (ROWS + "attrs: {axes: [4]}", 3, "no axis 4"),
    (ROWS + "attrs: {axes: D}", 3, "Choose from: N, C, H, W"),
    (ROWS + "attrs: {axes: [3, -1]}", 3, "twice"),
    ("op: group_norm\nshape: [1, 6, 2]", 1, "needs the attribute 'groups'"),
    (
        "op: group_norm\nshape: [1, 6, 2]\nattrs:\n  groups: 2\nmatrix: {C: [4, 5]}",
        4,
        "do not divide C = 5. Use 1, 5. (in case 'group_norm' with C=5)",
    ),
    (MOVE + "attrs:\n  block_shape: [3, 1]", 4, "does not divide the batch"),
    (MOVE + "attrs:\n  block_shape: [2, 2]\n  crops: [[2, 2], [0, 0]]", 5, "leaves nothing"),
    (MOVE + "attrs: {block_shape: [2], crops: [0, 1]}", 3, "[start, end]"),
    (BLOCK + "in_place: true", 4, "its shape is (1, 1, 4, 4)"),
    (NORM + "in_place: true\noutput_dtype: half", 3, "its dtype is float16"),
    (NORM + "in_place: true\noutput_layout: CN", 3, "its layout is CN"),
]
CASES = [
    (NORM + "matrix: {gamma+bta: [null]}", 3, "Did you mean 'beta'?"),
    (NORM + "matrix: {gamma+epsilon: [null]}", 3, "only inputs can be joined"),
    (NORM + "matrix: {gamma+beta: [null], beta: [random]}", 3, "beta is in the matrix twice"),
    (NORM + "cases: []", 3, "expected a list"),
    (NORM + "cases:\n  - seed: 1", 4, "has no name"),
    (NORM + "cases:\n  - name: a\n  - name: a", 5, "same id, 's/a'; the other is on line 4"),
    (NORM + "---\n" + NORM, 4, "same id"),
    (NORM + "matrix:\n  dtype:\n    - half\n    - fp16", 6, "duplicate value"),
    (NORM + 'name: "a\\0"', 3, "NUL"),
]
TENSORS = [
    (NORM + "inputs: {mean: null}", 3, "cannot do without mean"),
    (NORM + "inputs: {x: [1, 2]}", 3, "{values: [...]}"),
    (NORM + "inputs: {x: {constant: 1, ramp: [0, 1]}}", 3, "one base"),
    (NORM + "inputs: {x: {values: [1, 2, 3]}}", 3, "3 values do not fit"),
    (NORM + "inputs: {x: {values: [1]}}", 3, "which takes 2"),
    (NORM + "inputs: {x: {values: [[1], [2]]}}", 3, "shape [2, 1]"),
    (NORM + "inputs:\n  x:\n    values:\n    - [1]\n    - [2, 3]", 7, "uneven"),
    (NORM + "inputs: {x: {values: [1, [2]]}}", 3, "expected a list"),
    (NORM + "expected: {y: {values: [1]}}", 3, "expected.y.values: 1 value does not fit"),
    (NORM + "attrs: {epsilon: 1e-400}", 3, "too small for float64"),
    (NORM + "attrs: {activation: ReLU6}", 3, "activation: clamp and activation_args: [0, 6]"),
    (NORM + "data: random", 3, "leave `data` out"),
    (NORM + "expected: {y: {normal: [0, 1]}}", 3, "literal answer needs"),
    (NORM + "inputs: {x: {uniform: [1, 0]}}", 3, "backwards"),
    (NORM + "inputs: {x: {normal: [0, -1]}}", 3, "negative"),
    (NORM + "inputs: {x: {normal: [0, 1e308]}}", 3, "more than float64"),
    (NORM + "inputs: {var: {values: [1, -1]}}", 3, "inputs.var.values: this input must not be neg"),
    (NORM + "inputs: {var: {normal: [1, 1]}}", 3, "reaches -3"),
    (NORM + "inputs: {var: {constant: -inf}}", 3, "negative"),
    (NORM + "inputs: {var: {scale: {C: [1, -1]}}}", 3, "negative"),
    (NORM + "inputs: {gamma: {shift: {N: [1]}}}", 3, "no axis N"),
    (NORM + "inputs: {x: {set: [{at: {C: 2}, value: 0}]}}", 3, "C=2 is outside"),
    (NORM + "inputs: {x: {set: [{value: 0}]}}", 3, "needs at and value"),
    (NORM + "inputs: {x: {values: [1, 65520]}}\ndtype: half", 3, "does not fit float16"),
    (NORM + "inputs: {x: {normal: [0, 2e4]}}\ndtype: half", 3, "4 standard deviations"),
    (NORM + "inputs: {x: {constant: 1e300, scale: {C: [1e300]}}}", 3, "does not fit float32"),
    (NORM + "inputs: {x: {values: [1, 256]}}\ndtype: uint8", 3, "256 does not fit uint8"),
    (NORM + "inputs: {x: {values: [1, 1.5]}}\ndtype: int8", 3, "a fraction does not fit int8"),
    (NORM + "inputs: {x: {constant: nan}}\ndtype: int8", 3, "nan does not fit int8"),
    (NORM + "inputs: {x: {file: lost.npy}}", 3, "there is no file lost.npy"),
]
FORMATS = [
    (NORM + "dtype: float8_e5m2", 3, "for outputs only"),
    (NORM + "quantization: {x: {scale: 2}}", 3, "would be ignored"),
    (NORM + "quantization: {x: {scale: 0}}\ndtype: int8", 3, "positive"),
    (NORM + "quantization: {x: {zero_point: 128}}\ndtype: int8", 3, "-128 to 127"),
    (NORM + "quantization: {y: {zero_point: 1}}\noutput_dtype: e4m3", 3, "no zero point"),
    (BLOCK + "output_dtype: half", 4, "only moves data"),
    (BLOCK + "quantization: {y: {scale: 2}}\ndtype: int8", 4, "copies codes"),
    ("op: rms_norm_backward\nshape: [2]\ndtype: int8", 3, "no quantized tensors"),
]


@pytest.mark.parametrize(
    ("text", "line", "words"), YAML + NAMES + NUMBERS + SHAPES + CASES + TENSORS + FORMATS
)
def test_refused(refusal, text, line, words):
    message = refusal(text)
    assert message.startswith(f"s.yaml:{line}: ") and words in message, message


@pytest.mark.parametrize(
    "text",
    [
        "inputs: {x: {values: [1, 65519]}}\ndtype: half",
        "inputs: {x: {normal: [0, 1e5], clip: [-6e4, 6e4]}}\ndtype: half",
        "inputs: {x: {scale: {C: [1, 1e4]}, shift: {C: [6e4, 0]}}}\ndtype: half",
        "inputs: {var: {normal: [1, 1], clip: [0, inf]}}",
        "inputs: {x: {normal: [128, 100]}}\ndtype: uint8",
        "inputs: {gamma: {values: [[[1], [2]]]}}",
        "matrix: {momentum: [0,1,2, 3,4,5], N: [1,2, 3,4]}",
    ],
)
def test_just_inside(load, text):
    inputs = load(NORM + text)[-1].data().inputs
    assert all(np.isfinite(array).all() for array in inputs.values())
    assert inputs["var"].min() >= 0


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda file: np.save(file, np.ones(3)), "3 values do not fit"),
        (lambda file: np.save(file, np.ones((2, 1))), "shape [2, 1]"),
        (lambda file: np.save(file, np.array([1e39, 0])), "does not fit float32"),
        (lambda file: np.save(file, np.ones(2, complex)), "holds complex128"),
        (lambda file: np.save(file, np.array([1, None])), "pickled"),
        (lambda file: pickle.dump([1.0, 2.0], file), "is no .npy file"),
        (lambda file: (np.save(file, np.ones(2)), file.truncate(135)), "damaged"),
        (lambda file: None, "damaged"),
        (
            lambda file: np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**20)}
            ),
            "damaged",
        ),
    ],
)
def test_unusable_npy_file(folder, refusal, write, words):
    with (folder.path / "x.npy").open("wb") as file:
        write(file)
    message = refusal(NORM + "inputs: {x: {file: x.npy}}")
    assert message.startswith("s.yaml:3: inputs.x.file: ") and words in message, message


def test_unreadable_spec(folder):
    (folder.path / "s.yaml").write_bytes(b"op: lrn\nname: caf\xe9\n")
    for name, words in [("s.yaml", r"s\.yaml:2: .*UTF-8"), ("t.yaml", "No such"), ("", "director")]:
        with pytest.raises(NormcheckError, match=words):
            load_spec(folder.path / name)


def test_the_command_line_ends_with_status_2(folder):
    folder.write("s.yaml", NORM + "attrs: {epsilom: 1}")
    text = folder.run("generate", "s.yaml", status=2).text
    assert "s.yaml:3: attrs: unknown attribute 'epsilom'. Did you mean 'epsilon'?" in text
    assert not list(folder.path.glob("golden/*"))
