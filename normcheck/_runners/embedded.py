"""Cases and their right answers as C, for normcheck_embedded.h to judge a kernel by."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import INT8
from normcheck._judge import bias
from normcheck._judge.intervals import Intervals, intervals
from normcheck._judge.verdict import with_saved
from normcheck._runners import fetches
from normcheck._runners.guards import CLEAN_PADDING, MATERIAL_SHARE
from normcheck._runners.messages import FIRST, CallMode, Request, fill_bits, option_lines

_RULES = {
    "SECOND_FILL_BYTE": fill_bits(INT8, second=True),
    "MATERIAL_SHARE": MATERIAL_SHARE,
    "LEAST_TRUNCATED": bias.LEAST_TRUNCATED,
    "NEARLY_ALL": bias.NEARLY_ALL,
    "MOSTLY": bias.MOSTLY,
}
# The floats in the lines of a request: the values of an attribute, or the scale of a tensor.
_FLOATS = re.compile(r"^(attr \S+ floats? )(.*)|^((?:in|out)put .* scale=)(\S+)", re.M)
_TABLE_BYTES = 32  # of an entry of a table, at most, on a 32-bit target
_TENSOR_BYTES = 400  # of an nc_tensor with the default guards, there
_FIXED_RAM = 1600  # what the header itself takes there, whatever the cases
_TELLING = 2  # marks an element at which truncation would show; 1 marks any other inexact one


@dataclass
class Image:
    """The text of normcheck_cases.h, case by case. Equal data are held once."""

    model: ErrorModel
    flash: int = 0  # bytes of constant data
    _arrays: dict[bytes, str] = field(default_factory=dict)  # the name in C, by the contents
    _tables: list[str] = field(default_factory=list)
    _cases: dict[str, str] = field(default_factory=dict)  # each one's nci_case, by its id
    # C knows ops and families by these numbers. Family 0 may be inconclusive.
    _ops: dict[str, int] = field(default_factory=dict)
    _families: dict[str, int] = field(default_factory=lambda: {"": 0})
    _room: dict[str, int] = field(default_factory=dict)  # the most that a case needs

    @property
    def ram(self) -> int:
        room = self._room
        tensors = room["TENSOR_BYTES"] + room["TENSORS"] * _TENSOR_BYTES
        return tensors + room["KEPT_BYTES"] + room["LINE_BYTES"] + _FIXED_RAM

    def add(self, data: CaseData, is_required: bool, family: str = "") -> None:
        """Add a case, with its inputs and the intervals of its outputs.

        As in `verify`, the run is incomplete if the kernel declines a case that `is_required`, or
        if most cases of one `family` are inconclusive.
        """
        request, case, number = Request(data), data.case, len(self._cases)
        lines = [*request.lines(FIRST), *_needs(request)]
        # Only a Python worker reads these lines, so they would waste flash.
        lines = [line for line in lines if not line.startswith(("named", "idle", "absent_"))]
        text = _FLOATS.sub(_in_hexadecimal, "".join(f"{line}\n" for line in lines))
        inputs = self._inputs(f"nci_inputs_{number}", request, FIRST)
        clean = request.has_poison and self._inputs(f"nci_clean_{number}", request, CLEAN_PADDING)
        whole = with_saved(data, {}, [tensor.name for tensor in request.op.saved])[0]
        found = list(intervals(whole, self.model.for_case(case)))
        answers = [self._answer(request, each) for each in found]
        self._table(f"const nci_answer nci_answers_{number}", answers)
        op = self._ops.setdefault(case.op, len(self._ops))
        self._cases[case.id] = _struct(
            "\n     ".join(map(_string, text.splitlines(keepends=True))),
            *(inputs, clean or "NULL", f"nci_answers_{number}", len(answers), op),
            self._families.setdefault(family, len(self._families)),
            is_required,
        )
        self.flash += len(text) + len(case.id) + _TABLE_BYTES
        self._make_room(request, text, found)

    def _make_room(self, request: Request, text: str, found: list[Intervals]) -> None:
        """Grow the header's static buffers to what this case needs."""
        case = request.case
        sizes = [int(size) for size in re.findall(r"^\w*put .* bytes=(\d+)", text, re.M)]
        has_codes = case.dtype.is_quantized or case.output_dtype.is_quantized
        is_rerun = request.has_poison or has_codes
        # A guard that calls the kernel again keeps the first outputs, each aligned to 8 bytes.
        kept = sum(each.expected.size * each.slot.dtype.itemsize + 8 for each in found)
        for name, size in {
            "TENSORS": len(sizes),
            "TENSOR_BYTES": sum(sizes),
            "KEPT_BYTES": kept if is_rerun else 0,
            "LINE_BYTES": len(text.encode(errors="replace")),
        }.items():
            self._room[name] = max(size, self._room.get(name, 0))

    def text(self, summary: str, options: Mapping[str, str], rules: Mapping[str, int]) -> str:
        lines = "".join(f"{line}\n" for line in option_lines(options))
        counts = {"OPS": len(self._ops), "FAMILIES": len(self._families), "OPTIONS": _string(lines)}
        constants = {**self._room, **counts, **rules, **_RULES}
        parts = [
            f"/* Written by `normcheck export --format c`: {summary.replace('*', '_')}. */",
            *(f"#define NCI_{name} {value}" for name, value in constants.items()),
            *(_array(name, content) for content, name in self._arrays.items()),
            *self._tables,
            _table("const char *const nci_op_names", map(_string, self._ops)),
            _table("const char *const nci_case_ids", map(_string, self._cases)),
            _table("const nci_case nci_cases", self._cases.values()),
        ]
        return "".join(f"{part}\n" for part in parts)

    def _inputs(self, name: str, request: Request, mode: CallMode) -> str:
        tensors = (b"".join(part.tobytes() for part in parts) for parts in request.tensors(mode))
        self._table(f"const void *const {name}", [*map(self._array, tensors)])
        return name

    def _answer(self, request: Request, found: Intervals) -> str:
        case, slot = request.case, found.slot
        scale_width = request.op.group_width(case) if slot.scaled_by else 0
        if slot.scaled_by and not case.attrs["block"]:
            scale_width = 1  # the scales have C, or else ignore it
        return _struct(
            _string(slot.name),
            *(self._array(end.tobytes()) for end in (found.low, found.high)),
            *self._truncation(request, found),
            scale_width,
            slot.name not in request.outputs,
            found.is_conclusive,
            case.output_padding == "zero",
        )

    def _truncation(self, request: Request, found: Intervals) -> tuple[str, str]:
        """What a kernel that truncates would give, and at which elements that would show."""
        dtype = found.slot.dtype
        if dtype.is_half and not (
            self.model.for_case(request.case).truncates or request.case.tolerance
        ):
            cut, inexact = bias.cut_toward_zero(found.expected, dtype)
            if (telling := bias.telling_elements(found.expected, inexact, dtype)) is not None:
                kinds = inexact.astype(np.uint8)
                kinds.flat[telling] = _TELLING
                return self._array(dtype.round(cut).tobytes()), self._array(kinds.tobytes())
        return "NULL", "NULL"

    def _array(self, content: bytes) -> str:
        content += bytes(-len(content) % 8)
        if content not in self._arrays:
            self._arrays[content] = f"nci_data_{len(self._arrays)}"
            self.flash += len(content)
        return self._arrays[content]

    def _table(self, declaration: str, entries: list[str]) -> None:
        self._tables.append(_table(declaration, entries))
        self.flash += _TABLE_BYTES * len(entries)


def _needs(request: Request) -> Iterator[str]:
    """The lines by which the header applies the rules of `fetches` on its own."""
    op, case = request.op, request.case
    for need in fetches.open_needs(op, case):
        yield " ".join(("must" if fetches.is_required(op, need) else "needs", *need.names))
    # A backward kernel may have no use for epsilon, so it is not named for ignoring that.
    present = (*case.inputs, *(() if op.forward else op.decisive_attributes(case)))
    yield from (f"core {name}" for name in fetches.core_names(op) if name in present)


def _in_hexadecimal(found: re.Match[str]) -> str:
    """The C library's strtod takes memory from the heap, so the header reads a simpler form."""

    def one(value: float) -> str:
        if math.isinf(value):
            return repr(value)
        fraction, power = math.frexp(value)
        return f"{int(fraction * 2**53):#x}p{power - 53}"

    numbers = (found[2] or found[4]).split()
    return (found[1] or found[3]) + " ".join(one(float(number)) for number in numbers)


def _string(text: str) -> str:
    plain = re.compile(rb"[^\w =,.:/+\[\]-]")
    escaped = plain.sub(lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return '"' + escaped.decode().replace("\\012", "\\n") + '"'


def _struct(*fields: object) -> str:
    return "{" + ", ".join(str(int(f) if isinstance(f, bool) else f) for f in fields) + "}"


def _table(declaration: str, entries: Iterable[str]) -> str:
    return f"static {declaration}[] = {{\n" + "".join(f"    {e},\n" for e in entries) + "};"


def _array(name: str, content: bytes) -> str:
    """The bytes as a C array of uint64_t, which is aligned for any other type."""
    words = [f"{word:#x}u" for word in np.frombuffer(content, "<u8").tolist()]
    rows = (", ".join(words[at : at + 4]) for at in range(0, len(words), 4))
    return _table(f"const uint64_t {name}", rows)
