"""Each fault that normcheck finds in a library, shown again without normcheck.

The right answer is the library's own in float64 or in another layout, or a closed form. A test
here fails when a release mends its fault: then drop the row from docs/guide/faults-found.md.
"""

import numpy as np
import pytest

runtimes = pytest.mark.runtimes


def normal(mean, shape):
    return np.random.default_rng(0).normal(mean, 1, shape).astype(np.float32)


def standardized(rows):
    rows = rows.astype(np.float64)
    return (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)


def error(actual, expected):
    return float(abs(actual - expected).max())


def run_onnx(op, *inputs, **attributes):
    import onnxruntime
    from onnx import TensorProto, helper

    feeds = {f"in{number}": array for number, array in enumerate(inputs)}
    graph = helper.make_graph(
        [helper.make_node(op, list(feeds), ["y"], **attributes)],
        "reproducer",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape) for n, a in feeds.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, inputs[0].shape)],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def test_onnxruntime_group_norm_takes_its_variance_in_one_pass():
    affine = np.ones(8, np.float32), np.zeros(8, np.float32)
    for mean, low, high in [(0, 0, 1e-5), (1000, 0.01, 1)]:
        x = normal(mean, (2, 8, 16, 16))
        y = run_onnx("GroupNormalization", x, *affine, num_groups=2)
        assert low < error(y.reshape(4, -1), standardized(x.reshape(4, -1))) < high
    constant = np.full((2, 8, 16, 16), 1234, np.float32)
    assert np.isnan(run_onnx("GroupNormalization", constant, *affine, num_groups=2)).all()


def test_onnxruntime_lrn_slides_one_sum_along_the_channels():
    def last_channel(first):
        x = np.array([first, 1, 1, 1, 1, 1], np.float32).reshape(1, 6, 1, 1)
        return run_onnx("LRN", x, size=3, alpha=3.0, beta=1.0, bias=1.0).flat[-1]

    assert last_channel(1) == pytest.approx(1 / 3)
    assert last_channel(1e4) != pytest.approx(1 / 3, rel=0.1)  # though far outside its window
    assert np.isnan(last_channel(np.nan))


def spike_then_small_values():
    """A running float32 sum of these squares never moves: 0.36 is under half its spacing."""
    x = np.full((1, 70000), 0.6, np.float32)
    x[0, 0] = 4104
    return x


def test_onnxruntime_keeps_one_running_sum_along_some_long_rows():
    x = spike_then_small_values()
    skip = np.zeros_like(x), np.ones_like(x[0])
    assert run_onnx("LpNormalization", x, p=2)[0, 0] == 1  # 0.99925 is right
    rms = run_onnx("SkipSimplifiedLayerNormalization", x, *skip, domain="com.microsoft")
    assert rms[0, 0] == pytest.approx(x.size**0.5, rel=1e-6)
    fused = run_onnx("SkipLayerNormalization", x, *skip, domain="com.microsoft", epsilon=1e-5)
    assert error(fused, standardized(x)) > 0.01
    assert error(run_onnx("LayerNormalization", x, skip[1]), standardized(x)) < 0.01


def run_litert(op, options, settings, channels, resolver="BUILTIN"):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    x = np.array(channels, np.float32).reshape(1, 1, 1, -1)
    code, kind = getattr(schema.BuiltinOperator, op), getattr(schema.BuiltinOptions, options)
    operator = schema.OperatorT(0, [0], [1], kind, getattr(schema, f"{options}T")(*settings))
    graph = schema.SubGraphT([schema.TensorT(list(x.shape))] * 2, [0], [1], [operator])
    codes = [schema.OperatorCodeT(code, builtinCode=code)]
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, codes, [graph], "", [schema.BufferT()]).Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=OpResolverType[resolver],
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(1).ravel()


def run_litert_lrn(channels, resolver):
    """x / (1 + the sum of squares over a radius of 1)"""
    op, options = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions"
    return run_litert(op, options, (1, 1, 1, 1), channels, resolver)


@runtimes
def test_litert_l2_norm_keeps_one_running_sum():
    assert run_litert("L2_NORMALIZATION", "L2NormOptions", (), spike_then_small_values())[0] == 1


@runtimes
def test_litert_reference_lrn_leaves_out_the_last_channel_of_its_window():
    assert run_litert_lrn([1, 2, 3], "BUILTIN")[1] == pytest.approx(2 / (1 + 1 + 4 + 9))
    assert run_litert_lrn([1, 2, 3], "BUILTIN_REF")[1] == pytest.approx(2 / (1 + 1 + 4))


@runtimes
def test_litert_optimized_lrn_slides_one_sum_along_the_channels():
    assert run_litert_lrn([1, 1, 1, 1, 1, 1], "BUILTIN")[-1] == pytest.approx(1 / 3)
    assert run_litert_lrn([1e4, 1, 1, 1, 1, 1], "BUILTIN")[-1] != pytest.approx(1 / 3, rel=0.1)
    assert np.isnan(run_litert_lrn([np.nan, 1, 1, 1, 1, 1], "BUILTIN")[-1])


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def functional(torch):
    return torch.nn.functional


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def gradient(function, x, dy):
    x = x.detach().requires_grad_()
    function(x).backward(dy)
    return x.grad


@runtimes
def test_torch_group_norm_takes_its_variance_in_one_pass_in_channels_last(torch, functional):
    def norm(x):
        return functional.group_norm(x, 2)

    x, dy = torch.randn(2, 8, 16, 16) + 1000, torch.randn(2, 8, 16, 16)
    y, dx = norm(x.double()), gradient(norm, x.double(), dy.double())
    assert error(norm(x), y) < 1e-3
    assert error(norm(channels_last(x)), y) > 0.05
    assert error(gradient(norm, x, dy), dx) < 1e-3
    assert error(gradient(norm, channels_last(x), channels_last(dy)), dx) > 0.05


@runtimes
def test_torch_instance_norm_backward_misreads_a_channels_last_dy_of_one_image(torch, functional):
    for images, low, high in [(1, 1, 100), (2, -1, 1e-5)]:
        x, dy = torch.randn(2, images, 6, 5, 7)
        dx = gradient(functional.instance_norm, x, dy)
        assert low < error(gradient(functional.instance_norm, x, channels_last(dy)), dx) < high
    x, dy = torch.randn(2, 1, 6, 5, 7)
    misread = dy.permute(0, 2, 3, 1).reshape(dy.shape)
    dx = gradient(functional.instance_norm, x, channels_last(dy))
    assert error(dx, gradient(functional.instance_norm, x, misread)) < 1e-5


@runtimes
def test_torch_instance_norm_keeps_its_statistics_in_half(torch, functional):
    x = (torch.randn(2, 8, 16, 16) + 100).half()
    exact, ones = functional.instance_norm(x.double()), torch.ones(8)
    assert error(functional.instance_norm(x, weight=ones), exact) < 2e-3
    assert error(functional.instance_norm(x, weight=ones.half()), exact) > 0.01


@runtimes
def test_torch_saves_half_statistics_for_the_backward_pass(torch):
    x, dy = (torch.randn(4, 4, 4) + 1000).half(), torch.randn(4, 4, 4).half()
    forwards = [
        lambda x: torch.native_layer_norm(x, (4,), None, None, 1e-5),
        lambda x: torch.native_group_norm(x, None, None, 4, 4, 4, 2, 1e-5),
        lambda x: torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5),
    ]
    for forward in forwards:
        assert [saved.dtype for saved in forward(x)[1:]] == [torch.float16] * 2
        half, single, exact = (
            gradient(lambda x, forward=forward: forward(x)[0], x.to(dtype), dy.to(dtype))
            for dtype in (torch.float16, torch.float32, torch.float64)
        )
        assert error(half, exact) > 10 * error(single.half(), exact)


@runtimes
def test_torch_layer_norm_sums_dbeta_in_half(torch, functional):
    x = torch.randn(65536, 4).bfloat16()
    for dtype in (torch.bfloat16, torch.float32):
        gamma, beta = torch.ones(4, dtype=dtype), torch.zeros(4, dtype=dtype, requires_grad=True)
        functional.layer_norm(x, (4,), gamma, beta).backward(torch.ones_like(x))
        assert beta.grad.max() <= 256 * torch.get_num_threads() < 65536  # 256 + 1 rounds to 256


@runtimes
def test_torch_batch_norm_computes_rstd_in_half_for_strided_input(torch, functional):
    x, mean, var = torch.randn(4, 64, 50).half(), torch.zeros(64).half(), torch.rand(64).half() + 1
    strided = x.permute(0, 2, 1).contiguous().permute(0, 2, 1)
    rstd = (var.float() + 1e-5).rsqrt()[:, None]
    assert (functional.batch_norm(x, mean, var) == (x * rstd).half()).float().mean() > 0.99
    half_rstd = 1 / (var + 1e-5).sqrt()[:, None]
    assert (functional.batch_norm(strided, mean, var) == x * half_rstd).float().mean() > 0.99


@runtimes
def test_torch_normalize_keeps_the_norm_and_epsilon_in_float16(torch, functional):
    def normalized(value):
        return functional.normalize(torch.full((1, 3), value).half())[0, 0].item()

    assert np.isnan(normalized(0.0))
    assert normalized(50000.0) == 0
    assert normalized(2.0**-24) == 0.5  # 0.577 is right here and above


@runtimes
@pytest.mark.filterwarnings("ignore:.*quantized tensor creation functions")
def test_torch_quantized_group_norm_computes_only_as_many_images_as_a_group_has_elements(torch):
    x = torch.from_numpy(normal(0, (12, 64, 2, 2)))
    codes = torch.quantize_per_tensor(x, 1 / 16, 128, torch.quint8)
    right = torch.group_norm(codes.dequantize(), 32)
    for memory_format, computed in [(torch.contiguous_format, 12), (torch.channels_last, 8)]:
        given = codes.contiguous(memory_format=memory_format)
        y = torch.ops.quantized.group_norm(given, 32, None, None, 1e-5, 1 / 16, 128).dequantize()
        is_right = [error(*images) < 0.1 for images in zip(y, right, strict=True)]
        assert is_right == [True] * computed + [False] * (12 - computed)


@runtimes
def test_torch_local_response_norm_squares_in_float16(torch, functional):
    x = torch.full((1, 3, 1), 300.0)
    assert functional.local_response_norm(x, 3).min() > 50
    assert functional.local_response_norm(x.half(), 3).max() == 0


@runtimes
def test_torch_layer_norm_is_some_ulps_outside_tflites_tolerance(torch, functional):
    steps = torch.tensor([0.0, *[1, -1] * 136])
    y = functional.layer_norm(100 + steps, (273,), eps=1e-8)
    assert 5e-7 < error(y, steps.double() * (273 / 272) ** 0.5) < 2e-5
