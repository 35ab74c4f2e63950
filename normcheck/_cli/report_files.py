"""The report files of a run. Each is this run's and agrees with its status, or is not there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from normcheck._cli.failures import describe
from normcheck._core.atomic import encoded, is_stream, mode_of, write_text, writing
from normcheck._core.errors import NormcheckError
from normcheck._core.outputs import (
    REPORT_KINDS,
    Output,
    OverlapError,
    check_outputs,
    report_outputs,
)
from normcheck._jobs.settings import Settings

Render = Callable[[str], str]  # the text of the report that is named: json, junit and so on
Reporting = AbstractContextManager[Callable[[Render], None]]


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


def with_reports_of_broken_settings(given: Settings) -> dict[str, Any]:
    """Return the settings by name, with any earlier reports that a refused TOML file mentions."""
    from normcheck._jobs.config import with_defaults  # too slow to import for `diff`

    paths = dict(vars(given))
    try:
        with_defaults(Settings(no_config=given.no_config))
    except NormcheckError:
        for file in _settings_files():
            with suppress(OSError):
                words = _values_in(file.read_text(encoding="utf-8", errors="replace"))
                found = earlier_reports(words, file.parent)
                return paths | {name: path for name, path in found.items() if not paths[name]}
    return paths


def _settings_files() -> Iterator[Path]:
    from normcheck._jobs.project import OWN_FILE, SHARED_FILE, folders_above, has_our_table

    for folder in folders_above():
        if (folder / OWN_FILE).is_file():
            yield folder / OWN_FILE
        if (folder / SHARED_FILE).is_file() and has_our_table(folder / SHARED_FILE):
            yield folder / SHARED_FILE


def _values_in(toml: str) -> list[str]:
    """List what follows `=` or `:` in each line, even with a quote missing."""
    values = re.findall(r"""^[^#\n=:]*[=:][ \t]*["']?([^"'#\n]+)""", toml, re.MULTILINE)
    return [value.strip() for value in values]


def _discard(outputs: list[Output]) -> None:
    for output in outputs:
        with writing(output.path):
            if output.has_contents() and output.kind.is_untouched(output.path):
                Path(os.path.realpath(output.path)).unlink(missing_ok=True)


def _write(outputs: list[Output], render: Render, modes: Mapping[Path, int | None]) -> None:
    texts = {output: render(output.flag.removeprefix("--")) for output in outputs}
    streams = [output for output in outputs if is_stream(output.path)]
    with ExitStack() as all_written:
        for output in (output for output in outputs if output not in streams):
            output.stage(encoded(texts[output]), all_written, modes[output.path])
    # What has gone into a stream cannot be taken back, so streams come last.
    for output in streams:
        write_text(output.path, texts[output])
