"""normcheck's side of the wire format: a case as a request, and the reply to it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, cast, get_args

import numpy as np

from normcheck._core.boxes import Sliceable, split
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import FLOAT8_E4M3FNUZ, FLOAT64, INT16, INT32, Array, DType
from normcheck._ops import op_for
from normcheck._ops.base.op import Attribute
from normcheck._runners import worker
from normcheck._runners.contract import asked_in_place
from normcheck._runners.needs import by_name_only, by_name_only_in, promises_needed
from normcheck._runners.target import Status, Target
from normcheck._runners.worker import Message, TensorLine, WireError

# NaNs with payloads that no arithmetic produces by itself, by dtype. Codes have no value
# to spare, so there it takes two runs with different fills to tell that an element is unwritten.
_FILLS = {
    "float64": 0x7FFDA5A5A5A5A5A5,
    "float32": 0x7FE5A5A5,
    "float16": 0x7F25,
    "bfloat16": 0x7FE5,
}
_BYTE_FILL, _SECOND_BYTE_FILL = 0x65, 0x9A
_POISON_BYTE = 0x7F  # the largest int8, NaN in float8, and far from uint8's ends
_BOX_ELEMENTS = 1 << 18  # of an input, that are read and sent at once
_LATER_DTYPES = (INT16, INT32, FLOAT8_E4M3FNUZ)
_STATUSES = get_args(Status)
_FORMATS = ("layout", "output_layout", "output_dtype", "param_dtype")
_NUMBER_TYPE = re.compile(r"bool|(u?int|b?float|complex)\d+(_e\dm\d[a-z]*)?")
# Room for a wrong dtype or shape, which should be reported as such, but not for any size at all.
_SPARE_FACTOR, _SPARE_BYTES = 32, 1 << 26


class CallMode(NamedTuple):
    """How a call differs from a case's first. The guards compare the outputs of several calls."""

    second_fill: bool = False  # the outputs start with another byte
    clean_padding: bool = False  # gaps and unused lanes hold zeros, in place of NaN
    repetition: int = 0  # under --repeat
    apart: bool = False  # an in-place case, with memory of its own for the output


FIRST = CallMode()


def fill_bits(dtype: DType, second: bool = False) -> int:
    """The bits that each element of an output holds before the kernel runs."""
    byte = _SECOND_BYTE_FILL if second else _BYTE_FILL
    return _FILLS.get(dtype.name) or int.from_bytes(bytes([byte]) * dtype.itemsize)


def option_lines(options: Mapping[str, str]) -> list[str]:
    return [f"option {worker.escape(f'{key}={value}')}" for key, value in options.items()]


def start_message(target: Target, *more_lines: str) -> Iterator[Any]:
    lines = [f"ops {' '.join(target.ops)}", *option_lines(target.options), *more_lines]
    return worker.encode("start", lines)


class Request:
    """A case as the messages that ask a kernel for it.

    Unless it `offers_saved`, it has no lines for the saved statistics. Those are of use only to a
    kernel that may declare them among its outputs.
    """

    def __init__(self, data: CaseData, offers_saved: bool = True) -> None:
        self.data, self.case, self._offers_saved = data, data.case, offers_saved
        self.op = op_for(self.case)
        self.inputs = self.op.input_slots(self.case)
        self.outputs = self.op.output_slots(self.case)
        self._named = by_name_only_in(self.op, self.case)
        self._scale_lists = dict(self._find_scale_lists()) if "scale_axes" in self._named else {}

    @property
    def needs_revision_2(self) -> bool:
        """Whether the first revision of the wire format cannot state this case."""
        case = self.case
        has_tiles = any(
            a.blocks and not a.is_channel_blocks for a in (case.layout, case.output_layout)
        )
        is_new = any(t in _LATER_DTYPES for t in (case.dtype, case.output_dtype, case.param_dtype))
        return bool(self._named or case.memory or has_tiles or is_new)

    @property
    def has_poison(self) -> bool:
        """Whether an input has gaps or unused lanes that hold NaN, or for codes a far value."""
        case = self.case
        padded = case.input_padding == "poison" and case.layout.has_padding(case.shape)
        return padded or any(slot.spread for slot in self.inputs.values())

    def message(self, mode: CallMode, *more_lines: str) -> Iterator[Any]:
        return self.encode([*more_lines, *self.lines(mode)], mode)

    def encode(self, lines: Sequence[str], mode: CallMode) -> Iterator[Any]:
        parts = (part for tensor in self.tensors(mode) for part in tensor)
        return worker.encode("case", lines, parts)

    def lines(self, mode: CallMode) -> list[str]:
        """The `question`, and the lines that follow from it."""
        case, op, named = self.case, self.op, self._named
        saved = op.saved_slots(case) if self._offers_saved else ()
        return [
            *(f"optional_output {self._describe(slot)} {_fill(slot, mode)}" for slot in saved),
            *_attribute_lines([a for a in op.attributes if a.name not in case.attrs], case),
            *(f"absent_input {name}" for name in self._absent_inputs(are_variants=True)),
            *(f"promise {name}" for name in promises_needed(case)),
            " ".join(["named", *named]),
            " ".join(["idle", *(name for name in by_name_only(op) if name not in named)]),
            *self.question(mode),
        ]

    def question(self, mode: CallMode) -> list[str]:
        """The lines that a bundle's tokens hash. Any change here makes all bundles stale."""
        case, op = self.case, self.op
        lines = [
            f"id {worker.escape(case.id)}",
            f"op {case.op}",
            *_attribute_lines([a for a in op.attributes if a.name in case.attrs], case),
            *(f"attr {name} text {getattr(case, name).name}" for name in _FORMATS),
            f"attr row_padding int {case.row_padding}",
            *(f"absent_input {name}" for name in self._absent_inputs(are_variants=False)),
            *(f"absent_output {t.name}" for t in op.outputs if t.name not in self.outputs),
            *(f"input {self._describe(s)}" for s in (*self.inputs.values(), *self._scale_lists)),
        ]
        shares = {} if mode.apart else asked_in_place(case)
        for name, slot in self.outputs.items():
            start = f"shares={shares[name]}" if name in shares else _fill(slot, mode)
            lines.append(f"output {self._describe(slot)} {start}")
        return lines

    def tensors(self, mode: CallMode) -> Iterator[Iterable[Array]]:
        """For each input line, the parts of the memory that the kernel sees."""
        for name, slot in self.inputs.items():
            yield self._memory(slot, self.data.inputs[name], mode)
        yield from ([values] for values in self._scale_lists.values())

    def _absent_inputs(self, are_variants: bool) -> list[str]:
        inputs = (t.name for t in self.op.inputs if t.is_variant == are_variants)
        return [name for name in inputs if name not in self.inputs]

    def _find_scale_lists(self) -> Iterator[tuple[Slot, Array]]:
        """Scales that vary along an axis are inputs, as a line has no room for them."""
        for slot in (*self.inputs.values(), *self.outputs.values()):
            if (scaled := slot.quantization) and scaled.axis:
                shape = (slot.shape[slot.layout.axes.index(scaled.axis)],)
                layout = slot.layout.restricted_to(scaled.axis)
                scales, zero_points = scaled.over(scaled.axis, shape)
                yield Slot(f"{slot.name}.scale", shape, FLOAT64, layout), np.asarray(scales, "f8")
                slot_of_points = Slot(f"{slot.name}.zero_point", shape, INT32, layout)
                yield slot_of_points, np.asarray(zero_points, "i4")

    def _describe(self, slot: Slot) -> str:
        """A tensor's name and fields."""
        name, layout, spread = slot.name, slot.layout, slot.spread
        shape = slot.shape if layout.is_default else slot.physical_shape
        size = (spread.size if spread else math.prod(shape)) * slot.dtype.itemsize
        listed = _listed(shape)
        sizes = listed if shape == slot.shape else _listed(slot.shape)
        words = f"{name} dtype={slot.dtype.name} shape={listed} bytes={size} sizes={sizes}"
        memory = self.case.memory.get(name)
        if spread and memory:
            words += f" strides={_listed(spread.strides)} offset={spread.offset}"
        elif spread:
            words += f" row_stride={spread.size // math.prod(shape[:-1])}"
        words += f" layout={layout.name} axes={layout.axes}"
        if layout.block:
            words += f" block={layout.block}"
        if layout.blocks and not layout.is_channel_blocks:
            letters, divisors, _ = zip(*layout.dimensions(slot.shape), strict=True)
            words += f" order={''.join(letters)} divisors={_listed(divisors)}"
        if scaled := slot.quantization:
            words += f" scale={float(scaled.scale)!r} zero_point={scaled.zero_point}"
        if name in self.case.dtypes:
            words += " own_dtype=1"
        # A kernel that follows x's strides may still take its parameters to be dense.
        if self.case.suite and memory and memory.gap and name not in self.op.like_x:
            words += " own_strides=1"
        return words

    def _memory(self, slot: Slot, logical: Sliceable, mode: CallMode) -> Iterable[Array]:
        layout, spread = slot.layout, slot.spread
        if isinstance(logical, np.ndarray) and not (layout.blocks or spread):
            return [logical.transpose(layout.to_memory)]
        if layout.is_default and not spread:
            return (logical[box] for box in split(slot.shape, limit=_BOX_ELEMENTS))
        # Packed whole, but gone again before an output of its size arrives.
        unused = 0 if mode.clean_padding else _poison(slot.dtype)
        lanes = unused if self.case.input_padding == "poison" else 0
        if not spread:
            return [layout.pack(logical, lanes)]
        memory = np.full(spread.size, unused, slot.dtype.numpy)
        layout.pack(logical, lanes, spread.view(memory, slot.physical_shape))
        return [memory]


def _poison(dtype: DType) -> Any:
    if dtype.is_integer:
        return dtype.highest
    return np.array(_POISON_BYTE, np.uint8).view(dtype.numpy) if dtype.is_quantized else np.nan


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _fill(slot: Slot, mode: CallMode) -> str:
    return f"fill={fill_bits(slot.dtype, mode.second_fill):0{2 * slot.dtype.itemsize}x}"


def _attribute_lines(attributes: Iterable[Attribute], case: Case) -> Iterator[str]:
    for attribute in attributes:
        name, kind = attribute.name, attribute.kind
        value = case.attrs.get(name, attribute.default)
        if kind == "axes":
            blocks, order = case.layout.blocks, case.layout.order
            yield _attribute_line(name, "ints", None if blocks else sorted(map(order.index, value)))
            yield f"attr axis_names text {value}"
        else:
            yield _attribute_line(name, kind, value)


def _attribute_line(name: str, kind: str, value: Any) -> str:
    if value is None:
        return f"attr {name} none"
    if kind in ("choice", "letters"):
        return f"attr {name} text {value}"
    if kind == "pairs":
        value = [number for pair in value for number in pair]
    values = value if kind in ("ints", "floats", "pairs") else [value]
    numbers = map(float if kind in ("float", "floats") else int, values)
    return " ".join(("attr", name, kind, *map(repr, numbers)))


@dataclass
class Reply(Message):
    """A hello, or an answer with its outputs."""

    outputs: dict[str, Array] = field(default_factory=dict)
    retried: bool = False  # after a lost link

    def __post_init__(self) -> None:
        self.status = cast(Status, self.text("status"))
        self.reason = "" if self.status == "ok" else self.text("reason") or "no reason given"


def failure(reason: str) -> Reply:
    """The reply for a kernel that gave none."""
    return Reply("answer", {"status": ["error"], "reason": [worker.escape(reason)]})


def read_reply(
    stream: IO[bytes],
    request: Request | None = None,
    token: str = "",
    noise: Callable[[bytes], object] | None = None,
) -> Reply:
    """The answer to a request; or without one, the hello. Nothing in it is taken on trust."""
    head, kind = worker.read_head(stream, noise), "answer" if request else "hello"
    reply = Reply(head.kind, head.lines)
    if reply.kind != kind:
        raise WireError(f"a '{reply.kind}' message came in place of '{kind}'")
    if reply.status not in _STATUSES:
        raise WireError("its status is not ok, unsupported or error")
    if request:
        if reply.text("token") != token:
            raise WireError("the answer has the token of another case")
        lines = [worker.parse_tensor(line) for line in reply.all("output")]
        size, slots = sum(line.size for line in lines), request.outputs.values()
        due = (math.prod(slot.physical_shape) * slot.dtype.itemsize for slot in slots)
        if size > _SPARE_BYTES and size > _SPARE_FACTOR * sum(due):
            raise WireError(f"the outputs have {size:,} bytes, far more than the case's")
        reply.outputs = {line.name: _read_tensor(stream, line) for line in lines}
    worker.read_end(stream)
    stated = reply.text("adler32")
    if stated and stated != worker.checksum(reply.outputs.values()):
        raise WireError("the outputs do not match their checksum")
    return reply


def _read_tensor(stream: IO[bytes], line: TensorLine) -> Array:
    try:
        dtype = worker.numpy_dtype(line.dtype if _NUMBER_TYPE.fullmatch(line.dtype) else "unknown")
    except (TypeError, AttributeError):
        raise WireError(f"unknown dtype {line.dtype[:40]!r}") from None
    if math.prod(line.shape) * dtype.itemsize != line.size:
        raise WireError(f"{line.size} bytes do not fit the shape and dtype of {line.name}")
    memory = np.empty(line.size, np.uint8)
    worker.read_into(stream, memory)
    try:
        return memory.view(dtype).reshape(line.shape)
    except ValueError:
        raise WireError(f"the shape of {line.name} is not that of an array") from None
