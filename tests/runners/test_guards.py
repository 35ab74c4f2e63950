"""Each guard trips on its fault, and on nothing else. Python kernels; C has its own tests."""

import pytest

ROWS = "{op: l2_norm, shape: [3, 8]}"
HEAD = """
from numpy.lib.stride_tricks import as_strided
def _l2(x): return x / np.sqrt((x * x).sum(-1, keepdims=True))
def _from(array, start): return as_strided(array, (2, 1), (start * array.itemsize, 0))[1]
"""


def run(bench, function, spec=ROWS, **settings):
    (outcome,) = bench.python(HEAD + function, spec, in_process=True, **settings).values()
    return outcome


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("out[...] = _l2(x)", None, None),
        ("out[:, :-1] = _l2(x)[:, :-1]", "unwritten", "elements of y"),
        ("out *= 0; out += _l2(x)", "unwritten", "elements of y"),
        ("out[...] = _l2(x); _from(out, 24)[0] = 0", "out-of-bounds", "past the end of y"),
        ("out[...] = _l2(x); _from(out, 24)[0] = _from(x, 24)[0]", "out-of-bounds", "end of y"),
        ("out[...] = _l2(x); _from(out, -900)[0] = 0", "out-of-bounds", "before the start of y"),
        ("out[...] = _l2(x); _from(x, 24)[0] = 0", "out-of-bounds", "past the end of x"),
        ("x[...] = _l2(x); return x", "input-modified", "input x"),
    ],
)
def test_memory_faults(bench, body, code, message):
    outcome = run(bench, f"def l2_norm(x, out): {body}")
    assert outcome.codes == ([code] if code else [])
    assert not code or message in outcome.messages[0]
    assert outcome.status == ("fail" if code == "unwritten" else "pass")


def test_a_guard_fails_a_case_whose_values_are_right(folder):
    folder.write("spec.yaml", ROWS)
    folder.write("k.py", f"import numpy as np{HEAD}def l2_norm(x): x[...] = _l2(x); return x")
    report = folder.verify("spec.yaml", "--impl", "k.py", status=1)
    assert report["cases"][0]["max_ratio"] < 1
    assert [finding["code"] for finding in report["findings"]] == ["input-modified"]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize(("stop", "codes"), [(None, []), (-1, ["unwritten"])])
def test_unwritten_shows_in_any_dtype_whatever_the_values(bench, dtype, stop, codes):
    lowest = -128 * (dtype == "int8")
    values = list(range(lowest, lowest + 256)) if "int" in dtype else ["nan", "inf", 0, 1] * 64
    spec = f"""
        op: batch_to_space_nd
        shape: [1, 1, 256]
        dtype: {dtype}
        attrs: {{block_shape: [1]}}
        inputs: {{x: {{values: {str(values).replace("'", "")}}}}}
    """
    source = f"def batch_to_space_nd(x, block_shape, out): out[..., :{stop}] = x[..., :{stop}]"
    assert run(bench, source, spec).codes == codes


def test_the_padding_of_an_output_may_stay_unwritten(bench):
    source = "def l2_norm(x, layout, axis_names, out): out[:, 0, :3] = _l2(x[:, 0, :3])"
    spec = "{op: l2_norm, shape: [2, 3], layout: NC44, output_padding: %s}"
    ignored, zero = (run(bench, source, spec % rule) for rule in ("ignore", "zero"))
    assert (ignored.status, ignored.codes, zero.status) == ("pass", [], "fail")


@pytest.mark.parametrize(
    ("squares", "padding", "codes"),
    [
        ("x * x", "zero", []),
        ("x * x", "poison", ["padding"]),
        ("np.fmin(x * x, 1e6)", "poison", ["padding"]),
        ("(x * x)[..., :3]", "poison", []),
        ("(x * x)[..., :3] * (1 + np.float32(1.2e-7) * (next(calls) % 2))", "poison", []),
    ],
)
def test_poisoned_padding(bench, squares, padding, codes):
    source = (
        "calls = iter(range(9))\n"
        f"def l2_norm(x, layout, axis_names): return x / np.sqrt(({squares}).sum(-1)[..., None])"
    )
    spec = f"{{op: l2_norm, shape: [2, 3], layout: NC44, input_padding: {padding}}}"
    outcome = run(bench, source, spec)
    assert (outcome.status, outcome.codes) == ("fail" if codes else "pass", codes)


@pytest.mark.parametrize("in_place", ["false", "true"])
@pytest.mark.parametrize(
    ("body", "status", "codes"),
    [
        ("assert x.strides == out.strides == (44, 4); out[...] = _l2(x)", "pass", []),
        ("return _l2(x)", "pass", []),
        ("out[...] = _l2(as_strided(x, x.shape, (32, 4)))", "fail", ["padding"]),
        ("out[...] = _l2(x); _from(out, 8)[0] = 0", "pass", ["out-of-bounds"]),
        ("_from(out, 8)[0] = 0; out[...] = _l2(x); return out[:]", "pass", ["out-of-bounds"]),
    ],
)
def test_gaps_between_rows(bench, body, status, codes, in_place):
    spec = f"{{op: l2_norm, shape: [3, 8], row_padding: 3, in_place: {in_place}}}"
    outcome = run(bench, f"def l2_norm(x, out, row_padding): {body}", spec)
    assert (outcome.status, outcome.codes) == (status, codes)


def test_in_place_shares_memory(bench):
    source = "def l2_norm(x, out): out[...] = x * x; out[...] = x / np.sqrt(out.sum(1)[:, None])"
    spec = "{op: l2_norm, shape: [3, 8], in_place: %s}"
    apart, shared = (run(bench, source, spec % flag) for flag in ("false", "true"))
    assert (apart.status, shared.status, shared.codes) == ("pass", "fail", ["input-modified"])
    assert "wrong in place" in shared.messages[0]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("out[...] = 2 * _l2(x)", "fail"),
        ("assert np.shares_memory(x, out); out[...] = 2 * _l2(x)", "fail"),
        ("out[...] = _l2(x) * np.shares_memory(x, out)", "pass"),
    ],
    ids=["wrong-either-way", "only-in-place-and-wrong", "only-in-place"],
)
def test_sharing_memory_is_blamed_for_nothing_else(bench, body, status):
    spec = "{op: l2_norm, shape: [3, 8], in_place: true}"
    outcome = run(bench, f"def l2_norm(x, out): {body}", spec)
    assert (outcome.status, outcome.codes) == (status, [])


@pytest.mark.parametrize(("repeat", "codes"), [(1, []), (2, []), (3, ["nondeterministic"])])
def test_repeat_finds_one_changed_bit(bench, repeat, codes):
    source = """
calls = iter(range(9))
def l2_norm(x):
    y = _l2(x)
    y.view(np.uint32)[2, 7] ^= next(calls) == 2
    return y
"""
    outcome = run(bench, source, repeat=repeat)
    assert (outcome.status, outcome.codes) == ("pass", codes)


def test_a_repetition_that_raises_is_an_error(bench):
    source = "calls = iter([1])\ndef l2_norm(x): return _l2(x) * next(calls)"
    outcome = run(bench, source, repeat=2)
    assert outcome.status == "error"
    assert "further run" in outcome.reason
