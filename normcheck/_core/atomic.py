"""Writing that loses nothing: a file is replaced whole, or not at all."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from normcheck._core.errors import NormcheckError

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(
    path: Path, may_replace: Callable[[Path], bool] = lambda new: True, mode: int | None = None
) -> Iterator[Path]:
    """Give an empty file beside `path`, which takes its place if the block ends well.

    `may_replace` sees the finished file, and has the last word. The new file gets `mode`, or else
    the mode of the old one. To write an output of a command, go through `outputs.Output`.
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
    """The permissions of a file; None if there is none."""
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
