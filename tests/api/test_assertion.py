import numpy as np
import pytest

from normcheck import NormcheckError, assert_correct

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
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_correct("mean_stddev_norm", np.zeros_like(x), x=x)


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
        assert_correct("layer_norm", X, **arguments)
    assert message in str(caught.value)


@pytest.mark.runtimes
def test_torch_tensors():
    import torch

    x = torch.tensor(X).bfloat16().requires_grad_()
    assert_correct("layer_norm", torch.nn.functional.layer_norm(x, [6]), x=x, axes=-1)
