"""What marks a file as a golden or a result file. Quick to import, unlike their reader."""

from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from normcheck._core.errors import NormcheckError
from normcheck._store import INDEX
from normcheck._store.safety import damaged, open_hdf5, reading

FORMAT = 1
Kind: TypeAlias = Literal["golden", "results"]


def kind_of(path: Path, file: Any) -> Kind | None:
    """Say which of normcheck's files an open `h5py.File` is; None for any other."""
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


def looks_golden(path: Path) -> bool:
    """Whether a file calls itself a golden file, or may be one that is damaged or not fetched."""
    try:
        with open_hdf5(path) as file, reading(path):
            return "normcheck" in file.attrs and root_attribute(file, "normcheck") == b"golden"
    except NormcheckError:
        return True


def root_attribute(file: Any, name: str) -> bytes:
    value = file.attrs[name]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return bytes(np.bytes_(value))
