"""Writing that loses nothing: a file is replaced whole, or not at all."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from normcheck._core.errors import NormcheckError


class OverlapError(NormcheckError):
    """An output that would overwrite an input, or another output."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file beside `path`, which takes its place if the block ends well."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with writing(path):
            if target.exists() and not target.is_file():
                raise NormcheckError(f"cannot write {path}: it is not a file. Give a file's name.")
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch(exist_ok=False)
        yield temporary
        with writing(path):
            if target.exists():
                # Else a power cut could leave neither the old contents nor the new.
                with temporary.open("rb+") as written:
                    os.fsync(written.fileno())
                with suppress(OSError):
                    shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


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
        raise NormcheckError(
            f"cannot write {path}: {cause}. Nothing was changed there; "
            "make room, or choose another place."
        ) from error


def write_text(path: Path, text: str) -> None:
    contents = text.encode("utf-8", errors="backslashreplace")
    if _is_stream(path):
        with writing(path), path.open("ab") as stream:
            stream.write(contents)
        return
    with replacing(path) as temporary, writing(path):
        temporary.write_bytes(contents)


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, outputs (by flag) that cannot be written or would cost a file."""
    files = {flag: path for flag, path in outputs.items() if path and not _is_stream(path)}
    taken = {_identity(path): "an input" for path in inputs} if files else {}
    for flag, path in files.items():
        identity = _identity(path)
        if identity in taken:
            raise OverlapError(
                f"{flag}: {path} is also {taken[identity]}, and would be overwritten. "
                "Choose another output file."
            )
        taken[identity] = f"the output of {flag}"
        with writing(path):
            _check_writable(flag, path)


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


def _is_stream(path: Path) -> bool:
    """Whether `path` is the likes of /dev/stdout, to be written to and never replaced."""
    if re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", str(path)):
        return True
    try:
        return path.is_char_device() or path.is_fifo()
    except OSError:
        return False
