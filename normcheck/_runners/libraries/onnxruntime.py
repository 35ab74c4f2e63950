"""ONNX Runtime's kernels: `--impl onnxruntime [--provider NAME]`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.libraries.calling import (
    Kernel,
    arranged,
    as_rows,
    least_norm,
    require,
    require_same_floor,
)
from normcheck._runners.libraries.onnx_graph import (
    CONTRIB,
    Graph,
    element_type,
    onnx,
    ort,
    provider_of,
)

Shape = tuple[int, ...]


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    graph = Graph(provider_of(options))
    graph.check_provider()
    versions = {"onnxruntime": ort.__version__, "onnx": onnx.__version__}
    return {"versions": versions, "device": str(graph.provider)}


def _kernel(function: Kernel) -> Kernel:
    """Give `function` a `graph` to build on, once the case is one that ONNX can state."""

    def run(**case: Any) -> dict[str, Array]:
        x = case["x"]
        require(x.itemsize > 1, "ONNX Runtime has no quantized normalization")
        require(
            all(value.dtype == x.dtype for value in case.values() if isinstance(value, np.ndarray)),
            "ONNX Runtime takes parameters in x's dtype",
        )
        require(not case.get("gamma_offset") or case["gamma"] is None, "ONNX has no gamma_offset")
        graph = Graph(provider_of(case["options"]), exact_attributes=x.dtype == np.float64)
        graph.activation = case.get("activation"), case.get("activation_args")
        return arranged(function, case | {"graph": graph})

    return run


def _affine(x: Array, gamma: Array | None, beta: Array | None, size: int) -> tuple[Array, Array]:
    """ONNX requires the parameters, so neutral ones stand in for those that are absent."""
    return (
        np.ones(size, x.dtype) if gamma is None else gamma.ravel(),
        np.zeros(size, x.dtype) if beta is None else beta.ravel(),
    )


def _stash_type(x: Array) -> int:
    return element_type(x) if x.dtype == np.float64 else int(onnx.TensorProto.FLOAT)


def _require_rank(x: Array, least: int) -> None:
    require(x.ndim >= least, f"ONNX Runtime takes at least {least} axes for this op")


@_kernel
def batch_norm(
    graph: Graph,
    x: Array,
    mean: Array,
    var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
) -> Array:
    _require_rank(x, 2)
    parameters = _affine(x, gamma, beta, x.shape[1])
    return graph.compute("BatchNormalization", x, *parameters, mean, var, epsilon=epsilon)


@_kernel
def batch_norm_train(
    graph: Graph,
    x: Array,
    running_mean: Array,
    running_var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    momentum: float,
    momentum_weighs: str,
    running_variance: str,
) -> dict[str, Array]:
    _require_rank(x, 2)
    require(running_variance == "biased", "ONNX keeps a biased running variance")
    require(x.itemsize >= 4, "ONNX Runtime would give the saved statistics in half precision")
    # No constants: equal ones would be merged, and the running statistics are updated in place.
    names = ["y", "new_running_mean", "new_running_var", "mean", "rstd"]
    graph.add(
        "BatchNormalization",
        x,
        *_affine(x, gamma, beta, x.shape[1]),
        running_mean.copy(),
        running_var.copy(),
        outputs=names,
        epsilon=epsilon,
        momentum=momentum if momentum_weighs == "old" else 1 - momentum,
    )
    return graph.run(dict.fromkeys(names, running_mean) | {"y": x})


@_kernel
def instance_norm(
    graph: Graph, x: Array, gamma: Array | None, beta: Array | None, epsilon: float
) -> Array:
    _require_rank(x, 3)
    parameters = _affine(x, gamma, beta, x.shape[1])
    return graph.compute("InstanceNormalization", x, *parameters, epsilon=epsilon)


@_kernel
def group_norm(
    graph: Graph, x: Array, gamma: Array | None, beta: Array | None, groups: int, epsilon: float
) -> Array:
    _require_rank(x, 2)
    parameters = _affine(x, gamma, beta, x.shape[1])
    attributes = {"num_groups": groups, "epsilon": epsilon, "stash_type": _stash_type(x)}
    return graph.compute("GroupNormalization", x, *parameters, **attributes)


def _layer_norm(
    graph: Graph,
    x: Array,
    gamma: Array | None,
    beta: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> Array:
    rows = as_rows(x, normalized_shape)
    scale, _ = _affine(x, gamma, None, rows.shape[1])
    bias = [] if beta is None else [beta.ravel()]
    return graph.compute("LayerNormalization", rows, scale, *bias, epsilon=epsilon).reshape(x.shape)


layer_norm = _kernel(_layer_norm)


@_kernel
def mean_stddev_norm(graph: Graph, x: Array, normalized_shape: Shape, epsilon: float) -> Array:
    # MeanVarianceNormalization has no epsilon to set.
    return _layer_norm(graph, x, None, None, normalized_shape, epsilon)


@_kernel
def rms_norm(
    graph: Graph, x: Array, gamma: Array | None, normalized_shape: Shape, epsilon: float
) -> Array:
    rows = as_rows(x, normalized_shape)
    scale, _ = _affine(x, gamma, None, rows.shape[1])
    y = graph.compute("RMSNormalization", rows, scale, epsilon=epsilon, stash_type=_stash_type(x))
    return y.reshape(x.shape)


def _skip_norm(
    graph: Graph, op: str, x: Array, residual: Array, shape: Shape, epsilon: float, *affine: Array
) -> dict[str, Array]:
    rows, skip = as_rows(x, shape), as_rows(residual, shape)
    names = ["y", "", "", "residual_out"]
    constants = map(graph.constant, affine)
    graph.add(op, rows, skip, *constants, outputs=names, domain=CONTRIB, epsilon=epsilon)
    outputs = graph.run({"y": rows, "residual_out": rows})
    return {name: array.reshape(x.shape) for name, array in outputs.items()}


@_kernel
def add_layer_norm(
    graph: Graph,
    x: Array,
    residual: Array,
    gamma: Array | None,
    beta: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> dict[str, Array]:
    affine = _affine(x, gamma, beta, math.prod(normalized_shape))
    op = "SkipLayerNormalization"
    return _skip_norm(graph, op, x, residual, normalized_shape, epsilon, *affine)


@_kernel
def add_rms_norm(
    graph: Graph,
    x: Array,
    residual: Array,
    gamma: Array | None,
    normalized_shape: Shape,
    epsilon: float,
) -> dict[str, Array]:
    scale, _ = _affine(x, gamma, None, math.prod(normalized_shape))
    op = "SkipSimplifiedLayerNormalization"
    return _skip_norm(graph, op, x, residual, normalized_shape, epsilon, scale)


@_kernel
def l2_norm(
    graph: Graph, x: Array, normalized_shape: Shape, epsilon: float, epsilon_mode: str
) -> Array:
    rows = as_rows(x, normalized_shape)
    require_same_floor(rows, least_norm(epsilon, epsilon_mode), 0)
    return graph.compute("LpNormalization", rows, p=2).reshape(x.shape)


@_kernel
def lrn(
    graph: Graph, x: Array, size: int, alpha: float, beta: float, bias: float, before: int
) -> Array:
    _require_rank(x, 2)
    require(size % 2 and before == size // 2, "ONNX Runtime takes only odd, centred windows")
    require(alpha > 0 and beta > 0, "ONNX Runtime takes only positive alpha and beta")
    planes = x if x.ndim == 4 else x.reshape(*x.shape[:2], -1, 1)
    y = graph.compute("LRN", planes, size=size, alpha=alpha, beta=beta, bias=bias)
    return y.reshape(x.shape)


@_kernel
def softmax(graph: Graph, x: Array, normalized_shape: Shape) -> Array:
    return graph.compute("Softmax", as_rows(x, normalized_shape)).reshape(x.shape)


@_kernel
def log_softmax(graph: Graph, x: Array, normalized_shape: Shape) -> Array:
    return graph.compute("LogSoftmax", as_rows(x, normalized_shape)).reshape(x.shape)
