"""`normcheck capture`"""

import numpy as np
import onnx.parser
import pytest

MODEL = """
<ir_version: 9, opset_import: ["": 17]>
tiny (float[2, 3, 4] x) => (float[2, 3, 4] out)
<float[4] gain = {1, 2, 3, 4}, float two = {2}, float eps = {0.001}>
{
    doubled = Mul(x, two)
    first = LayerNormalization<epsilon = 0.01>(doubled, gain)
    squares = Pow(first, two)
    mean = ReduceMean<axes = [-1]>(squares)
    total = Add(mean, eps)
    second = Sqrt(total)
    unit = Div(first, second)
    scaled = Mul(gain, unit)
    out = MeanVarianceNormalization<axes = [2]>(scaled)
}
"""
X = np.linspace(-1, 2, 24, dtype=np.float32).reshape(2, 3, 4) ** 3


@pytest.fixture
def model(folder):
    onnx.save(onnx.parser.parse_model(MODEL), folder.path / "m.onnx")
    np.save(folder.path / "x.npy", X)
    np.save(folder.path / "flat.npy", X.ravel())
    return folder


def test_fused_and_spelled_out_norms_become_specs_with_their_real_inputs(model):
    done = model.run("capture", "m.onnx", "--input", "x=x.npy", "--out", "got", status=0)
    assert "Not captured: out (MeanVarianceNormalization)" in done.text
    assert (np.load(model.path / "got/first.x.npy") == 2 * X).all()
    assert np.load(model.path / "got/unit.gamma.npy").tolist() == [1, 2, 3, 4]
    cases = model.verify("got", "--impl=numpy", status=0)["cases"]
    assert [case["op"] for case in cases] == ["layer_norm", "rms_norm"]
    assert "epsilon: 0.01}" in (model.path / "got/first.yaml").read_text()
    assert "epsilon: 0.001}" in (model.path / "got/unit.yaml").read_text()


def test_a_spec_of_the_users_own_is_not_replaced(model):
    own = model.write("got/first.yaml", "{op: rms_norm, shape: [2, 3]}")
    model.run("capture", "m.onnx", "--input", "x.npy", "--out", "got", status=2)
    assert [*own.parent.iterdir()] == [own] and "rms_norm" in own.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx"], "Add --input x=FILE.npy"),
        (["m.onnx", "--input", "z=x.npy"], "no input 'z'"),
        (["m.onnx", "--input", "x=m.onnx"], "is no .npy file"),
        (["m.onnx", "--input", "x=flat.npy"], "cannot run m.onnx"),
        (["x.npy"], "is no ONNX model"),
    ],
)
def test_wrong_use(model, arguments, message):
    assert message in model.run("capture", *arguments, status=2).text


RANDOM = np.random.default_rng(0)
CONSTANTS = {
    **{"two": 2, "eps": 0.01, "eighth": 0.125, "zero": 0, "one": 1},
    **{name: RANDOM.uniform(0.5, 2, 8) for name in ("g", "b", "bias")},
    "eighths": np.full((8, 1), 0.125),
    "table": RANDOM.standard_normal((6, 8)),
}
CENTRED = "mu = ReduceMean(x, last) d = Sub(x, mu) p = Pow(d, two)"
ROOT = "a = Add(m, eps) s = Sqrt(a)"
BRANCH = (
    "yes = Constant<value = bool {{1}}>() "
    "v = If<then_branch = one () => (a) {{ a = Identity({0}) }}, "
    "else_branch = two () => (z) {{ z = Neg({0}) }}>(yes)"
)
# Each graph has the one op, with these words in its spec.
GRAPHS = {
    "torch's layer norm": (
        f"{CENTRED} m = ReduceMean(p, last) {ROOT} u = Div(d, s) v = Mul(u, g) y = Add(v, b)",
        ["op: layer_norm", "axes: W, epsilon: 0.01", "y.gamma.npy", "y.beta.npy"],
    ),
    "Flax's layer norm": (
        "p = Mul(x, x) t = ReduceSum(p, last) m2 = Mul(t, eighth) mu = ReduceMean(x, last) "
        f"mm = Mul(mu, mu) v = Sub(m2, mm) w = Max(v, zero) m = Identity(w) {ROOT} "
        "r = Reciprocal(s) k = Mul(r, g) d = Sub(x, mu) u = Mul(d, k) y = Add(u, b)",
        ["op: layer_norm", "epsilon: 0.01", "gamma.npy", "beta.npy"],
    ),
    "TensorFlow's layer norm": (
        f"{CENTRED} m = ReduceMean(p, last) {ROOT} r = Div(one, s) k = Mul(r, g) u = Mul(x, k) "
        "mk = Mul(mu, k) shift = Sub(b, mk) y = Add(u, shift)",
        ["op: layer_norm", "gamma.npy", "beta.npy"],
    ),
    "a mean over all axes": (
        f"p = Pow(x, two) m = ReduceMean(p) {ROOT} y = Div(x, s)",
        ["op: rms_norm", "axes: NCW"],
    ),
    "a mean that is a matrix product": (
        f"p = Pow(x, two) m = MatMul(p, eighths) {ROOT} y = Div(x, s)",
        ["op: rms_norm", "axes: W, epsilon: 0.01"],
    ),
    "an L2 norm": (
        "n = ReduceL2(x, last) c = Clip(n, eps) y = Div(x, c)",
        ["op: l2_norm", "epsilon: 0.01"],
    ),
    "an L2 norm with a floor under its squares": (
        "p = Mul(x, x) t = ReduceSum(p, last) c = Max(t, eps) s = Sqrt(c) y = Div(x, s)",
        ["op: l2_norm", "epsilon_mode: max_square"],
    ),
    "a softmax": (
        "top = ReduceMax(x, last) d = Sub(x, top) e = Exp(d) t = ReduceSum(e, last) y = Div(e, t)",
        ["op: softmax", "axes: W"],
    ),
    "a norm after a branch on a constant": (
        f"{BRANCH.format('x')} n = ReduceL2(v, last) y = Div(v, n)",
        ["op: l2_norm"],
    ),
    "a norm whose sum goes through a branch": (
        f"n = ReduceL2(x, last) {BRANCH.format('n')} y = Div(x, v)",
        ["op: l2_norm"],
    ),
    "a log softmax": ("t = ReduceLogSumExp(x, last) y = Sub(x, t)", ["op: log_softmax"]),
    "a Softmax node": ("y = Softmax<axis = 1>(x)", ["op: softmax", "axes: C}"]),
    "an output in gamma's type": (
        "h = Cast<to = 10>(g) y = SimplifiedLayerNormalization(x, h)",
        ["op: rms_norm", "output_dtype: float16"],
    ),
    "a fused add with a bias": (
        "y = com.microsoft.SkipLayerNormalization(x, x, g, b, bias)",
        ["op: add_layer_norm", "with its bias added to x"],
    ),
    "a fused add with a bias, in float16": (
        "h = Cast<to = 10>(x) k = Cast<to = 10>(g) c = Cast<to = 10>(bias) n = Neg(k) "
        "e = Sub(n, h) y = com.microsoft.SkipSimplifiedLayerNormalization(h, e, k, c)",
        ["add_rms_norm"],
    ),
    "a fused embedding": (
        "ids = Constant<value = int32[2, 3] {0, 1, 2, 3, 4, 5}>() y, mask = "
        'com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", g, b)',
        ["op: layer_norm", "epsilon: 1.0e-12"],
    ),
}


def capture_of(folder, nodes, status):
    """Save the graph with its weights in a file of their own, and its output as y.npy."""
    import onnxruntime

    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    nodes = f"last = Constant<value_ints = [-1]>() {nodes}"
    model = onnx.parser.parse_model(f"{header} m (float[2, 3, 8] x) => (y) {{ {nodes} }}")
    constants = {name: np.float32(value) for name, value in CONSTANTS.items()}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    x = np.float32(np.random.default_rng(1).standard_normal((2, 3, 8)) + 0.5)
    np.save(folder.path / "x.npy", x)
    [y] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.save(folder.path / "y.npy", y)
    onnx.save(model, folder.path / "m.onnx", save_as_external_data=True, size_threshold=0)
    return folder.run("capture", "m.onnx", "--input", "x.npy", "--out", "got", status=status)


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_models_own_output_passes_its_spec(folder, graph):
    nodes, words = GRAPHS[graph]
    assert "Not captured" not in capture_of(folder, nodes, status=0).text
    [spec] = (folder.path / "got").glob("*.yaml")
    text = spec.read_text().replace("u.", "y.")
    assert all(word in text for word in words), text
    folder.verify("got", "--impl=dump:y.npy", status=0)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("t = ReduceL1(x, last) y = Div(x, t)", "y (spelt out): its output is not that of"),
        ("y = LpNormalization<p = 1>(x)", "its output is not that of l2_norm"),
        ("y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x)", "its softmax is inside"),
        ("m = ReduceMean(x, last) gate = Sigmoid(m) y = Mul(x, gate)", "has no norm layer"),
    ],
)
def test_what_no_op_computes_is_named_and_not_written(folder, nodes, words):
    assert words in capture_of(folder, nodes, status=2).text
    assert not (folder.path / "got").exists()
