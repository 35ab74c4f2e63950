import os
import subprocess
import sys

import onnx
import onnxruntime
import pytest

from normcheck._core.errors import NormcheckError

STANDARD = "--suite standard --max-elements 4096 --impl onnxruntime --dtype float32"


def test_the_standard_suite_finds_group_norms_one_pass_variance(check):
    outcome = check(f"{STANDARD} --op group_norm --layout NCHW", status=1)
    assert outcome.cause("group_norm") == "one-pass-variance"
    assert "nan" in [case["worst"]["actual"] for case in outcome.cases("fail")]
    assert outcome.cases("pass")


def test_the_standard_suite_finds_lrns_sliding_sum(check):
    outcome = check(f"{STANDARD} --op lrn --layout NCHW", status=1)
    assert "a sliding sum" in outcome.finding("lrn")["message"]
    assert "inf" in [case["max_ratio"] for case in outcome.cases("fail")]
    assert len(outcome.cases("pass")) >= 6


def test_the_other_ops_pass_the_standard_suite(check):
    ops = ["batch_norm", "batch_norm_train", "instance_norm", "layer_norm", "rms_norm"]
    ops += ["mean_stddev_norm", "l2_norm", "add_layer_norm", "add_rms_norm"]
    outcome = check(f"{STANDARD} --layout NCHW --layout NC --op {' --op '.join(ops)}", status=0)
    for op in ops:
        outcome.assert_sound(12, op=op)


def test_only_tight_rejects_a_running_sum(folder, check):
    folder.write(
        "spec.yaml",
        """
        shape: [2, 70000]
        inputs: {x: {uniform: [0.3, 1], set: [{at: {N: 0, C: 0}, value: 4104}]}}
        cases: [{name: l2, op: l2_norm}, {name: rms, op: rms_norm}]
        """,
    )
    arguments = "spec.yaml --impl onnxruntime"
    check(arguments, status=0).assert_sound(2)
    assert {case["op"] for case in check(f"{arguments} --tight", 1).cases("fail")} == {"l2_norm"}


@pytest.mark.parametrize("module", ["_runners.libraries.onnxruntime", "_models.onnx_run"])
@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_before_the_import_unless_the_user_chose(tmp_path, module, given, seen):
    variable = "ORT_DISABLE_TELEMETRY"
    stand_in = f"import os, sys; sys.exit('it saw ' + os.environ['{variable}'])"
    (tmp_path / "onnxruntime.py").write_text(stand_in)
    env = {key: value for key, value in os.environ.items() if key != variable}
    env |= {variable: given} if given else {}
    command = [sys.executable, "-c", f"import normcheck.{module}"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stderr.strip() == f"it saw {seen}"


def test_other_dtypes_and_layouts(folder, check):
    folder.write(
        "spec.yaml",
        """
        op: layer_norm
        layout: NCHW
        shape: [2, 6, 3, 5]
        attrs: {axes: CW, epsilon: 0.0009765625}
        matrix: {dtype: [float64, float16, bfloat16], layout: [NHWC, CHWN]}
        """,
    )
    outcome = check("spec.yaml --impl onnxruntime --provider cpu", status=0)
    outcome.assert_sound(6)
    assert outcome.report["versions"]["onnxruntime"] == onnxruntime.__version__
    assert outcome.report["device"] == "CPUExecutionProvider"


def test_what_it_cannot_do_is_unsupported_with_the_reason(folder, check):
    folder.write(
        "spec.yaml",
        """
        shape: [2, 6, 3, 5]
        cases:
          - {name: blocked, op: instance_norm, layout: NC4HW4}
          - {name: bfloat16, op: instance_norm, dtype: bfloat16}
          - {name: float32, op: instance_norm, dtype: float64}
          - {name: float64, op: add_rms_norm, dtype: float64, attrs: {axes: W, epsilon: 0.5}}
          - {name: odd, op: lrn, attrs: {size: 4}}
          - {name: gamma_offset, op: rms_norm, attrs: {axes: W, gamma_offset: 1}}
          - {name: epsilon, op: l2_norm, attrs: {axes: W, epsilon: 100}}
          - {name: biased, op: batch_norm_train, attrs: {running_variance: unbiased}}
        """,
    )
    cases = check("spec.yaml --impl onnxruntime", status=2).cases("unsupported")
    assert len(cases) == 8
    for case in cases:
        assert case["id"].removeprefix("spec/") in case["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        # The wheel lists this provider, which has no kernels of its own.
        ("--provider AzureExecutionProvider", "would fall back to CPUExecutionProvider"),
        ("--provider Abacus", "provider 'Abacus' is not available. Choose from:"),
        ("--impl-option device_id=1", "no option 'device_id'"),  # the CPU provider has none
        ("--device cuda", "no option 'device'. Its only option is 'provider'"),
    ],
)
def test_no_other_provider_stands_in(folder, arguments, message):
    command = f"verify --suite upstream --op instance_norm --impl onnxruntime {arguments}"
    assert message in folder.run(*command.split(), status=2).text


@pytest.fixture
def sessions(monkeypatch):
    """Each session's model and providers. All run on the CPU, as with missing libraries."""
    made, real = [], onnxruntime.InferenceSession

    def session(model, settings, providers, **keywords):
        made.append((onnx.load_from_string(model), providers))
        return real(model, settings, providers=["CPUExecutionProvider"], **keywords)

    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    return made


def test_each_op_has_its_oldest_opset_and_constant_parameters(bench, sessions):
    spec = """
        shape: [2, 6, 3, 5]
        cases:
          - {name: l2, op: l2_norm, attrs: {axes: W}}
          - {name: batch, op: batch_norm, attrs: {activation: clamp, activation_args: [0, 1]}}
          - {name: layer, op: layer_norm, attrs: {axes: W}}
          - {name: group, op: group_norm, attrs: {groups: 2}}
          - {name: bfloat16, op: instance_norm, dtype: bfloat16}
          - {name: rms, op: rms_norm, attrs: {axes: W}}
    """
    bench.run("onnxruntime", spec, in_process=True)
    models = [model for model, _ in sessions[-6:]]
    assert [model.opset_import[0].version for model in models] == [13, 13, 17, 21, 22, 23]
    assert [len(model.graph.input) for model in models] == [1] * 6


def test_a_provider_gets_its_options_and_says_if_it_cannot_start(bench, sessions):
    options = {"provider": "cuda", "device_id": "1"}
    with pytest.raises(NormcheckError, match=r"CUDAExecutionProvider is in .* but cannot start"):
        bench.run("onnxruntime", "{op: lrn, shape: [2, 6]}", in_process=True, options=options)
    assert sessions[0][1] == [("CUDAExecutionProvider", {"device_id": "1"})]
