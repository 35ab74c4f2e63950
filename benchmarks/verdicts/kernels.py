"""Every kernel, by name.

Each Python one is also an object here that `--impl` accepts, with `__` in place of the slash:

    python -m normcheck verify --impl benchmarks.verdicts.kernels:layer_norm__mean_of_squares
"""

from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

from . import faulty, sound
from .registry import KERNELS, Kernel

__all__ = ["KERNELS", "faulty", "implementation", "select", "sound"]


def select(patterns: list[str]) -> list[Kernel]:
    """The kernels whose name or code holds a pattern, in which * is a wildcard."""
    return [
        kernel
        for kernel in KERNELS.values()
        if any(
            fnmatchcase(text, f"*{pattern}*")
            for pattern in patterns or ["*"]
            for text in (kernel.name, *kernel.codes)
        )
    ]


def implementation(kernel: Kernel) -> str:
    if isinstance(kernel.source, Path):
        return str(kernel.source)
    return f"{__name__}:{kernel.name.replace('/', '__')}"


def __getattr__(attribute: str) -> SimpleNamespace:
    kernel = KERNELS.get(attribute.replace("__", "/"))
    if kernel is None:
        raise AttributeError(f"no kernel is called {attribute}")
    return SimpleNamespace(**{kernel.op: kernel.source})
