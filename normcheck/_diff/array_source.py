"""The arrays of a .npy, .npz or .safetensors file, as datasets. A / in a name makes a group."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normcheck._core.array_files import FileArray, MappedArray, open_array_file
from normcheck._core.boxes import Box, Lazy, Shape
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._diff.elements import element_of, field_name
from normcheck._diff.nodes import Contents, Fields, Node, NodeKind
from normcheck._diff.tensors import Comparand


class ArraySource:
    def __init__(self, path: Path) -> None:
        file = open_array_file(path)
        metadata = {key: partial(_fields, np.array(text)) for key, text in file.metadata.items()}
        self._nodes = {"": Node(path, "", "group", lambda: Contents({}, dict(metadata)))}
        for key, load in file.arrays.items():
            name = "/" + key.removeprefix("/")
            if name in self._nodes:
                raise NormcheckError(f"{path} has both '{name}' and '{name[1:]}'. Rename one.")
            self._nodes[name] = Node(path, name, "dataset", partial(_contents, load))

    def kind_at(self, name: str) -> NodeKind | None:
        if name in self._nodes:
            return self._nodes[name].kind
        return "group" if any(other.startswith(f"{name}/") for other in self._nodes) else None

    def nodes(self, root: str, excludes: Callable[[str], bool]) -> dict[str, Node]:
        below = (name for name in self._nodes if f"{name}/".startswith(f"{root}/"))
        return {name: self._nodes[name] for name in below if not excludes(name)}


def _contents(load: Callable[[], FileArray]) -> Contents:
    return Contents(_fields(load()))


def _fields(array: FileArray) -> Fields:
    return {field_name(leaf[0]): _field(array, *leaf) for leaf in _leaves(array.dtype)}


def _leaves(dtype: np.dtype[Any]) -> Iterator[tuple[tuple[str, ...], Shape, np.dtype[Any]]]:
    if not dtype.base.names:
        yield (), dtype.shape, dtype.base
    for name in dtype.base.names or ():
        for names, inner_shape, leaf in _leaves(dtype.base[name]):
            yield (name, *names), (*dtype.shape, *inner_shape), leaf


def _field(
    array: FileArray, names: tuple[str, ...], inner_shape: Shape, dtype: np.dtype[Any]
) -> Comparand:
    element, rank = element_of(dtype), len(array.shape)

    def read(box: Box) -> Array:
        values = np.asarray(array[box[:rank]], array.dtype)
        for name in names:
            values = values[name]
        if inner_shape:
            values = values[(slice(None),) * rank + box[rank:]]
        return np.asarray(element.decode(values))

    return Comparand(
        Lazy((*array.shape, *inner_shape), read),
        element,
        grain=(1,) * rank + inner_shape,
        element_bytes=array.dtype.itemsize // max(1, math.prod(inner_shape)),
        column_major=isinstance(array, MappedArray) and array.order == "F",
    )
