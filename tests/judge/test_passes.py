"""A sum that is cut into boxes gives what it gives whole."""

import math
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import normcheck
from normcheck._bounds.error_model import LADDER, ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Estimate, Term
from normcheck._core.errors import NormcheckError
from normcheck._core.machine import using_threads
from normcheck._jobs.explain import explain
from normcheck._judge import passes, reference
from normcheck._ops import all_ops
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.op import Op
from normcheck._spec.loader import plan_case

SUMMING = [name for name in all_ops() if name not in ("batch_norm", "lrn") and "_to_" not in name]
MODELS = (*LADDER, ErrorModel(one_rounding=True, depth=3))


@contextmanager
def boxes_of(elements):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "BOX_ELEMENTS", elements)
        patch.setattr(passes, "_WHOLE_BOXES", 1)
        patch.setattr(passes, "_RUNS_IN_A_BOX", 2)
        yield


def load(op, shape, **keys):
    return plan_case({"op": op, "shape": shape, **keys}).data()


def assembled(data, pieces):
    """Expected values, allowed errors and limits, each of which must come exactly once."""
    slots = all_ops()[data.case.op].output_slots(data.case)
    found = {name: np.zeros((5, *slot.shape)) for name, slot in slots.items()}
    for piece in pieces:
        parts = piece.expected, piece.allowed, *(piece.limits or [piece.expected] * 2)[:2]
        found[piece.output][:, *piece.box] += np.stack([*parts, np.ones(piece.expected.shape)])
    assert all((parts[-1] == 1).all() for parts in found.values())
    return found


@st.composite
def cases(draw, name):
    op = all_ops()[name]
    shape = draw(st.lists(st.integers(2, 5), min_size=max(op.min_rank, 2), max_size=4))
    keys = {"attrs": {}, "data": draw(st.sampled_from(["mixed", "ramp", "sparse"]))}
    dtypes = ["float32", "float64", "bfloat16", "float16", *["int8"] * op.quantizable]
    keys["dtype"] = draw(st.sampled_from(dtypes))
    if "groups" in op.keywords:
        keys["attrs"]["groups"] = draw(st.integers(1, 2))
        shape[1] *= keys["attrs"]["groups"]
    if "axes" in op.keywords:
        axes = st.sets(st.integers(0, len(shape) - 1), min_size=1)
        keys["attrs"]["axes"] = sorted(draw(axes))
    try:
        data = load(name, shape, **keys)
    except NormcheckError:
        assume(keys.pop("data") == "sparse")
        data = load(name, shape, **keys)
    if keys["dtype"] != "int8" and (odd := draw(st.sampled_from([0, 0, math.nan, math.inf]))):
        x = data.inputs["x"]
        x.flat[draw(st.integers(0, x.size - 1))] = odd
    return data


@pytest.mark.parametrize("op", SUMMING)
@settings(max_examples=15, phases=[Phase.generate])
@given(st.data())
def test_tiny_boxes_give_what_one_box_gives(op, draws):
    data, model = draws.draw(cases(op)), draws.draw(st.sampled_from(MODELS))
    pieces = partial(reference.pieces, with_limits=draws.draw(st.booleans()))
    whole, offered = (
        assembled(data, pieces(data, model)),
        reference.offered_inputs(data.case, data.inputs),
    )
    with boxes_of(math.prod(data.case.shape) // draws.draw(st.integers(2, 12)) or 1):
        cut = assembled(data, pieces(data, model))
        for name, values in reference.offered_inputs(data.case, data.inputs).items():
            np.testing.assert_allclose(values, offered[name], rtol=1e-12, atol=1e-15)
    # The allowed error is kept in float32. In a float64 case it is itself a few roundings.
    slack = 0.1 if data.case.dtype.name == "float64" else 1e-6
    for name, (expected, allowed, low, high, _) in whole.items():
        np.testing.assert_allclose(cut[name][1], allowed, rtol=slack, atol=1e-40)
        # What float64 loses in a sum is 2^-29 of what float32 may lose.
        assert agree(cut[name][0], expected, allowed * (0.5 if slack > 1e-6 else 1e-8))
        for ours, theirs in (cut[name][2], low), (cut[name][3], high):
            assert agree(ours, theirs, allowed * 5 * slack)


def agree(ours, theirs, room):
    with np.errstate(invalid="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return (same | (abs(ours - theirs) <= room) | np.isnan(room)).all()


def test_a_nan_changes_the_bound_of_no_other_row():
    data, bounds = load("add_rms_norm_quant", [3, 5]), []
    data.inputs["x"][1] = data.inputs["residual"][1] = 0  # for which any finite scale is right
    for value in (1, math.nan):
        data.inputs["x"][0, 4] = value
        bounds.append({piece.output: piece.allowed[1:] for piece in reference.derive(data)})
    np.testing.assert_equal(*bounds)


def visits_of_each_box(data, elements, monkeypatch):
    visited, read = [], reference.real_values
    monkeypatch.setattr(
        reference, "real_values", lambda *args: visited.append(str(args[2])) or read(*args)
    )
    with boxes_of(elements):
        assembled(data, reference.pieces(data))
    return sorted(map(visited.count, set(visited)))


@pytest.mark.parametrize(
    ("op", "shape", "visits"),
    [
        ("layer_norm_backward", [8, 8], [1, 1, 1, 2]),
        ("rms_norm", [1, 64], [2] * 4),
        ("add_layer_norm", [1, 64], [3] * 4),
        ("batch_norm_train", [4, 1, 16], [3] * 4),
        ("batch_norm_backward", [4, 1, 16], [4] * 4),
    ],
)
def test_a_pass_takes_every_sum_that_waits_for_no_other(op, shape, visits, monkeypatch):
    # In a half type, a forward pass takes one more where it follows the roundings of the squares.
    dtype = "bfloat16" if all_ops()[op].forward else "float32"
    assert visits_of_each_box(load(op, shape, dtype=dtype), 16, monkeypatch) == visits


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("layer_norm_backward", "[{}, 1024]"),
        ("layer_norm", "[1, {}000]"),
    ],
)
def test_generate_takes_no_more_memory_for_a_longer_sum(folder, op, shape):
    def peak(size):
        spec = folder.write("s.yaml", f"op: {op}\nshape: {shape.format(size)}\ndata: mixed")
        tracemalloc.start()
        try:
            normcheck.generate(spec, out=folder.path, jobs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    reference.keep_freed_memory()
    short = peak(1100)
    assert peak(2200) < 1.1 * short


def test_threads_change_no_bit():
    data = load("group_norm_backward", [3, 4, 50], attrs={"groups": 2}, dtype="float64")
    with boxes_of(32):
        alone = assembled(data, reference.pieces(data))
        with using_threads(3):
            together = assembled(data, reference.pieces(data))
    assert all(np.array_equal(alone[name], together[name]) for name in alone)


@pytest.mark.parametrize(("output", "index"), [("dx", {"N": 4, "C": 17}), ("dgamma", {"C": 19})])
def test_explain_gives_the_same_terms(output, index):
    data = load("layer_norm_backward", [6, 20], dtype="float16")
    whole = explain(data, ErrorModel(), output, index)
    with boxes_of(16):
        cut = explain(data, ErrorModel(), output, index)
    assert cut.expected == pytest.approx(whole.expected, rel=1e-12)
    assert cut.terms == pytest.approx(whole.terms, rel=1e-4)


class Softmax(Op):
    name, formula, inputs, attributes = "own_softmax", "y = softmax(x)", (X,), (AXES,)

    def reductions(self, case):
        return [Reduction(case, case.attrs["axes"])]

    def evaluate(self, case, tensors, arithmetic):
        [row] = self.reductions(case)
        powers = np.exp(tensors["x"] - row.max(tensors["x"]))
        y = powers / row.sum(powers)
        return {"y": Estimate(y, (Term("sum", arithmetic.growth(row.count), y),), y)}


def test_an_op_that_knows_nothing_of_boxes_is_cut_too(monkeypatch):
    monkeypatch.setitem(all_ops(), Softmax.name, Softmax())
    data = load(Softmax.name, [1, 64])
    powers = np.exp(data.inputs["x"].astype(float))
    with boxes_of(16):
        found = assembled(data, reference.pieces(data))
    np.testing.assert_allclose(found["y"][0], powers / powers.sum(), rtol=1e-14)
    assert visits_of_each_box(data, 16, monkeypatch) == [3] * 4


def test_an_op_whose_boxes_take_different_sums_is_refused(monkeypatch):
    class Moody(Softmax):
        def evaluate(self, case, tensors, arithmetic):
            x = tensors["x"]
            return {"y": Estimate(x - self.reductions(case)[0].sum(x) if x.all() else x)}

    monkeypatch.setitem(all_ops(), Moody.name, Moody())
    data = load(Moody.name, [1, 64])
    data = replace(data, inputs={"x": np.arange(64, dtype=np.float32)[None]})
    with boxes_of(16), pytest.raises(AssertionError, match="other sums in one box"):
        list(reference.pieces(data))
