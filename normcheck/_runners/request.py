"""Cases, written in the wire format."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.boxes import Shape, Sliceable, split, whole
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import FLOAT8_E4M3FNUZ, FLOAT64, INT16, INT32, Array, DType
from normcheck._core.memory import Spread
from normcheck._ops import op_for
from normcheck._ops.base.op import Attribute, TensorSpec
from normcheck._runners import worker
from normcheck._runners.contract import asked_in_place
from normcheck._runners.needs import by_name_only, by_name_only_in, promises_needed
from normcheck._runners.target import Target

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
_BOX_ELEMENTS = 1 << 18
_LATER_DTYPES = frozenset({INT16, INT32, FLOAT8_E4M3FNUZ})
_SCALE_PARTS = {"scale": FLOAT64, "zero_point": INT32}


def fill_bits(dtype: DType, second: bool = False) -> int:
    """What an output holds before the kernel runs."""
    byte = _SECOND_BYTE_FILL if second else _BYTE_FILL
    return _FILLS.get(dtype.name) or int.from_bytes(bytes([byte]) * dtype.itemsize)


def _poison(dtype: DType) -> Any:
    if dtype.is_integer:
        return dtype.highest
    return np.array(_POISON_BYTE, np.uint8).view(dtype.numpy) if dtype.is_quantized else np.nan


def start_message(target: Target, alarm: int = 0) -> bytes:
    lines = [f"option {worker.escape(f'{key}={value}')}" for key, value in target.options.items()]
    lines += [f"alarm {alarm}"] if alarm else []
    return worker.encode_head("start", [f"ops {' '.join(target.ops)}", *lines]) + worker.END


PREPARE_MESSAGE = worker.encode_head("prepare", []) + worker.END
STOP_MESSAGE = worker.encode_head("stop", []) + worker.END


class CallMode(NamedTuple):
    """How a call differs from a case's first. The guards compare the outputs of several calls."""

    second_fill: bool = False  # the outputs start with another byte
    clean_padding: bool = False  # gaps and unused lanes hold zeros, in place of NaN
    repetition: int = 0  # under --repeat
    apart: bool = False  # an in-place case, with memory of its own for the output


FIRST = CallMode()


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
        self._rare_keywords = by_name_only_in(self.op, self.case)
        # Made with the rest of the batch, which is faster than between two calls of the kernel.
        self._first_lines = self._all_lines(FIRST)

    @property
    def revision(self) -> int:
        """The earliest revision of the wire format that can state this case."""
        case = self.case
        layouts = (case.layout, case.output_layout)
        is_later = (
            self._rare_keywords
            or case.memory
            or any(layout.blocks and not layout.is_channel_blocks for layout in layouts)
            or not _LATER_DTYPES.isdisjoint((case.dtype, case.output_dtype, case.param_dtype))
        )
        return 2 if is_later else 1

    @property
    def needs_scales(self) -> bool:
        return bool(self.case.quantization) and self.op.needs_quantization(self.case)

    @property
    def has_poison(self) -> bool:
        case = self.case
        padded = case.input_padding == "poison" and case.layout.has_padding(case.shape)
        return padded or any(slot.spread for slot in self.inputs.values())

    def chunks(self, mode: CallMode, extra_lines: Sequence[str]) -> Iterator[Any]:
        """The message, piece by piece. A small one is one piece."""
        return self._message(mode, [*extra_lines, *self.lines(mode)])

    def question(self, mode: CallMode) -> Iterator[Any]:
        """The part of the message that a bundle's tokens hash. Any change makes bundles stale."""
        return self._message(mode, self._hashed_lines(mode))

    def _message(self, mode: CallMode, lines: Sequence[str]) -> Iterator[Any]:
        """Small dense tensors are joined to the head, and the others are streamed."""
        pieces = [worker.encode_head("case", lines)]
        for slot, logical in self._sent():
            if slot.layout.blocks or slot.spread or math.prod(slot.shape) > _BOX_ELEMENTS:
                yield b"".join(pieces)
                pieces.clear()
                yield from self._stream(slot, logical, mode)
            else:
                values = logical if isinstance(logical, np.ndarray) else logical[whole(slot.shape)]
                pieces.append(values.transpose(slot.layout.to_memory).tobytes())
        yield b"".join((*pieces, worker.END))

    def lines(self, mode: CallMode) -> list[str]:
        return self._first_lines if mode == FIRST else self._all_lines(mode)

    def _all_lines(self, mode: CallMode) -> list[str]:
        return [*self._unhashed_lines(mode), *self._hashed_lines(mode)]

    def payloads(self, mode: CallMode) -> list[bytes]:
        """The memory of each input, in the order of their lines."""
        return [b"".join(self._stream(*sent, mode)) for sent in self._sent()]

    def _sent(self) -> Iterator[tuple[Slot, Sliceable]]:
        yield from ((slot, self.data.inputs[name]) for name, slot in self.inputs.items())
        yield from self._scale_lists()

    def _scale_lists(self) -> Iterator[tuple[Slot, Array]]:
        """Scales that vary along an axis are inputs, as a line has no room for them."""
        for slot in (*self.inputs.values(), *self.outputs.values()) if self._rare_keywords else ():
            if (scaled := slot.quantization) and scaled.axis:
                shape = (slot.shape[slot.layout.axes.index(scaled.axis)],)
                lists = zip(_SCALE_PARTS.items(), scaled.over(scaled.axis, shape), strict=True)
                for (part, dtype), values in lists:
                    own = Slot(
                        f"{slot.name}.{part}", shape, dtype, slot.layout.restricted_to(scaled.axis)
                    )
                    yield own, np.asarray(values, dtype.numpy)

    def _hashed_lines(self, mode: CallMode) -> list[str]:
        case, op = self.case, self.op
        formats = ("layout", "output_layout", "output_dtype", "param_dtype")
        inputs = [*self.inputs.values(), *(slot for slot, _ in self._scale_lists())]
        lines = [
            f"id {worker.escape(case.id)}",
            f"op {case.op}",
            *_attribute_lines((a for a in op.attributes if a.name in case.attrs), case),
            *(f"attr {name} text {getattr(case, name)}" for name in formats),
            f"attr row_padding int {case.row_padding}",
            *_absent(
                "input", [tensor for tensor in op.inputs if not tensor.is_variant], self.inputs
            ),
            *_absent("output", op.outputs, self.outputs),
            *(f"input {self._tensor_words(slot)}" for slot in inputs),
        ]
        shares = {} if mode.apart else asked_in_place(case)
        for name, slot in self.outputs.items():
            start = f"shares={shares[name]}" if name in shares else _fill(slot, mode)
            lines.append(f"output {self._tensor_words(slot)} {start}")
        return lines

    def _unhashed_lines(self, mode: CallMode) -> list[str]:
        """The lines that follow from the hashed ones, and so need not be part of the `question`."""
        case, op = self.case, self.op
        saved = op.saved_slots(case) if self._offers_saved else ()
        return [
            *(f"optional_output {self._tensor_words(s)} {_fill(s, mode)}" for s in saved),
            *_attribute_lines((a for a in op.attributes if a.name not in case.attrs), case),
            *_absent("input", [tensor for tensor in op.inputs if tensor.is_variant], self.inputs),
            *(f"promise {name}" for name in promises_needed(case)),
            " ".join(["named", *self._rare_keywords]),
            " ".join(["idle", *(n for n in by_name_only(op) if n not in self._rare_keywords)]),
        ]

    def _tensor_words(self, slot: Slot) -> str:
        layout = slot.layout
        shape = slot.shape if layout.is_default else slot.physical_shape
        as_rows = slot.name not in self.case.memory
        geometry = _geometry(shape, slot.shape, slot.dtype.itemsize, slot.spread, as_rows)
        words = f"{slot.name} dtype={slot.dtype} {geometry} layout={layout} axes={layout.axes}"
        if layout.block:
            words += f" block={layout.block}"
        if layout.blocks and not layout.is_channel_blocks:
            letters, divisors, _ = zip(*layout.dimensions(slot.shape), strict=True)
            words += f" order={''.join(letters)} divisors={_listed(divisors)}"
        if scaled := slot.quantization:
            words += f" scale={float(scaled.scale)!r} zero_point={scaled.zero_point}"
        if slot.name in self.case.dtypes:
            words += " own_dtype=1"
        # To follow x's strides is not to say that a parameter may have any.
        memory = self.case.memory.get(slot.name)
        if self.case.suite and memory and memory.gap and slot.name not in self.op.like_x:
            words += " own_strides=1"
        return words

    def _stream(self, slot: Slot, logical: Sliceable, mode: CallMode) -> Iterator[Any]:
        """The bytes of the tensor as the kernel sees it."""
        if slot.layout.is_default and not slot.spread:
            for box in split(slot.shape, limit=_BOX_ELEMENTS):
                yield from worker.chunks(logical[box])
            return
        # Packed whole, but gone again before an output of its size arrives.
        unused = 0 if mode.clean_padding else _poison(slot.dtype)
        lanes = unused if self.case.input_padding == "poison" else 0
        if slot.spread is None:
            yield from worker.chunks(slot.layout.pack(logical, lanes))
            return
        memory = np.full(slot.spread.size, unused, slot.dtype.numpy)
        slot.layout.pack(logical, lanes, slot.spread.view(memory, slot.physical_shape))
        yield from worker.chunks(memory)


@lru_cache(maxsize=1024)
def _geometry(
    shape: Shape, sizes: Shape, itemsize: int, spread: Spread | None, as_rows: bool
) -> str:
    elements = spread.size if spread else math.prod(shape)
    words = f"shape={_listed(shape)} bytes={elements * itemsize} sizes={_listed(sizes)}"
    if spread and as_rows:
        return f"{words} row_stride={elements // math.prod(shape[:-1])}"
    return f"{words} strides={_listed(spread.strides)} offset={spread.offset}" if spread else words


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _fill(slot: Slot, mode: CallMode) -> str:
    return f"fill={fill_bits(slot.dtype, mode.second_fill):0{2 * slot.dtype.itemsize}x}"


def _absent(role: str, tensors: Sequence[TensorSpec], present: Mapping[str, Slot]) -> list[str]:
    return [f"absent_{role} {tensor.name}" for tensor in tensors if tensor.name not in present]


def _attribute_lines(attributes: Iterable[Attribute], case: Case) -> Iterator[str]:
    for attribute in attributes:
        value = case.attrs.get(attribute.name, attribute.default)
        if attribute.kind != "axes":
            yield _attribute_line(attribute.name, attribute.kind, value)
            continue
        positions = None if case.layout.blocks else sorted(map(case.layout.order.index, value))
        yield _attribute_line(attribute.name, "ints", positions)
        yield f"attr axis_names text {value}"


def _attribute_line(name: str, kind: str, value: Any) -> str:
    if value is None:
        return f"attr {name} none"
    if kind in ("choice", "letters"):
        return f"attr {name} text {value}"
    if kind == "pairs":
        value = [number for pair in value for number in pair]
    numbers = value if kind.endswith("s") else (value,)
    convert = float if kind.startswith("float") else int
    return " ".join(("attr", name, kind, *(repr(convert(number)) for number in numbers)))
