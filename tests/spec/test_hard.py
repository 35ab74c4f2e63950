"""`data: hard` exposes faults at any shape, and gives every sound kernel a conclusive pass."""

import gc
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import normcheck
from normcheck import NormcheckError
from normcheck._core.boxes import split
from normcheck._ops import all_ops
from normcheck._spec.loader import plan_case

REQUIRED = {"groups": 2, "size": 3, "block_shape": [2], "axes": "W"}

KERNELS = """
import numpy as np

def _layer_norm(kept=lambda i, n: 1, square=np.square, fixed=None, gain=np.array, one_pass=False):
    def layer_norm(x, gamma, beta, epsilon):
        wide, n = x.astype(np.float32), x.shape[-1]
        mean = wide.mean(-1, keepdims=True)
        squares = square(wide - mean).astype(np.float32) * kept(np.arange(n), n)
        variance = squares.sum(-1, keepdims=True) / np.float32(n)
        if one_pass:
            variance = np.maximum(np.square(wide).mean(-1, keepdims=True) - mean * mean, 0)
        y = (wide - mean) / np.sqrt(variance + np.float32(fixed or epsilon))
        return (y * gain(gamma.astype(np.float32)) + beta.astype(np.float32)).astype(x.dtype)
    return {"layer_norm": layer_norm}

sound = _layer_norm()
without_last = _layer_norm(kept=lambda i, n: i < n - 1)
without_first = _layer_norm(kept=lambda i, n: i > 0)
without_tile_ends = _layer_norm(kept=lambda i, n: (i % 512 != 511) | (i == n - 1))
without_a_middle_part = _layer_norm(kept=lambda i, n: (i < n // 4) | (i >= n * 3 // 8))
squares_in_half = _layer_norm(square=lambda d: np.square(d.astype(np.float16)))
fixed_epsilon = _layer_norm(fixed=1e-6)
gamma_without_sign = _layer_norm(gain=np.abs)
zero_gamma_is_one = _layer_norm(gain=lambda g: np.where(g == 0, 1, g))
one_pass = _layer_norm(one_pass=True)
"""
FAULTS = [line.split()[0] for line in KERNELS.splitlines() if "= _layer_norm(" in line][1:-1]


def verify(folder, spec, kernel):
    kernels = folder.write("hard_kernels.py", KERNELS)
    with np.errstate(all="ignore"):
        return normcheck.verify(
            folder.write("s.yaml", spec), impl=f"{kernels}:{kernel}", in_process=True
        )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [[1, 4096], [6, 5120], [9, 16384]], ids=str)
def test_three_lines_expose_each_fault(folder, dtype, shape):
    spec = f"op: layer_norm\nshape: {shape}\ndtype: {dtype}\ndata: hard"
    assert {result.status for result in verify(folder, spec, "sound").cases} == {"pass"}
    assert [fault for fault in FAULTS if verify(folder, spec, fault).exit_status != 1] == []


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_one_pass_variance_shows_at_real_widths(folder, dtype):
    spec = f"op: layer_norm\ndtype: {dtype}\ndata: hard\nmatrix: {{shape: [18x768, 18x2048]}}"
    assert {result.status for result in verify(folder, spec, "one_pass").cases} == {"fail"}


@pytest.mark.parametrize("op", all_ops())
def test_no_tensor_waits_for_the_collector_of_cycles(folder, op):
    """The command line runs it so rarely that thousands of cases would pile up."""
    matrix = {"dtype": ["float32", "bfloat16"], "shape": [[64, 4, 128]]}
    spec = {"op": op, "data": "hard", "attrs": required(op), "matrix": matrix}
    gc.disable()
    tracemalloc.start()
    try:
        normcheck.verify(folder.write("s.yaml", str(spec)), impl="numpy", in_process=True)
        before = bytes_in_arrays()
        gc.collect()
        assert bytes_in_arrays() == before
    finally:
        tracemalloc.stop()
        gc.enable()


def bytes_in_arrays():
    of_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([of_numpy]).traces)


def required(op):
    return {a.name: REQUIRED[a.name] for a in all_ops()[op].attributes if a.name in REQUIRED}


@pytest.mark.parametrize("op", all_ops())
def test_the_built_in_kernels_pass_conclusively(folder, op):
    dtypes = ["float64", "float32", "float16", "bfloat16"]
    dtypes += ["int8", "uint8"] if all_ops()[op].quantizable else []
    matrix = {"dtype": dtypes, "shape": [[2, 2, 2], [2, 2, 778], [6, 10, 34]]}
    spec = {"op": op, "data": "hard", "attrs": required(op), "matrix": matrix}
    report = normcheck.verify(folder.write("s.yaml", str(spec)), impl="numpy", in_process=True)
    assert [(r.case.id, r.status) for r in report.cases if r.status != "pass"] == []


@pytest.mark.parametrize(
    ("shape", "labels"),
    [
        ([9, 64], [""]),
        ([6, 64], ["[data=negative]", "[data=offset]"]),
        ([2, 64], ["[data=negative]", "[data=ramp]", "[data=seams]", "[data=huge]"]),
    ],
)
def test_too_few_groups_make_several_cases(folder, shape, labels):
    cases = folder.cases(f"op: rms_norm\nshape: {shape}\ndata: hard")
    assert [data.case.id for data in cases] == [f"spec/rms_norm{label}" for label in labels]
    rows = np.concatenate([data.inputs["x"] for data in cases]).astype(float)
    rms = np.sqrt(np.square(rows).mean(1))
    assert (rows < 0).all(1).any() and (rms > 1e9).any() and (abs(rms - 0.0045) < 0.0025).any()
    assert ((rows[:, :20] == 0).all(1) & (rows[:, -1] > 0)).any()


def inputs_of(op, shape=(90, 256), **keys):
    return plan_case({"op": op, "shape": shape, "data": "mixed", **keys}).data().inputs


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "softmax_backward"])
def test_masks_lie_at_the_start_the_middle_and_the_end_but_never_over_a_whole_row(op):
    masked = inputs_of(op, (300, 256))["x"] == -np.inf
    first, last, some = masked[:, 0], masked[:, -1], masked.any(1)
    assert (first & ~last).any() and (last & ~first).any() and (some & ~first & ~last).any()
    assert masked.reshape(-1, 32).all(1).any() and not masked.all(1).any()


@pytest.mark.parametrize("seed", range(5))
def test_nine_rows_always_have_one_that_starts_with_a_mask(seed):
    assert (inputs_of("softmax", (9, 64), seed=seed)["x"][:, 0] == -np.inf).any()


@pytest.mark.parametrize("factor", [1, 8, 0.125])
def test_dangers_are_reached_through_the_steps_before_them(factor):
    """float32's exp overflows beyond 88.7, and underflows to zero below -104."""
    define = {"inputs": {"x": "all", "z": "all"}, "outputs": {"y": f"x * silu({factor} * z)"}}
    argument = factor * inputs_of("gate", (9, 256), define=define)["z"]
    for low, high in ((10, 25), (45, 88), (88.8, 125), (-125, -104), (-25, -10)):
        assert ((low < argument) & (argument < high)).any(), (low, high)
    assert np.mean(abs(argument) < 10 * factor) > 0.5  # most of it stays ordinary


def test_dangers_follow_the_sizes_of_each_case_whichever_came_first():
    define = {"inputs": {"x": "all", "z": "all"}, "outputs": {"y": "x * silu(z / C)"}}
    for width in (32, 1024, 32):
        argument = inputs_of("gate", (9, width), define=define)["z"] / width
        assert 700 > abs(argument).max() > 104


@pytest.mark.parametrize("parts", ["x, log(z), exp(w / 100)", "exp(w / 100), log(z), x"])
def test_each_part_of_a_join_gets_its_own_data(parts):
    define = {"inputs": dict.fromkeys("xzw", "all"), "outputs": {"y": f"cat([{parts}])"}}
    inputs = inputs_of("joined", (9, 256), define=define)
    assert inputs["z"].min() > 0 and inputs["w"].min() < -10_400


def _length(v):
    return np.sqrt(np.square(v).sum(-1, keepdims=True))


def _relative(v, epsilon):
    return v / (v.mean(0) + epsilon)


# In each, everyday data drown the epsilon, or g and b drown what it changes.
FLOORS = {
    "x * g * (sqrt(sum(x * x)) / (mean(sqrt(sum(x * x)), N) + 1e-6)) + b + x": (
        lambda x, g, b, e: x * g * _relative(_length(x), e) + b + x
    ),
    "x / maximum(sqrt(sum(x * x)), 1e-6) * g + b": (
        lambda x, g, b, e: x / np.maximum(_length(x), e) * g + b
    ),
    "g / (sqrt(sum(g * g)) + 1e-6) * x + b": lambda x, g, b, e: g / (_length(g) + e) * x + b,
    "x * rms(g, 1e-6) + b": lambda x, g, b, e: x * g / np.sqrt(np.square(g).mean() + e) + b,
}


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [
        *((dtype, {"cases": "standard"}) for dtype in ("float32", "float16", "bfloat16")),
        *((dtype, {"data": "hard"}) for dtype in ("float32", "bfloat16")),
    ],
    ids=str,
)
@pytest.mark.parametrize("formula", FLOORS)
def test_tiny_data_show_an_epsilon_outside_a_norm_of_data(folder, formula, cases, dtype):
    define = {"inputs": {"x": "all", "g": "axes", "b": "axes"}, "outputs": {"y": formula}}
    keys = {"op": "floored", "define": define, "shape": [9, 2], "dtype": dtype}
    spec = folder.write("s.yaml", json.dumps(keys | cases))

    def statuses(epsilon):
        def floored(x, g, b):
            wide = (each.astype(np.float32) for each in (x, g, b))
            return FLOORS[formula](*wide, np.float32(epsilon)).astype(x.dtype)

        report = normcheck.verify(spec, impl={"floored": floored}, k="tiny")
        return {result.status for result in report.cases}

    assert statuses(1e-6) <= ({"pass", "inconclusive"} if dtype == "float16" else {"pass"})
    assert "fail" in statuses(1e-5)


def test_a_case_keeps_its_id_beside_one_of_tiny_data(folder):
    define = "{inputs: {x: all}, outputs: {y: x / (sum(abs(x)) + 1e-6)}}"
    cases = folder.cases(f"op: l1\ndefine: {define}\nshape: [9, 8]\ndata: hard")
    assert [data.case.id for data in cases] == ["spec/l1", "spec/l1[data=tiny]"]


def test_an_infinity_is_only_given_where_it_acts_as_a_mask():
    for op in ("gated_rms_norm", "add_layer_norm", "layer_norm_backward"):
        assert all(np.isfinite(values).all() for values in inputs_of(op).values())


def test_every_input_has_zeros_and_tiny_values():
    for name, values in inputs_of("add_layer_norm", (90, 512)).items():
        assert (values == 0).any() and ((values != 0) & (abs(values) < 2e-4)).any(), name


def test_a_given_input_stays_and_random_counts_as_left_out(folder):
    spec = "op: rms_norm\nshape: [2, 64]\ninputs: {x: {normal: [0, 1]}, gamma: random}\n"
    [plain], [hard] = folder.cases(spec), folder.cases(spec + "data: hard")
    assert hard.case.id == plain.case.id and np.array_equal(hard.inputs["x"], plain.inputs["x"])
    assert set(np.sign(hard.inputs["gamma"])) == {-1, 0, 1}


@given(
    st.sampled_from(["group_norm", "batch_norm", "layer_norm_backward", "batch_norm_backward"]),
    st.tuples(st.integers(1, 5), st.sampled_from([2, 6, 16]), st.integers(1, 40)),
    st.integers(1, 50),
)
def test_any_box_is_that_part_of_the_whole(op, shape, limit):
    attrs = {a.name: REQUIRED[a.name] for a in all_ops()[op].attributes if a.name in REQUIRED}
    data = "sparse" if op == "batch_norm_backward" else "mixed"
    for fill in plan_case({"op": op, "shape": shape, "attrs": attrs, "data": data}).fills.values():
        whole = fill.array()
        assert all(np.array_equal(fill[box], whole[box]) for box in split(fill.shape, limit=limit))


DROPPING = """
import numpy as np

def rms_norm_backward(x, dy, gamma, epsilon, options):
    rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(epsilon))
    xhat, g = x * rstd, dy * gamma
    addends = np.delete(dy * xhat, [int(row) for row in options["rows"].split()], 0)
    return {"dx": rstd * (g - xhat * (g * xhat).mean(-1, keepdims=True)), "dgamma": addends.sum(0)}
"""


@pytest.mark.parametrize("row", ["", "70001", "131071"])
def test_one_row_of_131072_is_missed_in_dgamma(folder, row):
    spec = folder.write("s.yaml", "op: rms_norm_backward\nshape: [131072, 8]\ndata: hard")
    kernel = folder.write("dropping.py", DROPPING)
    report = normcheck.verify(
        spec, impl=kernel, impl_options={"rows": row}, k="sparse" if row else ()
    )
    assert report.summary["fail"] == len(row.split()) and not report.summary["inconclusive"]


def test_golden_files_and_other_processes_see_the_same_data(folder):
    folder.write("specs/s.yaml", "op: add_layer_norm\nshape: [4, 300]\ndata: hard")
    folder.run("generate", status=0)
    folder.run("generate", "--check", status=0)
    direct = normcheck.verify(folder.path / "specs", impl="numpy")
    stored = folder.verify("--impl", "numpy", "-j", "2", status=0)["cases"]
    assert [r.max_ratio for r in direct.cases] == [case["max_ratio"] for case in stored]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data: hrad", "s.yaml:3: data: unknown value 'hrad'. Did you mean 'hard'"),
        ("data: tiny", "s.yaml:3: data: tiny data are for an op of your own"),
        ("data: sparse", "s.yaml:3: data: sparse data are for a backward op with gamma"),
    ],
)
def test_a_slip_is_refused(load, line, message):
    with pytest.raises(NormcheckError, match=message):
        load(f"op: rms_norm\nshape: [2, 8]\n{line}")


def test_a_long_row_of_codes_under_a_softmax_has_one_far_above_the_rest(folder):
    """Only then does any output of such a row reach a few codes, whatever the input's scale."""
    [data] = folder.cases("""
        op: softmax
        shape: [1, 2048]
        dtype: int8
        quantization: {x: {scale: 0.02, zero_point: 9}, y: {scale: 0.00390625, zero_point: -128}}
        data: spike
    """)
    codes = np.sort(np.asarray(data.inputs["x"], int).ravel())
    assert codes[-1] - codes[-2] > 200
