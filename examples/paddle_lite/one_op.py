"""Run one Paddle Lite operator on x86, from a ProgramDesc written without PaddlePaddle."""

from __future__ import annotations

import struct

import numpy as np
from paddlelite import lite

# Enumerators of Paddle's framework.proto.
FP32, LOD_TENSOR, FEED_MINIBATCH, FETCH_LIST = 5, 7, 9, 10
Attribute = bool | int | float | str


def run(
    op: str, inputs: dict[str, np.ndarray], outputs: list[str], attributes: dict[str, Attribute]
) -> np.ndarray:
    """Return the first of `outputs`. Keys are the operator's own slot and attribute names."""
    program = _program(op, inputs, outputs, attributes)
    config = lite.CxxConfig()
    config.set_model_buffer(program, len(program), b"", 0)
    targets = lite.TargetType.X86, lite.TargetType.Host
    config.set_valid_places([lite.Place(target, lite.PrecisionType.FP32) for target in targets])
    predictor = lite.create_paddle_predictor(config)
    for column, array in enumerate(inputs.values()):
        predictor.get_input(column).from_numpy(np.ascontiguousarray(array))
    predictor.run()
    return predictor.get_output(0).numpy().copy()  # the predictor owns the memory


def _program(
    op: str, inputs: dict[str, np.ndarray], outputs: list[str], attributes: dict[str, Attribute]
) -> bytes:
    variables = [_list_variable("feed", FEED_MINIBATCH), _list_variable("fetch", FETCH_LIST)]
    variables += [_tensor(name, array.shape) for name, array in inputs.items()]
    variables += [_tensor(name, ()) for name in outputs]
    ops = [_op("feed", {"X": "feed"}, {"Out": name}, {"col": i}) for i, name in enumerate(inputs)]
    ops.append(_op(op, {s: s for s in inputs}, {s: s for s in outputs}, attributes))
    ops.append(_op("fetch", {"X": outputs[0]}, {"Out": "fetch"}, {"col": 0}))
    return _field(1, _field(1, 0) + _field(2, -1) + _field(3, *variables) + _field(4, *ops))


def _list_variable(name: str, kind: int) -> bytes:
    return _field(1, name) + _field(2, _field(1, kind)) + _field(3, True)


def _tensor(name: str, shape: tuple[int, ...]) -> bytes:
    description = _field(1, _field(1, FP32) + _field(2, *shape))
    return _field(1, name) + _field(2, _field(1, LOD_TENSOR) + _field(3, description))


def _op(
    op: str, inputs: dict[str, str], outputs: dict[str, str], attributes: dict[str, Attribute]
) -> bytes:
    slots = [
        _field(number, _field(1, slot) + _field(2, variable))
        for number, side in ((1, inputs), (2, outputs))
        for slot, variable in side.items()
    ]
    return b"".join(slots) + _field(3, op) + _field(4, *map(_attribute, attributes.items()))


def _attribute(item: tuple[str, Attribute]) -> bytes:
    name, value = item
    kind, number = {int: (0, 3), float: (1, 4), str: (2, 5), bool: (6, 10)}[type(value)]
    return _field(1, name) + _field(2, kind) + _field(number, value)


def _field(number: int, *values: Attribute | bytes) -> bytes:
    """A protobuf field, repeated for each value."""
    encoded = b""
    for value in values:
        if isinstance(value, float):
            encoded += _varint(number << 3 | 5) + struct.pack("<f", value)
        elif isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value % 2**64)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
