"""A recipe's `file`: which file it names, and which of its values go to a tensor."""

import difflib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from normcheck._arrays.array_files import (
    ARCHIVE_SUFFIXES,
    RAW_SUFFIXES,
    is_raw_file,
    shards_of,
)
from normcheck._arrays.sources import HDF5_SUFFIXES, arrays_in
from normcheck._core.case import Slot
from normcheck._core.dtypes import BFLOAT16, DType, parse_dtype
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.layouts import Layout
from normcheck._core.spellings import accepted_name
from normcheck._spec import scalars
from normcheck._spec.fills.sources import File, Listed, RawFile
from normcheck._spec.nodes import Node

SUFFIXES = (".npy", *RAW_SUFFIXES, *ARCHIVE_SUFFIXES, *HDF5_SUFFIXES)
_OFFERED_NAMES, _OFFERED_FILES = 8, 20  # the most that an error message lists


@dataclass(eq=False)
class Folder:
    """Where a spec lies, and the files that it reads from there."""

    path: Path
    files: dict[str, File] = field(default_factory=dict)
    raw_dtypes: dict[Path, DType] = field(default_factory=dict)  # where the spec states none
    names: dict[Path, list[str]] = field(default_factory=dict)  # of the arrays in each file


def written_path(node: Node) -> str:
    return scalars.text(node, "the path of a file").replace("\\", "/")


def read_file(node: Node, folder: Folder) -> File:
    relative, part = _split_at_colon(written_path(node), folder.path)
    path = folder.path / relative
    if not os.path.exists(path):  # noqa: PTH110 (unlike Path's, it takes any text)
        nearby = []
        with suppress(OSError, ValueError):
            nearby = sorted(
                other.name for other in path.parent.iterdir() if other.suffix in SUFFIXES
            )
        advice = suggest(path.name, nearby[:_OFFERED_FILES]) if nearby else ""
        raise node.error(f"there is no file {path}. The path is relative to the spec. {advice}")
    with node.blamed():
        shards = shards_of(path)
    if not (shards or path.is_file()):
        raise node.error(f"there is no file {path}: it is a folder or a device.")
    for shard in shards:
        folder.files.setdefault(Path(os.path.relpath(shard, folder.path)).as_posix(), File(shard))
    whole = File(path.absolute())
    whole = folder.files.setdefault(relative, whole) if path.is_file() else whole
    return File(whole.path, part) if part else whole


def _split_at_colon(text: str, folder: Path) -> tuple[str, str]:
    """Part FILE:NAME in two. Either may have colons of its own, so the longest FILE there wins."""
    cuts = [len(text), *(at for at in reversed(range(2, len(text))) if text[at] == ":")]
    there = (at for at in cuts if os.path.exists(folder / text[:at]))  # noqa: PTH110
    at = next(there, cuts[-1])
    return text[:at], text[at + 1 :]


def values_for(slot: Slot, file: File, outer: Layout, folder: Folder) -> tuple[Listed, Layout]:
    """Return a tensor's values and their layout. A raw file is a copy of memory, blocks and all."""
    written = slot.layout
    if is_raw_file(file.path):
        layout = outer if outer.blocks and outer.axes == written.axes else written
        dtype = parse_dtype(file.part) if file.part else _unstated(file.path, slot.dtype, folder)
        return RawFile(file.path, layout.physical_shape(slot.shape), dtype), layout
    if file.path not in folder.names:
        folder.names[file.path] = list(arrays_in(file.path))
    names = folder.names[file.path]
    if names == [file.path.stem] and file.path.suffix.lower() in (".npy", *RAW_SUFFIXES):
        if file.part:
            raise NormcheckError(f"{file.path} is a .npy file. Leave out ':{file.part}'.")
        return file, written
    member = File(file.path, _name_among(names, file, slot.name))
    if slot.dtype == BFLOAT16 and member.array().dtype.name in ("int16", "uint16"):
        raise NormcheckError(
            f"'{member.part}' has 16-bit integers, which may be numbers or the bits of bfloat16. "
            "Save it as float32, or write its bytes to a .bin file."
        )
    return member, written


def _unstated(path: Path, dtype: DType, folder: Folder) -> DType:
    """Take a raw file to hold the tensor's own dtype, as long as that is always the same."""
    first = folder.raw_dtypes.setdefault(path, dtype)
    if first != dtype:
        raise NormcheckError(
            f"{path.name} would be read both as {first} and as {dtype}. "
            f"Say which it holds, as in {path.name}:{first}."
        )
    return dtype


def _name_among(names: list[str], file: File, tensor: str) -> str:
    """Choose the array that the spec names, else the tensor's namesake or the only one."""
    wanted = file.part or tensor
    for spelling in (wanted, wanted.removeprefix("/")):
        if spelling in names:
            return spelling
    fitting = [name for name in names if len(names) == 1 or accepted_name(name, [tensor])]
    if len(fitting) == 1 and not file.part:
        return fitting[0]
    nearest = difflib.get_close_matches(wanted, names, _OFFERED_NAMES, cutoff=0)
    more = ", ..." if len(names) > len(nearest) else "."
    raise NormcheckError(
        f"{file.path.name} has no array '{wanted}'. Write {file.path.name}:NAME, with one of: "
        f"{', '.join(nearest) or 'none, as it is empty'}{more}"
    )
