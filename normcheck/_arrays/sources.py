"""A file of any format as named arrays, and a file of arrays as nodes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normcheck._arrays.array_files import FileArray, MappedArray, is_array_file, open_array_file
from normcheck._arrays.damage import run_guarded
from normcheck._arrays.nodes import (
    Contents,
    Fields,
    FileNode,
    FileTensor,
    Walk,
    element_of,
    field_name,
)
from normcheck._core.boxes import Box, Lazy, Shape
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError

HDF5_SUFFIXES = (".h5", ".hdf5", ".nc")


def arrays_in(path: Path) -> Mapping[str, Callable[[], FileArray]]:
    """Give a reader for each array in a file of any format, by its name."""
    if is_array_file(path):
        return open_array_file(path).arrays
    import h5py

    from normcheck._arrays.hdf5_datasets import dataset_names, read_numbers

    # A folder or a damaged file counts as HDF5 too, so that its reader says what is wrong.
    if not (path.suffix.lower() in HDF5_SUFFIXES or path.is_dir() or h5py.is_hdf5(path)):
        return open_array_file(path).arrays
    names = run_guarded(dataset_names, path)
    return {name[1:]: partial(run_guarded, read_numbers, path, name) for name in names}


def walk_of_arrays(path: Path) -> Walk:
    """Open a .npy, .npz or safetensors file as datasets. A / in a name makes a group."""
    file = open_array_file(path)
    metadata = {key: partial(_fields, np.array(text)) for key, text in file.metadata.items()}
    nodes = {"": FileNode(path, "", "group", lambda: Contents({}, dict(metadata)))}
    for key, load in {**file.arrays, **file.others}.items():
        name = "/" + key.removeprefix("/")
        if name in nodes:
            raise NormcheckError(f"{path} has both '{name}' and '{name[1:]}'. Rename one.")
        nodes[name] = FileNode(path, name, "dataset", partial(_contents, load))

    def walk(root: str, excludes: Callable[[str], bool]) -> dict[str, FileNode]:
        prefix = f"{root}/"
        found = {name: node for name, node in nodes.items() if name.startswith(prefix)}
        if found or root in nodes:
            found[root] = nodes.get(root, FileNode(path, root, "group"))
        return {name: node for name, node in found.items() if not excludes(name)}

    return walk


def _contents(load: Callable[[], FileArray]) -> Contents:
    return Contents(_fields(load()), {})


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
