"""What marks a file as a golden or a result file. Quick to import, unlike their reader."""

from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from normcheck._core.errors import LFS_POINTER, NormcheckError
from normcheck._core.outputs import FileKind
from normcheck._store.safety import (
    SIGNATURE,
    DamagedError,
    damaged,
    open_hdf5,
    reading,
)

FORMAT = 1
Kind: TypeAlias = Literal["golden", "results"]
INDEX = ".normcheck"  # the group of all that is not a case; no case's path starts with a dot
_OPENING = SIGNATURE + b"\x02"  # the superblock's version, which is not the usual one


def kind_of(path: Path, file: Any) -> Kind | None:
    """Which of normcheck's files an open `h5py.File` is; None for any other."""
    with reading(path):
        if not file.id.links.exists(INDEX.encode()) and "normcheck" not in file.attrs:
            return None
        if "format_version" not in file.attrs:
            raise damaged(path, "it has no format version, so it was never finished")
        if (version := int(file.attrs["format_version"])) > FORMAT:
            raise NormcheckError(
                f"{path} has the newer format version {version}, and this normcheck reads up to "
                f"{FORMAT}. Upgrade normcheck, or write the file again with this one."
            )
        kind = root_attribute(file, "normcheck")
    if version < 1 or kind not in (b"golden", b"results"):
        raise damaged(path, "its format version or its kind is unknown")
    return "golden" if kind == b"golden" else "results"


def root_attribute(file: Any, name: str) -> bytes:
    value = file.attrs[name]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return bytes(np.bytes_(value))


def _is_of_kind(kind: Kind, path: Path) -> bool:
    """Of any version. One that is damaged or not fetched counts, or it could never be mended."""
    with path.open("rb") as stream:
        start = stream.read(len(LFS_POINTER))
    try:
        with open_hdf5(path) as file, reading(path):
            return "normcheck" in file.attrs and root_attribute(file, "normcheck") == kind.encode()
    except DamagedError:
        return _OPENING.startswith(start[: len(_OPENING)])
    except NormcheckError:
        return start == LFS_POINTER


GOLDEN_FILE = FileKind("a golden file", partial(_is_of_kind, "golden"))
RESULT_FILE = FileKind("a result file", partial(_is_of_kind, "results"))
