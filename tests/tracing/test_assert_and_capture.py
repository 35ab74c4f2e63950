"""`assert_correct` and `capture` with a torch reference."""

import pytest
import yaml

import normcheck

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.runtimes

MASKED_GAIN = """
    #include <math.h>
    #include "normcheck.h"

    static int masked_gain(nc_call *call) {
        const nc_tensor *x = nc_input(call, "x"), *keep = nc_input(call, "keep");
        const nc_tensor *counts = nc_input(call, "counts");
        const nc_tensor *y = nc_output(call, "y");
        for (size_t i = 0; i < x->count; i++)
            nc_set(y, i, KEEPS ? tanh(nc_get(x, i)) * nc_get(counts, i) : 0);
        return NC_OK;
    }

    int main(int argc, char **argv) { return nc_main(argc, argv, masked_gain); }
"""


def reference(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    return {
        "x": torch.randn(2, 3, 32, requires_grad=True),
        "w": torch.randn(32, requires_grad=True),
    }


def test_one_output_is_judged(tensors):
    y = F.rms_norm(tensors["x"], (32,), tensors["w"], 1e-6)
    normcheck.assert_correct(reference, y, **tensors)
    y = y.detach().clone()
    y[1, 2, 5] *= 1.0001
    with pytest.raises(AssertionError, match=r"y\[1, 2, 5\]"):
        normcheck.assert_correct(reference, y, **tensors)


def test_gradients_are_judged(tensors):
    x, w, dy = *tensors.values(), torch.randn(2, 3, 32)
    F.rms_norm(x, (32,), w, 1e-6).backward(dy)
    normcheck.assert_correct(reference, {"dx": x.grad, "dw": w.grad}, x=x, w=w, dy=dy)
    with pytest.raises(AssertionError, match=r"dw\["):
        normcheck.assert_correct(reference, {"dx": x.grad, "dw": w.grad * 1.001}, x=x, w=w, dy=dy)
    with pytest.raises(normcheck.NormcheckError, match="Add dy="):
        normcheck.assert_correct(reference, {"dx": x.grad}, x=x, w=w)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * torch.full_like(n, 2.7),
        lambda x, n: x * n.masked_fill(n > 1, -2.7),
        lambda x, n: x * (n > 2).masked_fill(n > 1, 2),
        lambda x, n: F.cross_entropy(x, n[1], weight=x.abs()),
        lambda x, n: F.cross_entropy(x, n[1], weight=x.abs(), reduction="sum"),
        lambda x, n: F.cross_entropy(x, n[1]),
        lambda x, n: x * x.abs().sum(dtype=torch.int64),
    ],
)
def test_a_reference_passes_as_its_own_kernel(function):
    x, n = torch.tensor([0.5, -1.5, 2.0, 3.0]), torch.tensor([0, 3, 2, 1])
    normcheck.assert_correct(function, function(x, n), x=x, n=n)


def test_one_tensor_in_float64_is_refused_in_the_references_terms():
    x = torch.ones(2, 8)
    with pytest.raises(normcheck.NormcheckError, match="has y in float64 beside"):
        normcheck.assert_correct(lambda x: x.double().exp(), x.double().exp(), x=x)


def test_an_output_of_another_shape_fails(tensors):
    with pytest.raises(AssertionError, match="shape"):
        normcheck.assert_correct(reference, torch.zeros(6, 32), **tensors)


def test_a_captured_spec_can_be_read_and_needs_no_torch(folder, tensors):
    normcheck.capture(reference, *tensors.values(), out=folder.path / "specs")
    [spec] = (folder.path / "specs").glob("*.yaml")
    assert yaml.safe_load(spec.read_text())["define"]["outputs"] == {"y": "rms(x, 1e-06) * w"}
    folder.write("torch.py", "raise ImportError")
    folder.write(
        "k.py",
        """
        import numpy as np

        def reference(x, w):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-6)) * w
        """,
    )
    flags = ["--impl=k.py", "--max-elements=600"]
    report = folder.verify("specs", *flags, status=0, env={"PYTHONPATH": str(folder.path)})
    assert report["summary"]["pass"] > 20


@pytest.mark.parametrize(("keeps", "status"), [("nc_get(keep,i)", 0), ("keep", 1)])
def test_a_c_kernel_is_held_to_a_reference_through_golden_files(folder, keeps, status):
    def masked_gain(x, keep, counts):
        return torch.where(keep, torch.tanh(x) * counts, 0)

    torch.manual_seed(0)
    example = torch.randn(4, 8), torch.rand(4, 8) > 0.5, torch.randint(1, 9, (4, 8))
    normcheck.capture(masked_gain, *example, out=folder.path / "specs")
    folder.run("generate", status=0)
    folder.write("k.c", MASKED_GAIN.replace("KEEPS", keeps))
    folder.verify("golden", "--impl=k.c", "--max-elements=300", status=status)


def captured(folder, reference, *example):
    [spec] = normcheck.capture(reference, *example, out=folder.path / "specs")
    return yaml.safe_load(spec.read_text())["define"]


def log_sum_exp(x):
    largest = x.amax(-1, keepdim=True).detach()
    return largest + (x - largest).exp().sum(-1, keepdim=True).log()


@pytest.mark.parametrize(
    ("reference", "formula"),
    [
        (lambda x: F.layer_norm(x, x.shape[-1:]), "standardize(x, 1e-05)"),
        (lambda x: F.rms_norm(x, x.shape[-1:], eps=0.5), "rms(x, 0.5)"),
        (lambda x: F.group_norm(x, 2), "standardize(x, 1e-05)"),
        (lambda x: F.batch_norm(x, None, None, training=True), "standardize(x, 1e-05)"),
        (lambda x: x / (0.5 + (x * x).sum(-1, True) / x.shape[-1]).sqrt(), "rms(x, 0.5)"),
        (lambda x: (e := (x - x.amax(-1, True)).exp()) / e.sum(-1, True), "softmax(x)"),
        (log_sum_exp, "logsumexp(x)"),
        (lambda x: x - log_sum_exp(x), "log_softmax(x)"),
        (lambda x: x.exp() / x.exp().sum(0, True).sum(-1, True), "exp(x) / sum(sum(exp(x)), C)"),
    ],
)
def test_what_is_spelt_out_or_decomposed_is_one_step_again(folder, reference, formula):
    assert captured(folder, reference, torch.randn(4, 8))["outputs"] == {"y": formula}


def test_steps_have_the_names_of_the_references_variables(folder):
    def silu_and_mul(x):
        gate, up = x.chunk(2, dim=-1)
        return F.silu(gate) * up

    assert captured(folder, silu_and_mul, torch.randn(4, 8))["outputs"] == {"y": "silu(gate) * up"}


def test_a_sum_over_fewer_heads_than_x_has_is_no_mean():
    def reference(q, k):
        return q * (k.sum(0) / len(q))

    q, k = torch.randn(4, 8), torch.randn(2, 8)
    normcheck.assert_correct(reference, reference(q, k), q=q, k=k)
    assert normcheck.verify(impl=reference, reference=reference, example=(q, k), max_elements=99)


def test_a_sum_over_a_fixed_width_is_a_mean_too(folder):
    gain = torch.randn(8)

    def scaled(x):
        return x * ((x * x).sum(-1, keepdim=True) / 8 + 0.5).rsqrt() * gain

    assert captured(folder, scaled, torch.randn(4, 8))["outputs"] == {"y": "rms(x, 0.5) * gain"}
