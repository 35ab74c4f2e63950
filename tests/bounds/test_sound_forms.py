"""Unusual but sound ways to compute, on the data that are worst for them."""

import ml_dtypes
import numpy as np
import pytest

from normcheck import assert_correct
from normcheck._bounds.arithmetic import nearest_bits

F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16
EPSILON = F32(1e-5)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, F32)


def rstd_of(x):
    return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def nearest(values, dtype):
    return values.astype(dtype).astype(F32)


def toward_zero(values, dtype):
    near = values.astype(dtype)
    over = np.abs(near.astype(F32)) > np.abs(values)
    return (near.view(np.uint16) - over).view(dtype).astype(F32)


def is_not_failed(op, actual, **arguments):
    try:
        assert_correct(op, actual, **arguments)
    except AssertionError as error:
        return str(error).startswith(f"{op}: inconclusive")
    return True


@pytest.mark.parametrize("half", [F16, BF16])
@pytest.mark.parametrize("casts", ["rstd", "rstd xhat", "rstd xhat product", "xhat product"])
@pytest.mark.parametrize(("store", "allow"), [(nearest, ()), (toward_zero, "truncation")])
def test_a_backward_pass_with_casts(half, casts, store, allow):
    def kept(name, values):
        return store(values, half) if name in casts else values

    for seed in range(20):
        x, dy, gamma = (nearest(normal([seed, n], 32, 64), half) for n in range(3))
        dy *= normal(seed, 32, 64) > (1 if seed % 2 else -9)
        centred, g = x - x.mean(-1, keepdims=True), dy * gamma[0]
        rstd = kept("rstd", rstd_of(centred))
        xhat = centred * rstd
        dx = rstd * (g - g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))
        dgamma = kept("product", dy * kept("xhat", xhat)).sum(0)
        outputs = {"dx": store(dx, half).astype(half), "dgamma": dgamma, "dbeta": dy.sum(0)}
        inputs = {"x": x.astype(half), "dy": dy.astype(half), "gamma": gamma[0]}
        assert is_not_failed("layer_norm_backward", outputs, **inputs, allow=allow), seed


@pytest.mark.parametrize("bits", [8, 11])
def test_the_quick_rounding_is_to_nearest_even(bits):
    values = np.arange(1 << 14, 1 << 16) * np.array([[1.0], [-(2.0**-9)]]) / 4
    wanted = values.astype(F32).astype(F16 if bits == 11 else BF16).astype(float)
    assert np.array_equal(nearest_bits(values, bits), wanted)


@pytest.mark.parametrize(("size", "allow"), [(1e-43, ()), (3e-37, "flush-to-zero")])
def test_welford_whose_steps_underflow(size, allow):
    def kept(values):
        return np.where(np.abs(values) < np.finfo(F32).tiny, 0, values) if allow else values

    x = (np.linspace(1, 9, 2000) * size).astype(F32)[None]
    mean = F32(0)
    for count, value in enumerate(x[0], 1):
        mean = kept(mean + kept((value - mean) / F32(count)))
    assert is_not_failed("layer_norm", (x - mean) / np.sqrt(EPSILON), x=x, allow=allow)


@pytest.mark.parametrize("shifted", ["x", "residual"])
def test_each_input_has_its_own_zero_point(shifted):
    rng, other = np.random.default_rng(0), {"x": "residual", "residual": "x"}[shifted]
    codes = {
        shifted: rng.integers(249, 252, (8, 16), "u1"),
        other: rng.integers(1, 9, (8, 16), "u1"),
    }
    total = codes[shifted] * F32(0.37) - F32(0.37) * F32(250) + codes[other] * F32(0.01)
    summed = np.rint(total / F32(0.01) + 128).astype("u1")
    quantization = {
        shifted: {"scale": 0.37, "zero_point": 250},
        other: {"scale": 0.01},
        "residual_out": {"scale": 0.01, "zero_point": 128},
    }
    outputs = {"y": total * rstd_of(total), "residual_out": summed}
    assert_correct("add_rms_norm", outputs, **codes, quantization=quantization, output_dtype="f32")


@pytest.mark.parametrize(("given", "output"), [(BF16, F32), (BF16, F16), (F16, F32), (F16, BF16)])
def test_a_cast_before_gamma_with_another_output_type(given, output):
    x, gamma = nearest(normal(0, 8, 64), given), normal(1, 64).astype(given)
    x[:, 0] = 2.0**-24
    y = (nearest(x * rstd_of(x), given) * gamma.astype(F32)).astype(output)
    assert_correct("rms_norm", y, x=x.astype(given), gamma=gamma, output_dtype=y.dtype.name)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_gamma_offset_as_a_sum_of_two_products(dtype):
    x, gamma = nearest(normal(0, 64, 8), dtype), np.full(8, -0.999, dtype)
    gamma[2:] = normal(1, 6)
    xhat = (x * rstd_of(x)).astype(dtype)
    assert_correct("rms_norm", xhat + xhat * gamma, x=x.astype(dtype), gamma=gamma, gamma_offset=1)


def test_leaky_relu_whose_product_is_subnormal():
    x = -np.linspace(1e-4, 1e-3, 500).astype(F16)[:, None]
    y = ((x * F16(2.0**-10)).astype(F32) / F32(1e-9)).astype(ml_dtypes.float8_e5m2)
    assert is_not_failed(
        "batch_norm",
        y,
        x=x,
        mean=np.zeros(1, F16),
        var=np.ones(1, F16),
        epsilon=0,
        activation="leaky_relu",
        activation_args=[2.0**-10],
        output_dtype="e5m2",
        quantization={"y": {"scale": 1e-9}},
    )


@pytest.mark.parametrize(
    ("op", "shape", "layout", "attrs"),
    [
        ("instance_norm", (1, 200, 100, 1), "NHWC", {}),
        ("layer_norm", (1, 20000, 1, 1), "NCHW", {"axes": "C"}),
    ],
)
def test_a_strided_sum_is_not_vectorized_because_an_axis_has_size_1(op, shape, layout, attrs):
    x = np.where(normal(0, 20000) > 0, F32(0.68), F32(-0.68))
    x[0] = 4104
    centred = x - np.cumsum(x)[-1] / F32(x.size)
    y = centred / np.sqrt(np.cumsum(centred * centred)[-1] / F32(x.size) + EPSILON)
    assert_correct(op, y.reshape(shape), x=x.reshape(shape), layout=layout, tight=True, **attrs)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_silu_may_not_be_cut_off(dtype):
    x = np.linspace(-8, 8, 200).astype(dtype)[:, None]
    wide = x.astype(F32)
    y = (wide / (1 + np.exp(-wide))).astype(dtype)
    given = {"x": x, "mean": np.zeros(1, dtype), "var": np.ones(1, dtype), "epsilon": 0}
    assert_correct("batch_norm", y, **given, activation="silu")
    y[wide < -4.5] = 0
    with pytest.raises(AssertionError, match="fail"):
        assert_correct("batch_norm", y, **given, activation="silu")


@pytest.mark.parametrize("half", [F16, BF16])
@pytest.mark.parametrize("spread", [0.02, 0.2, 5])
def test_a_scale_that_was_rounded_down_is_no_truncation(half, spread):
    """One long row shares its rstd, so that all its errors lean one way."""
    x, gamma = nearest(1 + spread * normal(0, 1, 8192), half), 1.42 + 0.01 * normal(1, 8192)
    losses = []
    for stretch in np.linspace(1, 2, 40, dtype=F32):
        wide = nearest(x * stretch, half)
        rstd = nearest(rstd_of(wide), half)
        losses.append(1 - rstd / rstd_of(wide))
        y = (wide * rstd * gamma).astype(half)
        assert_correct("rms_norm", y, x=wide.astype(half), gamma=gamma)
    assert np.max(losses) > 0.6 * float(ml_dtypes.finfo(half).eps) / 2


def test_a_factor_just_above_one_is_no_truncation():
    """Rounded to nearest, each output is gamma itself, as it would be if it were truncated."""
    half = ml_dtypes.bfloat16
    gamma = np.geomspace(0.1, 100, 2048).astype(half)
    x = np.ones((1, 2048), half)
    x[0, :4] = 0  # the others are then 1.001 times the root mean square
    assert_correct("rms_norm", x * gamma, x=x, gamma=gamma)
