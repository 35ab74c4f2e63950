"""Runs Python kernels for normcheck, over its wire format.

    python worker.py KERNELS                           answer on standard input and output
    python worker.py KERNELS CASES ANSWERS             answer a bundle from `normcheck export`
    python worker.py KERNELS CASES ANSWERS --resume    go on after the case that it died in

KERNELS is kernels.py, kernels.py:object or package.module:object. This file stands alone, so that
it can be copied to where the kernels run: it needs NumPy and Python 3.7, and nothing of normcheck.
"""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import gc
import importlib
import inspect
import operator
import os
import re
import signal
import sys
import sysconfig
import traceback
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

# The wire format. normcheck's own side reads and writes it with these functions too.

WIRE_VERSION = 1
END = b"end\n"
_CHUNK_BYTES = 1 << 20  # the most that is copied at once
_PIPE_BYTES = 1 << 16  # what a pipe usually takes in one write
_MARKER = re.compile(rb"normcheck-wire (\d{1,9}) ([a-z]+)(\r?)\n")
_LONGEST_LINE, _LONGEST_HEAD = 1 << 16, 1 << 20  # so that damaged input cannot fill the memory
_WIDEST_ELEMENT = 32  # bytes, of a complex256


class WireError(Exception):
    """Bytes that are not the wire format."""


@dataclass
class Message:
    kind: str
    lines: dict[str, list[str]]  # by their first word, in order

    def all(self, key: str) -> list[str]:
        return self.lines.get(key, [])

    def text(self, key: str) -> str:
        return unescape(self.lines[key][0]) if key in self.lines else ""


def by_key(lines: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in lines:
        key, _space, rest = line.partition(" ")
        found.setdefault(key, []).append(rest)
    return found


def escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\([\\n])", lambda found: "\n" if found[1] == "n" else "\\", text)


def encode(kind: str, lines: Iterable[str], arrays: Iterable[Any] = ()) -> Iterator[Any]:
    """A message, piece by piece. A small one is a single piece, and so takes a single write."""
    head = "\n".join(("", f"normcheck-wire {WIRE_VERSION} {kind}", *lines, "\n"))
    pending = head.encode("utf-8", "replace")
    for chunk in _chunks(arrays):
        if len(pending) + len(chunk) > _PIPE_BYTES:
            yield from (pending, chunk)
            pending = b""
        else:
            pending += chunk
    yield pending + END


def _chunks(arrays: Iterable[Any]) -> Iterator[Any]:
    """The bytes of some arrays in row-major order, without a copy of a large one."""
    for array in arrays:
        if array.flags.c_contiguous and array.nbytes <= _PIPE_BYTES:
            yield array.tobytes()
        elif array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        else:
            yield from _chunks(np.array_split(array, 2) if len(array) > 1 else array)


def checksum(arrays: Iterable[Any]) -> str:
    total = 1
    for chunk in _chunks(arrays):
        total = zlib.adler32(chunk, total)
    return f"{total:08x}"


def read_head(stream: IO[bytes], noise: Callable[[bytes], object] | None = None) -> Message:
    """The next message, up to its tensors. What comes before it goes to `noise`."""
    lines = iter(partial(stream.readline, _LONGEST_LINE), b"")
    for line in lines:
        marker = _MARKER.fullmatch(line)
        if marker:
            break
        if noise:
            noise(line)
    else:
        raise EOFError
    if marker[3]:
        raise WireError("a terminal rewrites its line ends; use `ssh -T` or `adb shell -T`")
    if int(marker[1]) != WIRE_VERSION:
        raise WireError(f"it is wire format {int(marker[1])}, and this side reads {WIRE_VERSION}")
    head = bytearray()
    for line in lines:
        if line == b"\n":
            return Message(marker[2].decode(), by_key(head.decode("utf-8", "replace").split("\n")))
        head += line
        if len(line) == _LONGEST_LINE or len(head) > _LONGEST_HEAD:
            raise WireError("a line, or the head of a message, is too long")
    raise EOFError


def read_into(stream: Any, memory: Any) -> None:
    if stream.readinto(memory) != len(memory):
        raise EOFError


def read_end(stream: IO[bytes]) -> None:
    found = stream.read(len(END))
    if found != END:
        raise EOFError if END.startswith(found) else WireError("a message is not of its length")


class TensorLine(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]  # of the array
    strides: tuple[int, ...]  # in elements, as are the next two
    offset: int
    extent: int  # with the offset and every gap
    size: int  # in bytes
    fields: Mapping[str, str]


@lru_cache(maxsize=4096)
def parse_tensor(line: str) -> TensorLine:
    name, *words = line.split(" ")
    try:
        fields = dict([word.split("=", 1) for word in words])
        shape, offset = _numbers(fields["shape"]), int(fields.get("offset", 0))
        padded = (*shape[:-1], int(fields["row_stride"])) if "row_stride" in fields else shape
        # The product of the sizes from each axis on. An axis's stride is that from the next one.
        spans = tuple(accumulate((1, *padded[::-1]), operator.mul))[::-1]
        strides = _numbers(fields["strides"]) if "strides" in fields else spans[1 : len(shape) + 1]
        extent = offset + (padded[0] * strides[0] if shape else 1)
        size = int(fields["bytes"])
        tensor = TensorLine(name, fields["dtype"], shape, strides, offset, extent, size, fields)
    except (KeyError, ValueError, IndexError):
        raise WireError(f"cannot read the tensor line {line[:200]!r}") from None
    too_large = size > extent * _WIDEST_ELEMENT
    if min((size, offset, *shape, *strides)) < 0 or too_large or padded[-1:] < shape[-1:]:
        raise WireError(f"impossible sizes in the tensor line {line[:200]!r}")
    return tensor


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()


@lru_cache(maxsize=64)
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        scalar_type: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
        return np.dtype(scalar_type)
    return np.dtype(name)


@lru_cache(maxsize=4096)
def _parse_attribute(line: str) -> tuple[str, Any]:
    name, kind, *words = line.split(" ")
    if kind in ("none", "text"):
        return name, " ".join(words) if kind == "text" else None
    numbers = tuple(map(float if kind.startswith("float") else int, words))
    if kind == "pairs":
        return name, tuple(zip(numbers[::2], numbers[1::2]))
    return name, numbers if kind.endswith("s") else numbers[0]


# Guarded memory.

_GUARD = 4096
_ALIGNMENT = 64
# Inputs lie between NaNs, so that a stray read shows in the result. Outputs lie between numbers,
# so that a stray write of such a NaN shows too.
_INPUT_CANARY, _OUTPUT_CANARY = b"\xff" * _GUARD, b"\xa5" * _GUARD


def _view(memory: Any, line: TensorLine, dtype: np.dtype[Any]) -> Any:
    strides = [stride * dtype.itemsize for stride in line.strides]
    return np.ndarray(line.shape, dtype, memory, line.offset * dtype.itemsize, strides)


class Buffer:
    """The memory of one tensor, between two canaries."""

    def __init__(self, line: TensorLine, canary: bytes) -> None:
        """All of the memory starts out as canary, and the tensor's part of it is aligned."""
        self.line, self.canary = line, canary
        self.memory = bytearray(canary[:1]) * (line.size + 2 * _GUARD + _ALIGNMENT)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.start = _GUARD + -address % _ALIGNMENT
        self.stop = self.start + line.size
        self.data = memoryview(self.memory)[self.start : self.stop]
        self.checksum: int | None = None  # of an input that has to stay as it is
        self.gaps: int | None = None  # of what lay between the elements of an output

    def release(self) -> None:
        """Turn an input into memory that an output may be written to."""
        self.canary, self.checksum = _OUTPUT_CANARY, None
        self.memory[self.start - _GUARD : self.start] = self.canary
        self.memory[self.stop : self.stop + _GUARD] = self.canary

    def array(self, line: TensorLine) -> Any:
        try:
            return _view(self.data, line, numpy_dtype(line.dtype))
        except (ImportError, AttributeError):
            problem = f"{line.dtype} needs ml_dtypes in the kernel's Python"
            raise NotImplementedError(problem) from None

    def read_gaps(self) -> int | None:
        """A checksum of the memory with the elements blanked; None if they fill it."""
        line = self.line
        if line.extent == reduce(operator.mul, line.shape, 1):
            return None
        copy = bytearray(self.data)
        _view(copy, line, np.dtype(f"u{line.size // line.extent}")).fill(0)
        return zlib.crc32(copy)

    def damage(self) -> Iterator[str]:
        """The lines of an answer that report what the kernel should not have written."""
        name, holds = self.line.name, self.memory.startswith
        if self.checksum is not None and self.checksum != zlib.crc32(self.data):
            yield f"modified {name}"
        if self.gaps is not None and self.gaps != self.read_gaps():
            yield f"overrun {name} between"
        for side, start, far_edge in (
            ("before", self.start - _GUARD, 0),
            ("after", self.stop, _GUARD - _ALIGNMENT),
        ):
            if not holds(self.canary, start):
                yield f"overrun {name} {side}"
                # What reaches that edge may have gone on into the interpreter's own memory.
                if not holds(self.canary[:_ALIGNMENT], start + far_edge):
                    yield "restart"


class Call:
    """One request, in memory."""

    def __init__(self, message: Message, stream: IO[bytes]) -> None:
        self.message = message
        self.inputs = {line.name: line for line in map(parse_tensor, message.all("input"))}
        self.outputs = {line.name: line for line in map(parse_tensor, message.all("output"))}
        self.attributes = dict(map(_parse_attribute, message.all("attr")))
        # The keywords that **kwargs does not take, each with whether this case uses it.
        self.by_name = dict.fromkeys(message.text("named").split(), True)
        self.by_name.update(dict.fromkeys(message.text("idle").split(), False))
        self.shares: dict[str, str] = {}  # for an output, the input whose memory it is
        self.buffers: dict[str, Buffer] = {}
        for name, line in self.inputs.items():
            buffer = self.buffers[name] = Buffer(line, _INPUT_CANARY)
            read_into(stream, buffer.data)
            buffer.checksum = zlib.crc32(buffer.data)
        read_end(stream)

    def share(self, declared: Mapping[str, str]) -> None:
        """Give outputs the memory of inputs, as the case asks and as the kernel has declared."""
        for output, line in self.outputs.items():
            wishes = {line.fields.get("shares", ""), declared.get(output, "")}
            for name in wishes.intersection(self.inputs):
                fits = line[1:-1] == self.inputs[name][1:-1]  # all but the name and the fields
                if not fits or output in self.shares or name in self.shares.values():
                    raise NotImplementedError(f"{output} cannot have the memory of {name}")
                self.shares[output] = name
                self.buffers[name].release()

    def given(self, names: list[str]) -> dict[str, TensorLine]:
        """The outputs of a kernel that declares these; or else the required ones."""
        if not names:
            return self.outputs
        optional = map(parse_tensor, self.message.all("optional_output"))
        return {t.name: t for t in (*self.outputs.values(), *optional) if t.name in names}

    def output_buffer(self, line: TensorLine) -> Buffer:
        if line.name in self.shares:
            buffer = self.buffers[self.shares[line.name]]
        else:
            buffer = self.buffers[line.name] = Buffer(line, _OUTPUT_CANARY)
            fill = line.fields["fill"]
            np.frombuffer(buffer.data, f"u{len(fill) // 2}").fill(int(fill, 16))
        buffer.gaps = buffer.read_gaps()
        return buffer

    def tensors(self) -> dict[str, TensorLine]:
        """The inputs and outputs, without the lists NAME.scale and NAME.zero_point."""
        return {name: t for name, t in {**self.inputs, **self.outputs}.items() if "." not in name}

    # Each of the next five gives the keyword of its name.

    def shape(self) -> dict[str, int]:
        fields = next(iter(self.inputs.values())).fields
        return dict(zip(fields["axes"], _numbers(fields["sizes"])))

    def dtypes(self) -> dict[str, str]:
        return {name: line.dtype for name, line in self.tensors().items()}

    def strides(self) -> dict[str, tuple[int, ...]]:
        return {name: line.strides for name, line in self.tensors().items()}

    def scale_axes(self) -> dict[str, str]:
        lists = ((name, self.inputs.get(f"{name}.scale")) for name in self.tensors())
        return {name: line.fields["axes"] for name, line in lists if line}

    def quantization(self) -> dict[str, dict[str, Any]] | None:
        def read(tensor: TensorLine, part: str, kind: type) -> Any:
            line = self.inputs.get(f"{tensor.name}.{part}")
            return self.buffers[line.name].array(line) if line else kind(tensor.fields[part])

        return {
            name: {"scale": read(t, "scale", float), "zero_point": read(t, "zero_point", int)}
            for name, t in self.tensors().items()
            if "scale" in t.fields
        } or None


class TorchTensors:
    """Hands guarded memory to a kernel as torch tensors on a device, canaries and all."""

    def __init__(self, device: str) -> None:
        self.torch, self.device = importlib.import_module("torch"), device
        self.backend: Any = getattr(self.torch, device.partition(":")[0], None)
        self.moved: dict[Buffer, tuple[Any, Any]] = {}

    def select_device(self) -> str:
        """Make sure that the device works, and give its name."""
        try:
            device = self.torch.zeros(1).to(self.device).device
        except Exception as error:
            raise RuntimeError(f"torch cannot use the device '{self.device}': {error}") from None
        if device.type not in ("cuda", "xpu"):
            return str(device)
        self.backend.set_device(device)  # Triton launches on the current one, which is waited for
        return f"{device} ({self.backend.get_device_name(device)})"

    def wrap(self, buffer: Buffer, line: TensorLine) -> Any:
        try:
            dtype = getattr(self.torch, line.dtype)
            self.torch.empty(0, dtype=dtype, device=self.device)
        except (AttributeError, TypeError):  # an older torch; float64 on MPS
            raise NotImplementedError(f"torch has no {line.dtype} on {self.device}") from None
        if buffer not in self.moved:
            zone = np.frombuffer(buffer.memory, np.uint8)[buffer.start - _GUARD :]
            here = self.torch.from_numpy(zone[: line.size + 2 * _GUARD])
            self.moved[buffer] = here, here.to(self.device)
        data = self.moved[buffer][1][_GUARD:-_GUARD].view(dtype)
        return data.as_strided(line.shape, line.strides, data.storage_offset() + line.offset)

    def collect(self) -> None:
        """Bring back whatever the kernel did to the memory."""
        # A copy waits only for the current stream, and the kernel may have used another.
        if hasattr(self.backend, "synchronize"):
            self.backend.synchronize()
        for here, there in self.moved.values():
            if there is not here:
                here.copy_(there.detach())


# What a kernel returns, or raises.


class BadReturn(Exception):
    """A kernel's return value that is not an output at all."""


def _as_array(value: Any, name: str) -> tuple[str, Any]:
    """The dtype's name and an array of the same bits. Nothing is cast."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dtype = str(value.dtype).rpartition(".")[2]
        value = value.detach().cpu()
        if dtype.startswith(("bfloat", "float8")):
            value = value.view(torch.int16 if value.element_size() == 2 else torch.uint8)
        return dtype, value.numpy()
    array = np.asarray(value)
    dtype = _dtype_name(array.dtype)
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool", "complex")):
        raise BadReturn(f"{type(value).__name__} for {name}, which is not an array of numbers")
    return dtype, array if array.dtype.isnative else array.astype(dtype)


@lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out anew each time, slowly


_PLUMBING = re.compile(r"importlib|normcheck._(api|models|tracing).|torch.nn.modules.module\.py")
_TRACEBACK_LINES = 8
# Mistakes in the text of a program. Unlike a fault on a device, they do not spoil the process.
_HARMLESS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError),
    *(NameError, SyntaxError, TypeError, ValueError, BadReturn),
)


def describe_error(error: BaseException) -> tuple[str, str]:
    """The exception with its traceback, and the innermost line of the kernel's own code in it."""
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and not _PLUMBING.search(frame.filename)
    ]
    if not frames:
        return text, ""
    # A kernel may be installed itself, and its own code is then the file that was called.
    own = [frame for frame in frames if not _is_installed(frame.filename)]
    own = own or [frame for frame in frames if frame.filename == frames[0].filename]
    shown = [frame for frame in frames if frame in own or frame is frames[-1]][-_TRACEBACK_LINES:]
    lines = [f"{_place(frame)} in {frame.name}: {frame.line or '?'}"[:200] for frame in shown]
    first, *rest = text[:2000].split("\n")
    place = _place(own[-1])
    return "\n".join([f"{first} ({place})", *rest, *lines]), place


def _place(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno}"


def _is_installed(file: str) -> bool:
    in_a_package = re.search(r"(site|dist)-packages", file)
    return bool(in_a_package) or file.startswith(sysconfig.get_path("stdlib"))


# Kernels.

_LIBRARIES = ("numpy", "torch", "triton", "jax", "tensorflow", "onnxruntime", "cupy", "numba")


def load(source: str) -> Any:
    """The module or object that holds the kernels."""
    if source.startswith("onnx:") and source.endswith(".py"):
        graphs = importlib.import_module("normcheck._runners.libraries.onnx_file")
        return graphs.FileRuntime(load(source[len("onnx:") :])).kernels()
    where, _colon, path = source.rpartition(":")
    if not where or source.endswith(".py"):
        where, path = source, ""
    if where.endswith(".py"):
        file = Path(where).resolve()
        sys.path.insert(0, str(file.parent))
        unused_name = f"{file.stem}_kernels" if file.stem in sys.modules else file.stem
        found: Any = types.ModuleType(unused_name)
        found.__file__ = str(file)
        sys.modules[found.__name__] = found
        # Not imported: cached bytecode would miss an edit made within the same second.
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(found))
    else:
        sys.path.insert(len(sys.path) if where.startswith("normcheck.") else 0, str(Path.cwd()))
        found = importlib.import_module(where)
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    if inspect.isroutine(found):
        return {path.rpartition(".")[2]: found}
    return found() if inspect.isclass(found) else found


def _callables(holder: Any, ops: list[str]) -> dict[str, Any]:
    found = {}
    for name in holder if isinstance(holder, Mapping) else {*dir(holder), *ops}:
        try:
            value = holder[name] if isinstance(holder, Mapping) else getattr(holder, name)
        except Exception:
            if name in ops and name in dir(holder):
                raise
            continue
        public = str(name).isidentifier() and not name.startswith("_")
        if public and callable(value) and (name in ops or not inspect.isclass(value)):
            found[name] = value
    return found


def support_word(value: Any) -> str:
    """A value of `supports`, or of a case, as one word that can be compared."""
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(support_word, value)) + "]"
    if isinstance(value, (int, float)):
        return repr(float(value))
    name = value.__name__ if inspect.isclass(value) else str(value)
    return "".join(name.replace("torch.", "").split())


def _words(values: Any) -> list[str]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [support_word(value) for value in (values if several else [values])]


PROMISES = (
    *("in_place", "unaligned", "poisoned_padding", "zero_padding", "other_half"),
    *("partial_block", "float64", "int16", "tiles"),
)
# To list such a value in `supports` is to make the promise.
_PROMISED_BY_SUPPORTS = {
    "in_place": ("in_place", True),
    "poisoned_padding": ("input_padding", "poison"),
    "zero_padding": ("output_padding", "zero"),
}


def declare(name: str, function: Any) -> list[str]:
    """The lines of a hello that say what a function takes and gives. Raises TypeError for a slip.

    This is the one reader of signatures. A parameter is its name, then / if it is positional-only,
    then = if it has a default.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise TypeError(f"{name} has no signature to read; wrap it in a `def`") from None
    tensors, supports = getattr(function, "tensors", "numpy"), getattr(function, "supports", {})
    gives, in_place = getattr(function, "gives", None), getattr(function, "in_place", False)
    if tensors not in ("numpy", "torch"):
        raise TypeError(f"{name}.tensors is {tensors!r}; choose 'numpy' or 'torch'")
    if not isinstance(supports, Mapping):
        raise TypeError(f"{name}.supports must be a dict, such as {{'dtype': ['float32']}}")
    if gives is not None and (isinstance(gives, Mapping) or not gives):
        raise TypeError(f"{name}.gives must be a list of outputs, such as ['dx']")
    if not isinstance(in_place, (Mapping, bool)):  # a bool is an object's own switch
        raise TypeError(f"{name}.in_place must be a dict by output, such as {{'y': 'x'}}")

    def word(parameter: inspect.Parameter) -> str:
        mark = "/" if parameter.kind == parameter.POSITIONAL_ONLY else ""
        mark += "" if parameter.default is parameter.empty else "="
        return "**" if parameter.kind == parameter.VAR_KEYWORD else parameter.name + mark

    supported = {support_word(key): _words(values) for key, values in supports.items()}
    promises = _words(getattr(function, "promises", []))
    for promise, (key, value) in _PROMISED_BY_SUPPORTS.items():
        if support_word(value) in supported.get(key, ()):
            promises.append(promise)
    pairs = () if isinstance(in_place, bool) else in_place.items()
    lines = [
        ("function", [word(each) for each in parameters if each.kind != each.VAR_POSITIONAL]),
        *(("supports", [key, *values]) for key, values in supported.items()),
        ("gives", _words(gives or [])),
        ("in_place", ["=".join(_words(pair)) for pair in pairs]),
        ("promises", promises),
    ]
    return [" ".join((key, name, *words)) for key, words in lines]


class Parameter(NamedTuple):
    name: str
    has_default: bool = False
    is_positional: bool = False  # it cannot be passed as a keyword


class Declaration:
    """What the lines of a hello declare of one function. Both sides of the wire go by it."""

    def __init__(self, name: str, lines: Mapping[str, list[str]]) -> None:
        def own(key: str) -> list[list[str]]:
            split = (line.split(" ") for line in lines.get(key, ()))
            return [words for first, *words in split if first == name]

        words, self.gives, self.pairs, self.promised = (
            next(iter(own(key)), []) for key in ("function", "gives", "in_place", "promises")
        )
        self.name, self.takes_all = name, "**" in words
        self.parameters = [
            Parameter(w.rstrip("/="), "=" in w, "/" in w) for w in words if w != "**"
        ]
        self.names = {parameter.name for parameter in self.parameters}
        self.required = {each.name for each in self.parameters if not each.has_default}
        self.supports = {line[0]: line[1:] for line in own("supports") if line}
        self.in_place = dict(pair.partition("=")[::2] for pair in self.pairs)

    @staticmethod
    def of_function(name: str, function: Any) -> Declaration:
        return Declaration(name, by_key(declare(name, function)))

    def takes(self, name: str, by_name: Mapping[str, bool]) -> bool:
        """Whether the function is passed this keyword. `by_name` is as `Call` has it.

        Where a case does not use such a keyword, a default of the function's own stays in force.
        """
        if name in by_name:
            return name in (self.names if by_name[name] else self.required)
        return name in self.names or (self.takes_all and name != "out")

    def meets(self, word: str, by_name: Mapping[str, bool]) -> bool:
        """Whether the function meets one word of a `needs` line, as `Need` describes them."""
        if word.startswith("+"):
            key, _, value = word[1:].partition(":")
            if value:
                return value in self.supports.get(key, ())
            return key in self.promised or key in self.names
        if word.startswith("-"):
            return bool(self.gives) and word[1:] not in self.gives
        return word in self.pairs if "=" in word else self.takes(word, by_name)

    def declines(self, call: Call) -> bool:
        """Whether to decline a case of a bundle, which has them all, supported or not."""
        facts = dict(line.split(" ", 1) for line in call.message.all("fact"))
        needs = (need.split() for need in call.message.all("needs"))
        if not all(any(self.meets(word, call.by_name) for word in need) for need in needs):
            return True
        return any(facts[key] not in self.supports[key] for key in self.supports if key in facts)


EVERY_OPTION = "*"


class Options(dict):  # type: ignore[type-arg]  # Python 3.7 cannot subscript it
    """The options of a kernel. It notes the keys that are asked for, so that a typo shows."""

    def __init__(self, values: Mapping[str, str], asked: set[str]) -> None:
        super().__init__(values)
        self.asked = asked

    def __reduce__(self) -> Any:
        return dict, (self.copy(),)


def _noting(method: str, is_keyed: bool) -> Callable[..., Any]:
    def noted(options: Options, *arguments: Any) -> Any:
        options.asked.add(str(arguments[0]) if is_keyed else EVERY_OPTION)
        return getattr(dict, method)(options, *arguments)

    return noted


for _method in ("__getitem__", "__contains__", "get", "pop", "setdefault"):
    setattr(Options, _method, _noting(_method, is_keyed=True))
for _method in ("__iter__", "keys", "values", "items", "copy"):
    setattr(Options, _method, _noting(_method, is_keyed=False))


class Worker:
    """Loads the kernels at the start, and answers one message after another."""

    def __init__(
        self, source: str | Mapping[str, Any], on_files: bool = False, begun: int = 0
    ) -> None:
        self.source, self.on_files = source, on_files
        self.begun = begun  # cases that an earlier run on the same files began, to be skipped
        self.functions: dict[str, tuple[Any, Declaration]] = {}
        self.options: dict[str, str] = {}
        self.options_asked: set[str] = set()
        self.alarm = 0  # seconds after which a kernel ends itself, being out of normcheck's reach
        self.refusal = ""  # why the kernels could not be loaded

    def serve_one(self, requests: IO[bytes], answers: IO[bytes]) -> bool:
        """Answer one message, and say whether more may follow."""
        message = read_head(requests)
        try:
            for reply in self._replies(message, requests):
                answers.writelines(reply)
                answers.flush()
        except (ValueError, IndexError) as error:
            raise WireError(f"a line makes no sense: {error}") from None
        return message.kind in ("start", "prepare", "case") and not self.refusal

    def _replies(self, message: Message, requests: IO[bytes]) -> Iterator[Iterator[Any]]:
        if message.kind == "case":
            yield from self._replies_to_case(Call(message, requests))
            return
        read_end(requests)
        if message.kind == "start":
            lines = self._greet(message)
            if not self.begun:
                yield encode("hello", lines)
        elif message.kind == "prepare":
            with suppress(ImportError):
                importlib.import_module("ml_dtypes")
            yield encode("hello", ["status ok"])
        else:
            yield encode("bye", [])

    def _replies_to_case(self, call: Call) -> Iterator[Iterator[Any]]:
        if self.begun:
            self.begun -= 1
            return
        labels = [f"{key} {rest}" for key in ("token", "id") for rest in call.message.all(key)]
        if self.on_files:
            yield encode("begun", labels)
        lines, arrays = self._answer(call)
        del call  # the inputs go before normcheck needs room for the outputs
        if self.options:
            lines.append(f"options_asked {escape(' '.join(sorted(self.options_asked)))}")
        if self.on_files:
            lines.append(f"adler32 {checksum(arrays)}")
        yield encode("answer", labels + lines, arrays)

    def _greet(self, message: Message) -> list[str]:
        self.options = dict(unescape(line).split("=", 1) for line in message.all("option"))
        self.alarm = int(message.text("alarm") or 0) if hasattr(signal, "alarm") else 0
        try:
            introduction = self._introduce(message.text("ops").split())
            return ["status ok", "runner python", "revision 2", "last_words", *introduction]
        except (Exception, SystemExit) as error:
            meant_for_users = type(error).__name__ == "NormcheckError"
            self.refusal = str(error) if meant_for_users else describe_error(error)[0]
            return _ending("error", self.refusal)

    def _introduce(self, ops: list[str]) -> Iterator[str]:
        holder = load(self.source) if isinstance(self.source, str) else self.source
        callables, torch = _callables(holder, ops), None
        for op in (op for op in ops if op in callables):
            try:
                lines = declare(op, callables[op])
            except TypeError as error:  # it may be a helper, in a run that has no case of this op
                yield f"unreadable {op} {escape(str(error))}"
            else:
                self.functions[op] = callables[op], Declaration(op, by_key(lines))
                torch = torch or self._torch_tensors(callables[op])
                yield from lines
        yield from (f"helper {name}" for name in sorted(callables) if name not in ops)
        device = torch.select_device() if torch else ""
        extra = callables["describe"](self._options()) if _describes(callables) else {}
        versions = {"python": sys.version.split()[0]}
        for name in _LIBRARIES:
            if hasattr(sys.modules.get(name), "__version__"):
                versions[name] = sys.modules[name].__version__
        for name, version in {**versions, **extra.get("versions", {})}.items():
            yield f"version {escape(f'{name}={version}')}"
        yield f"device {escape(str(extra.get('device') or device))}"

    def _options(self) -> Options:
        return Options(self.options, self.options_asked)

    def _torch_tensors(self, function: Any) -> TorchTensors | None:
        on_torch = getattr(function, "tensors", "") == "torch"
        return TorchTensors(self.options.get("device", "cpu")) if on_torch else None

    def _answer(self, call: Call) -> tuple[list[str], list[Any]]:
        """The lines of the answer, and its arrays."""
        function, declared = self.functions.get(call.message.text("op"), (None, None))
        if declared is None or ("fact" in call.message.lines and declared.declines(call)):
            return _ending("unsupported", "the signature leaves this case out"), []
        if self.alarm:
            signal.alarm(self.alarm)
        try:
            outputs = self._run(function, declared, call)
        except NotImplementedError as error:
            return _ending("unsupported", str(error) or f"{declared.name} raises {error!r}"), []
        except (Exception, SystemExit) as error:
            return _failure(declared, call, error), []
        finally:
            if self.alarm:
                signal.alarm(0)
        lines = ["status ok"]
        for name, dtype, array in outputs:
            shape = ",".join(map(str, array.shape))
            lines.append(f"output {name} dtype={dtype} shape={shape} bytes={array.nbytes}")
        for buffer in call.buffers.values():
            lines.extend(buffer.damage())
        return lines, [array for _, _, array in outputs]

    def _run(self, function: Any, declared: Declaration, call: Call) -> list[tuple[str, str, Any]]:
        """Call the kernel. Gives the name, the dtype and the array of each output."""
        torch, takes, by_name = self._torch_tensors(function), declared.takes, call.by_name
        wrap = torch.wrap if torch else Buffer.array
        call.share(declared.in_place)
        # These come first, as an op of the user's own may have an input of such a name.
        context = (call.shape, call.dtypes, call.strides, call.scale_axes, call.quantization)
        keywords = {make.__name__: make() for make in context if takes(make.__name__, by_name)}
        if takes("options", by_name):
            keywords["options"] = self._options()
        values = {**call.attributes, **dict.fromkeys(call.message.all("absent_input"))}
        keywords.update({name: value for name, value in values.items() if takes(name, by_name)})
        for name, line in call.inputs.items():
            if takes(name, by_name) and "." not in name:
                keywords[name] = wrap(call.buffers[name], line)

        given = call.given(declared.gives)
        overwritten = [name for name in declared.in_place if name in call.shares]
        handed = given if "out" in declared.names else overwritten
        out = {name: wrap(call.output_buffer(given[name]), given[name]) for name in handed}
        if "out" in declared.names:
            # The same for every case, even one that has fewer outputs.
            several = len(declared.gives or [*given, *call.message.all("absent_output")]) > 1
            keywords["out"] = dict(out) if several else next(iter(out.values()))

        returned = _by_name(function(**keywords), list(given), bool(out))
        if torch:
            torch.collect()
        for name in overwritten:
            if name in returned and not _same_bits(returned.pop(name), out[name], name):
                raise BadReturn(
                    f"another {name} than it left in {call.shares[name]}, which `in_place` declares"
                )
        return [(name, *_as_array(value, name)) for name, value in {**out, **returned}.items()]


def _failure(declared: Declaration, call: Call, error: BaseException) -> list[str]:
    """The lines of the answer for a kernel that raised, or returned no output."""
    text, place = describe_error(error)
    absent = [name for name in call.message.all("absent_input") if name in declared.required]
    if isinstance(error, BadReturn):
        text = f"{declared.name} returned {error}"
    elif absent and "None" in str(error):
        given = ", ".join(f"{name}=None" for name in absent)
        text += f"\nThe case has {given}. To decline a case, raise NotImplementedError."
    # A compiler such as Triton's wraps the NameError of a typo in an exception of its own.
    is_harmless = isinstance(error, _HARMLESS) or isinstance(error.__cause__, _HARMLESS)
    lines = _ending("error", text) + ([f"raised_at {escape(place)}"] if place else [])
    return [*lines, "harmless"] if is_harmless else lines


def _ending(status: str, reason: str) -> list[str]:
    return [f"status {status}", f"reason {escape(reason[:4000])}"]


def _by_name(returned: Any, names: list[str], has_out: bool) -> dict[str, Any]:
    if returned is None and not has_out:
        raise BadReturn("None: return the output, or name `out` and write into it")
    if isinstance(returned, tuple):
        raise BadReturn(f"a tuple: return one array, or a dict with the keys {', '.join(names)}")
    if isinstance(returned, np.ndarray):
        return {names[0]: returned}
    named = returned if isinstance(returned, Mapping) else {names[0]: returned}
    return {support_word(name): value for name, value in named.items() if value is not None}


def _same_bits(one: Any, other: Any, name: str) -> bool:
    return bool(_as_array(one, name)[1].tobytes() == _as_array(other, name)[1].tobytes())


def _describes(callables: dict[str, Any]) -> bool:
    """Whether `describe` is the hook, and not some other function of that name."""
    try:
        return list(inspect.signature(callables["describe"]).parameters) == ["options"]
    except (KeyError, TypeError, ValueError):
        return False


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Take standard input and output for the wire, so that no kernel can read or print to it."""
    requests, answers = os.fdopen(os.dup(0), "rb", _PIPE_BYTES), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def _cases_to_skip(answers: Path, resume: bool) -> int:
    """How many cases an earlier run began. Refuses a file that writing to would spoil."""
    if not answers.is_file():
        return 0
    opening = f"\nnormcheck-wire {WIRE_VERSION} hello\n".encode()
    with answers.open("rb") as earlier:
        if not opening.startswith(earlier.read(len(opening))):
            raise OSError(f"{answers} holds no answers, and would be overwritten")
        kinds = [found[2] for found in map(_MARKER.fullmatch, earlier) if found] if resume else []
    if kinds[-1:] == [b"bye"]:
        raise OSError(f"{answers} is complete; leave out --resume to answer again")
    return kinds.count(b"begun")


def _serve(source: str, files: list[str], resume: bool) -> str:
    """Answer all messages. Gives what went wrong, if anything did."""
    begun = _cases_to_skip(Path(files[1]), resume) if files else 0
    if files:
        requests: IO[bytes] = Path(files[0]).open("rb")  # noqa: SIM115
        answers: IO[bytes] = Path(files[1]).open("ab" if begun else "wb")  # noqa: SIM115
    else:
        requests, answers = _private_streams()
    # On the wire, as a link may drop standard error. It tells a crash from the loss of that link.
    faulthandler.enable(sys.stderr if files else answers, all_threads=False)
    worker = Worker(source, bool(files), begun)
    while worker.serve_one(requests, answers):
        pass
    return worker.refusal


def main(arguments: list[str]) -> int:
    resume = arguments[3:] == ["--resume"]
    if len(arguments) not in (1, 3) and not resume:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        problem = _serve(arguments[0], arguments[1:3], resume)
    except (EOFError, WireError, OSError) as error:
        problem = f"cannot serve the cases: {str(error) or 'they end early'}"
    if problem:
        print(f"worker.py: {problem}", file=sys.stderr)
    return 2 if problem else 0


if __name__ == "__main__":
    # This folder's files must not shadow a kernel's imports, nor its arguments look like its own.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    given, sys.argv[1:] = sys.argv[1:], []
    atexit.register(gc.freeze)  # normcheck waits for the exit, most of which is a last collection
    sys.exit(main(given))
