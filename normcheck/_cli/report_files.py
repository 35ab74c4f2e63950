"""The report files of a run. Each is this run's and agrees with its status, or is not there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from normcheck._cli.failures import describe
from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import (
    REPORT_KINDS,
    OutputFile,
    OverlapError,
    check_outputs,
    encoded,
    is_stream,
    mode_of,
    report_outputs,
    write_text,
    writing,
)
from normcheck._jobs.config import folders_above, settings_files

Render = Callable[[str], str]  # the text of the report that is named: json, junit and so on
Reporting = AbstractContextManager[Callable[[Render], None]]

_VALUE = re.compile(r"""^[^#\n=:]*[=:][ \t]*["']?([^"'#\n]+)""", re.MULTILINE)  # after = or :


@contextmanager
def reporting(
    paths: Mapping[str, Any], refusal: Callable[[str], Render] | None = None
) -> Iterator[Callable[[Render], None]]:
    """Give the function that writes the reports. Calling it has to be the last step of the block.

    Earlier reports are removed first, as a run that is killed could not remove them. Their
    successors get their file modes. If the block fails, `refusal` turns the message into reports.
    """
    outputs = report_outputs(paths)
    modes = {output.path: mode_of(output.path) for output in outputs}
    try:
        _discard(outputs)
        check_outputs(outputs)
        yield lambda render: _write(outputs, render, modes)
    except BaseException as error:
        with suppress(NormcheckError):
            _discard(outputs)
        # After an overlap, even an empty file may be an input.
        if refusal and isinstance(error, Exception) and not isinstance(error, OverlapError):
            for output in outputs:
                with suppress(NormcheckError):
                    _write([output], refusal(describe(error)), modes)
        raise


def earlier_reports(words: Iterable[str], folder: Path = Path()) -> dict[str, Path]:
    """Find the unedited reports that any of the words name, by their kinds.

    Where a command line or a settings file cannot be understood, nothing else tells which reports
    the run was meant to replace.
    """
    found = {}
    for word in words:
        for output in report_outputs(dict.fromkeys(REPORT_KINDS, folder / word)):
            with suppress(OSError, ValueError):  # the word need not be a possible path
                if output.has_contents() and output.kind.is_untouched(output.path):
                    found[output.flag.removeprefix("--")] = output.path
    return found


def mentioned_in_settings() -> dict[str, Path]:
    """Find the earlier reports in a TOML file that was refused, even if a quote is missing."""
    for file in (file for folder in folders_above() for file in settings_files(folder)):
        with suppress(OSError):
            values = _VALUE.findall(file.read_text(encoding="utf-8", errors="replace"))
            return earlier_reports(map(str.strip, values), file.parent)
    return {}


def _discard(outputs: list[OutputFile]) -> None:
    for output in outputs:
        with writing(output.path):
            if output.has_contents() and output.kind.is_untouched(output.path):
                Path(os.path.realpath(output.path)).unlink(missing_ok=True)


def _write(outputs: list[OutputFile], render: Render, modes: Mapping[Path, int | None]) -> None:
    texts = {output: render(output.flag.removeprefix("--")) for output in outputs}
    streams = [output for output in outputs if is_stream(output.path)]
    with ExitStack() as all_written:
        for output in (output for output in outputs if output not in streams):
            output.stage(encoded(texts[output]), all_written, modes[output.path])
    # What has gone into a stream cannot be taken back, so streams come last.
    for output in streams:
        write_text(output.path, texts[output])
