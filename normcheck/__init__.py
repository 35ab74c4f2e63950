"""Check normalization kernels. docs/reference/api.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from normcheck._version import __version__

if TYPE_CHECKING:
    from normcheck._api.assertion import assert_correct
    from normcheck._api.models import capture, check_model
    from normcheck._api.runs import generate, verify
    from normcheck._core.errors import Inconclusive, NormcheckError
    from normcheck._diff import DiffReport, diff
    from normcheck._reports.python_report import Report

__all__ = [
    "DiffReport",
    "Inconclusive",
    "NormcheckError",
    "Report",
    "__version__",
    "assert_correct",
    "capture",
    "check_model",
    "diff",
    "generate",
    "verify",
]

# Imported on use, so that neither `--help` nor an unrelated pytest run pays for NumPy and HDF5.
_MODULES = {
    "DiffReport": "_diff",
    "Inconclusive": "_core.errors",
    "NormcheckError": "_core.errors",
    "Report": "_reports.python_report",
    "assert_correct": "_api.assertion",
    "capture": "_api.models",
    "check_model": "_api.models",
    "diff": "_diff",
    "generate": "_api.runs",
    "verify": "_api.runs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
