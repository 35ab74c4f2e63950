from normcheck._core.output_files import (
    REPORT_KINDS,
    OutputFile,
    OutputKind,
    OverlapError,
    Seal,
    check_outputs,
    report_outputs,
)

__all__ = [
    "REPORT_KINDS",
    "OutputFile",
    "OutputKind",
    "OverlapError",
    "Seal",
    "check_outputs",
    "report_outputs",
]
