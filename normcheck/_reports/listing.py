"""What `list` prints."""

import os
import shutil
from collections.abc import Callable, Iterable
from importlib import metadata

from rich.console import Console
from rich.text import Text

from normcheck._bounds.error_model import ALLOWANCES, ASSUMPTIONS
from normcheck._core.dtypes import DTYPES
from normcheck._ops import OTHER_OPS, all_ops
from normcheck._ops.base.op import REQUIRED, Attribute, Op
from normcheck._reports.console import print_wrapped
from normcheck._spec.suites import SUITES

_LAYOUTS = {
    "NCHW, NHWC, CHWN, ...": "any order of C, NC, NCW, NCHW or NCDHW",
    "NC4HW4, NC16DHW16, ...": "blocks of channels of any width, the last padded with zeros",
    "NC4HW4-compact, ...": "the same, with a narrower last block and no padding",
    "NHWC4, ...": "channels last, padded to a multiple",
    "NCHW32h32w, ...": "any order, then blocks on any axes",
    "NC1HWC0": "blocks of 16 channels, or of 32 for an 8-bit tensor",
}
_LIBRARIES = {"torch": "torch", "onnxruntime": "onnxruntime", "litert": "ai-edge-litert"}


def print_op(console: Console, op: Op) -> None:
    print_wrapped(console, Text(op.name, "bold"))
    print_wrapped(console, op.formula, indent=2)
    offered = [f"{t.name} (offered)" for t in op.inputs if t.offered]
    inputs = ", ".join([*_input_names(op), *offered])
    outputs = ", ".join([*(t.name for t in op.outputs), *(f"{t.name}?" for t in op.saved)])
    attributes = [(a.name, f"{_default(a)}; {_help(a)}") for a in op.attributes]
    _print_entries(console, [("inputs", inputs), ("outputs", outputs), *attributes])


def print_topic(console: Console, topic: str) -> None:
    print_wrapped(console, Text(topic.capitalize(), "bold"))
    _print_entries(console, TOPICS[topic]())
    if topic == "ops":
        print_wrapped(console, OTHER_OPS)


def _print_entries(console: Console, entries: Iterable[tuple[str, str]]) -> None:
    listed = list(entries)
    width = max(len(name) for name, _ in listed) + 2
    for name, text in listed:
        print_wrapped(console, Text(name.ljust(width), "cyan"), text, indent=2, hang=width)


def _input_names(op: Op) -> list[str]:
    return [f"{t.name}?" if t.optional else t.name for t in op.inputs if not t.offered]


def _default(attribute: Attribute) -> str:
    if attribute.default is REQUIRED:
        return "required"
    return "optional" if attribute.default is None else f"default {attribute.default}"


def _help(attribute: Attribute) -> str:
    return attribute.help + (f" [{', '.join(attribute.choices)}]" if attribute.choices else "")


def _ops() -> Iterable[tuple[str, str]]:
    for op in all_ops().values():
        yield op.name, f"{', '.join(_input_names(op))}; {', '.join(a.name for a in op.attributes)}"


def _dtypes() -> Iterable[tuple[str, str]]:
    for dtype in DTYPES.values():
        kind = "codes" if dtype.is_integer else f"{dtype.precision} bits of precision"
        scale = ", with a scale" if dtype.is_quantized else ""
        yield dtype.name, f"{kind}, up to {dtype.highest:.5g}{scale}"


def _implementations() -> Iterable[tuple[str, str]]:
    yield "numpy", "built in"
    for name, distribution in _LIBRARIES.items():
        try:
            yield name, f"installed, {metadata.version(distribution)}"
        except metadata.PackageNotFoundError:
            yield name, f"not installed: it is the extra [{name}]"
    yield "kernels.py[:obj]", "Python functions named for the ops"
    yield "package.module:obj", "the same, imported"
    for file, variable, default in (("kernel.c", "CC", "cc"), ("kernel.cpp", "CXX", "c++")):
        compiler = (os.environ.get(variable, "").split() or [default])[0]
        missing = "" if shutil.which(compiler) else ", which is not installed"
        yield file, f"compiled with {compiler}{missing}"
    yield "cmd:COMMAND", "any program that speaks the wire format"
    yield "onnx:FILE.py", "any runtime that runs an ONNX model"
    yield "dump:PATH", "outputs that were saved earlier"


TOPICS: dict[str, Callable[[], Iterable[tuple[str, str]]]] = {
    "ops": _ops,
    "dtypes": _dtypes,
    "layouts": _LAYOUTS.items,
    "suites": SUITES.items,
    "relaxations": ALLOWANCES.items,
    "assumptions": ASSUMPTIONS.items,
    "implementations": _implementations,
}
