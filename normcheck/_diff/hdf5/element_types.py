"""What the elements of anybody's dataset are, and how to read them so that they compare."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal, TypeAlias

import h5py
import numpy as np
from h5py import h5r, h5t

from normcheck._core.boxes import Shape
from normcheck._core.dtypes import DTYPES, FLOAT64, Array, DType

# "lists" are numbers in lists of any length; "other" values compare only with their own type.
Kind: TypeAlias = Literal["number", "code", "text", "lists", "other"]

# By the bits of the exponent and of the fraction, and the exponent's bias.
_NARROW_FLOATS = {
    (8 * dtype.itemsize - dtype.precision, dtype.precision - 1, 1 - dtype.min_exponent): dtype
    for dtype in DTYPES.values()
    if not dtype.is_native
}


@dataclass(frozen=True)
class Element:
    name: str  # of the type
    kind: Kind
    precision: DType | None = None  # of a float, or of the floats in it
    labels: Mapping[int, str] = field(default_factory=dict)  # of an enum
    decode: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Member:
    """The values of a dataset, or of one field of its records."""

    names: tuple[str, ...]  # of the field, from the outside in
    inner_shape: Shape  # of the arrays that the type itself holds
    element: Element
    buffer: np.dtype[Any]  # what HDF5 reads into
    memory_type: Any


def members(dataset: Any, dtype_attribute: Callable[[], object]) -> Iterator[Member]:
    """`dtype_attribute` is asked what bytes or small unsigned integers stand for."""
    stored = dataset.get_type()
    if isinstance(stored, h5t.TypeFloatID) and (narrow := _narrow_float(stored)):
        # HDF5 would convert one value at a time, and take e4m3fn's largest for infinities.
        order = ">" if stored.get_order() == h5t.ORDER_BE else "<"
        yield Member((), (), _from_bits(narrow), np.dtype(f"{order}u{narrow.itemsize}"), stored)
        return
    whole = stored.dtype
    if whole.kind in "uV" and whole.itemsize <= 2 and not (whole.names or whole.shape):
        named = DTYPES.get(str(dtype_attribute()))
        if named and not named.is_native and named.itemsize == whole.itemsize:
            bits = np.dtype(whole if whole.kind == "u" else f"<u{whole.itemsize}")
            yield Member((), (), _from_bits(named), bits, stored)
            return
    for names, inner_shape, dtype in _leaves(whole):
        buffer = np.dtype([(names[0], whole[names[0]])]) if whole.names else whole
        yield Member(names, inner_shape, _element(dtype, dataset), buffer, h5t.py_create(buffer))


def _leaves(dtype: np.dtype[Any]) -> Iterator[tuple[tuple[str, ...], Shape, np.dtype[Any]]]:
    if dtype.subdtype:
        for names, inner_shape, leaf in _leaves(dtype.subdtype[0]):
            yield names, (*dtype.shape, *inner_shape), leaf
    elif dtype.names:
        for name in dtype.names:
            for names, inner_shape, leaf in _leaves(dtype[name]):
                yield (name, *names), inner_shape, leaf
    else:
        yield (), (), dtype


def _element(dtype: np.dtype[Any], dataset: Any) -> Element:
    if h5py.check_string_dtype(dtype):
        return Element("string", "text")
    if labels := h5py.check_enum_dtype(dtype):
        return Element("enum", "code", labels={value: name for name, value in labels.items()})
    if dtype.kind == "b":
        return Element("bool", "code")
    if dtype.kind in "iu":
        return Element(dtype.name, "number")
    if dtype.kind in "fc":
        return Element(dtype.name, "number", DTYPES.get(np.finfo(dtype).dtype.name, FLOAT64))
    as_plain_values = np.frompyfunc(partial(_plain_value, dataset), 1, 1)
    if h5py.check_ref_dtype(dtype):
        return Element("reference", "other", decode=as_plain_values)
    if (base := h5py.check_vlen_dtype(dtype)) is not None:
        inner = _element(np.dtype(base), dataset)
        inner = replace(inner, name=f"list of {inner.name}")
        if inner.kind != "number":
            return Element(inner.name, "other", decode=as_plain_values)
        return replace(inner, kind="lists", decode=partial(_true_lists, np.dtype(base)))
    if dtype.kind in "mM":
        return Element(dtype.name, "other", decode=lambda times: times.astype(str))
    return Element("record" if dtype.names else f"opaque{8 * dtype.itemsize}", "other")


def _true_lists(base: np.dtype[Any], lists: Array) -> Array:
    """h5py may hand over big-endian numbers in a list unswapped, yet labelled as native."""
    if base.isnative or not _mislabels_lists():
        return lists
    return np.asarray(np.frompyfunc(lambda values: values.view(base), 1, 1)(lists[None]))[0, ...]


@cache
def _mislabels_lists() -> bool:
    swapped = np.dtype("i4").newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(swapped))
        probe[0] = np.array([1, 1], swapped)
        return bool(probe[0][0] != 1)


def _plain_value(dataset: Any, value: Any) -> str:
    """Equal text for equal values. A reference is an address, so its target's path stands in."""
    if isinstance(value, h5r.Reference):
        if not value:
            return "null"
        target = (h5r.get_name(value, dataset) or b"?").decode(errors="backslashreplace")
        if isinstance(value, h5r.RegionReference):
            return f"{target} {_region(h5r.get_region(value, dataset))}"
        return target
    if isinstance(value, np.void) and value.dtype.names:
        value = [value[name] for name in value.dtype.names]
    if isinstance(value, np.ndarray | list):
        return f"[{', '.join(_plain_value(dataset, item) for item in value)}]"
    return repr(value.item() if isinstance(value, np.generic) else value)


def _region(space: Any) -> str:
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
        return f"blocks {space.get_select_hyper_blocklist().tolist()}"
    if space.get_select_type() == h5py.h5s.SEL_POINTS:
        return f"points {space.get_select_elem_pointlist().tolist()}"
    return "whole" if space.get_select_npoints() else "nothing"


def _narrow_float(stored: Any) -> DType | None:
    sign, exponent_at, exponent_bits, fraction_at, fraction_bits = stored.get_fields()
    dtype = _NARROW_FLOATS.get((exponent_bits, fraction_bits, stored.get_ebias()))
    packed = (sign, exponent_at, fraction_at) == (8 * stored.get_size() - 1, fraction_bits, 0)
    return dtype if dtype and packed and dtype.itemsize == stored.get_size() else None


def _from_bits(dtype: DType) -> Element:
    def decode(bits: Array) -> Array:
        native = bits.astype(bits.dtype.newbyteorder("="), copy=False)
        return native.view(dtype.numpy).astype(np.float32)

    return Element(dtype.name, "number", dtype, decode=decode)
