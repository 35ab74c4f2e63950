"""What a file of any format holds: nodes by name, each with its tensors and attributes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from normcheck._core.boxes import Shape, Sliceable, whole
from normcheck._core.dtypes import DTYPES, FLOAT64, Array, DType
from normcheck._core.layouts import Layout

# "lists" are numbers in lists of any length; "other" values compare only with their own type.
ElementKind: TypeAlias = Literal["number", "code", "text", "lists", "other"]


@dataclass(frozen=True)
class Element:
    """What the elements of a tensor are, and how to turn them into values that compare."""

    name: str  # of the type
    kind: ElementKind
    precision: DType | None = None  # of a float, or of the floats in it
    labels: Mapping[int, str] = field(default_factory=dict)  # of an enum
    decode: Callable[[Array], Array] = np.asarray


def element_of(dtype: np.dtype[Any]) -> Element:
    if dtype.metadata and "name" in dtype.metadata:  # bytes of a type that is not decoded
        return Element(dtype.metadata["name"], "other")
    return _element_of(dtype)


@lru_cache
def _element_of(dtype: np.dtype[Any]) -> Element:
    if (narrow := DTYPES.get(dtype.name)) and not narrow.is_native:
        return Element(narrow.name, "number", narrow, decode=lambda v: v.astype(np.float32))
    if dtype.kind == "S":
        return Element("string", "text")
    if dtype.kind == "U":
        return Element("string", "text", decode=lambda v: np.char.encode(v, errors="surrogatepass"))
    if dtype.kind == "b":
        return Element("bool", "code")
    if dtype.kind in "iu":
        return Element(dtype.name, "number")
    if dtype.kind in "fc":
        return Element(dtype.name, "number", DTYPES.get(np.finfo(dtype).dtype.name, FLOAT64))
    if dtype.kind in "mM":
        return Element(dtype.name, "other", decode=lambda times: times.astype(str))
    return Element("record" if dtype.names else f"opaque{8 * dtype.itemsize}", "other")


def field_name(names: Iterable[str]) -> str:
    """Join the names of nested fields with dots. A name's own dots are doubled, to stay apart."""
    return ".".join(name.replace(".", "..") for name in names)


@dataclass(slots=True)  # not frozen, which would slow down thousands of small datasets
class FileTensor:
    """A tensor from any kind of file, in logical order."""

    values: Sliceable
    element: Element
    layout: Layout | None = None  # in which it is stored
    grain: Shape = ()  # the logical box that is read whole for any element of it
    element_bytes: int = 8
    is_null: bool = False  # HDF5's null dataspace, which has no shape at all
    axes: str = ""  # the letters of the logical axes, where no layout gives them
    column_major: bool = False

    @property
    def order(self) -> Shape:
        """The logical axes, from the slowest in the file to the fastest."""
        if self.layout is None:
            return tuple(range(len(self.values.shape))[:: -1 if self.column_major else 1])
        return self.layout.to_memory


Fields: TypeAlias = dict[str, FileTensor]  # one for each field of a record, or else one named ""
Attributes: TypeAlias = dict[str, Callable[[], Fields]]
NodeKind: TypeAlias = Literal["dataset", "group", "link to nothing", "external link"]


@dataclass(frozen=True)
class Holes:
    """The part of a dataset that was never written."""

    declared: int  # the bytes of the whole dataset
    written: int  # and those of them that the file holds
    filled: bool  # whether the writer chose the value of the rest
    pattern: Callable[[], object]  # its results are equal if two datasets have the same holes
    blank: str = ""  # what it reads as, if nothing at all was written


@dataclass(slots=True)
class Contents:
    """The tensors and attributes of a node, once it is open."""

    fields: Fields = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)
    holes: Holes | None = None
    elsewhere: str = ""  # what it is, if its values are in other files that are not followed

    def label(self, name: str) -> object:
        """Read an attribute as a Python string, number or list; None if there is none."""
        tensor = self.attributes[name]().get("") if name in self.attributes else None
        if tensor is None or tensor.is_null:
            return None
        values = np.asarray(tensor.values[whole(tensor.values.shape)])
        value = values.item() if values.size == 1 else values.tolist()
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


class FileNode(NamedTuple):
    """An object in a file. It is opened late, as thousands of open ones take hundreds of MB."""

    path: Path
    name: str  # "/group/name", or "" for the root
    kind: NodeKind
    open: Callable[[], Contents] = Contents
    target: str = ""  # of a link


# An open file. It gives the nodes at and below a name, but for those that a function excludes.
Walk: TypeAlias = Callable[[str, Callable[[str], bool]], dict[str, FileNode]]
