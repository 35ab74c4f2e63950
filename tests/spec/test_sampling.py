"""The rule that draws the cases of any op: what every kernel meets, however restricted it is."""

import math
import subprocess
import sys
from collections import Counter
from functools import cache
from itertools import combinations, pairwise

import h5py
import pytest

from normcheck import NormcheckError
from normcheck._ops import all_ops, op_for
from normcheck._spec.loader import load_spec
from normcheck._spec.sampling.shapes import Dealer

FLOATS = ("float32", "float16", "bfloat16")
GATE = """
op: my_gate
define:
  inputs: {x: all, z: all, gamma: axes}
  outputs: {y: "rms(x, 1e-6) * gamma * silu(z)"}
"""
GATE_KERNELS = """
import numpy as np

def _gate(sigmoid, columns=None):
    def my_gate(x, z, gamma):
        v, z, gain = (each.astype(np.float32) for each in (x, z, gamma))
        rstd = 1 / np.sqrt((v * v)[..., :columns].mean(-1, keepdims=True) + np.float32(1e-6))
        with np.errstate(all="ignore"):
            return (v * rstd * gain * (z * sigmoid(z))).astype(x.dtype)
    return {"my_gate": my_gate}

sound = _gate(lambda z: 1 / (1 + np.exp(-z)))
overflows = _gate(lambda z: np.exp(z) / (1 + np.exp(z)))
one_tile = _gate(lambda z: 1 / (1 + np.exp(-z)), columns=2048)
"""


@cache
def plans(op, draw=0):
    return load_spec(f"{op}.yaml", text=f"op: {op}\ncases: standard", draw=draw).cases


def standard(op, draw=0):
    return [plan.case for plan in plans(op, draw)]


def name_of(case):
    return case.id.partition("/")[2].partition("[")[0]


def test_no_level_comes_again_before_all_have_come():
    dealer = Dealer("seed")
    rounds = [[dealer.deal("factor", "abcde") for _ in range(5)] for _ in range(4)]
    assert all(sorted(each) == list("abcde") for each in rounds)
    assert len({tuple(each) for each in rounds}) > 1


def test_another_process_draws_the_same_ids_and_another_draw_does_not():
    code = "from tests.spec.test_sampling import standard as s; print(*(c.id for c in s('lrn')))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    ids = [case.id for case in standard("lrn")]
    assert done.stdout.split() == ids
    assert len(set(ids) & {case.id for case in standard("lrn", draw=1)}) < len(ids) / 10


@pytest.mark.parametrize("op", all_ops())
def test_every_op_meets_each_type_attribute_and_limit(op):
    cases, declared = standard(op), all_ops()[op]
    assert set(FLOATS) <= {case.dtype.name for case in cases}
    for trial in (trial for each in declared.attributes for trial in each.trials):
        numbers = {key: value for key, value in trial.items() if not isinstance(value, list | None)}
        assert any(numbers.items() <= case.attrs.items() for case in cases), trial
    for tensor in (tensor for tensor in declared.inputs if tensor.optional):
        assert {tensor.name in case.inputs for case in cases} == {True, False}
    assert any(case.sizes.get("N", 1) > 65_535 for case in cases)
    assert any(math.prod(case.shape[1:]) > 65_535 for case in cases)


@pytest.mark.parametrize("op", all_ops())
def test_the_first_cases_are_small_and_varied(op):
    first = standard(op)[:40]
    assert max(math.prod(case.shape) for case in first) <= 2048
    assert len({case.dtype for case in first}) > 1
    assert len({(case.dtype, case.layout, case.shape) for case in first}) > 25


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_kernel_for_one_type_and_multiples_of_128_meets_every_other_factor(dtype):
    cases = [
        case
        for case in standard("rms_norm")
        if (case.dtype.name, case.output_dtype.name, case.layout.name) == (dtype, dtype, "NC")
        if case.attrs["axes"] == "C" and case.sizes["C"] % 128 == 0
        if "gamma" in case.inputs and case.attrs["epsilon"] == 1e-5
    ]
    assert {"sizes", "model", "limit", "strides", "in_place", "unaligned"} <= {*map(name_of, cases)}
    assert len({case.sizes["C"].bit_length() for case in cases}) >= 6


def rows_of(op, dtype):
    cases = (case for case in standard(op) if case.dtype.name == dtype and "gamma" in case.inputs)
    return [case.shape for case in cases if (case.layout.name, case.attrs["axes"]) == ("NC", "C")]


@pytest.mark.parametrize("op", ["rms_norm", "add_layer_norm", "layer_norm_backward"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_two_loops_are_long_at_once(op, dtype):
    """As a kernel that splits wide rows, or a persistent one, needs to go wrong."""
    shapes = rows_of(op, dtype)
    assert any(rows > 1 and width > 8192 for rows, width in shapes)
    assert any(rows > 2 and width > 4096 and width % 128 == 0 for rows, width in shapes)
    assert any(rows > 320 and width % 128 == 0 for rows, width in shapes)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("op", ["group_norm", "group_norm_backward"])
def test_a_kernel_for_one_layout_meets_planes_of_one_and_of_thousands(op, layout):
    cases = [c for c in standard(op) if (c.dtype.name, c.layout.name) == ("float32", layout)]
    found = [(*case.shape[:2], math.prod(case.shape[2:]), case.attrs["groups"]) for case in cases]
    assert any(plane == 1 and channels > groups > 1 for _, channels, plane, groups in found)
    assert any(n > 1 and channels % 8 == 0 and plane > 1024 for n, channels, plane, _ in found)


def test_a_golden_file_holds_the_tensors_of_an_image_once_for_all_its_layouts(folder):
    folder.write("specs/s.yaml", "{op: instance_norm, cases: standard, dtype: int8}")
    folder.run("generate", status=0)
    with h5py.File(folder.path / "golden/s.h5") as file:
        tensors = [case["expected.y"] for case in file["s"].values()]
        assert len(set(tensors)) < 0.7 * len(tensors)
    folder.run("generate", "--check", status=0)
    folder.verify("--impl=numpy", "--max-elements=300", status=0)
    folder.run("diff", "golden/s.h5", "golden/s.h5", status=0)


def test_each_float_type_meets_the_widths_of_models():
    widths = {(case.dtype.name, case.sizes["C"]) for case in standard("layer_norm")}
    assert {(dtype, width) for dtype in FLOATS for width in (768, 2560, 4096)} <= widths


@pytest.mark.parametrize(
    ("op", "scale", "zero_point"),
    [("softmax", 1 / 256, -128), ("log_softmax", 1 / 16, 127), ("l2_norm", 1 / 128, 0)],
)
def test_tflites_fixed_output_scales_meet_short_and_long_rows(op, scale, zero_point):
    lengths = [
        case.shape[-1]
        for case in standard(op)
        if case.dtype.name == "int8"
        if (case.quantization["y"].scale, case.quantization["y"].zero_point) == (scale, zero_point)
    ]
    assert len(lengths) > 25 and min(lengths) < 8 and sum(n >= 512 for n in lengths) > 5


def test_each_tensor_has_strides_alone():
    alone = {next(iter(c.memory)) for c in standard("add_rms_norm") if len(c.memory) == 1}
    assert {"x", "residual", "y", "residual_out"} <= alone


def test_consecutive_calls_share_a_shape_or_a_count():
    pairs = [(a, b) for a, b in pairwise(standard("layer_norm")) if name_of(b) == "next_call"]
    assert any(a.shape == b.shape and a.attrs != b.attrs for a, b in pairs)
    assert any(a.shape != b.shape and math.prod(a.shape) == math.prod(b.shape) for a, b in pairs)


def test_a_call_that_changes_only_a_setting_has_the_inputs_of_the_one_before():
    pairs = [(a, b) for a, b in pairwise(plans("batch_norm", 0)) if "call=2" in b.case.id]
    assert any(a.case.attrs["epsilon"] != b.case.attrs["epsilon"] for a, b in pairs)
    for a, b in ((a, b) for a, b in pairs if not a.case.quantization):
        assert all((a.fills[name].array() == b.fills[name].array()).all() for name in a.fills)


@pytest.mark.parametrize("name", ["columns", "in_place"])
def test_more_than_a_tile_of_groups_lie_side_by_side_in_one_sample(name):
    cases = [c for c in standard("softmax") if name_of(c) == name and c.attrs["axes"] == "C"]
    assert any(c.layout.is_default and math.prod(c.shape[2:]) > 64 for c in cases)


def test_an_epsilon_that_float16_lacks_meets_a_row_of_zeros():
    half = (p for p in plans("rms_norm", 0) if p.case.dtype.name == "float16")
    tiny = [p for p in half if p.case.attrs["epsilon"] < 2**-25 and p.case.layout.name == "NC"]
    assert any((p.fills["x"].array() == 0).all(-1).any() for p in tiny)


def test_every_two_attributes_meet():
    cases = [case for case in standard("rms_norm_quant") if case.dtype.name == "bfloat16"]
    changed = [set(op_for(case).decisive_attributes(case)) for case in cases]
    for pair in combinations(("block", "upper", "least", "qmax"), 2):
        assert any(names >= set(pair) for names in changed), pair


def test_a_long_row_starts_with_a_whole_tile_of_masks():
    long = [p for p in plans("softmax", 0) if p.case.dtype.name == "float32"]
    rows = (p.fills["x"].array() for p in long if p.case.shape[-1] > 16_384)
    assert any((x[..., :4096] == -math.inf).all(-1).any() for x in rows)


def test_the_golden_files_of_the_standard_suite_hold_under_a_gigabyte():
    """An element of an output is stored with a float64 answer and a float32 bound."""
    size = 0
    # Cases that differ only in their layouts share their tensors.
    for case in {
        (p.case.op, p.tensors_key): p.case for op in all_ops() for p in plans(op, 0)
    }.values():
        op = op_for(case)
        size += sum(math.prod(s.shape) * s.dtype.itemsize for s in op.input_slots(case).values())
        size += sum(math.prod(slot.shape) * 12 for slot in op.output_slots(case).values())
    structure = 4000 * sum(len(plans(op, 0)) for op in all_ops())  # measured: 3,930 bytes a case
    assert size + structure < 1e9


def test_a_defined_op_without_a_shape_gets_the_cases_of_a_built_in_one(load):
    own = Counter(name_of(plan.case).removeprefix("my_gate_") for plan in load(GATE))
    of_attributes = {"heads", "variants", "tiny_epsilon"}  # which this op does not have
    assert own.keys() >= {*map(name_of, standard("gated_rms_norm"))} - of_attributes
    assert own.total() > 300


@pytest.mark.parametrize(("kernel", "status"), [("sound", 0), ("overflows", 1), ("one_tile", 1)])
def test_the_standard_suite_has_cases_for_the_ops_that_the_targets_define(folder, kernel, status):
    folder.write("specs/s.yaml", GATE + "shape: [2, 8]")
    folder.write("k.py", GATE_KERNELS)
    folder.run("generate", status=0)
    flags = ("--impl", f"k.py:{kernel}", "--dtype=float32", "--max-elements=9000")
    assert folder.verify(*flags, status=0)["summary"]["pass"] == 1
    folder.verify("golden", "--suite=standard", *flags, status=status)


def test_a_spec_settles_what_it_names(load):
    spec = "op: layer_norm\ncases: standard\ndtype: float16\nattrs: {epsilon: 0.25, axes: W}"
    cases = [plan.case for plan in load(spec + "\ninputs: {gamma: random, beta: null}")]
    found = {(c.dtype.name, c.attrs["epsilon"], c.attrs["axes"], c.inputs) for c in cases}
    assert found == {("float16", 0.25, "W", ("x", "gamma"))}
    assert len({case.shape for case in cases}) > 50


@pytest.mark.parametrize("layout", ["NC", "NCW", "NHWC", "NC4HW4", "NDHWC"])
def test_a_spec_settles_the_layout_of_images(load, layout):
    found = load(f"op: batch_norm\ncases: standard\ndtype: float16\nlayout: {layout}")
    assert {plan.case.layout.name for plan in found} == {layout}
    assert len({plan.case.id for plan in found}) == len(found) > 50


@pytest.mark.parametrize(
    ("line", "message"),
    [("matrix: {C: [1, 2]}", "Remove the matrix"), ("in_place: true", "chooses this for each")],
)
def test_what_the_rule_varies_is_refused_beside_it(load, line, message):
    with pytest.raises(NormcheckError, match=message):
        load(f"op: rms_norm\ncases: standard\n{line}")
