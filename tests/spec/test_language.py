"""Each rule of the spec language, with answers worked out by hand."""

import hashlib
import pickle

import numpy as np
import pytest

from normcheck._core.case import Quantization, Tolerance
from normcheck._core.errors import NormcheckError
from normcheck._ops import all_ops
from normcheck._spec.loader import load_spec


def ids(plans):
    return [plan.case.id for plan in plans]


def x_of(plan):
    return plan.fills["x"].array()


def test_defaults(load):
    (plan,) = load("op: batch_norm\nshape: [2, 3, 4, 5]")
    case = plan.case
    assert case.id == "s/batch_norm"
    assert {str(case.dtype), str(case.output_dtype), str(case.param_dtype)} == {"float32"}
    assert (str(case.layout), str(case.output_layout)) == ("NCHW", "NCHW")
    assert case.inputs == ("x", "mean", "var", "gamma", "beta")
    assert case.attrs == {
        "epsilon": 1e-5,
        "momentum": 0.9,
        "activation": None,
        "activation_args": None,
    }
    assert (case.tolerance, case.output_padding, case.quantization) == (None, "ignore", {})
    assert plan.where.endswith("s.yaml:1")
    assert plan.fills["var"].array().min() > 0


@pytest.mark.parametrize("name", all_ops())
def test_every_op_gets_its_inputs(load, name):
    op = all_ops()[name]
    needed = {"groups": "2", "size": "3", "block_shape": "[2]", "axes": "C"}
    attrs = ", ".join(f"{a.name}: {needed[a.name]}" for a in op.attributes if a.name in needed)
    (plan,) = load(f"op: {name}\nshape: [2, 4, 6]\ndtype: bfloat16\nattrs: {{{attrs}}}")
    inputs = pickle.loads(pickle.dumps(plan)).data().inputs
    assert set(plan.fills) == {
        tensor.name for tensor in op.inputs if not (tensor.offered or tensor.is_variant)
    }
    assert {key: (array.shape, array.dtype) for key, array in inputs.items()} == {
        key: (slot.shape, slot.dtype.numpy) for key, slot in op.input_slots(plan.case).items()
    }


def test_the_matrix_is_multiplied_out_in_order(load):
    plans = load("""
        op: batch_norm
        shape: [2, 19, 5, 7]
        inputs: {beta: null}
        matrix:
          layout: [NCHW, nChw4c]
          C: [1, 4]
          eps: [1e-4]
        cases:
          - name: plain
          - name: fused
            attrs: {activation: relu}
    """)
    assert ids(plans) == [
        f"s/{name}[layout={layout},C={c},epsilon=0.0001]"
        for name in ("plain", "fused")
        for layout in ("NCHW", "NC4HW4")
        for c in (1, 4)
    ]
    last = plans[-1].case
    assert (last.shape, last.attrs["activation"]) == ((2, 4, 5, 7), "relu")
    assert last.inputs == ("x", "mean", "var", "gamma")


def test_labels_in_ids(load):
    plans = load("""
        op: batch_norm
        shape: [1, 2]
        cases:
          - {name: a, matrix: {gamma: [null, random, {normal: [1, 0.5]}, {name: big, constant: 9}]}}
          - {name: b, matrix: {shape: [[3, 4]], dtype: half, in_place: [yes], output_layout: [~]}}
          - {name: c, attrs: {activation: clamp}, matrix: {activation_args: [[0, 6]]}}
          - name: d
            op: batch_to_space_nd
            shape: [6, 1, 2, 2]
            matrix: {block_shape: [[2, 3]], crops: [[[0, 1], [2, 0]]]}
          - {name: e, matrix: {x: [{values: [1, 2]}, {values: [1, 3]}, {clip: [0, 1]}]}}
    """)
    digest = hashlib.sha256(bytes.fromhex("000000000000f03f0000000000000040")).hexdigest()[:8]
    assert ids(plans)[:8] == [
        "s/a[gamma=null]",
        "s/a[gamma=random]",
        "s/a[gamma=normal:1:0.5]",
        "s/a[gamma=big]",
        "s/b[shape=3x4,dtype=float16,in_place=true,output_layout=null]",
        "s/c[activation_args=0:6]",
        "s/d[block_shape=2x3,crops=0:1x2:0]",
        f"s/e[x=values+{digest}]",
    ]
    assert len(set(ids(plans))) == 10


def test_who_overrides_whom(load):
    plans = load("""
        op: layer_norm
        shape: [2, 3]
        attrs: {epsilon: 1, axes: N}
        inputs: {gamma: null}
        matrix: {epsilon: [2, 3], N: [4]}
        cases:
          - {name: inherits}
          - {name: sets, attrs: {epsilon: 4}, inputs: {beta: null}}
          - {name: both, attrs: {epsilon: 5}, matrix: {epsilon: [6], C: [7]}}
          - {name: resets, attrs: {epsilon: null}, inputs: {gamma: random}}
    """)
    assert [(p.case.id, p.case.attrs["epsilon"], p.case.shape, p.case.inputs) for p in plans] == [
        ("s/inherits[epsilon=2,N=4]", 2, (4, 3), ("x", "beta")),
        ("s/inherits[epsilon=3,N=4]", 3, (4, 3), ("x", "beta")),
        ("s/sets[N=4]", 4, (4, 3), ("x",)),
        ("s/both[N=4,epsilon=6,C=7]", 6, (4, 7), ("x", "beta")),
        ("s/resets[N=4]", 1e-5, (4, 3), ("x", "gamma", "beta")),
    ]
    assert {plan.case.attrs["axes"] for plan in plans} == {"N"}


def test_joined_inputs_take_each_entry_together(load):
    plans = load("""
        op: layer_norm
        shape: [2, 3]
        matrix: {weight + bias: [random, null]}
        cases:
          - {name: a}
          - {name: a, inputs: {gamma: null}}
          - {name: a, matrix: {beta: [null]}}
          - {name: b, op: rms_norm}
    """)
    assert [(plan.case.id, plan.case.inputs) for plan in plans] == [
        ("s/a[gamma+beta=random]", ("x", "gamma", "beta")),
        ("s/a[gamma+beta=null]", ("x",)),
        ("s/a", ("x", "beta")),
        ("s/a[beta=null]", ("x", "gamma")),
        ("s/b[gamma=random]", ("x", "gamma")),
        ("s/b[gamma=null]", ("x",)),
    ]


def test_a_top_level_key_serves_the_ops_that_have_it(load):
    plans = load("""
        shape: [2, 3]
        inputs: {beta: null}
        matrix: {gamma_offset: [0, 1]}
        cases: [{name: a, op: layer_norm}, {name: b, op: rms_norm}]
    """)
    assert ids(plans) == ["s/a", "s/b[gamma_offset=0]", "s/b[gamma_offset=1]"]
    assert plans[0].case.inputs == ("x", "gamma")


def test_all_is_written_in_the_outer_layouts_order(load, folder):
    np.save(folder.path / "gamma.npy", np.array([[1, 2, 3], [4, 5, 6]], ">f4"))
    plans = load("""
        op: layer_norm
        layout: NWC
        shape: [1, 2, 3]
        attrs: {axes: [1, -1]}
        output_layout: NCW
        inputs:
          x: {values: [[[1, 2, 3], [4, 5, 6]]]}
          gamma: {file: gamma.npy}
          beta: {values: [1, 2, 3, 4, 5, 6]}
        expected: {y: {values: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}}
        matrix: {layout: [NWC, NCW, NC4W4]}
    """)
    logical = [[1, 4], [2, 5], [3, 6]]
    for plan in plans:
        assert (plan.case.shape, plan.case.attrs["axes"]) == ((1, 3, 2), "CW")
        assert x_of(plan).tolist() == [logical]
        assert plan.fills["gamma"].array().tolist() == logical
        assert plan.fills["beta"].array().tolist() == logical
        assert plan.literals["y"].tolist() == [[[0.1, 0.4], [0.2, 0.5], [0.3, 0.6]]]


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("shape: [5]", "C"),
        ("shape: [2, 3]", "C"),
        ("shape: [2, 3, 4]", "W"),
        ("shape: [2, 3, 4]\nlayout: NWC", "C"),
        ("shape: [2, 3, 4]\nlayout: NC4W4", "W"),
        ("shape: [2, 3, 4]\nmatrix: {layout: [NWC, NCW]}", "W"),
        ("shape: [2, 3, 4, 5]\nattrs: {axes: wh}", "HW"),
        ("shape: [2, 3, 4, 5]\nattrs: {axes: [W, C]}", "CW"),
        ("shape: [2, 3, 4, 5]\nattrs: {axes: -1}\nlayout: NHWC", "C"),
        ("shape: [2, 3, 4, 5]\nattrs: {axes: [1, 2]}\nlayout: NHWC", "HW"),
        ("shape: [2, 3, 4, 5]\nattrs: {axes: [1, 2]}\nlayout: NC8HW8", "CH"),
    ],
)
def test_axes(load, text, axes):
    assert load(f"op: rms_norm\n{text}")[0].case.attrs["axes"] == axes


def test_random_data_depend_on_what_they_should(load):
    base = "op: layer_norm\nshape: [2, 3, 40]\ndtype: float64\n"
    x = x_of(load(base)[0])
    for plan in load(base + "matrix: {layout: [NCW, NWC], dtype: [f64, f16], eps: [1, 2]}"):
        assert np.array_equal(x_of(plan), x.astype(plan.case.dtype.numpy))
    for same in (
        base + "cases: [{name: other}, {name: layer_norm}]",
        base + "inputs: {x: {normal: [0, 1]}, gamma: null}",
        "op: layer_norm\nshape: [2, 40, 3]\nlayout: NWC\ndtype: float64",
    ):
        assert np.array_equal(x_of(load(same)[-1]), x)
    for other in ("seed: 1", "name: other", "matrix: {N: [3]}"):
        assert not np.isin(x_of(load(base + other)[0]), x).any()
    assert np.array_equal(x_of(load(base + "seed: 5", seed=0)[0]), x)
    fills = load("op: add_rms_norm\nshape: [2, 40]")[0].fills
    assert not np.isin(fills["x"].array(), fills["residual"].array()).any()


def test_tolerances_by_layout_and_dtype(load):
    plans = load("""
        op: instance_norm
        shape: [1, 2, 3, 4]
        tolerance:
          atol: 1
          ulp: 9
          half: {atol: 2}
          bf16: null
          channels_last: {atol: 3, rtol: 4}
          NC4HW4: {float16: {atol: 5}}
          NWC: {atol: 6}
        matrix: {dtype: [float32, float16, bfloat16], layout: [NCHW, NHWC, NC4HW4]}
    """)
    assert [plan.case.tolerance for plan in plans] == [
        *(Tolerance(1, 0, 9), Tolerance(3, 4, 9), Tolerance(1, 0, 9)),
        *(Tolerance(2, 0, 9), Tolerance(2, 4, 9), Tolerance(5, 0, 9)),
        *(None, None, None),
    ]


def test_a_case_replaces_the_tolerance_whole(load):
    plans = load("""
        op: l2_norm
        shape: [4]
        tolerance: {atol: 1}
        cases:
          - {name: a, tolerance: {rtol: 2}}
          - {name: b, tolerance: null}
          - {name: c, tolerance: {float16: {atol: 3}}}
          - {name: d, tolerance: {atol: 0}}
    """)
    assert [p.case.tolerance for p in plans] == [Tolerance(rtol=2), None, None, Tolerance()]


def test_literal_answers_are_checked_against_the_reference(load):
    text = "op: l2_norm\nshape: [2]\ndtype: float16\ninputs: {x: {values: [3, 4]}}\nexpected:\n"
    assert load(text + "  y: {values: [0.6, 0.8]}")[0].data().literals["y"].tolist() == [0.6, 0.8]
    with pytest.raises(NormcheckError, match=r"s\.yaml:5: expected: .*contradicts y at C=1"):
        load(text + "  y: {values: [0.6, 0.7]}")[0].data()


def test_quantized_tensors(load):
    floating, coded, all_coded, moved = load("""
        op: batch_norm
        shape: [64, 64, 2]
        quantization: {x: {scale: 0.5, zero_point: 3}}
        cases:
          - {name: a, matrix: {dtype: [float16, uint8]}}
          - {name: b, dtype: int8, quantization: {var: {scale: 0.25, zero_point: 100}}}
          - {name: c, op: space_to_batch_nd, dtype: int8, attrs: {block_shape: [2]}}
    """)
    given = Quantization(0.5, 3)
    assert (floating.case.quantization, str(floating.case.param_dtype)) == ({}, "float16")
    assert coded.case.quantization == {"x": given, "y": Quantization()}
    assert str(coded.case.param_dtype) == "float32"
    assert np.unique(x_of(coded)).tolist() == list(range(256))
    assert str(all_coded.case.param_dtype) == "int8"
    assert all_coded.fills["var"].array().min() >= 100
    assert moved.case.quantization == {"x": given, "y": given}


def test_guard_options(load):
    (plan,) = load("""
        op: instance_norm
        shape: [1, 3, 2, 2]
        layout: NC4HW4
        output_padding: zero
        input_padding: poison
        row_padding: 3
        in_place: true
    """)
    case = plan.case
    assert (case.output_padding, case.input_padding) == ("zero", "poison")
    assert (case.row_padding, case.in_place) == (3, True)


def test_a_spec_knows_its_text_and_its_files(folder):
    text = "op: l2_norm\nshape: [2]\ninputs: {x: {file: ../data/x.npy}}\n"
    path = folder.write("specs/mine.v2.yml", text)
    (folder.path / "data").mkdir()
    np.save(folder.path / "data/x.npy", np.array([3, 4]))
    spec = load_spec(path)
    assert (spec.stem, spec.text) == ("mine.v2", text)
    assert spec.sha256 == hashlib.sha256(text.encode()).hexdigest()
    content = (folder.path / "data/x.npy").read_bytes()
    assert spec.files == {"../data/x.npy": hashlib.sha256(content).hexdigest()}
    assert x_of(pickle.loads(pickle.dumps(spec.cases[0]))).tolist() == [3, 4]
