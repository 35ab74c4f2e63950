import numpy as np
import pytest

from normcheck import Inconclusive, NormcheckError, assert_correct

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 5, 3, 6), np.float32)
GAMMA = RANDOM.standard_normal(6, np.float32)


def normalize(x, axes, epsilon=1e-5):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + x.dtype.type(epsilon))


def test_a_sound_output_passes():
    assert_correct("layer_norm", normalize(X, -1) * GAMMA, x=X, gamma=GAMMA, axes=-1)
    assert_correct("LayerNorm", normalize(X[0], -1, 0.5), x=X[0], weight=None, eps=np.float32(0.5))
    assert_correct("instance_norm", normalize(X, (1, 2)), x=X, layout="channels_last")
    assert_correct("mean_stddev_norm", normalize(X, (1, 3), 0), x=X, axes=(1, 3), epsilon=0)


def test_a_fault_that_assert_allclose_misses_is_named():
    x = X[0, :, 0].copy()
    y = normalize(x, -1, epsilon=0)
    np.testing.assert_allclose(y, normalize(x, -1), rtol=1e-3)
    with pytest.raises(AssertionError, match=r"(?s)layer_norm: fail.*N=\d C=\d.*epsilon"):
        assert_correct("layer_norm", y, x=x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y.astype("f2"), "dtype float16"),
        (lambda y: y[:1], "shape"),
        (lambda y: None, "missing"),
    ],
)
def test_nothing_is_cast_or_broadcast(change, message):
    with pytest.raises(AssertionError, match=message):
        assert_correct("instance_norm", change(normalize(X, (2, 3))), x=X)


def test_an_inconclusive_bound_does_not_pass():
    x = np.full((2, 64), 1e6, np.float32)
    with pytest.raises(Inconclusive, match="inconclusive") as caught:
        assert_correct("mean_stddev_norm", np.zeros_like(x), x=x)
    assert isinstance(caught.value, AssertionError)
    with pytest.raises(AssertionError) as caught:
        assert_correct("instance_norm", -normalize(X, (2, 3)), x=X)
    assert not isinstance(caught.value, Inconclusive)


def test_the_advice_of_an_inconclusive_case_is_a_keyword_that_decides_it():
    x = np.random.default_rng(1).standard_normal((2, 8192), np.float32) + 1000
    with pytest.raises(Inconclusive, match='assume="depth=256" would decide it'):
        assert_correct("layer_norm", normalize(x, -1), x=x)
    assert_correct("layer_norm", normalize(x, -1), x=x, assume="depth=256")


@pytest.mark.parametrize(
    ("layout", "axes", "place"),
    [(None, (2, 3), "(N=1 C=4 H=0 W=2)"), ("NHWC", (1, 2), "(N=1 H=4 W=0 C=2)")],
)
def test_the_index_is_that_of_the_array(layout, axes, place):
    y = normalize(X, axes)
    y[1, 4, 0, 2] += 1
    with pytest.raises(AssertionError) as caught:
        assert_correct("instance_norm", y, x=X, layout=layout)
    assert f"y[1, 4, 0, 2] {place}; 1 of 180 elements wrong" in str(caught.value)


def test_an_input_that_was_overwritten_is_refused():
    before = X[0, :, 0] + 3
    x = before.copy()
    x[...] = normalize(x, -1, 1e-6)  # an RMS norm that wrongly subtracts the mean
    for y in (x, x[...], {"y": x}):
        with pytest.raises(NormcheckError, match="y shares its memory with x"):
            assert_correct("rms_norm", y, x=x, epsilon=1e-6)
    with pytest.raises(AssertionError):
        assert_correct("rms_norm", x, x=before, epsilon=1e-6)
    with pytest.raises(NormcheckError, match="residual_out shares its memory with residual"):
        assert_correct("add_rms_norm", (None, x), x=before, residual=x)


def test_what_only_resembles_an_overwritten_input_passes():
    columns = np.float32([[3, 0.6, 4, 0.8]])
    assert_correct("l2_norm", columns[:, 1::2], x=columns[:, ::2])
    unit = np.float32([[0, 1]])
    assert_correct("l2_norm", unit.copy(), x=unit)
    assert_correct("batch_to_space_nd", X[...], x=X, block_shape=[1, 1])


def test_a_blocked_layout():
    def blocked(array):
        padded = np.pad(array, [(0, 0), (0, 3), (0, 0), (0, 0)])
        return padded.reshape(2, 2, 4, 3, 6).transpose(0, 1, 3, 4, 2)

    y = normalize(X, (2, 3))
    assert_correct("instance_norm", blocked(y), x=blocked(X), layout="NC4HW4", shape=X.shape)
    assert_correct("instance_norm", blocked(y), x=X, output_layout="NC4HW4")
    with pytest.raises(NormcheckError, match="Add shape="):
        assert_correct("instance_norm", blocked(y), x=blocked(X), layout="NC4HW4")


def test_several_outputs():
    x, residual = np.float32([[1, 3]]), np.float32([[0, 4]])
    outputs = {"y": np.float32([[0.2, 1.4]]), "residual_out": np.float32([[1, 7]])}
    assert_correct("add_rms_norm", outputs, x=x, residual=residual, epsilon=0)
    with pytest.raises(AssertionError, match="residual_out"):
        assert_correct("add_rms_norm", {**outputs, "residual_out": x}, x=x, residual=residual)


def test_a_tuple_is_in_the_order_of_the_op():
    x, residual = np.float32([[1, 3]]), np.float32([[0, 4]])
    y, summed = np.float32([[0.2, 1.4]]), np.float32([[1, 7]])
    for outputs in [(y, summed), [y, summed], (y,), (None, summed), (y, summed, None)]:
        assert_correct("add_rms_norm", outputs, x=x, residual=residual, epsilon=0)
    for outputs in [(summed, y), (None, None), {}]:
        with pytest.raises(AssertionError):
            assert_correct("add_rms_norm", outputs, x=x, residual=residual, epsilon=0)
    assert_correct("rms_norm", (y,), x=summed, epsilon=0)
    assert_correct("rms_norm", list(y), x=summed, epsilon=0)  # the rows of one output
    with pytest.raises(NormcheckError, match="3 outputs are given, and rms_norm has only y, rstd"):
        assert_correct("rms_norm", (y, y, y), x=summed)


def test_only_the_outputs_that_are_given_are_judged():
    x, dy = X[:, :, 0].reshape(2, 5, 6)
    xhat, g, rstd = normalize(x, -1), dy * GAMMA, 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    dx = rstd * (g - g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))

    def check(outputs, gamma=GAMMA):
        assert_correct("layer_norm_backward", outputs, x=x, dy=dy, gamma=gamma)

    check(dx)
    check({"grad_bias": dy.sum(0)})
    with pytest.raises(AssertionError, match=r"(?s)fail \(gradient.*not judged: dgamma, dbeta"):
        check(rstd * g)
    with pytest.raises(AssertionError, match=r"(?s)dgamma\[\d\].*gradients sum dy \* x"):
        check({"dgamma": (dy * x).sum(0)})
    with pytest.raises(AssertionError, match="dgamma is missing"):
        check({"dx": dx, "dgamma": None})
    with pytest.raises(NormcheckError, match=r"no output 'dgama'\. Did you mean 'dgamma'"):
        check({"dx": dx, "dgama": dy.sum(0)})
    with pytest.raises(NormcheckError, match="has dbeta only with the input gamma"):
        check({"dx": dx, "dbeta": dy.sum(0)}, gamma=None)


def test_a_training_batch_norm_needs_running_statistics_only_for_their_update():
    y, ones = normalize(X, (0, 2, 3)), np.ones(5, np.float32)
    assert_correct("batch_norm_train", y, x=X)
    assert_correct("batch_norm_train", y, x=X, running_mean=ones, running_var=ones)
    with pytest.raises(AssertionError, match="epsilon"):
        assert_correct("batch_norm_train", y, x=X, epsilon=1e-2)
    with pytest.raises(AssertionError, match=r"rstd\[\d\]"):
        assert_correct("batch_norm_train", {"rstd": ones}, x=X)
    with pytest.raises(NormcheckError, match="needs the input running_var"):
        assert_correct("batch_norm_train", {"y": y, "new_running_var": ones}, x=X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axes": -1}, "needs the input x"),
        ({"x": X}, "'axes' is required"),
        ({"x": X, "dim": -1}, "Did you mean 'axes'?"),
        ({"x": X, "axes": -1, "epsilon": -1}, "epsilon"),
        ({"x": X, "axes": 1, "gamma": GAMMA}, "gamma is float32 [6], where this case takes"),
        ({"x": X.astype(int), "axes": -1}, "int64"),
    ],
)
def test_wrong_use_is_no_assertion_error(arguments, message):
    with pytest.raises(NormcheckError) as caught:
        assert_correct("layer_norm", -X, **arguments)
    assert message in str(caught.value)


@pytest.mark.runtimes
def test_torch_tensors():
    import torch

    x = torch.tensor(X).bfloat16().requires_grad_()
    assert_correct("layer_norm", torch.nn.functional.layer_norm(x, [6]), x=x, axes=-1)

    wide = torch.nn.functional.rms_norm(x.float(), [6], eps=1e-5)
    for dtype in (torch.float32, np.float32, np.dtype("f4"), "fp32"):
        assert_correct("rms_norm", wide, x=x, axes=-1, output_dtype=dtype)
    with pytest.raises(AssertionError, match='add output_dtype="float32"'):
        assert_correct("rms_norm", wide, x=x, axes=-1)

    scale = torch.tensor(0.125)
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        keys = {"axes": -1, "output_dtype": dtype, "quantization": {"y": {"scale": scale}}}
        assert_correct("rms_norm", (wide / scale).to(dtype), x=x, **keys)
        with pytest.raises(AssertionError, match="quantization"):
            assert_correct("rms_norm", wide.to(dtype), x=x, **keys)
    with pytest.raises(NormcheckError, match=r"y cannot be read.*float8_e5m2fnuz"):
        assert_correct("rms_norm", wide.to(torch.float8_e5m2fnuz), x=x, axes=-1)

    with pytest.raises(NormcheckError, match="y shares its memory with x"):
        assert_correct("rms_norm", x.detach().view(x.shape), x=x, axes=-1)
    x = torch.tensor(X)
    outputs = torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)
    assert_correct("batch_norm_train", outputs, x=x)
