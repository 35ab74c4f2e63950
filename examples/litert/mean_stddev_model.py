"""A two-pass mean-stddev graph for LiteRT, and a way to run it on the CPU or the GPU path."""

from __future__ import annotations

import functools

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

Op = schema.BuiltinOperator
ACCELERATORS = {"cpu": HardwareAccelerator.CPU, "gpu": HardwareAccelerator.GPU}
TYPES = {"float32": schema.TensorType.FLOAT32, "int32": schema.TensorType.INT32}


def run(x: np.ndarray, epsilon: float, device: str, half: bool = False) -> np.ndarray:
    """Normalize float32 BHWC data over C. With `half`, the GPU path computes in float16."""
    options = Options(ACCELERATORS[device], gpu_options=GpuOptions(enforce_f32=not half))
    content = _model(x.shape, epsilon)
    with CompiledModel.from_buffer(content, environment=_environment(), options=options) as model:
        # Left alone, LiteRT falls back to the CPU with only a log line.
        if device == "gpu" and not model.is_fully_accelerated():
            raise RuntimeError("LiteRT did not put the whole graph on its GPU path")
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(np.ascontiguousarray(x))
        model.run_by_index(0, inputs, outputs)
        return outputs[0].read(x.size, np.float32).reshape(x.shape)


@functools.cache
def _environment() -> Environment:
    return Environment.create()


def _model(shape: tuple[int, ...], epsilon: float) -> bytes:
    graph = _Graph()
    row_shape = (*shape[:-1], 1)
    x = graph.tensor(shape)
    axis = graph.constant(np.array([len(shape) - 1], np.int32))
    mean = graph.op(Op.MEAN, [x, axis], row_shape)
    centered = graph.op(Op.SUB, [x, mean], shape)
    variance = graph.op(Op.MEAN, [graph.op(Op.SQUARE, [centered], shape), axis], row_shape)
    biased = graph.op(Op.ADD, [variance, graph.constant(np.array(epsilon, np.float32))], row_shape)
    y = graph.op(Op.MUL, [centered, graph.op(Op.RSQRT, [biased], row_shape)], shape)
    return graph.serialize(x, y)


class _Graph:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()]
        )

    def tensor(self, shape: tuple[int, ...], dtype: str = "float32", buffer: int = 0) -> int:
        index = len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT(list(shape), TYPES[dtype], buffer, f"t{index}"))
        return index

    def constant(self, value: np.ndarray) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(value.shape, value.dtype.name, len(self.model.buffers) - 1)

    def op(self, code: int, inputs: list[int], shape: tuple[int, ...]) -> int:
        output = self.tensor(shape)
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, [output])
        if code == Op.MEAN:
            operator.builtinOptionsType = schema.BuiltinOptions.ReducerOptions
            operator.builtinOptions = schema.ReducerOptionsT(keepDims=True)
        self.model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        self.graph.operators.append(operator)
        return output

    def serialize(self, x: int, y: int) -> bytes:
        self.graph.inputs, self.graph.outputs = [x], [y]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
