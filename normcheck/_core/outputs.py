"""Which files may be written: no input, none twice, and over none of another kind."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from normcheck._core.atomic import is_stream, writing
from normcheck._core.errors import NormcheckError

_OPENING_BYTES = 1 << 16


class OverlapError(NormcheckError):
    """An output that would overwrite an input, another output, or a file of another kind."""


class FileKind(NamedTuple):
    name: str  # to follow "is not"
    fits: Callable[[Path], bool]

    @classmethod
    def opening_with(cls, name: str, pattern: bytes) -> "FileKind":
        def fits(path: Path) -> bool:
            with path.open("rb") as file:
                return re.match(pattern, file.read(_OPENING_BYTES), re.DOTALL) is not None

        return cls(name, fits)


class Output(NamedTuple):
    flag: str  # that names it
    path: Path
    kind: FileKind

    def has_contents(self) -> bool:
        """Whether writing would cost anything. An empty file, as from mktemp, holds nothing."""
        path = self.path
        return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def check_outputs(outputs: Iterable[Output], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, outputs that cannot be written or would cost a file."""
    files = [output for output in outputs if not is_stream(output.path)]
    taken = {_identity(path): "an input" for path in inputs} if files else {}
    for output in files:
        flag, path, kind = output
        identity = _identity(path)
        if identity in taken:
            raise OverlapError(
                f"{flag}: {path} is also {taken[identity]}, and would be overwritten. "
                "Choose another output file."
            )
        taken[identity] = f"the output of {flag}"
        with writing(path):
            _check_writable(flag, path)
            if output.has_contents() and not kind.fits(path):
                raise OverlapError(
                    f"{flag}: {path} is not {kind.name}, and would be overwritten. "
                    "Choose another place to write, or delete the file if it is not needed."
                )


def _check_writable(flag: str, path: Path) -> None:
    if path.is_dir():
        raise NormcheckError(f"{flag}: {path} is a folder. Give a file's name.")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise NormcheckError(
            f"{flag}: cannot write {path}, as {folder} is not a writable folder. "
            "Choose another place."
        )


def _identity(path: Path) -> object:
    """Equal for two names of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


# By the names of their flags.
REPORT_KINDS = {
    "json": FileKind.opening_with("a JSON report of normcheck", rb'\s*\{.*"exit_status"'),
    "junit": FileKind.opening_with("a JUnit report", rb"\s*(<[?!][^>]*>\s*)*<testsuite"),
    "markdown": FileKind.opening_with("a Markdown report of normcheck", rb"## normcheck: "),
    "html": FileKind.opening_with("an HTML report of normcheck", rb"<!DOCTYPE.*<title>normcheck: "),
}


def report_outputs(paths: Mapping[str, Any]) -> list[Output]:
    """The reports that are asked for, among values by the names of their flags."""
    asked = {name: paths[name] for name in REPORT_KINDS if paths.get(name)}
    return [Output(f"--{name}", Path(path), REPORT_KINDS[name]) for name, path in asked.items()]
