"""Arm NN's reference back end (CpuRef), one layer to a network. Runs in Debian's own Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarmnn as ann

LAYOUTS = {"NCHW": ann.DataLayout_NCHW, "NHWC": ann.DataLayout_NHWC}
DTYPES = {
    "float32": ann.DataType_Float32,
    "float16": ann.DataType_Float16,
    "uint8": ann.DataType_QAsymmU8,
    "int8": ann.DataType_QAsymmS8,
}
RUNTIME = ann.IRuntime(ann.CreationOptions())

Quantization = dict[str, dict[str, Any]]


def describe(options: dict[str, str]) -> dict[str, Any]:
    return {"versions": {"pyarmnn": ann.__version__}, "device": "CpuRef"}


def batch_to_space_nd(
    x: np.ndarray,
    block_shape: tuple[int, ...],
    crops: tuple[tuple[int, int], ...],
    layout: str,
    quantization: Quantization | None,
    out: np.ndarray,
) -> None:
    untouched_axes = 2 - len(block_shape)  # Arm NN wants a block and a crop for both H and W
    descriptor = ann.BatchToSpaceNdDescriptor()
    descriptor.m_BlockShape = block_shape + (1,) * untouched_axes
    descriptor.m_Crops = crops + ((0, 0),) * untouched_axes
    descriptor.m_DataLayout = LAYOUTS[layout]
    _run(lambda network: network.AddBatchToSpaceNdLayer(descriptor), x, out, quantization)


def batch_norm(
    x: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
    gamma: np.ndarray | None,
    beta: np.ndarray | None,
    epsilon: float,
    layout: str,
    quantization: Quantization | None,
    out: np.ndarray,
) -> None:
    descriptor = ann.BatchNormalizationDescriptor()
    descriptor.m_Eps = epsilon
    descriptor.m_DataLayout = LAYOUTS[layout]
    gamma = np.ones_like(mean) if gamma is None else gamma
    beta = np.zeros_like(mean) if beta is None else beta
    constants = [_constant(p) for p in (mean, var, beta, gamma)]  # beta comes before gamma
    _run(
        lambda network: network.AddBatchNormalizationLayer(descriptor, *constants),
        x,
        out,
        quantization,
    )


batch_to_space_nd.supports = batch_norm.supports = {"dtype": [*DTYPES], "layout": [*LAYOUTS]}


def _info(array: np.ndarray, codes: dict[str, Any] | None = None) -> ann.TensorInfo:
    scale, zero_point = (codes["scale"], codes["zero_point"]) if codes else (1.0, 0)
    return ann.TensorInfo(ann.TensorShape(array.shape), DTYPES[array.dtype.name], scale, zero_point)


def _constant(array: np.ndarray, codes: dict[str, Any] | None = None) -> ann.ConstTensor:
    # ConstTensor needs contiguous memory, and makes the array that it is given read-only.
    return ann.ConstTensor(_info(array, codes), array.copy(order="C"))


def _run(
    add_layer: Callable[[ann.INetwork], ann.IConnectableLayer],
    x: np.ndarray,
    out: np.ndarray,
    quantization: Quantization | None,
) -> None:
    codes = quantization or {}
    source, result = _constant(x, codes.get("x")), ann.Tensor(_info(out, codes.get("y")))
    # Arm NN owns its output buffer: carry the prefill over, so that unwritten elements show.
    result.get_memory_area()[:] = out.ravel()

    network = ann.INetwork()
    first, layer, last = network.AddInputLayer(0), add_layer(network), network.AddOutputLayer(0)
    for producer, tensor, consumer in (first, source, layer), (layer, result, last):
        producer.GetOutputSlot(0).SetTensorInfo(tensor.GetInfo())
        producer.GetOutputSlot(0).Connect(consumer.GetInputSlot(0))

    optimized, _ = ann.Optimize(
        network, [ann.BackendId("CpuRef")], RUNTIME.GetDeviceSpec(), ann.OptimizerOptions()
    )
    network_id, _ = RUNTIME.LoadNetwork(optimized)
    RUNTIME.EnqueueWorkload(network_id, [(0, source)], [(0, result)])
    RUNTIME.UnloadNetwork(network_id)
    out[...] = result.get_memory_area().reshape(out.shape)
