"""`--impl onnx:FILE.py`, with ONNX Runtime as the user's runtime."""

import pytest

RUNTIME = """
    import onnxruntime

    def run(model, inputs):
        session = onnxruntime.InferenceSession(model)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs)))
"""
SPEC = """
    shape: [2, 6, 3, 5]
    cases:
      - {name: layer, op: layer_norm, attrs: {axes: HW}}
      - {name: fused, op: batch_norm, layout: NHWC, attrs: {activation: relu}}
      - {name: even, op: lrn, attrs: {size: 4}}
"""


@pytest.fixture
def run(folder):
    def run(source, *arguments, status):
        folder.write("spec.yaml", SPEC)
        folder.write("runtime.py", RUNTIME + source)
        return folder.verify("spec.yaml", "--impl=onnx:runtime.py", *arguments, status=status)

    return run


def test_a_refusal_is_an_error_until_the_file_says_how_it_reads(run):
    statuses = [case["status"] for case in run("", status=1)["cases"]]
    assert statuses == ["pass", "pass", "error"]
    report = run("    run.refusals = ['size_ % 2 == 1']", "--allow-unsupported", status=0)
    assert report["cases"][2]["status"] == "unsupported" and "onnx" in report["versions"]


def test_a_wrong_runtime_fails(run):
    source = "    sound = run; run = lambda m, i: {k: v * 1.01 for k, v in sound(m, i).items()}"
    assert run(source, "-k", "layer", status=1)["summary"]["fail"] == 1


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("    del run", [], "needs a function `run"),
        ("", ["--impl-option=a=b"], "would have no effect"),
    ],
)
def test_wrong_use(run, source, flags, message):
    assert message in run(source, *flags, status=2)["problems"][0]


def test_float64_statistics_stay_float64_in_onnxs_own_function_body(folder):
    source = """
    import onnx.inliner
    whole = run

    def run(model, inputs):
        model = onnx.load_from_string(model)
        for held in model.graph.initializer:
            described = onnx.helper.make_tensor_value_info(held.name, held.data_type, held.dims)
            model.graph.value_info.append(described)
        steps = onnx.inliner.inline_selected_functions(model, [], True, True)
        return whole(steps.SerializeToString(), inputs)
    """
    folder.write("runtime.py", RUNTIME + source)
    spec = "{op: layer_norm, shape: [2, 8], dtype: float64, attrs: {epsilon: 0x1p-16}}"
    folder.verify(folder.write("spec.yaml", spec), "--impl=onnx:runtime.py", status=0)
