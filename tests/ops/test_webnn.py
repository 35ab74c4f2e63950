"""The references against the WebNN conformance cases of web-platform-tests, if at hand."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import golden

BESIDE_THE_CHECKOUT = Path(__file__).parents[3] / "shared" / "webnn"
FOLDER = Path(os.environ.get("NORMCHECK_WEBNN", BESIDE_THE_CHECKOUT))
OPS = {"batch": "batch_norm", "instance": "instance_norm", "layer": "layer_norm"}
NAMES = {"input": "x", "mean": "mean", "variance": "var", "scale": "gamma", "bias": "beta"}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="set NORMCHECK_WEBNN to the vectors")


def array(operand):
    descriptor = operand["descriptor"]
    values = np.array(operand["data"], np.float64).astype(descriptor["dataType"])
    return values.reshape(descriptor["shape"])


def in_logical_order(kind, x, options):
    """The order of x's axes that suits the op, and the shape that they then have."""
    axes = list(range(x.ndim))
    if kind == "layer":
        reduced = options.get("axes", axes[1:])
        order = [axis for axis in axes if axis not in reduced] + reduced
        return order, (-1, int(np.prod([x.shape[axis] for axis in reduced])))
    channel = 3 if options.get("layout") == "nhwc" else options.get("axis", 1)
    rest = [axis for axis in axes if axis != channel]
    batch = x.shape[rest[0]] if rest else 1
    return [*rest[:1], channel, *rest[1:]], (batch, x.shape[channel], -1)


@pytest.mark.parametrize("kind", OPS)
def test_reference_agrees(folder, kind):
    tests = json.loads((FOLDER / f"{kind}_normalization.json").read_text())["tests"]
    assert len(tests) >= 14
    for test in tests:
        graph = test["graph"]
        [operator], [output] = graph["operators"], graph["expectedOutputs"].values()
        arguments = {key: value for entry in operator["arguments"] for key, value in entry.items()}
        options = {**arguments.pop("options", {}), **arguments}
        tensors = {NAMES[k]: array(graph["inputs"][v]) for k, v in options.items() if k in NAMES}
        order, shape = in_logical_order(kind, tensors["x"], options)
        tensors["x"] = tensors["x"].transpose(order).reshape(shape)
        inputs = {name: {"values": values.ravel().tolist()} for name, values in tensors.items()}
        spec = {
            "op": OPS[kind],
            "dtype": tensors["x"].dtype.name,
            "shape": tensors["x"].shape,
            "attrs": {"epsilon": options.get("epsilon", 1e-5)},
            "inputs": {"gamma": None, "beta": None, **inputs},
        }
        [data] = folder.cases(json.dumps(spec))
        wanted = array(output).transpose(order).reshape(shape)
        ulps = abs(golden(data)[0]["y"].astype(wanted.dtype) - wanted) / np.spacing(abs(wanted))
        # This case's answers were computed from its inputs before they were rounded to float32.
        unrounded = test["name"] == "batchNormalization float32 4D NHWC tensor all options"
        assert ulps.max() <= 2 * unrounded, test["name"]
