"""The report files of a run. Each is this run's and agrees with its status, or is not there."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from normcheck._cli.failures import describe
from normcheck._core.atomic import is_stream, write_text, writing
from normcheck._core.errors import NormcheckError
from normcheck._core.outputs import Output, OverlapError, check_outputs, report_outputs

Render = Callable[[str], str]  # the text of the report that is named: json, junit and so on
Reporting = AbstractContextManager[Callable[[Render], None]]


@contextmanager
def reporting(
    paths: Mapping[str, Any], refusal: Callable[[str], Render] | None = None
) -> Iterator[Callable[[Render], None]]:
    """Gives the function that writes the reports, which has to be the last thing in the block.

    Earlier reports go first, as a run that is killed cannot remove them. If the block fails,
    `refusal` turns the message into reports.
    """
    outputs = report_outputs(paths)
    try:
        _discard(outputs)
        check_outputs(outputs)
        yield lambda render: _write(outputs, render)
    except BaseException as error:
        with suppress(NormcheckError):
            _discard(outputs)
        # After an overlap, even an empty file may be an input.
        if refusal and isinstance(error, Exception) and not isinstance(error, OverlapError):
            for output in outputs:
                with suppress(NormcheckError):
                    check_outputs([output])
                    _write([output], refusal(describe(error)))
        raise


def _discard(outputs: list[Output]) -> None:
    for output in outputs:
        with writing(output.path):
            if output.has_contents() and output.kind.fits(output.path):
                Path(os.path.realpath(output.path)).unlink(missing_ok=True)


def _write(outputs: list[Output], render: Render) -> None:
    # What has gone into a stream cannot be taken back, so streams come last.
    for output in sorted(outputs, key=lambda output: is_stream(output.path)):
        write_text(output.path, render(output.flag.removeprefix("--")))
