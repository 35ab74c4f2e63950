"""Cases, written in the wire format."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.boxes import Shape, Sliceable, split, whole
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import DType
from normcheck._ops import op_for
from normcheck._ops.base.op import Op, TensorSpec
from normcheck._runners import worker
from normcheck._runners.contract import asked_in_place
from normcheck._runners.target import Target

# NaNs with payloads that no arithmetic produces by itself, by dtype. 8-bit formats have no value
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


def fill_bits(dtype: DType, second: bool = False) -> int:
    """What an output holds before the kernel runs."""
    return _FILLS.get(dtype.name, _SECOND_BYTE_FILL if second else _BYTE_FILL)


def poison(dtype: DType) -> Any:
    if dtype.is_integer:
        return dtype.highest
    return np.array(_POISON_BYTE, np.uint8).view(dtype.numpy) if dtype.is_quantized else np.nan


def start_message(target: Target, alarm: int = 0) -> bytes:
    lines = [f"option {worker.escape(f'{key}={value}')}" for key, value in target.options.items()]
    lines += [f"alarm {alarm}"] if alarm else []
    return worker.encode_head("start", [f"ops {' '.join(target.ops)}", *lines]) + worker.END


PREPARE_MESSAGE = worker.encode_head("prepare", []) + worker.END
STOP_MESSAGE = worker.encode_head("stop", []) + worker.END


class Variant(NamedTuple):
    """One of the calls that the guards make for a case."""

    second_fill: bool = False
    clean_padding: bool = False
    repetition: int = 0
    apart: bool = False  # an in-place case, with memory of its own for the output


class Request:
    def __init__(self, data: CaseData) -> None:
        self.data, self.case = data, data.case
        self.op = op_for(self.case)
        self.inputs = self.op.input_slots(self.case)
        self.outputs = self.op.output_slots(self.case)
        self.gapped = self.op.like_x if self.case.row_padding else frozenset()

    @property
    def has_poison(self) -> bool:
        case, layout = self.case, self.case.layout
        padded = bool(layout.block and not layout.compact and case.shape[1] % layout.block)
        return bool(case.row_padding) or (padded and case.input_padding == "poison")

    def chunks(self, variant: Variant, extra_lines: Sequence[str]) -> Iterator[Any]:
        """The message, piece by piece. A small one is one piece."""
        return self.question(variant, [*extra_lines, *self._optional_lines(variant)])

    def question(self, variant: Variant, extra_lines: Sequence[str] = ()) -> Iterator[Any]:
        """The part of the message that a bundle's tokens hash, and that so has to stay as it is."""
        pieces = [worker.encode_head("case", [*extra_lines, *self._lines(variant)])]
        for name, slot in self.inputs.items():
            logical = self.data.inputs[name]
            if slot.layout.block or name in self.gapped or math.prod(slot.shape) > _BOX_ELEMENTS:
                yield b"".join(pieces)
                pieces.clear()
                yield from self._stream(slot, logical, variant)
            else:
                values = logical if isinstance(logical, np.ndarray) else logical[whole(slot.shape)]
                pieces.append(values.transpose(slot.layout.to_memory).tobytes())
        yield b"".join((*pieces, worker.END))

    def _lines(self, variant: Variant) -> list[str]:
        case = self.case
        formats = ("layout", "output_layout", "output_dtype", "param_dtype")
        lines = [
            f"id {worker.escape(case.id)}",
            f"op {case.op}",
            *_attribute_lines(self.op, case),
            *(f"attr {name} text {getattr(case, name)}" for name in formats),
            f"attr row_padding int {case.row_padding}",
            *_absent("input", self.op.inputs, self.inputs),
            *_absent("output", self.op.outputs, self.outputs),
            *(f"input {self._tensor_words(slot)}" for slot in self.inputs.values()),
        ]
        shares = {} if variant.apart else asked_in_place(case)
        for name, slot in self.outputs.items():
            start = f"shares={shares[name]}" if name in shares else _fill(slot, variant)
            lines.append(f"output {self._tensor_words(slot)} {start}")
        return lines

    def _optional_lines(self, variant: Variant) -> list[str]:
        slots = self.op.saved_slots(self.case)
        return [f"optional_output {self._tensor_words(s)} {_fill(s, variant)}" for s in slots]

    def _gap(self, slot: Slot) -> int:
        return self.case.row_padding if slot.name in self.gapped else 0

    def _tensor_words(self, slot: Slot) -> str:
        layout, gap = slot.layout, self._gap(slot)
        shape = slot.shape if layout.is_default else slot.physical_shape
        geometry = _geometry(shape, slot.shape, slot.dtype.itemsize, gap)
        words = f"{slot.name} dtype={slot.dtype} {geometry} layout={layout} axes={layout.axes}"
        if layout.block:
            words += f" block={layout.block}"
        if scaled := slot.quantization:
            words += f" scale={float(scaled.scale)!r} zero_point={scaled.zero_point}"
        return words

    def _stream(self, slot: Slot, logical: Sliceable, variant: Variant) -> Iterator[Any]:
        """The bytes of the tensor as the kernel sees it."""
        if slot.layout.is_default and not self._gap(slot):
            for box in split(slot.shape, limit=_BOX_ELEMENTS):
                yield from worker.chunks(logical[box])
            return
        # Packed whole, but gone again before an output of its size arrives.
        unused = 0 if variant.clean_padding else poison(slot.dtype)
        *outer, row = slot.physical_shape
        memory = np.empty((*outer, row + self._gap(slot)), slot.dtype.numpy)
        memory[..., row:] = unused
        lanes = unused if self.case.input_padding == "poison" else 0
        slot.layout.pack(logical, lanes, memory[..., :row])
        yield from worker.chunks(memory)


@lru_cache(maxsize=1024)
def _geometry(shape: Shape, sizes: Shape, itemsize: int, gap: int) -> str:
    stride = shape[-1] + gap
    return (
        f"shape={','.join(map(str, shape))} bytes={math.prod(shape[:-1]) * stride * itemsize} "
        f"sizes={','.join(map(str, sizes))}" + (f" row_stride={stride}" if gap else "")
    )


def _fill(slot: Slot, variant: Variant) -> str:
    return f"fill={fill_bits(slot.dtype, variant.second_fill):0{2 * slot.dtype.itemsize}x}"


def _absent(role: str, tensors: Sequence[TensorSpec], present: Mapping[str, Slot]) -> list[str]:
    return [f"absent_{role} {tensor.name}" for tensor in tensors if tensor.name not in present]


def _attribute_lines(op: Op, case: Case) -> Iterator[str]:
    for attribute in op.attributes:
        value = case.attrs[attribute.name]
        if attribute.kind != "axes":
            yield _attribute_line(attribute.name, attribute.kind, value)
            continue
        positions = None if case.layout.block else sorted(map(case.layout.order.index, value))
        yield _attribute_line(attribute.name, "ints", positions)
        yield f"attr axis_names text {value}"


def _attribute_line(name: str, kind: str, value: Any) -> str:
    if value is None:
        return f"attr {name} none"
    if kind == "choice":
        return f"attr {name} text {value}"
    if kind == "pairs":
        value = [number for pair in value for number in pair]
    numbers = value if kind.endswith("s") else (value,)
    convert = float if kind.startswith("float") else int
    return " ".join(("attr", name, kind, *(repr(convert(number)) for number in numbers)))
