"""A recipe's `file`: which file it names, and which of its values go to a tensor."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path

from normcheck._core.array_files import (
    ARCHIVE_SUFFIXES,
    RAW_SUFFIXES,
    is_raw_file,
    open_array_file,
    split_part,
)
from normcheck._core.case import Slot
from normcheck._core.dtypes import BFLOAT16, DType, parse_dtype
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.layouts import Layout
from normcheck._core.spellings import accepted_name
from normcheck._spec import scalars
from normcheck._spec.fills.sources import File, Listed, RawFile
from normcheck._spec.nodes import Node

SUFFIXES = (".npy", *RAW_SUFFIXES, *ARCHIVE_SUFFIXES)
_OFFERED_NAMES = 8


@dataclass(eq=False)
class Folder:
    """Where a spec lies, and the files that it reads from there."""

    path: Path
    files: dict[str, File] = field(default_factory=dict)
    raw_dtypes: dict[Path, DType] = field(default_factory=dict)  # where the spec states none


def written_path(node: Node) -> str:
    return scalars.text(node, "the path of a file").replace("\\", "/")


def read_file(node: Node, folder: Folder) -> File:
    relative, part = split_part(written_path(node))
    path = folder.path / relative
    try:
        found = path.is_file()
        others = () if found else path.parent.iterdir()
        nearby = sorted(other.name for other in others if other.suffix in SUFFIXES)
    except (OSError, ValueError):
        found, nearby = False, []
    if not found:
        advice = suggest(path.name, nearby[:20]) if nearby else ""
        raise node.error(f"there is no file {path}. The path is relative to the spec. {advice}")
    whole = folder.files.setdefault(relative, File(path.absolute()))
    return File(whole.path, part) if part else whole


def values_for(slot: Slot, file: File, outer: Layout, folder: Folder) -> tuple[Listed, Layout]:
    """With the layout that they are in: a raw file is a copy of memory, so it has the blocks."""
    written = slot.layout
    if is_raw_file(file.path):
        layout = outer if outer.blocks and outer.axes == written.axes else written
        dtype = parse_dtype(file.part) if file.part else _unstated(file.path, slot.dtype, folder)
        return RawFile(file.path, layout.physical_shape(slot.shape), dtype), layout
    if file.path.suffix.lower() not in ARCHIVE_SUFFIXES:
        if file.part:
            raise NormcheckError(f"{file.path} is a .npy file. Leave out ':{file.part}'.")
        return file, written
    member = File(file.path, _name_in_archive(file, slot.name))
    if slot.dtype == BFLOAT16 and member.array().dtype.name in ("int16", "uint16"):
        raise NormcheckError(
            f"'{member.part}' has 16-bit integers, which may be numbers or the bits of bfloat16. "
            "Save it as float32, or write its bytes to a .bin file."
        )
    return member, written


def _unstated(path: Path, dtype: DType, folder: Folder) -> DType:
    first = folder.raw_dtypes.setdefault(path, dtype)
    if first != dtype:
        raise NormcheckError(
            f"{path.name} would be read both as {first} and as {dtype}. "
            f"Say which it holds, as in {path.name}:{first}."
        )
    return dtype


def _name_in_archive(file: File, tensor: str) -> str:
    names = list(open_array_file(file.path).arrays)
    wanted = file.part or tensor
    if wanted in names:
        return wanted
    fitting = [name for name in names if len(names) == 1 or accepted_name(name, [tensor])]
    if len(fitting) == 1 and not file.part:
        return fitting[0]
    nearest = difflib.get_close_matches(wanted, names, _OFFERED_NAMES, cutoff=0)
    more = ", ..." if len(names) > len(nearest) else "."
    raise NormcheckError(
        f"{file.path.name} has no array '{wanted}'. Write {file.path.name}:NAME, with one of: "
        f"{', '.join(nearest) or 'none, as it is empty'}{more}"
    )
