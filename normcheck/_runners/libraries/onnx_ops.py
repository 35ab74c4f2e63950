"""Each op as a small ONNX graph, for some runtime to run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.libraries import calling
from normcheck._runners.libraries.calling import Arguments, Function, Kernel, require

onnx = calling.import_library("onnx", "onnx")

Tensors = Mapping[str, Array]
# Computes a graph's outputs, each with the shape and dtype of its template, under some options.
Runtime = Callable[["Graph", Tensors, Mapping[str, str]], dict[str, Array]]

CONTRIB = "com.microsoft"
# An op's oldest opset with today's meaning, where that is later than FIRST_OPSET.
OPSETS = {"LayerNormalization": 17, "GroupNormalization": 21, "RMSNormalization": 23}
FIRST_OPSET = 13  # and the last in which batch norm gives its saved statistics
IR_VERSION = 10


@cache
def oldest_opset(op: str, element: int) -> int:
    """Find the oldest opset that has the op. A newer one would shut out older runtimes."""
    tensor_type = f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"
    for opset in range(OPSETS.get(op, FIRST_OPSET), onnx.defs.onnx_opset_version() + 1):
        if tensor_type in onnx.defs.get_schema(op, opset).inputs[0].types:
            return opset
    raise NotImplementedError(f"ONNX has no {op} for a {tensor_type}")


def element_type(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


class Graph:
    """A graph under construction, whose first input is x."""

    def __init__(self, x: Array) -> None:
        self.x = x
        self.nodes: list[Any] = []
        self.inputs: dict[str, Array] = {}
        self.constants: list[Any] = []

    def add(self, op: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node, and return the name of its first output."""
        for name, value in attributes.items():
            if self.x.dtype == np.float64 and isinstance(value, float):
                problem = f"ONNX stores {name} as a float32, too coarse for a float64 case"
                require(float(np.float32(value)) == value, problem)
        outputs = outputs or [f"node{len(self.nodes)}"]
        self.nodes.append(onnx.helper.make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def input(self, array: Array) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = np.asarray(array, order="C")
        return name

    def constant(self, array: Array) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(
            onnx.helper.make_tensor(name, element_type(array), array.shape, array.tobytes(), True)
        )
        return name

    def model(self, outputs: Tensors) -> bytes:
        helper = onnx.helper
        ends = [
            [helper.make_tensor_value_info(name, element_type(a), a.shape) for name, a in arrays]
            for arrays in (self.inputs.items(), outputs.items())
        ]
        needed = [oldest_opset(n.op_type, element_type(self.x)) for n in self.nodes if not n.domain]
        opsets = {"": max(needed, default=FIRST_OPSET)}
        opsets |= {node.domain: 1 for node in self.nodes if node.domain}
        model = helper.make_model(
            helper.make_graph(self.nodes, "normcheck", *ends, initializer=self.constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())


def kernels(runtime: Runtime, *own: Function) -> dict[str, Kernel]:
    """Make each op's kernel. A runtime's `own` functions add to those here, or replace them."""
    return {function.__name__: _kernel(function, runtime) for function in (*_FUNCTIONS, *own)}


def _kernel(function: Function, runtime: Runtime) -> Kernel:
    """Give `function` a case that ONNX can state, with the reduced axes as one, and `case.run`."""

    def on_rows(case: Arguments) -> dict[str, Array]:
        shape = case.x.shape
        case.x = calling.as_rows(case.x, case) if case.normalized_shape else case.x
        require(case.x.ndim >= 2, "ONNX takes at least 2 axes for this op")
        case.run = lambda graph, templates: runtime(graph, templates, case.options)
        outputs = function(case)
        return {n: y.reshape(shape) if n in calling.LIKE_X else y for n, y in outputs.items()}

    def run(**case: Any) -> dict[str, Array]:
        require(not case["quantization"], "ONNX has no quantized normalization")
        dtypes = {value.dtype for value in case.values() if isinstance(value, np.ndarray)}
        require(len(dtypes) == 1, "the graph takes parameters in x's dtype")
        return calling.call_in_library_order(on_rows, case)

    return run


def _one_node(op: str, case: Arguments, *parameters: Array, **attributes: Any) -> Tensors:
    """Run a node and the case's activation. Parameters are constants, as CoreML takes no others."""
    graph, x = Graph(case.x), case.x
    y = graph.add(op, graph.input(x), *map(graph.constant, parameters), **attributes)
    activation = vars(case).get("activation")
    if activation == "relu":
        y = graph.add("Relu", y)
    elif activation == "clamp":
        limits = (graph.constant(np.array(limit, x.dtype)) for limit in case.activation_args)
        y = graph.add("Clip", y, *limits)
    elif activation == "leaky_relu":
        y = graph.add("LeakyRelu", y, alpha=case.activation_args[0])
    elif activation == "silu":
        y = graph.add("Mul", y, graph.add("Sigmoid", y))
    return {"y": case.run(graph, {y: x})[y]}


def affine(case: Arguments) -> list[Array]:
    """Return gamma and beta. ONNX requires them, so neutral ones stand in for absent ones."""
    gamma, beta, x = vars(case).get("gamma"), vars(case).get("beta"), case.x
    return [
        np.ones(x.shape[1], x.dtype) if gamma is None else gamma.ravel(),
        np.zeros(x.shape[1], x.dtype) if beta is None else beta.ravel(),
    ]


def _statistics(case: Arguments) -> dict[str, Any]:
    """Epsilon, and the type in which a node takes its statistics. That is float32 by default."""
    stash_type = element_type(case.x) if case.x.dtype == np.float64 else onnx.TensorProto.FLOAT
    return {"epsilon": case.epsilon, "stash_type": int(stash_type)}


def batch_norm(case: Arguments) -> Tensors:
    parameters = *affine(case), case.mean, case.var
    return _one_node("BatchNormalization", case, *parameters, epsilon=case.epsilon)


def instance_norm(case: Arguments) -> Tensors:
    require(case.x.ndim >= 3, "ONNX takes at least 3 axes for this op")
    return _one_node("InstanceNormalization", case, *affine(case), epsilon=case.epsilon)


def group_norm(case: Arguments) -> Tensors:
    attributes = {"num_groups": case.groups, **_statistics(case)}
    return _one_node("GroupNormalization", case, *affine(case), **attributes)


def layer_norm(case: Arguments) -> Tensors:
    parameters = affine(case)[:1] if case.beta is None else affine(case)
    return _one_node("LayerNormalization", case, *parameters, **_statistics(case))


def mean_stddev_norm(case: Arguments) -> Tensors:
    # MeanVarianceNormalization has no epsilon to set.
    return _one_node("LayerNormalization", case, affine(case)[0], **_statistics(case))


def rms_norm(case: Arguments) -> Tensors:
    return _one_node("RMSNormalization", case, affine(case)[0], **_statistics(case))


def _skip_norm(op: str, case: Arguments, *parameters: Array) -> Any:
    graph = Graph(case.x)
    inputs = graph.input(case.x), graph.input(calling.as_rows(case.residual, case))
    constants, names = map(graph.constant, parameters), ["y", "", "", "residual_out"]
    graph.add(op, *inputs, *constants, outputs=names, domain=CONTRIB, epsilon=case.epsilon)
    return case.run(graph, {"y": case.x, "residual_out": case.x})


def add_layer_norm(case: Arguments) -> Any:
    return _skip_norm("SkipLayerNormalization", case, *affine(case))


def add_rms_norm(case: Arguments) -> Any:
    return _skip_norm("SkipSimplifiedLayerNormalization", case, affine(case)[0])


def l2_norm(case: Arguments) -> Tensors:
    calling.require_same_floor(case.x, calling.floor_under_norm(case), 0)
    return _one_node("LpNormalization", case, p=2)


def lrn(case: Arguments) -> Tensors:
    is_onnx_window = case.before == (case.size - 1) // 2
    require(is_onnx_window, "ONNX has (size - 1) // 2 channels before the centre")
    case.x = case.x if case.x.ndim == 4 else case.x.reshape(*case.x.shape[:2], -1, 1)
    return _one_node("LRN", case, size=case.size, alpha=case.alpha, beta=case.beta, bias=case.bias)


def softmax(case: Arguments) -> Tensors:
    return _one_node("Softmax", case)


def log_softmax(case: Arguments) -> Tensors:
    return _one_node("LogSoftmax", case)


_FUNCTIONS: tuple[Function, ...] = (
    *(batch_norm, instance_norm, group_norm, layer_norm, mean_stddev_norm, rms_norm),
    *(add_layer_norm, add_rms_norm, l2_norm, lrn, softmax, log_softmax),
)
