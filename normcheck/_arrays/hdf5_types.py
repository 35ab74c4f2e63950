"""HDF5's types: which values each holds, and how to have HDF5 hand them over."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5r, h5t

from normcheck._arrays import binary128
from normcheck._arrays.hdf5_file import as_text
from normcheck._arrays.nodes import Element, element_of, field_name
from normcheck._core.boxes import Shape
from normcheck._core.dtypes import DTYPES, FLOAT64, Array, DType

Describe: TypeAlias = Callable[[Any], str]  # what a reference points to

# By the bits of the exponent and of the fraction, and the exponent's bias.
_NARROW_FLOATS = {
    (8 * dtype.itemsize - dtype.precision, dtype.precision - 1, 1 - dtype.min_exponent): dtype
    for dtype in DTYPES.values()
    if not dtype.is_native
}
_BINARY128 = (15, 112, 16383)
_PLAIN_BYTES = {h5t.TIME: "time", h5t.INTEGER: "int", h5t.FLOAT: "float", h5t.BITFIELD: "bitfield"}


@dataclass(frozen=True)
class Member:
    """The values of a dataset, or of one field of its records."""

    element: Element
    buffer: np.dtype[Any]  # of one value, as HDF5 hands it over
    memory_type: Any  # of a record that has only this field, and so is laid out as its values
    names: tuple[str, ...] = ()  # of the field, from the outside in
    inner_shape: Shape = ()  # of the arrays that the type itself holds

    @cached_property
    def name(self) -> str:
        return field_name(self.names)

    @cached_property
    def is_small(self) -> bool:
        return self.buffer.itemsize <= 8 and not (self.inner_shape or self.buffer.hasobject)


def members(stored: Any, describe: Describe) -> Iterator[Member]:
    """Give a type's innermost fields. Raises TypeError or ValueError if h5py cannot read it."""
    if isinstance(stored, h5t.TypeArrayID):
        sizes = stored.get_array_dims()
        for inner in members(stored.get_super(), describe):
            array = h5t.array_create(inner.memory_type, sizes)
            yield replace(inner, memory_type=array, inner_shape=(*sizes, *inner.inner_shape))
    elif isinstance(stored, h5t.TypeCompoundID) and not _is_complex(stored):
        for number in range(stored.get_nmembers()):
            name = stored.get_member_name(number)
            for inner in members(stored.get_member_type(number), describe):
                record = h5t.create(h5t.COMPOUND, inner.memory_type.get_size())
                record.insert(name, 0, inner.memory_type)
                yield replace(inner, memory_type=record, names=(as_text(name), *inner.names))
    else:
        yield _leaf(stored, describe)


def labelled(stored: Any, member: Member, label: object) -> Member | None:
    """Read bytes or small unsigned integers as the narrow floats that `label` names, if it does."""
    named, raw = DTYPES.get(str(label)), member.buffer
    is_raw = raw.kind in "uV" and not (member.names or member.inner_shape)
    if not (is_raw and named and not named.is_native and named.itemsize == raw.itemsize):
        return None
    bits = np.dtype(raw if raw.kind == "u" else f"<u{raw.itemsize}")
    return Member(_from_bits(named), bits, stored.copy())


def _is_complex(compound: Any) -> bool:
    try:
        return bool(compound.dtype.kind == "c")
    except (TypeError, ValueError):
        return False


def _leaf(stored: Any, describe: Describe) -> Member:
    kind, size = stored.get_class(), stored.get_size()
    raw, form = np.dtype(f"V{size}"), _float_form(stored) if kind == h5t.FLOAT else None
    if form in _NARROW_FLOATS:
        # HDF5 would convert one value at a time, and take e4m3fn's largest for infinities.
        order = ">" if stored.get_order() == h5t.ORDER_BE else "<"
        return Member(_from_bits(_NARROW_FLOATS[form]), np.dtype(f"{order}u{size}"), stored.copy())
    if form == _BINARY128:
        element = Element("binary128", "number", FLOAT64, decode=binary128.from_bits)
        return Member(element, raw, _little_endian(stored))
    try:
        dtype = stored.dtype
    except (TypeError, ValueError):
        if kind not in _PLAIN_BYTES:
            raise
        as_bytes = stored.copy() if kind == h5t.TIME else _little_endian(stored)
        return Member(Element(f"{_PLAIN_BYTES[kind]}{8 * size}", "other"), raw, as_bytes)
    element = _element(dtype, describe)
    if kind == h5t.BITFIELD:
        # h5py converts only those that use all their bits, and PyTables' booleans use one.
        return Member(element, dtype.newbyteorder("<"), getattr(h5t, f"STD_B{8 * size}LE"))
    if kind != h5t.OPAQUE:
        return Member(element, dtype, h5t.py_create(dtype))
    if dtype.kind == "V" and (tag := stored.get_tag()):
        element = replace(element, name=f"{element.name} '{as_text(tag)}'")
    return Member(element, dtype, stored.copy())  # HDF5 converts to no type with another tag


def _float_form(stored: Any) -> tuple[int, int, int] | None:
    """Return the exponent's bits, the fraction's and the bias; None for an unusual packing."""
    sign, exponent_at, exponent_bits, fraction_at, fraction_bits = stored.get_fields()
    places = (8 * stored.get_size() - 1, exponent_bits + fraction_bits, fraction_bits, 0)
    packed = (sign, sign, exponent_at, fraction_at) == places
    return (exponent_bits, fraction_bits, stored.get_ebias()) if packed else None


def _little_endian(stored: Any) -> Any:
    copy = stored.copy()
    copy.set_order(h5t.ORDER_LE)
    return copy


def _element(dtype: np.dtype[Any], describe: Describe) -> Element:
    if h5py.check_string_dtype(dtype):
        return Element("string", "text")
    if labels := h5py.check_enum_dtype(dtype):
        return Element("enum", "code", labels={value: name for name, value in labels.items()})
    as_plain_values = np.frompyfunc(partial(_plain_value, describe), 1, 1)
    if h5py.check_ref_dtype(dtype):
        return Element("reference", "other", decode=as_plain_values)
    if (base := h5py.check_vlen_dtype(dtype)) is None:
        return element_of(dtype)
    base = np.dtype(base)
    inner = _element(base.base, describe)
    inner = replace(inner, name=f"list of {inner.name}")
    if inner.kind != "number":
        return Element(inner.name, "other", decode=as_plain_values)
    return replace(inner, kind="lists", decode=partial(_true_lists, base.base))


def _true_lists(base: np.dtype[Any], lists: Array) -> Array:
    """Mend the big-endian lists that some versions of h5py hand over labelled as native."""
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


def _plain_value(describe: Describe, value: Any) -> str:
    """Write a value as text, such that equal values have equal texts."""
    if isinstance(value, h5r.Reference):
        return describe(value) if value else "null"
    if isinstance(value, np.void) and value.dtype.names:
        value = [value[name] for name in value.dtype.names]
    if isinstance(value, np.ndarray | list):
        return f"[{', '.join(_plain_value(describe, item) for item in value)}]"
    return repr(value.item() if isinstance(value, np.generic) else value)


def _from_bits(dtype: DType) -> Element:
    def decode(bits: Array) -> Array:
        native = bits.astype(bits.dtype.newbyteorder("="), copy=False)
        return native.view(dtype.numpy).astype(np.float32)

    return Element(dtype.name, "number", dtype, decode=decode)
