import pytest

pytestmark = pytest.mark.runtimes

SMALL_CASES = "--suite standard --max-elements 4096"
STANDARD = f"{SMALL_CASES} --impl torch"
PLAIN = "--layout NCHW --layout NHWC"
BACKWARD = [f"{kind}_norm_backward" for kind in ("layer", "rms", "group", "instance", "batch")]

# torch's kernels as a user would wrap them, with NumPy arrays or with torch tensors.
USERS_KERNELS = """
    import torch
    import torch.nn.functional as F

    def group_norm(x, gamma, beta, groups, epsilon, layout):
        x, gamma, beta = (None if a is None else torch.tensor(a) for a in (x, gamma, beta))
        if layout == "NCHW":
            return torch.group_norm(x, groups, gamma, beta, epsilon).numpy()
        y = torch.group_norm(x.permute(0, 3, 1, 2), groups, gamma, beta, epsilon)
        return y.permute(0, 2, 3, 1).numpy()

    def instance_norm(x, gamma, beta, epsilon):
        return torch.instance_norm(x, gamma, beta, None, None, True, 0, epsilon, False)

    def l2_norm(x, axes, epsilon):
        return F.normalize(x, dim=axes, eps=epsilon)

    instance_norm.tensors = l2_norm.tensors = "torch"
"""


@pytest.fixture(params=["torch", "kernels.py"])
def impl(request, folder):
    folder.write("kernels.py", USERS_KERNELS)
    return f"{SMALL_CASES} --impl {request.param}"


def test_the_standard_suite_finds_channels_last_group_norms_one_pass_variance(check, impl):
    outcome = check(f"{impl} --op group_norm --dtype float32 {PLAIN}", status=1)
    assert outcome.cause("group_norm") == "one-pass-variance"
    assert outcome.cases("fail", layout="NHWC")
    outcome.assert_sound(16, layout="NCHW")


def test_the_standard_suite_finds_the_float16_faults(check, impl):
    outcome = check(f"{impl} --op instance_norm --op l2_norm --dtype float16 --layout NCHW", 1)
    assert outcome.cause("instance_norm") == "low-precision"
    assert outcome.cause("l2_norm") == "epsilon"
    assert "nan" in {case["worst"]["actual"] for case in outcome.cases("fail", op="l2_norm")}


def test_the_standard_suite_finds_instance_norms_wrong_gradient(check):
    outcome = check(f"{STANDARD} --op instance_norm_backward --dtype float32 {PLAIN}", status=1)
    assert all("shape=1x" in case["id"] for case in outcome.cases("fail"))
    outcome.assert_sound(24, layout="NCHW")


def test_the_other_float32_kernels_pass(check):
    ops = ["batch_norm", "instance_norm", "layer_norm", "rms_norm", "mean_stddev_norm", "l2_norm"]
    ops += ["lrn", "layer_norm_backward", "rms_norm_backward", "batch_norm_backward"]
    ops += ["softmax_backward", "log_softmax_backward", "l2_norm_backward"]
    ops += ["gated_rms_norm_backward", "modulated_layer_norm_backward"]
    selected = " --op ".join(["", "batch_norm_train", *ops])
    outcome = check(f"{STANDARD} --dtype float32 {selected}", status=0)
    outcome.assert_sound(4, op="batch_norm_train")
    for op in ops:
        outcome.assert_sound(24, op=op)


def test_the_quantized_kernels_pass(check):
    outcome = check(f"{STANDARD} --dtype int8 --dtype uint8 --op batch_norm --op layer_norm", 0)
    for op in ("batch_norm", "layer_norm"):
        outcome.assert_sound(12, op=op)


def test_a_rank_that_the_quantized_group_norm_refuses_is_no_error(folder, check):
    folder.write(
        "spec.yaml",
        """
        op: group_norm
        dtype: int8
        attrs: {groups: 2}
        quantization: {x: {scale: 0.05}, y: {scale: 0.05}}
        cases: [{name: flat, shape: [3, 8]}, {name: wide, shape: [3, 8, 5]}]
        """,
    )
    check("spec.yaml --impl torch --allow-unsupported", status=0).assert_sound(1, op="group_norm")


def test_the_reference_gradients_agree_with_float64_autograd(folder, check):
    folder.write(
        "spec.yaml",
        """
        layout: NCHW
        shape: [3, 6, 4, 5]
        dtype: float64
        inputs: {x: {normal: [1, 2]}}
        matrix: {layout: [NCHW, NHWC], gamma: [random, null], epsilon: [1e-5, 0.5]}
        cases:
          - {name: layer, op: layer_norm_backward, matrix: {axes: [W, CH]}}
          - {name: rms, op: rms_norm_backward, matrix: {axes: [W, CH]}}
          - {name: group, op: group_norm_backward, matrix: {groups: [1, 3]}}
          - {name: instance, op: instance_norm_backward, matrix: {N: [2, 3]}}
          - {name: batch, op: batch_norm_backward, matrix: {N: [2, 3]}}
        """,
    )
    outcome = check("spec.yaml --impl torch", status=0)
    for op in BACKWARD:
        outcome.assert_sound(16, op=op)
    assert max(case["max_abs_error"] for case in outcome.cases()) < 1e-12
    assert outcome.report["device"] == "cpu"
    assert "torch" in outcome.report["versions"]


def test_a_gradient_that_the_op_lacks_is_not_returned(folder):
    folder.write("spec.yaml", "{op: add_rms_norm_backward, shape: [3, 8]}")
    assert "dbeta" not in folder.run("verify", "spec.yaml", "--impl", "torch", status=0).text


def test_an_unusable_device_is_refused(folder):
    done = folder.run("verify", *STANDARD.split(), "--op", "lrn", "--device", "abacus", status=2)
    assert "cannot use the device 'abacus'" in done.text


def test_a_refusal_of_float32_parameters_is_unsupported(bench, monkeypatch):
    import torch

    def as_on_cuda(*_):
        raise RuntimeError("expected scalar type Half but found Float")

    monkeypatch.setattr(torch, "group_norm", as_on_cuda)
    spec = """
        op: group_norm
        shape: [2, 4, 3, 3]
        dtype: float16
        matrix: {groups: [2], param_dtype: [float32, float16]}
    """
    outcomes = bench.run("torch", spec, in_process=True).values()
    assert [outcome.status for outcome in outcomes] == ["unsupported", "error"]


def test_training_batch_norm_lets_torch_choose_the_back_end(bench):
    import torch

    with torch.autograd.profiler.profile() as profile:
        spec = "{op: batch_norm_train, shape: [2, 4, 3, 3], attrs: {running_variance: unbiased}}"
        [outcome] = bench.run("torch", spec, in_process=True).values()
    assert outcome.status == "pass"
    assert "aten::_batch_norm_impl_index" in {event.name for event in profile.function_events}
