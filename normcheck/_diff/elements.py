"""What the elements of a tensor are, and how to turn them into values that compare."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from normcheck._core.dtypes import DTYPES, FLOAT64, Array, DType

# "lists" are numbers in lists of any length; "other" values compare only with their own type.
Kind: TypeAlias = Literal["number", "code", "text", "lists", "other"]


@dataclass(frozen=True)
class Element:
    name: str  # of the type
    kind: Kind
    precision: DType | None = None  # of a float, or of the floats in it
    labels: Mapping[int, str] = field(default_factory=dict)  # of an enum
    decode: Callable[[Array], Array] = np.asarray


def element_of(dtype: np.dtype[Any]) -> Element:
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
    """From the outside in. With its own dots doubled, no name can pass for a nested field's."""
    return ".".join(name.replace(".", "..") for name in names)
