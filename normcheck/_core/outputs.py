# ruff: noqa
# fmt: off
from normcheck._core.output_files import REPORT_KINDS as REPORT_KINDS  # MOVED
from normcheck._core.output_files import OutputKind as FileKind  # MOVED
from normcheck._core.output_files import OutputFile as Output  # MOVED
from normcheck._core.output_files import OverlapError as OverlapError  # MOVED
from normcheck._core.output_files import Seal as Seal  # MOVED
from normcheck._core.output_files import check_outputs as check_outputs  # MOVED
from normcheck._core.output_files import report_outputs as report_outputs  # MOVED
__all__ = ["FileKind", "Output", "OverlapError", "REPORT_KINDS", "Seal", "check_outputs", "report_outputs"]
