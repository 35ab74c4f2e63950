"""LiteRT's CPU kernels, each in a one-op model: `--impl litert [--impl-option resolver=NAME]`."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.libraries import calling
from normcheck._runners.libraries.calling import Arguments, Function, Kernel, require

schema = calling.import_library("ai_edge_litert.schema_py_generated", "litert")
runtime = calling.import_library("ai_edge_litert.interpreter", "litert")
flatbuffers = calling.import_library("flatbuffers", "litert")

RESOLVERS = {
    "builtin": "BUILTIN",
    "no-delegates": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}
L2_EPSILON = 1e-6
L2_OUTPUTS = {
    "int8": {"scale": 1 / 128, "zero_point": 0},
    "uint8": {"scale": 1 / 128, "zero_point": 128},
}


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    versions = {"ai-edge-litert": metadata.version("ai-edge-litert")}
    return {"versions": versions, "device": f"cpu, {_resolver(options)} resolver"}


def _resolver(options: Mapping[str, str]) -> str:
    name = calling.only_option("litert", "resolver", options, "builtin")
    return calling.choose("resolver", name, RESOLVERS)


def _kernel(function: Function) -> Kernel:
    def run(**case: Any) -> dict[str, Array]:
        dtype = case["x"].dtype.name
        require(dtype in ("float32", "int8", "uint8"), f"LiteRT has no such kernel for {dtype}")
        return calling.call_in_library_order(function, case, channels_last=True)

    return run


def _tensor(array: Array, buffer: int, quantization: Mapping[str, Any] | None = None) -> Any:
    tensor_type = getattr(schema.TensorType, array.dtype.name.upper())
    tensor = schema.TensorT(list(array.shape), tensor_type, buffer)
    if quantization:
        tensor.quantization = schema.QuantizationParametersT(
            scale=[quantization["scale"]], zeroPoint=[quantization["zero_point"]]
        )
    return tensor


def _model(op: str, settings: Any, x: Array, constants: Sequence[Array], case: Arguments) -> bytes:
    """Build a model of one op. y is declared with x's shape, and the kernel resizes it."""
    quantization = case.quantization or {}
    tensors = [_tensor(x, 0, quantization.get("x")), _tensor(x, 0, quantization.get("y"))]
    tensors += [_tensor(constant, buffer) for buffer, constant in enumerate(constants, 1)]
    buffers = [schema.BufferT(constant.ravel().view(np.uint8)) for constant in constants]
    operator = schema.OperatorT(0, [0, *range(2, len(tensors))], [1])
    operator.builtinOptions = settings
    operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(settings).__name__[:-1])
    code = getattr(schema.BuiltinOperator, op)
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(code, builtinCode=code)],
        subgraphs=[schema.SubGraphT(tensors, [0], [1], [operator])],
        buffers=[schema.BufferT(), *buffers],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _invoke(op: str, settings: Any, case: Arguments, x: Array, *constants: Array) -> Array:
    interpreter = runtime.Interpreter(
        model_content=_model(op, settings, x, constants, case),
        experimental_op_resolver_type=runtime.OpResolverType[_resolver(case.options)],
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ascontiguousarray(x))
    interpreter.invoke()
    return np.asarray(interpreter.get_tensor(1))


@_kernel
def l2_norm(case: Arguments) -> Array:
    x, codes = case.x, case.quantization
    rows, floor = calling.as_rows(x, case), calling.floor_under_norm(case)
    if x.dtype.name in L2_OUTPUTS:
        require(
            codes["y"] == L2_OUTPUTS[x.dtype.name],
            "LiteRT's output has scale 1/128 and zero point 0 (int8) or 128 (uint8)",
        )
        real = codes["x"]["scale"] * (rows - np.float64(codes["x"]["zero_point"]))
        calling.require_same_floor(real, floor, 0)
    else:
        calling.require_same_floor(rows, floor, L2_EPSILON)
    return _invoke("L2_NORMALIZATION", schema.L2NormOptionsT(), case, rows).reshape(x.shape)


@_kernel
def lrn(case: Arguments) -> Array:
    x, radius, alpha = case.x, case.before, case.alpha / case.size
    require(x.dtype == np.float32, "LiteRT has no quantized LRN")
    require(case.size == 2 * radius + 1, "LiteRT takes only odd, centred windows")
    settings = schema.LocalResponseNormalizationOptionsT(radius, case.bias, alpha, case.beta)
    pixels = x if x.ndim == 4 else x.reshape(1, 1, -1, x.shape[-1])
    return _invoke("LOCAL_RESPONSE_NORMALIZATION", settings, case, pixels).reshape(x.shape)


def _move(op: str, settings: Any, case: Arguments, margins: Sequence[Sequence[int]]) -> Array:
    """Run an op that moves blocks. LiteRT wants a size and margins for every spatial axis."""
    require(case.x.ndim in (3, 4), "LiteRT takes one or two spatial axes")
    rest = case.x.ndim - 2 - len(case.block_shape)
    blocks = np.array([*case.block_shape, *[1] * rest], np.int32)
    edges = np.array([*margins, *[(0, 0)] * rest], np.int32)
    return _invoke(op, settings, case, case.x, blocks, edges)


@_kernel
def batch_to_space_nd(case: Arguments) -> Array:
    return _move("BATCH_TO_SPACE_ND", schema.BatchToSpaceNDOptionsT(), case, case.crops)


@_kernel
def space_to_batch_nd(case: Arguments) -> Array:
    return _move("SPACE_TO_BATCH_ND", schema.SpaceToBatchNDOptionsT(), case, case.paddings)
