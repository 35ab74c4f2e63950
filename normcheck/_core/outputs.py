"""Which files may be written, and the one way in which they take another file's place.

normcheck replaces only a file that it can prove it wrote and that nobody has edited since. The
proof is a checksum that the file carries, so it holds after a copy or a checkout: golden and
result files have theirs in their index, and every other file ends with a seal.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from normcheck._core import atomic
from normcheck._core.atomic import is_stream, writing
from normcheck._core.errors import NormcheckError

_BLOCK_BYTES = 1 << 20


class OverlapError(NormcheckError):
    """An output that would overwrite an input, another output, or a file that is not ours."""


class FileKind(NamedTuple):
    """A kind of output, with the test of whether a file is one that can be replaced at no loss."""

    name: str  # to follow "is not"
    is_untouched: Callable[[Path], bool]


@dataclass(frozen=True)
class Seal:
    """The last line of a file, which names the file's kind and has the SHA-256 of all before it."""

    name: str  # of the kind, to follow "is not"
    tag: str  # of the kind, in the line itself
    form: str = "# {}\n"  # makes the line a comment in the file's language
    closing: bytes = b""  # the end of the contents, where `form` repeats it after the line

    def sealed(self, contents: bytes) -> bytes:
        return b"".join(self.after([contents.removesuffix(self.closing)]))

    def after(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Give the chunks of a file, and then their seal."""
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        yield self._line(digest)

    def is_untouched(self, path: Path) -> bool:
        digest = hashlib.sha256()
        blank = self._line(digest)
        left = path.stat().st_size - len(blank)
        with path.open("rb") as file:
            # A file of another kind may be vast, and its last line shows that at once.
            file.seek(max(left, 0))
            if not file.read().startswith(blank.partition(b"sha256:")[0]):
                return False
            file.seek(0)
            while left > 0 and (block := file.read(min(left, _BLOCK_BYTES))):
                digest.update(block)
                left -= len(block)
            return file.read() == self._line(digest)

    def _line(self, digest: Any) -> bytes:
        return self.form.replace("{}", f"normcheck {self.tag} sha256:{digest.hexdigest()}").encode()


class Output(NamedTuple):
    """A file that a command is going to write."""

    flag: str  # that names it
    path: Path
    kind: FileKind | Seal

    def has_contents(self) -> bool:
        """Whether writing would lose anything. An empty file, as from mktemp, holds nothing."""
        path = self.path
        return not is_stream(path) and path.is_file() and path.stat().st_size > 0

    def require_replaceable(self) -> None:
        with writing(self.path):
            if self.has_contents() and not self.kind.is_untouched(self.path):
                raise OverlapError(
                    f"{self.flag}: {self.path} is not {self.kind.name} as normcheck wrote it, and "
                    "would be overwritten. It may have been edited or damaged, or be from an "
                    "older release. Choose another place, or delete the file if it is not needed."
                )

    def replacing(
        self, differs: Callable[[Path], bool] = lambda new: True, mode: int | None = None
    ) -> AbstractContextManager[Path]:
        """Replace the file as `atomic.replacing` does, unless it was edited while the run went on.

        The old file also stays unless `differs` holds for the new one.
        """

        def may_replace(new: Path) -> bool:
            if wanted := differs(new):
                self.require_replaceable()
            return wanted

        return atomic.replacing(self.path, may_replace, mode)

    def stage(self, contents: bytes, until: ExitStack, mode: int | None = None) -> None:
        """Write the file, with its seal if it has one. It takes its place when `until` ends well.

        So of several files on one stack, none is replaced unless all could be written.
        """
        whole = self.kind.sealed(contents) if isinstance(self.kind, Seal) else contents
        temporary = until.enter_context(self.replacing(mode=mode))
        with writing(self.path):
            temporary.write_bytes(whole)


def check_outputs(outputs: Iterable[Output], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, outputs that cannot be written or would cost a file."""
    files = [output for output in outputs if not is_stream(output.path)]
    taken = {_identity(path): "an input" for path in inputs} if files else {}
    for output in files:
        flag, path, _ = output
        identity = _identity(path)
        if identity in taken:
            raise OverlapError(
                f"{flag}: {path} is also {taken[identity]}, and would be overwritten. "
                "Choose another output file."
            )
        taken[identity] = f"the output of {flag}"
        with writing(path):
            _check_writable(flag, path)
        output.require_replaceable()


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
    """Return a value that is equal for two names of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


# By the names of their flags. JSON has no comments, so there the seal is the last key.
REPORT_KINDS = {
    "json": Seal("a JSON report", "json", ',\n "seal": "{}"\n}\n', closing=b"\n}\n"),
    "junit": Seal("a JUnit report", "junit", "<!-- {} -->\n"),
    "markdown": Seal("a Markdown report", "markdown", "\n[//]: # ({})\n"),
    "html": Seal("an HTML report", "html", "<!-- {} -->\n"),
}


def report_outputs(paths: Mapping[str, Any]) -> list[Output]:
    """Pick the reports that are asked for out of the flags' values."""
    asked = {name: paths[name] for name in REPORT_KINDS if paths.get(name)}
    return [Output(f"--{name}", Path(path), REPORT_KINDS[name]) for name, path in asked.items()]
