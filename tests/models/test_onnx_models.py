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
    assert np.load(model.path / "got/second.gamma.npy").tolist() == [1, 2, 3, 4]
    cases = model.verify("got", "--impl=numpy", status=0)["cases"]
    assert [case["op"] for case in cases] == ["layer_norm", "rms_norm"]
    assert "epsilon: 0.01}" in (model.path / "got/first.yaml").read_text()
    assert "epsilon: 0.001}" in (model.path / "got/second.yaml").read_text()


def test_a_spec_of_the_users_own_is_not_replaced(model):
    own = model.write("got/first.yaml", "{op: rms_norm, shape: [2, 3]}")
    model.run("capture", "m.onnx", "--input", "x.npy", "--out", "got", status=2)
    assert [*own.parent.iterdir()] == [own] and "rms_norm" in own.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx"], "Add --input x=FILE.npy"),
        (["m.onnx", "--input", "z=x.npy"], "no input 'z'"),
        (["m.onnx", "--input", "x=m.onnx"], "no .npy file"),
        (["m.onnx", "--input", "x=flat.npy"], "cannot run m.onnx"),
        (["x.npy"], "is no ONNX model"),
    ],
)
def test_wrong_use(model, arguments, message):
    assert message in model.run("capture", *arguments, status=2).text
