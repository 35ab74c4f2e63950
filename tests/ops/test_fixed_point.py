"""int16, int32 parameters, scales for each channel, and C kernels that may not read scales."""

import numpy as np
import pytest

from normcheck._core.boxes import BOX_ELEMENTS
from tests.conftest import golden

SCALED = """
    op: rms_norm
    shape: [4, 32]
    dtype: int16
    inputs: {gamma: null}
    cases:
      - {name: one, quantization: {x: {scale: 0.001}, y: {scale: 0.0002}}}
      - {name: two, quantization: {x: {scale: 0.002}, y: {scale: 0.0003}}}
      - {name: channels, quantization: {x: {scale: 0.002}, y: {scale: {C: [0.0003, 0.0005]}}}}
"""
SCALED_WIDTHS = """
op: rms_norm
shape: [2, 8]
dtype: int8
inputs: {gamma: null}
quantization: {x: {scale: 0.05}, y: {scale: 0.02}}
matrix: {C: [7, 8, 9]}
"""
INTEGER_LAYER_NORM = """
    import numpy as np

    def layer_norm(x, gamma, beta, epsilon, quantization, dtypes, param_dtype):
        scale = {name: each["scale"] for name, each in quantization.items()}
        if beta is None or beta.dtype != np.int32 or x.dtype != np.int16:
            raise NotImplementedError
        wide, n = x.astype(np.int64), x.shape[-1]
        total = wide.sum(-1, keepdims=True)
        squares = (wide * wide).sum(-1, keepdims=True, dtype=SUMS).astype(np.int64)
        root = np.sqrt(np.maximum(n * squares - total**2, 0) + epsilon * (n / scale["x"]) ** 2)
        summed = np.rint((n * wide - total) * (scale["gamma"] / scale["beta"] / root) * gamma)
        codes = np.rint((summed + BETA) * (scale["beta"] / scale["y"]))
        return codes.clip(-32768, 32767).astype(np.int16)

    layer_norm.promises = ["int16"]
"""


def test_the_answer_worked_out_on_paper(folder):
    [data] = folder.cases("""
        op: layer_norm
        shape: [1, 2]
        dtype: int16
        attrs: {epsilon: 0}
        dtypes: {beta: int32}
        inputs: {x: {values: [1000, 7]}, gamma: {values: [4, 4]}, beta: {values: [100000, 0]}}
        quantization:
          x: {scale: [1, 2], zero_point: [0, -3]}
          gamma: {scale: [0.5, 0.25]}
          beta: {scale: 0.0001}
          y: {scale: [0.001, 0.01], zero_point: 5}
    """)
    assert data.inputs["beta"].dtype == np.int32
    np.testing.assert_allclose(golden(data)[0]["y"], [[12005, -95]])


def test_scales_stay_with_their_channels_in_a_tensor_of_many_boxes(folder):
    [data] = folder.cases(f"""
        op: batch_norm
        shape: [1, 7, {BOX_ELEMENTS // 2}]
        dtype: int8
        attrs: {{epsilon: 0}}
        inputs: {{x: {{constant: 8}}, mean: {{constant: 0}}, var: {{constant: 1}}}}
        matrix: {{gamma+beta: [null]}}
        quantization: {{x: {{scale: {{C: [1, 2, 3]}}}}, y: {{scale: {{C: [1, 2, 4, 8, 16]}}}}}}
    """)
    assert golden(data)[0]["y"][0, :, -1].tolist() == [8, 8, 6, 1, 1, 24, 4]


@pytest.mark.parametrize(
    ("sums", "beta", "code"),
    [("np.int64", "beta", None), ("np.int32", "beta", "overflow"), ("np.int64", "0", "affine")],
)
def test_an_integer_layer_norm_with_an_int32_beta(folder, sums, beta, code):
    folder.write("k.py", INTEGER_LAYER_NORM.replace("SUMS", sums).replace("BETA", beta))
    report = folder.verify("--suite=standard", "--op=layer_norm", "--dtype=int16", "--impl=k.py")
    assert [finding["code"] for finding in report["findings"][:1]] == [code] * bool(code)
    assert code or report["summary"]["pass"] > 0


@pytest.mark.parametrize(
    ("fault", "statuses"),
    [
        ("SOUND", "pass pass unsupported"),
        ("NEVER_READS", "fail fail unsupported"),
        ("FORGETS_OUTPUT_SCALE", "fail fail unsupported"),
        ("KEEPS_FIRST_SCALE", "pass fail unsupported"),
        ("TAKES_FIRST_CHANNEL", "pass pass fail"),
    ],
)
def test_a_c_kernel_is_judged_with_the_scales_that_it_accepted(folder, repository, fault, statuses):
    folder.write("spec.yaml", SCALED)
    kernel, env = repository / "tests/runners/kernels/codes.c", {"CFLAGS": f"-DFAULT={fault}"}
    report = folder.verify("spec.yaml", "--impl", kernel, env=env)
    assert [case["status"] for case in report["cases"]] == statuses.split()
    if fault == "TAKES_FIRST_CHANNEL":
        assert "one scale of y is used all along C" in report["findings"][0]["message"]


def test_scales_that_only_one_path_ignores_fail_there_in_any_order_and_alone(folder, repository):
    folder.write("spec.yaml", SCALED_WIDTHS)
    kernel = repository / "tests/runners/kernels/codes.c"
    env = {"CFLAGS": "-DFAULT=SKIPS_THEM_ON_ONE_PATH"}
    report = folder.verify("spec.yaml", "--impl", kernel, "--results=r.h5", env=env, status=1)
    assert [case["status"] for case in report["cases"]] == ["fail", "pass", "fail"]
    folder.verify("spec.yaml", "--impl", kernel, "-k", "C=7", env=env, status=1)


def test_a_function_gets_scales_for_each_channel_only_if_it_names_their_axes(folder):
    folder.write("spec.yaml", SCALED)
    folder.write("k.py", "def rms_norm(**keywords): return keywords['x']")
    case = folder.verify("spec.yaml", "-k", "channels", "--impl=k.py", status=2)["cases"][0]
    assert "`scale_axes`" in case["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("dtype: int32", "for parameters only"),
        ("dtype: int8, quantization: {x: {scale: [1, 2]}}", "2 values do not fit 4 channels"),
        ("dtype: int8, quantization: {x: {scale: {H: [1]}}}", "x has no axis H"),
        ("dtype: int8, quantization: {x: {scale: {N: [1]}, zero_point: {C: [1]}}}", "different"),
        ("dtypes: {beta: int32}", "only integer parameters"),
        ("param_dtype: int32, quantization: {beta: {zero_point: 1}}", "no zero point"),
    ],
)
def test_wrong_use(folder, keys, message):
    folder.write("spec.yaml", f"{{op: layer_norm, shape: [3, 4], {keys}}}")
    assert message in folder.run("generate", "spec.yaml", status=2).text
