"""A file of any format as named nodes. In a file of arrays, a / in a name makes a group."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normcheck._arrays.array_files import FileArray, MappedArray, is_array_file, open_array_file
from normcheck._arrays.crash_guard import guarded
from normcheck._arrays.nodes import (
    Contents,
    Fields,
    FileNode,
    FileTensor,
    NodeKind,
    NodeSource,
    element_of,
    field_name,
)
from normcheck._core.boxes import Box, Lazy, Shape, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError

HDF5_SUFFIXES = (".h5", ".hdf5", ".nc")


def open_source(path: Path, stack: ExitStack, follows_links: bool = False) -> NodeSource:
    """Open a file by its suffix, and any other as HDF5. It stays open until `stack` closes."""
    if is_array_file(path):
        return ArraySource(path)
    from normcheck._arrays.hdf5_datasets import Hdf5Source
    from normcheck._arrays.hdf5_file import Hdf5File

    return Hdf5Source(Hdf5File(path, stack, follows_links))


def arrays_in(path: Path) -> Mapping[str, Callable[[], FileArray]]:
    """Give a reader for each array in a file of any format, by its name."""
    if is_array_file(path) or not _is_hdf5(path):
        return open_array_file(path).arrays
    with guarded(partial(_dataset_names, path)) as names:
        return {name[1:]: partial(_read_guarded, path, name) for name in names()}


def _is_hdf5(path: Path) -> bool:
    """Take a folder or a damaged file for HDF5 too, so that its reader says what is wrong."""
    import h5py

    return path.suffix.lower() in HDF5_SUFFIXES or path.is_dir() or bool(h5py.is_hdf5(path))


def _dataset_names(path: Path) -> list[str]:
    with ExitStack() as stack:
        nodes = open_source(path, stack).nodes("", lambda _: False)
        return [name for name, node in nodes.items() if node.kind != "group"]


def _read_guarded(path: Path, name: str) -> Array:
    with guarded(partial(_read_dataset, path, name)) as values:
        return values()


def _read_dataset(path: Path, name: str) -> Array:
    with ExitStack() as stack:
        node = open_source(path, stack).nodes(name, lambda _: False).get(name)
        contents = node.open() if node else Contents()
        tensor = contents.fields.get("")
        if tensor is None or tensor.is_null or tensor.element.kind != "number":
            raise NormcheckError(f"{path}: '{name}' is no dataset of numbers in that file itself.")
        if contents.holes:
            raise NormcheckError(f"{path}: all or part of '{name}' was never written.")
        return np.asarray(tensor.values[whole(tensor.values.shape)])


class ArraySource:
    """The arrays of a .npy, .npz or safetensors file, as datasets."""

    file = None

    def __init__(self, path: Path) -> None:
        file = open_array_file(path)
        metadata = {key: partial(_fields, np.array(text)) for key, text in file.metadata.items()}
        self._nodes = {"": FileNode(path, "", "group", lambda: Contents({}, dict(metadata)))}
        for key, load in {**file.arrays, **file.others}.items():
            name = "/" + key.removeprefix("/")
            if name in self._nodes:
                raise NormcheckError(f"{path} has both '{name}' and '{name[1:]}'. Rename one.")
            self._nodes[name] = FileNode(path, name, "dataset", partial(_contents, load))

    def kind_at(self, name: str) -> NodeKind | None:
        if name in self._nodes:
            return self._nodes[name].kind
        return "group" if any(other.startswith(f"{name}/") for other in self._nodes) else None

    def nodes(self, root: str, excludes: Callable[[str], bool]) -> dict[str, FileNode]:
        below = (name for name in self._nodes if name == root or name.startswith(f"{root}/"))
        return {name: self._nodes[name] for name in below if not excludes(name)}


def _contents(load: Callable[[], FileArray]) -> Contents:
    return Contents(_fields(load()))


def _fields(array: FileArray) -> Fields:
    if isinstance(array, np.ndarray) and not array.dtype.names:
        element = element_of(array.dtype)
        return {"": FileTensor(element.decode(array), element, element_bytes=array.itemsize)}
    return {field_name(leaf[0]): _field(array, *leaf) for leaf in _leaves(array.dtype)}


def _leaves(dtype: np.dtype[Any]) -> Iterator[tuple[tuple[str, ...], Shape, np.dtype[Any]]]:
    """Give each innermost field: its names, the axes that it adds, and its dtype."""
    if not dtype.base.names:
        yield (), dtype.shape, dtype.base
    for name in dtype.base.names or ():
        for names, inner_shape, leaf in _leaves(dtype.base[name]):
            yield (name, *names), (*dtype.shape, *inner_shape), leaf


def _field(
    array: FileArray, names: tuple[str, ...], inner_shape: Shape, dtype: np.dtype[Any]
) -> FileTensor:
    element, rank = element_of(dtype), len(array.shape)

    def read(box: Box) -> Array:
        values = np.asarray(array[box[:rank]], array.dtype)
        for name in names:
            values = values[name]
        if inner_shape:
            values = values[(slice(None),) * rank + box[rank:]]
        return np.asarray(element.decode(values))

    return FileTensor(
        Lazy((*array.shape, *inner_shape), read),
        element,
        grain=(1,) * rank + inner_shape,
        element_bytes=array.dtype.itemsize // max(1, math.prod(inner_shape)),
        column_major=isinstance(array, MappedArray) and array.order == "F",
    )
