"""Each op as an ONNX graph."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.libraries.calling import (
    Kernel,
    as_rows,
    call_in_library_order,
    floor_under_norm,
    require,
    require_same_floor,
)
from normcheck._runners.libraries.onnx_graph import CONTRIB, Graph, element_type, onnx

Shape = tuple[int, ...]
NewGraph = Callable[[Mapping[str, str]], Graph]  # from the options


def kernels(new_graph: NewGraph, *own: Kernel) -> dict[str, Kernel]:
    """Make each op's kernel. A runtime's `own` functions add to those here, or replace them."""
    return {function.__name__: _kernel(function, new_graph) for function in (*_FUNCTIONS, *own)}


def _kernel(function: Kernel, new_graph: NewGraph) -> Kernel:
    """Give `function` a `graph` to build on, once the case is one that ONNX can state."""

    def run(**case: Any) -> dict[str, Array]:
        x = case["x"]
        require(not case["quantization"], "ONNX has no quantized normalization")
        require(
            all(value.dtype == x.dtype for value in case.values() if isinstance(value, np.ndarray)),
            "the graph takes parameters in x's dtype",
        )
        require(not case.get("gamma_offset") or case["gamma"] is None, "ONNX has no gamma_offset")
        graph = new_graph(case["options"])
        graph.exact_attributes = x.dtype == np.float64
        graph.activation = case.get("activation"), case.get("activation_args")
        return call_in_library_order(function, case | {"graph": graph})

    return run


def affine(x: Array, gamma: Array | None, beta: Array | None, size: int) -> tuple[Array, Array]:
    """Return gamma and beta. ONNX requires both, so neutral ones stand in for absent ones."""
    return (
        np.ones(size, x.dtype) if gamma is None else gamma.ravel(),
        np.zeros(size, x.dtype) if beta is None else beta.ravel(),
    )


def _stash_type(x: Array) -> int:
    """The type in which a node takes its statistics. ONNX's default is float32 for any x."""
    return element_type(x) if x.dtype == np.float64 else int(onnx.TensorProto.FLOAT)


def require_rank(x: Array, least: int) -> None:
    require(x.ndim >= least, f"ONNX takes at least {least} axes for this op")


def batch_norm(
    graph: Graph,
    x: Array,
    mean: Array,
    var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
) -> Array:
    require_rank(x, 2)
    parameters = affine(x, gamma, beta, x.shape[1])
    return graph.compute("BatchNormalization", x, *parameters, mean, var, epsilon=epsilon)


def instance_norm(
    graph: Graph, x: Array, gamma: Array | None, beta: Array | None, epsilon: float
) -> Array:
    require_rank(x, 3)
    parameters = affine(x, gamma, beta, x.shape[1])
    return graph.compute("InstanceNormalization", x, *parameters, epsilon=epsilon)


def group_norm(
    graph: Graph, x: Array, gamma: Array | None, beta: Array | None, groups: int, epsilon: float
) -> Array:
    require_rank(x, 2)
    parameters = affine(x, gamma, beta, x.shape[1])
    attributes = {"num_groups": groups, "epsilon": epsilon, "stash_type": _stash_type(x)}
    return graph.compute("GroupNormalization", x, *parameters, **attributes)


def layer_norm(
    graph: Graph,
    x: Array,
    gamma: Array | None,
    beta: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> Array:
    rows = as_rows(x, normalized_shape)
    scale, _ = affine(x, gamma, None, rows.shape[1])
    bias = [] if beta is None else [beta.ravel()]
    attributes = {"epsilon": epsilon, "stash_type": _stash_type(x)}
    return graph.compute("LayerNormalization", rows, scale, *bias, **attributes).reshape(x.shape)


def mean_stddev_norm(graph: Graph, x: Array, normalized_shape: Shape, epsilon: float) -> Array:
    # MeanVarianceNormalization has no epsilon to set.
    return layer_norm(graph, x, None, None, normalized_shape, epsilon)


def rms_norm(
    graph: Graph, x: Array, gamma: Array | None, normalized_shape: Shape, epsilon: float
) -> Array:
    rows = as_rows(x, normalized_shape)
    scale, _ = affine(x, gamma, None, rows.shape[1])
    y = graph.compute("RMSNormalization", rows, scale, epsilon=epsilon, stash_type=_stash_type(x))
    return y.reshape(x.shape)


def _skip_norm(
    graph: Graph, op: str, x: Array, residual: Array, shape: Shape, epsilon: float, *weights: Array
) -> dict[str, Array]:
    rows, skip = as_rows(x, shape), as_rows(residual, shape)
    names = ["y", "", "", "residual_out"]
    constants = map(graph.constant, weights)
    graph.add(op, rows, skip, *constants, outputs=names, domain=CONTRIB, epsilon=epsilon)
    outputs = graph.run({"y": rows, "residual_out": rows})
    return {name: array.reshape(x.shape) for name, array in outputs.items()}


def add_layer_norm(
    graph: Graph,
    x: Array,
    residual: Array,
    gamma: Array | None,
    beta: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> dict[str, Array]:
    parameters = affine(x, gamma, beta, math.prod(normalized_shape))
    op = "SkipLayerNormalization"
    return _skip_norm(graph, op, x, residual, normalized_shape, epsilon, *parameters)


def add_rms_norm(
    graph: Graph,
    x: Array,
    residual: Array,
    gamma: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> dict[str, Array]:
    scale, _ = affine(x, gamma, None, math.prod(normalized_shape))
    op = "SkipSimplifiedLayerNormalization"
    return _skip_norm(graph, op, x, residual, normalized_shape, epsilon, scale)


def l2_norm(
    graph: Graph, x: Array, normalized_shape: Shape, epsilon: float, epsilon_mode: str
) -> Array:
    rows = as_rows(x, normalized_shape)
    require_same_floor(rows, floor_under_norm(epsilon, epsilon_mode), 0)
    return graph.compute("LpNormalization", rows, p=2).reshape(x.shape)


def lrn(
    graph: Graph, x: Array, size: int, alpha: float, beta: float, bias: float, before: int
) -> Array:
    require_rank(x, 2)
    require(before == (size - 1) // 2, "ONNX has (size - 1) // 2 channels before the centre")
    planes = x if x.ndim == 4 else x.reshape(*x.shape[:2], -1, 1)
    y = graph.compute("LRN", planes, size=size, alpha=alpha, beta=beta, bias=bias)
    return y.reshape(x.shape)


def softmax(graph: Graph, x: Array, normalized_shape: Shape) -> Array:
    return graph.compute("Softmax", as_rows(x, normalized_shape)).reshape(x.shape)


def log_softmax(graph: Graph, x: Array, normalized_shape: Shape) -> Array:
    return graph.compute("LogSoftmax", as_rows(x, normalized_shape)).reshape(x.shape)


_FUNCTIONS: tuple[Kernel, ...] = (
    batch_norm,
    instance_norm,
    group_norm,
    layer_norm,
    mean_stddev_norm,
    rms_norm,
    add_layer_norm,
    add_rms_norm,
    l2_norm,
    lrn,
    softmax,
    log_softmax,
)
