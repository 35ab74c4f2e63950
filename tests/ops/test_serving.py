"""Dynamic quantization, mixed types, and the variants of gamma and beta."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import normcheck
from tests.conftest import golden

# As vLLM has it: a cast before gamma, a floor under the scale, and a product with its reciprocal.
QUANTIZING = """
    import ml_dtypes
    import numpy as np

    def rms_norm_quant(x, gamma, epsilon, output_dtype, block, upper):
        wide = x.astype(np.float32)
        v = (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + epsilon)).astype(x.dtype)
        v = (v if gamma is None else v * gamma).astype(np.float32)
        low, qmax = (-128, 127) if output_dtype == "int8" else (-448, 448)
        v = v.reshape(*v.shape[:-1], -1, block or v.shape[-1])
        largest = np.abs(v).max(-1, keepdims=True)
        largest = np.minimum(largest, upper or np.inf, dtype=np.float32)
        scale = np.maximum(largest / qmax, 1e-30)
        codes = (v * (1 / scale)).clip(low, qmax).reshape(x.shape)
        codes = np.rint(codes) if output_dtype == "int8" else codes
        return {"y": codes.astype(output_dtype), "scale": scale}

    rms_norm_quant.supports = {"output_dtype": ["int8", "float8_e4m3fn"]}
"""
QUANTIZED = ("--suite=standard", "--op=rms_norm_quant", "--max-elements=6000", "--impl=k.py")
STREAM = """
    import numpy as np

    def add_rms_norm(x, residual, gamma, epsilon, dtypes):
        total = x.astype(np.float32) + residual
        y = total / np.sqrt((total * total).mean(-1, keepdims=True) + epsilon) * gamma
        return {"y": y.astype(x.dtype), "residual_out": total.astype(dtypes["residual_out"])}
"""
MIXED = """
    op: add_rms_norm
    shape: [5, 8]
    dtypes: {residual: float32, residual_out: float32}
    matrix: {dtype: [float16, bfloat16], C: [67, 1024]}
"""


def test_a_serving_kernel_passes(folder):
    folder.write("k.py", QUANTIZING)
    assert folder.verify(*QUANTIZED, status=0)["summary"]["pass"] > 100


def test_a_partial_last_block_waits_for_a_promise(folder):
    folder.write("k.py", QUANTIZING + '    rms_norm_quant.promises = ["partial_block"]')
    cases = folder.verify(*QUANTIZED, "-k", "partial_block", status=1)["cases"]
    assert "cannot reshape" in next(case["reason"] for case in cases if case["status"] == "error")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("np.abs(v).max", "v.max", "without abs"),
        ("(-128, 127)", "(-128, 128)", "qmax is taken to be 128"),
        ('"scale": scale', '"scale": 1 / scale', "reciprocal of the scale"),
        ("upper or np.inf", "np.inf", "upper is ignored"),
        ("np.rint(codes)", "np.trunc(codes)", "rounded towards zero"),
        ("np.abs(v).max(-1,", "0 * v[..., :1] + np.abs(v).max((-2, -1),", "one scale serves all"),
    ],
)
def test_a_faulty_one_fails_by_name(folder, right, wrong, message):
    source = QUANTIZING.replace(right, wrong).replace(
        "clip(low, qmax)", "clip(low, min(qmax, 448 if low < -128 else 127))"
    )
    folder.write("k.py", source)
    report = folder.verify(*QUANTIZED, "--dtype=float32", status=1)
    assert message in report["findings"][0]["message"]


def test_scales_and_values_worked_out_on_paper(folder):
    [data] = folder.cases("""
        op: rms_norm_quant
        shape: [1, 6]
        attrs: {epsilon: 0, block: 2, qmax: 100, upper: 5, least: 0.01}
        inputs: {x: {constant: 3}, gamma: {values: [1, -2, 8, 1, 0.1, 0.2]}}
    """)
    expected, allowed = golden(data)
    np.testing.assert_allclose(expected["scale"], [[0.02, 0.05, 0.01]])
    np.testing.assert_allclose(expected["y"], [[1, -2, 5, 1, 0.1, 0.2]], rtol=1e-7)
    np.testing.assert_allclose(allowed["y"][0, [0, 3, 4]], [0.01, 0.025, 0.005], rtol=0.01)


def test_a_partial_last_block_has_a_scale_of_its_own(folder):
    folder.write(
        "s.yaml",
        """
        op: rms_norm_quant
        shape: [1, 5]
        attrs: {epsilon: 0, block: 2, qmax: 100}
        inputs: {x: {constant: 3}, gamma: {values: [1, -2, 8, 1, 0.5]}}
        """,
    )
    [data] = folder.cases((folder.path / "s.yaml").read_text())
    np.testing.assert_allclose(golden(data)[0]["scale"], [[0.02, 0.08, 0.005]])
    folder.run("verify", "s.yaml", "--impl=numpy", status=0)


def test_codes_cannot_pass_without_their_scales():
    x = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
    with pytest.raises(AssertionError, match="output scale is missing"):
        normcheck.assert_correct("rms_norm_quant", np.zeros((2, 4), np.int8), x=x)


def test_a_row_of_many_boxes_and_its_files(folder):
    spec = "{op: add_rms_norm_quant, shape: [1, 288000], data: ramp, matrix: {block: [0, 96]}}"
    folder.write("long.yaml", spec)
    folder.run("generate", "long.yaml", "--out", "golden", status=0)
    report = folder.verify("golden", "--impl=numpy", "--results=run.h5", status=0)
    assert report["summary"]["pass"] == 2
    folder.run("diff", "run.h5", "golden/long.h5", status=0)


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (("", ""), "pass"),
        (
            ("x.astype(np.float32) + residual", "(x + residual).astype(x.dtype).astype('f4')"),
            "fail",
        ),
        (("dtypes):", "**others):"), "unsupported"),
    ],
)
def test_a_float32_residual_stream(folder, change, outcome):
    folder.write("k.py", STREAM.replace(*change))
    folder.write("s.yaml", MIXED)
    report = folder.verify("s.yaml", "--impl=k.py")
    assert [case["status"] for case in report["cases"]] == [outcome] * 4


@pytest.mark.parametrize(
    ("keys", "y"),
    [
        ("op: layer_norm, attrs: {epsilon: 0, gamma_offset: 1}", [[-2, 3], [-2, 3]]),
        (
            "op: rms_norm, attrs: {epsilon: 0}, inputs: {<<: *in, beta: {constant: 7}}",
            [[6, 9], [6, 9]],
        ),
        (
            "op: rms_norm, attrs: {epsilon: 0, param_axes: NC}, "
            "inputs: {<<: *in, gamma: {values: [1, 2, 3, 4]}}",
            [[-1, 2], [-3, 4]],
        ),
    ],
)
def test_the_variants_worked_out_on_paper(folder, keys, y):
    inputs = "&in {x: {values: [-3, 3, -5, 5]}, gamma: {values: [1, 2]}, beta: null}"
    [data] = folder.cases(
        f"{{op: rms_norm, shape: [2, 2], inputs: {inputs}, cases: [{{name: a, {keys}}}]}}"
    )
    np.testing.assert_allclose(golden(data)[0]["y"], y)


def test_a_top_level_key_of_another_op_does_not_switch_a_variant_on(folder):
    layer, rms = folder.cases("""
        shape: [2, 4]
        attrs: {gamma_offset: 1}
        inputs: {beta: {constant: 1}}
        cases: [{name: layer, op: layer_norm}, {name: rms, op: rms_norm}]
    """)
    assert "gamma_offset" not in layer.case.attrs and rms.case.inputs == ("x", "gamma")


@pytest.mark.parametrize("extra", ["**others", "bias=0", "beta=0", "strides=0"])
def test_a_function_gets_no_late_keyword_that_the_case_does_not_use(project, extra):
    check = (
        "not {'beta', 'strides', 'param_axes'} & set(others)"
        if "*" in extra
        else extra[:-2] + " == 0"
    )
    source = f"""
        import kernels

        def rms_norm(x, gamma, epsilon, {extra}):
            assert {check}
            return kernels.rms_norm(x, gamma, epsilon)
    """
    project.write("k.py", source)
    assert project.verify("specs", "--impl=k.py", status=0)["summary"]["pass"] == 6


def test_one_gamma_for_all_heads_is_named(folder):
    source = """
        import numpy as np

        def rms_norm(x, gamma, epsilon, param_axes):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gamma[0]
    """
    folder.write("k.py", source)
    report = folder.verify("--suite=serving", "-k", "rms_norm/heads", "--dtype=f32", "--impl=k.py")
    assert "the first head's gamma" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("codes", "scale", "is_sound"),
    [
        (0, 0, True),
        (0, 1, True),
        (0, 1e-10, True),
        (np.nan, 0, False),
        (0, np.nan, False),
        (0, np.inf, False),
        (2, 1, False),
    ],
)
def test_a_row_of_zeros_may_have_any_finite_scale_but_must_stand_for_zero(codes, scale, is_sound):
    x = np.float32([[1, -1], [-2, 2], [0, 0]])
    y = np.array([[448, -448], [-448, 448], [codes, codes]]).astype(ml_dtypes.float8_e4m3fn)
    outputs = {"y": y, "scale": np.float32([1 / 448, 1 / 448, scale])}
    with nullcontext() if is_sound else pytest.raises(AssertionError, match="N=2"):
        normcheck.assert_correct(
            "rms_norm_quant", outputs, x=x, epsilon=1e-12, output_dtype="float8_e4m3fn"
        )
