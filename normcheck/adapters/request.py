"""Cases, written in the wire format."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from normcheck.adapters import worker
from normcheck.boxes import Shape, Sliceable, split, whole
from normcheck.case import CaseData, Slot
from normcheck.dtypes import Array, DType
from normcheck.ops import all_ops, get_op
from normcheck.ops.base import Tensor

# NaNs with payloads that no arithmetic produces by itself, by dtype. 8-bit formats have no value
# to spare, so there it takes two runs with different fills to tell that an element is unwritten.
_FILLS = {
    "float64": 0x7FFDA5A5A5A5A5A5,
    "float32": 0x7FE5A5A5,
    "float16": 0x7F25,
    "bfloat16": 0x7FE5,
}
_BYTE_FILLS = (0x65, 0x9A)
_POISON_BYTE = 0x7F  # the largest int8, NaN in float8, and far from uint8's ends
_BOX_ELEMENTS = 1 << 18


def fill_bits(dtype: DType, second: bool = False) -> int:
    """What an output holds before the kernel runs."""
    return _FILLS.get(dtype.name, _BYTE_FILLS[second])


def poison(dtype: DType) -> Any:
    if dtype.is_integer:
        return dtype.highest
    return np.array(_POISON_BYTE, np.uint8).view(dtype.numpy) if dtype.is_quantized else np.nan


def start_message(options: Mapping[str, str], alarm: int = 0) -> bytes:
    lines = [f"option {worker.escape(f'{key}={value}')}" for key, value in options.items()]
    lines += [f"alarm {alarm}"] if alarm else []
    return worker.encode_head("start", [f"ops {' '.join(all_ops())}", *lines]) + worker.END


STOP_MESSAGE = worker.encode_head("stop", []) + worker.END


class Variant(NamedTuple):
    """One of the calls that the guards make for a case."""

    second_fill: bool = False
    clean_padding: bool = False
    repetition: int = 0


class Request:
    def __init__(self, data: CaseData) -> None:
        self.data, self.case = data, data.case
        self.op = get_op(self.case.op)
        self.inputs = self.op.input_slots(self.case)
        self.outputs = self.op.output_slots(self.case)
        tensors = (*self.op.inputs, *self.op.outputs) if self.case.row_padding else ()
        self.gapped = {tensor.name for tensor in tensors if tensor.over == "all"}

    @cached_property
    def has_poison(self) -> bool:
        case, layout = self.case, self.case.layout
        padded = bool(layout.block and not layout.compact and case.shape[1] % layout.block)
        return bool(case.row_padding) or (padded and case.input_padding == "poison")

    def chunks(self, variant: Variant, extra_lines: Sequence[str]) -> Iterator[Any]:
        """The message, piece by piece."""
        yield worker.encode_head("case", [*extra_lines, *self._lines(variant)])
        for name, slot in self.inputs.items():
            for array in self._physical(slot, self.data.inputs[name], variant):
                yield from worker.chunks(array)
        yield worker.END

    def _lines(self, variant: Variant) -> list[str]:
        case = self.case
        lines = [f"id {worker.escape(case.id)}", f"op {case.op}", *self._attribute_lines()]
        lines += [f"input {self._tensor_words(slot)}" for slot in self.inputs.values()]
        shares = next(iter(self.inputs)) if case.in_place else ""
        for slot in self.outputs.values():
            bits = fill_bits(slot.dtype, variant.second_fill)
            start = f"shares={shares}" if shares else f"fill={bits:0{2 * slot.dtype.itemsize}x}"
            lines.append(f"output {self._tensor_words(slot)} {start}")
            shares = ""
        lines += _absent("input", self.op.inputs, self.inputs)
        return lines + _absent("output", self.op.outputs, self.outputs)

    def _attribute_lines(self) -> Iterator[str]:
        case = self.case
        for attribute in self.op.attributes:
            value = case.attrs[attribute.name]
            if attribute.kind != "axes":
                yield _attribute_line(attribute.name, attribute.kind, value)
                continue
            positions = None if case.layout.block else sorted(map(case.layout.order.index, value))
            yield _attribute_line(attribute.name, "ints", positions)
            yield f"attr axis_names text {value}"
        yield (
            f"attr layout text {case.layout.name}\n"
            f"attr output_layout text {case.output_layout.name}\n"
            f"attr output_dtype text {case.output_dtype.name}\n"
            f"attr param_dtype text {case.param_dtype.name}\n"
            f"attr row_padding int {case.row_padding}"
        )

    def _tensor_words(self, slot: Slot) -> str:
        return _tensor_words(slot, self.case.row_padding if slot.name in self.gapped else 0)

    def _physical(self, slot: Slot, logical: Sliceable, variant: Variant) -> Iterator[Array]:
        """The tensor as the kernel sees it, in consecutive pieces."""
        layout = slot.layout
        if not layout.block and slot.name not in self.gapped:
            if math.prod(slot.shape) <= _BOX_ELEMENTS:
                values = logical[whole(slot.shape)]
                yield values if layout.is_default else layout.pack(values)
                return
            if layout.is_default:
                yield from (logical[box] for box in split(slot.shape, limit=_BOX_ELEMENTS))
                return
        # Packed whole, but gone again before an output of its size arrives.
        unused = 0 if variant.clean_padding else poison(slot.dtype)
        *outer, row = slot.physical_shape
        gap = self.case.row_padding if slot.name in self.gapped else 0
        memory = np.empty((*outer, row + gap), slot.dtype.numpy)
        memory[..., row:] = unused
        layout.pack(
            logical, unused if self.case.input_padding == "poison" else 0, memory[..., :row]
        )
        yield memory


def _absent(role: str, tensors: Sequence[Tensor], present: Mapping[str, Slot]) -> list[str]:
    return [f"absent_{role} {tensor.name}" for tensor in tensors if tensor.name not in present]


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


def _listed(sizes: Shape) -> str:
    return ",".join(map(str, sizes))


@lru_cache(maxsize=1024)
def _tensor_words(slot: Slot, gap: int) -> str:
    shape, layout = slot.physical_shape, slot.layout
    size = math.prod(shape[:-1]) * (shape[-1] + gap) * slot.dtype.itemsize
    words = (
        f"{slot.name} dtype={slot.dtype} shape={_listed(shape)} bytes={size} "
        f"layout={layout} axes={layout.axes} sizes={_listed(slot.shape)}"
    )
    if layout.block:
        words += f" block={layout.block}"
    if gap:
        words += f" row_stride={shape[-1] + gap}"
    if scaled := slot.quantization:
        words += f" scale={float(scaled.scale)!r} zero_point={scaled.zero_point}"
    return words
