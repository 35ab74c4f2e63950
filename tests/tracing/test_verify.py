"""`verify` with a torch reference."""

import re

import pytest

import normcheck

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.runtimes


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)


def verify(kernel, reference, *example, **settings):
    settings = {"max_elements": 600} | settings
    return normcheck.verify(impl=kernel, reference=reference, example=example, **settings)


def rms_norm(hidden, weight, eps=1e-6):
    wide = hidden.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(hidden.dtype)


def swiglu(gate, up):
    return F.silu(gate) * up


def test_a_spelt_out_norm_keeps_the_names_of_its_findings():
    def kernel(hidden, weight):
        return weight * hidden / (hidden.pow(2).mean(-1, keepdim=True).sqrt() + 1e-6)

    report = verify(kernel, rms_norm, normal(4, 64), normal(64))
    assert report.exit_status == 1 and report.findings[0].code == "epsilon"


def test_torchs_own_kernel_passes_forward_and_backward():
    def kernel(hidden, weight):
        return F.rms_norm(hidden, weight.shape, weight, 1e-6)

    example = normal(2, 3, 64, dtype=torch.bfloat16), normal(64, dtype=torch.bfloat16)
    report = verify(kernel, rms_norm, *example, backward=True)
    report.assert_passed()
    assert len({result.case.op for result in report.cases}) == 2


def test_autograd_passes_on_a_spelt_out_norm_beside_a_residual():
    def block(x, gain):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gain + x

    verify(block, block, normal(7, 16), normal(16), backward=True).assert_passed()


def test_sizes_vary_together_up_to_a_vocabulary():
    seen = set()

    def kernel(gate, up):
        seen.add((gate.shape, up.shape))
        return swiglu(gate, up)

    verify(kernel, swiglu, normal(4, 64), normal(4, 64), max_elements=None).assert_passed()
    assert all(gate == up for gate, up in seen)
    widths = {gate[-1] for gate, _ in seen}
    assert min(widths) == 1 and max(widths) >= 128_000 and len(widths) > 30


def test_sizes_vary_although_a_helper_is_called_twice():
    def reference(q, k, weight):
        q, k = rms_norm(q, weight), rms_norm(k, weight)
        return swiglu(q, k), swiglu(k, q)

    example = [normal(*shape, dtype=torch.bfloat16) for shape in ((4, 64), (4, 64), (64,))]
    for _ in range(3):  # each call of a helper gets a frame, whose address an earlier one had
        assert "Not varied" not in str(verify(reference, reference, *example, max_elements=20))


def test_a_failure_has_the_users_names_and_indices():
    def kernel(gate, up):
        y = swiglu(gate, up)
        y[..., 32:33] = 7
        return y

    text = str(verify(kernel, swiglu, normal(2, 3, 64), normal(2, 3, 64)))
    assert re.search(r"y\[\d+, \d+, 32\]", text), text


def test_a_wrong_gradient_fails_although_the_output_is_right():
    def kernel(gate, up):
        return gate * torch.sigmoid(gate).detach() * up

    example = normal(4, 64), normal(4, 64)
    assert verify(kernel, swiglu, *example)
    report = verify(kernel, swiglu, *example, backward=True)
    assert report.exit_status == 1 and "dgate[" in str(report)


def test_a_kernel_may_refuse_sizes_by_an_assertion():
    def kernel(gate, up):
        assert gate.shape[-1] % 8 == 0
        return swiglu(gate, up)

    example = normal(4, 64), normal(4, 64)
    assert "declines=AssertionError" in str(verify(kernel, swiglu, *example))
    report = verify(kernel, swiglu, *example, declines=AssertionError)
    assert report and report.summary["unsupported"] and report.summary["pass"]


def test_a_crash_shows_the_kernels_own_line():
    def kernel(gate, up):
        return gate.no_such_method()

    text = str(verify(kernel, swiglu, normal(4, 8), normal(4, 8)))
    assert "test_verify.py" in text and "calling.py" not in text


def test_indices_stay_valid_and_the_ignored_one_occurs():
    def reference(logits, target):
        return F.cross_entropy(logits, target, reduction="none")

    def never_ignores(logits, target):
        return reference(logits, target.clamp(min=0))

    example = normal(4, 50), torch.tensor([3, 0, -100, 49])
    verify(reference, reference, *example, backward=True).assert_passed()
    assert verify(never_ignores, reference, *example).exit_status == 1


@pytest.mark.parametrize(("error", "status"), [(0, 0), (0.004, 1)])
def test_a_loss_may_store_its_gradient_before_it_is_scaled(error, status):
    def reference(logits, target):
        return F.cross_entropy(logits.float(), target, reduction="none")

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(context, logits, target):
            wide = logits.float().softmax(-1) - F.one_hot(target, logits.shape[-1])
            context.gradient = (wide * (1 + error)).half()
            return reference(logits, target)

        @staticmethod
        def backward(context, arriving):
            return (context.gradient * arriving[:, None]).half(), None

    example = normal(4, 50, dtype=torch.float16), torch.tensor([3, 0, 7, 49])
    assert verify(Loss.apply, reference, *example, backward=True).exit_status == status


def test_a_step_may_be_rounded_only_where_the_reference_rounds_it():
    def wide(gate, up):
        return swiglu(gate.float(), up.float()).to(gate.dtype)

    example = [normal(4, 64, dtype=torch.bfloat16)] * 2
    assert verify(wide, swiglu, *example)
    [finding] = verify(swiglu, wide, *example).findings
    assert "silu(float32(gate)) is rounded to bfloat16" in finding.message


def test_a_sum_that_cancels_in_a_half_type_does_not_hide_another_gelu():
    def reference(x):
        return x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x)))

    x = normal(4, 64, dtype=torch.bfloat16)
    assert verify(reference, reference, x, backward=True)
    assert verify(lambda x: F.gelu(x, approximate="tanh"), reference, x, backward=True)
    assert verify(lambda x: x * torch.sigmoid(1.702 * x), reference, x).exit_status == 1


def test_a_power_that_overflows_float16_is_named():
    def norm(u):
        return u * torch.rsqrt(u.square().sum(-1, keepdim=True).float() / u.shape[-1] + 1e-6)

    def kernel(x):
        return (norm(x**3) + norm(x)).half()

    def reference(x):
        return (norm(x.float() ** 3) + norm(x.float())).half()

    report = verify(kernel, reference, normal(4, 64, dtype=torch.float16))
    assert "overflow" in [finding.code for finding in report.findings], str(report)


def test_a_modules_parameters_vary_and_get_gradients():
    class NoBias(torch.nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, self.normalized_shape, self.weight) + 0 * self.bias

    reference, x = torch.nn.LayerNorm(16), normal(4, 16)
    report = verify(torch.nn.LayerNorm(16), reference, x, backward=True)
    report.assert_passed()
    assert "C=16" in str(report)
    assert verify(NoBias(16), reference, x).exit_status == 1
    assert not reference.bias.any()


def test_a_tensor_in_a_closure_keeps_its_values():
    table = normal(16)
    assert verify(lambda x: table * x, lambda x: x * table, normal(4, 16))
    assert not verify(lambda x: table.flip(0) * x, lambda x: x * table, normal(4, 16))


def test_an_argument_that_is_a_size_follows_it_and_a_batch_of_one_grows():
    seen = set()

    def reference(x, width):
        return x - x.sum(-1, keepdim=True) / width

    def kernel(x, width):
        seen.add((*x.shape, width))
        return x - x.mean(-1, keepdim=True)

    verify(kernel, reference, normal(1, 24), 24).assert_passed()
    assert all(width == given for _, width, given in seen)
    assert all(len(set(sizes)) > 3 for sizes in zip(*seen, strict=True))


def test_a_reference_may_assign_to_even_and_odd_places():
    def reference(x):
        y = torch.empty_like(x)
        y[..., ::2], y[..., 1::2] = -x[..., 1::2], x[..., ::2]
        y[-1] = 2 * y[-1]
        return y

    def kernel(x, factor=2):
        y = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        return torch.cat([y[:-1], factor * y[-1:]])

    verify(kernel, reference, normal(4, 16), backward=True).assert_passed()
    assert verify(lambda x: kernel(x, 2.001), reference, normal(4, 16)).exit_status == 1


def test_an_example_may_be_a_dict_in_float64():
    example = {"gate": normal(4, 8).double(), "up": normal(4, 8).double()}
    settings = {"reference": swiglu, "example": example, "max_elements": 600}
    assert normcheck.verify(impl=swiglu, **settings)
    in_float32 = lambda gate, up: swiglu(gate.float(), up.float()).double()  # noqa: E731
    assert normcheck.verify(impl=in_float32, **settings).exit_status == 1


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x @ x.T, "multiplies matrices"),
        (lambda x: F.conv1d(x[None], torch.ones(2, 4, 1)), "convolution"),
        (lambda x: x.sort().values, "sorts"),
        (lambda x: x.cumsum(-1), "scan"),
        (lambda x: F.dropout(x, 0.5), "random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "branches on its data"),
        (lambda x: x[x > 0], "size depends on the data"),
    ],
)
def test_what_cannot_be_bounded_is_refused_with_its_line(reference, words):
    line = reference.__code__.co_firstlineno
    with pytest.raises(normcheck.NormcheckError, match=rf"{words}.*test_verify.py:{line}\)"):
        verify(reference, reference, normal(4, 8))
