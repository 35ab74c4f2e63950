"""Answers, read from the wire format. Nothing in them is taken on trust."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners import worker
from normcheck._runners.request import Request
from normcheck._runners.worker import Message, TensorLine, WireError

_NUMBER_TYPE = re.compile(r"bool|(u?int|b?float|complex)\d+(_e\dm\d[a-z]*)?")
# Room for a wrong dtype or shape, which should be reported as such, but not for any size at all.
_SPARE_FACTOR, _SPARE_BYTES = 32, 1 << 26


@dataclass
class Reply:
    message: Message
    status: str
    reason: str
    outputs: dict[str, Array] = field(default_factory=dict)
    retried: bool = False  # after a lost link


def failure(reason: str) -> Reply:
    """The reply for a kernel that gave none."""
    return Reply(Message("answer", {}), "error", reason)


def read_hello(stream: IO[bytes], noise: Callable[[bytes], object] = worker.discard) -> Message:
    message = _expect("hello", worker.read_head(stream, noise))
    worker.read_end(stream)
    return message


def read_reply(
    stream: IO[bytes],
    request: Request,
    token: str,
    noise: Callable[[bytes], object] = worker.discard,
) -> Reply:
    message = _expect("answer", worker.read_head(stream, noise))
    reply = Reply(message, message.text("status"), message.text("reason") or "no reason given")
    if message.text("token") != token:
        raise WireError("the answer has the token of another case")
    lines = [worker.parse_tensor(line) for line in message.all("output")]
    size = sum(line.size for line in lines)
    if size > _SPARE_BYTES and size > _SPARE_FACTOR * _output_bytes(request):
        raise WireError(f"the outputs have {size:,} bytes, far more than the case's")
    reply.outputs = {line.name: _read_tensor(stream, line) for line in lines}
    worker.read_end(stream)
    stated = message.text("adler32")
    if stated and stated != worker.checksum(reply.outputs.values()):
        raise WireError("the outputs do not match their checksum")
    return reply


def _expect(kind: str, message: Message) -> Message:
    if message.kind != kind:
        raise WireError(f"a '{message.kind}' message came in place of '{kind}'")
    if message.text("status") not in ("ok", "unsupported", "error"):
        raise WireError("its status is not ok, unsupported or error")
    return message


def _output_bytes(request: Request) -> int:
    slots = request.outputs.values()
    return sum(math.prod(slot.physical_shape) * slot.dtype.itemsize for slot in slots)


def _read_tensor(stream: IO[bytes], line: TensorLine) -> Array:
    dtype = _dtype(line.dtype)
    if math.prod(line.shape) * dtype.itemsize != line.size:
        raise WireError(f"{line.size} bytes do not fit the shape and dtype of {line.name}")
    memory = np.empty(line.size, np.uint8)
    worker.read_into(stream, memory)
    try:
        return memory.view(dtype).reshape(line.shape)
    except ValueError:
        raise WireError(f"the shape of {line.name} is not that of an array") from None


def _dtype(name: str) -> np.dtype[Any]:
    try:
        if _NUMBER_TYPE.fullmatch(name):
            return worker.numpy_dtype(name)
    except (TypeError, AttributeError):
        pass
    raise WireError(f"unknown dtype {name[:40]!r}")
