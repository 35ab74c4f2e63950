"""Writing that loses nothing: which files may be written, and how they take another's place.

normcheck replaces only a file that it can prove it wrote and that nobody has edited since. The
proof is a checksum that the file carries, so it holds after a copy or a checkout: golden and result
files have theirs in their index, and every other file ends with a seal.

A command lists its `OutputFile`s, and calls `check_outputs` before it does any work. Each is then
written under a temporary name and renamed, so that a file is replaced whole or not at all.
"""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from normcheck._core.errors import NormcheckError

_BLOCK_BYTES = 1 << 20  # of a file that are hashed at a time
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OverlapError(NormcheckError):
    """An output that would overwrite an input, another output, or a file that is not ours."""


class OutputKind(NamedTuple):
    """A kind of output, with the test of whether a file is one that can be replaced at no loss."""

    name: str  # for messages, as in "a golden file"
    is_untouched: Callable[[Path], bool]


@dataclass(frozen=True)
class Seal:
    """The last line of a file, which names the file's kind and has the SHA-256 of all before it."""

    name: str  # of the kind for messages, as in "a JSON report"
    tag: str  # of the kind, in the line itself
    form: str = "# {}\n"  # makes the line a comment in the file's language
    closing: bytes = b""  # an end of the contents that `form` moves behind the seal, as in JSON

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
        """Whether a file ends with a seal of this kind that fits all before it."""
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


class OutputFile(NamedTuple):
    """A file that a command is going to write."""

    flag: str  # that names it
    path: Path
    kind: OutputKind | Seal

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
        """Replace the file as the function `replacing` does, unless it has been edited meanwhile.

        The old file also stays unless `differs` holds for the new one.
        """

        def may_replace(new: Path) -> bool:
            if wanted := differs(new):
                self.require_replaceable()
            return wanted

        return replacing(self.path, may_replace, mode)

    def stage(self, contents: bytes, until: ExitStack, mode: int | None = None) -> None:
        """Write the file, with its seal if it has one. It takes its place when `until` ends well.

        So of several files on one stack, none is replaced unless all could be written.
        """
        whole = self.kind.sealed(contents) if isinstance(self.kind, Seal) else contents
        temporary = until.enter_context(self.replacing(mode=mode))
        with writing(self.path):
            temporary.write_bytes(whole)


def check_outputs(outputs: Iterable[OutputFile], inputs: Iterable[Path] = ()) -> None:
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


def report_outputs(paths: Mapping[str, Any]) -> list[OutputFile]:
    """Pick the reports that are asked for out of the flags' values."""
    asked = {name: paths[name] for name in REPORT_KINDS if paths.get(name)}
    return [OutputFile(f"--{name}", Path(path), REPORT_KINDS[name]) for name, path in asked.items()]


@contextmanager
def replacing(
    path: Path, may_replace: Callable[[Path], bool] = lambda new: True, mode: int | None = None
) -> Iterator[Path]:
    """Give an empty file beside `path`, which takes its place if the block ends well.

    `may_replace` sees the finished file, and has the last word. The new file gets `mode`, or else
    the mode of the old one. To write an output of a command, go through `OutputFile`.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    mode = mode_of(target) if mode is None else mode
    try:
        with writing(path):
            if target.exists() and not target.is_file():
                raise NormcheckError(f"cannot write {path}: it is not a file. Give a file's name.")
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch(0o666 if mode is None else 0o600, exist_ok=False)
        yield temporary
        with writing(path):
            if not may_replace(temporary):
                return
            if target.exists():
                # Else a power cut could leave neither the old contents nor the new.
                with temporary.open("rb+") as written:
                    os.fsync(written.fileno())
            if mode is not None:
                with suppress(OSError):  # some file systems have no modes
                    temporary.chmod(mode)
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def mode_of(path: Path) -> int | None:
    """Return the permissions of a file, or None if there is no such file."""
    try:
        return stat.S_IMODE(path.stat().st_mode)
    except OSError:
        return None


@contextmanager
def writing(path: Path, errors: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
    """Report a failure to write `path` in the system's words."""
    try:
        yield
    except errors as error:
        # HDF5 buries the system's error in a long message of its own.
        buried = re.search(r"errno = (\d+)", str(error))
        number = int(buried[1]) if buried else getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error)
        room = "make room, or " if number in _OUT_OF_ROOM else ""
        raise NormcheckError(
            f"cannot write {path}: {cause}. Nothing was changed there; {room}choose another place."
        ) from error


def encoded(text: str) -> bytes:
    """Encode as UTF-8, with escapes for what that cannot hold, such as a stray byte in a name."""
    return text.encode("utf-8", errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Append to a stream, or replace a file without asking whose it is.

    So use it only for a name that is free, or where `text` carries the old contents over.
    """
    contents = encoded(text)
    if is_stream(path):
        with writing(path), path.open("ab") as stream:
            apart = _is_step_summary(path) and stream.tell()
            stream.write(b"\n\n" + contents if apart else contents)
        return
    with replacing(path) as temporary, writing(path):
        temporary.write_bytes(contents)


def is_stream(path: Path) -> bool:
    """Whether `path` is the likes of /dev/stdout, to be added to and never replaced."""
    if re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", str(path)):
        return True
    try:
        return path.is_char_device() or path.is_fifo() or _is_step_summary(path)
    except OSError:
        return False


def _is_step_summary(path: Path) -> bool:
    """Whether this is the file to which all commands of a step of GitHub Actions append."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary and os.path.realpath(summary) == os.path.realpath(path))
