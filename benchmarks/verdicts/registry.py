"""The record of each kernel, and the decorators that make one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

F64, F32, F16, BF16 = "float64", "float32", "float16", "bfloat16"
HALVES = (F16, BF16)
FLOATS = (F32, *HALVES)
CODES = ("int8", "uint8")

Function = Callable[..., Any]
Names = str | tuple[str, ...]


@dataclass(frozen=True)
class Kernel:
    op: str
    source: Function | Path  # a Python function, or a C file for the shipped header
    codes: tuple[str, ...] = ()  # the findings that name its fault; none for a sound kernel
    tight: bool = False
    repeat: int = 1
    suite: str = "standard"  # "guards" for a fault that needs strides, aliasing or dirty padding

    @property
    def name(self) -> str:
        source = self.source
        return f"{self.op}/{source.stem if isinstance(source, Path) else source.__name__}"


KERNELS: dict[str, Kernel] = {}


def add(kernel: Kernel) -> None:
    if KERNELS.setdefault(kernel.name, kernel) is not kernel:
        raise ValueError(f"two kernels are called {kernel.name}")


def fault(
    op: str,
    *codes: str,
    dtype: Names = FLOATS,
    layout: Names = (),
    tight: bool = False,
    repeat: int = 1,
    suite: str = "standard",
) -> Callable[[Function], Function]:
    """Register a kernel of `op` whose fault has the finding `codes`, and the flags it needs."""

    def register(function: Function) -> Function:
        limits = {"dtype": dtype, "layout": layout}
        function.__dict__["supports"] = {
            key: [names] if isinstance(names, str) else list(names)
            for key, names in limits.items()
            if names
        }
        add(Kernel(op, function, codes, tight, repeat, suite))
        return function

    return register


def sound(op: str, **options: Any) -> Callable[[Function], Function]:
    """Register a kernel of `op` that has no fault."""
    return fault(op, **options)
