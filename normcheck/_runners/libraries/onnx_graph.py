"""Building a small ONNX graph, which a subclass runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.libraries.calling import require
from normcheck._runners.libraries.loading import import_library

onnx = import_library("onnx", "onnx")

CONTRIB = "com.microsoft"
# An op's oldest opset with today's meaning, where that is later than FIRST_OPSET.
OPSETS = {"LayerNormalization": 17, "GroupNormalization": 21, "RMSNormalization": 23}
FIRST_OPSET = 13  # and the last in which batch norm gives its saved statistics
IR_VERSION = 10


@cache
def oldest_opset(op: str, tensor_type: str) -> int:
    """Find the oldest opset that has the op. A newer one would shut out older runtimes."""
    first = OPSETS.get(op, FIRST_OPSET)
    for opset in range(first, onnx.defs.onnx_opset_version() + 1):
        if tensor_type in onnx.defs.get_schema(op, opset).inputs[0].types:
            return opset
    raise NotImplementedError(f"ONNX has no {op} for a {tensor_type}")


def element_type(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


class Graph(ABC):
    """A graph under construction. Parameters are constants, as CoreML takes no others."""

    def __init__(self) -> None:
        self.exact_attributes = False
        self.activation: tuple[str | None, Any] = (None, None)  # with its arguments
        self.nodes: list[Any] = []
        self.inputs: dict[str, Array] = {}
        self.constants: list[Any] = []

    def add(
        self, op: str, *inputs: Array | str, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Add a node on arrays or on earlier nodes' outputs. Returns its first output's name."""
        for name, value in attributes.items():
            if self.exact_attributes and isinstance(value, float):
                require(
                    float(np.float32(value)) == value,
                    f"ONNX stores {name} as a float32, too coarse for a float64 case",
                )
        outputs = outputs or [f"node{len(self.nodes)}"]
        names = [self._name(value) for value in inputs]
        self.nodes.append(onnx.helper.make_node(op, names, outputs, **attributes))
        return outputs[0]

    def constant(self, array: Array) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(
            onnx.helper.make_tensor(name, element_type(array), array.shape, array.tobytes(), True)
        )
        return name

    @abstractmethod
    def run(self, templates: Mapping[str, Array]) -> dict[str, Array]:
        """Compute the named tensors, each with the shape and dtype of its template."""

    def compute(self, op: str, x: Array, *parameters: Array, **attributes: Any) -> Array:
        """Run one node and the activation, and return the output, which is like x."""
        name = self.add(op, x, *map(self.constant, parameters), **attributes)
        activation, arguments = self.activation
        if activation == "relu":
            name = self.add("Relu", name)
        elif activation == "clamp":
            limits = (self.constant(np.array(limit, x.dtype)) for limit in arguments)
            name = self.add("Clip", name, *limits)
        elif activation == "leaky_relu":
            name = self.add("LeakyRelu", name, alpha=arguments[0])
        elif activation == "silu":
            name = self.add("Mul", name, self.add("Sigmoid", name))
        return self.run({name: x})[name]

    def _name(self, value: Array | str) -> str:
        if isinstance(value, str):
            return value
        name = f"input{len(self.inputs)}"
        self.inputs[name] = np.asarray(value, order="C")
        return name

    def model(self, outputs: Mapping[str, Array]) -> bytes:
        helper = onnx.helper
        ends = [
            [helper.make_tensor_value_info(name, element_type(a), a.shape) for name, a in arrays]
            for arrays in (self.inputs.items(), outputs.items())
        ]
        x = next(iter(self.inputs.values()))
        tensor_type = f"tensor({onnx.TensorProto.DataType.Name(element_type(x)).lower()})"
        needed = [oldest_opset(node.op_type, tensor_type) for node in self.nodes if not node.domain]
        opsets = {"": max(needed, default=FIRST_OPSET)}
        opsets |= {node.domain: 1 for node in self.nodes if node.domain}
        model = helper.make_model(
            helper.make_graph(self.nodes, "normcheck", *ends, initializer=self.constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())
