import pytest

from normcheck._core.errors import NormcheckError

pytestmark = pytest.mark.runtimes

KERNELS = """
    import torch

    def rms_norm(x, gamma, epsilon, options, output_dtype, out, row_padding):
        assert x.untyped_storage().resizable() == (options["device"] != "cpu"), "copied or not"
        gamma = gamma.float().requires_grad_()
        y = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], gamma, epsilon)
        y = y.to(getattr(torch, output_dtype))
        if x.shape[1] == 8:
            return y
        out[:, : 7 if x.shape[1] == 9 else None] = y.detach()[:, : 7 if x.shape[1] == 9 else None]
        if x.shape[1] == 10:
            x.zero_()
        if x.shape[1] == 11:
            out.as_strided((34,), (1,))[33] = 0

    rms_norm.tensors = "torch"
"""


# torch copies a tensor on its way to "cpu:0", so that takes the path of an accelerator.
@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_tensors_go_to_torch_and_come_back_under_guard(bench, device):
    spec = """
        op: rms_norm
        shape: [3, 8]
        cases:
          - {name: sound, matrix: {dtype: [float32, float16, bfloat16], C: [8, 12]}}
          - {name: sound-float8, output_dtype: float8_e4m3fn, matrix: {C: [8, 12]}}
          - {name: sound-strided, shape: [3, 12], row_padding: 2, in_place: true}
          - {name: unwritten, shape: [3, 9], dtype: bfloat16}
          - {name: input-modified, shape: [3, 10]}
          - {name: out-of-bounds, shape: [3, 11]}
    """
    for name, outcome in bench.python(KERNELS, spec, options={"device": device}).items():
        if name.startswith("sound"):
            assert (outcome.status, outcome.codes) == ("pass", []), (name, outcome.reason)
        else:
            assert outcome.codes == [name]
    assert bench.implementation.device == "cpu"
    assert "torch" in bench.implementation.versions


def test_a_device_that_is_not_there_is_wrong_use(bench):
    with pytest.raises(NormcheckError, match="cannot use the device 'cuda:99'"):
        bench.python(KERNELS, "{op: rms_norm, shape: [3, 8]}", options={"device": "cuda:99"})


def test_the_whole_device_is_waited_for_and_a_type_that_it_lacks_is_unsupported(bench, monkeypatch):
    """The CPU is made to act as CUDA does with a second stream, and as MPS does with float64."""
    import torch

    pending, empty = [], torch.empty

    def empty_without_float64(*sizes, dtype=None, **keywords):
        if dtype is torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        return empty(*sizes, dtype=dtype, **keywords)

    monkeypatch.setattr(torch, "empty", empty_without_float64)
    monkeypatch.setattr(torch.cpu, "synchronize", lambda: pending.pop()())
    monkeypatch.setattr(torch, "side_stream", pending, raising=False)
    source = """
        import torch
        def l2_norm(x, out):
            torch.side_stream.append(lambda: out.copy_(torch.nn.functional.normalize(x)))
        l2_norm.tensors = "torch"
    """
    spec = "{op: l2_norm, shape: [3, 8], matrix: {dtype: [float32, float64]}}"
    single, double = bench.python(
        source, spec, in_process=True, options={"device": "cpu:0"}
    ).values()
    assert (single.status, double.status) == ("pass", "unsupported")
    assert double.reason == "torch has no float64 on cpu:0"
