"""Between a kernel's arrays and floating-point rows: layouts, codes and reduction groups."""

import math
import re

import ml_dtypes
import numpy as np

DEFAULT_LAYOUTS = {1: "C", 2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}


def block_width(layout):
    digits = re.search(r"\d+", layout or "")
    return int(digits[0]) if digits else 0


def unpack(array, layout, shape=None):
    """The array as N, C, spatial. Only a blocked layout needs `shape`."""
    width = block_width(layout)
    if not width:
        letters = DEFAULT_LAYOUTS[array.ndim]
        return array.transpose([(layout or letters).index(letter) for letter in letters])
    sizes = [shape[letter] for letter in DEFAULT_LAYOUTS[len(shape)]]
    batch, channels, *spatial = sizes
    if not layout.endswith("compact"):
        return np.moveaxis(array, -1, 2).reshape(batch, -1, *spatial)[:, :channels]
    plane = math.prod(spatial)
    blocks = np.split(array, range(width * plane, channels * plane, width * plane), axis=1)
    planes = [block.reshape(batch, plane, -1).swapaxes(1, 2) for block in blocks]
    return np.concatenate(planes, axis=1).reshape(sizes)


def pack(logical, layout):
    width = block_width(layout)
    if not width:
        letters = DEFAULT_LAYOUTS[logical.ndim]
        return logical.transpose([letters.index(letter) for letter in layout or letters]).copy()
    batch, channels, *spatial = logical.shape
    if layout.endswith("compact"):
        blocks = np.split(logical, range(width, channels, width), axis=1)
        return np.concatenate([np.moveaxis(b, 1, -1).reshape(batch, -1) for b in blocks], axis=1)
    padded = pad_to_multiple(logical, width, axis=1)
    return np.moveaxis(padded.reshape(batch, -1, width, *spatial), 2, -1).copy()


def pad_to_multiple(array, multiple, axis=-1):
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis=axis)


def widen(array):
    """In the accumulator's type."""
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32)


def through(dtype, values):
    """The values after a stay in a variable of a narrower type."""
    return widen(np.asarray(values).astype(dtype))


def decode(array, coding):
    if coding is None:
        return widen(array)
    return (widen(array) - coding["zero_point"]) * np.float32(coding["scale"])


def encode(real, dtype, coding, rounding=np.rint):
    if coding is None:
        return real.astype(dtype)
    scaled = real / np.float32(coding["scale"])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        scaled = rounding(scaled) + coding["zero_point"]
    else:
        limits = ml_dtypes.finfo(dtype)
    return np.clip(scaled, float(limits.min), float(limits.max)).astype(dtype)


class Rows:
    """A case's tensors as matrices with one reduction group in each row.

    `over` is "axes", "groups" (of channels, in each image) or "batch" (all but the channel).
    """

    def __init__(self, over, x, layout=None, shape=None, **case):
        self.layout, self.logical_shape = layout, shape
        self.output_layout = case.get("output_layout") or layout
        self.output_dtype = np.dtype(case.get("output_dtype") or x.dtype)
        self.codings = case.get("quantization") or {}
        # gamma follows the array's own order, so a plain layout is best left as it is.
        self.in_array_order = over == "axes" and not block_width(layout)
        self.shape = self._arrange(x).shape
        rank = len(self.shape)
        self.groups = case.get("groups", self.shape[1]) if over == "groups" else None
        if over != "axes":
            self.parameter_axes = (min(1, rank - 1),)
            self.reduced = tuple(axis for axis in range(rank) if axis not in self.parameter_axes)
        elif self.in_array_order:
            self.parameter_axes = self.reduced = case.get("axes") or (rank - 1,)
        else:
            positions = sorted(DEFAULT_LAYOUTS[rank].index(name) for name in case["axis_names"])
            self.parameter_axes = self.reduced = tuple(positions)
        self.x = decode(self._fold(self._arrange(x)), self.codings.get("x"))

    def load(self, array, name):
        return decode(self._fold(self._arrange(array)), self.codings.get(name))

    def real(self, parameter, name):
        """gamma or beta, which may be codes too."""
        coding = self.codings.get(name)
        return parameter if coding is None or parameter is None else decode(parameter, coding)

    def spread(self, parameter, absent):
        """gamma or beta, with an entry for each element."""
        if parameter is None:
            return np.full_like(self.x, absent)
        sizes = [n if axis in self.parameter_axes else 1 for axis, n in enumerate(self.shape)]
        values = parameter.astype(self.x.dtype).reshape(sizes)
        return self._fold(np.broadcast_to(values, self.shape))

    def by_parameter(self, rows):
        """The same elements, with a row for each entry of gamma."""
        front = range(len(self.parameter_axes))
        moved = np.moveaxis(self._unfold(rows), self.parameter_axes, front)
        return np.ascontiguousarray(moved.reshape(math.prod(moved.shape[: len(front)]), -1))

    def store(self, rows, cast=encode):
        result = cast(self._unfold(rows), self.output_dtype, self.codings.get("y"))
        return pack(
            unpack(result, self.layout) if self.in_array_order else result, self.output_layout
        )

    def _arrange(self, array):
        return array if self.in_array_order else unpack(array, self.layout, self.logical_shape)

    def _order(self):
        kept = [axis for axis in range(len(self.shape)) if axis not in self.reduced]
        return [*kept, *self.reduced]

    def _fold(self, array):
        if self.groups:
            return np.ascontiguousarray(array.reshape(self.shape[0] * self.groups, -1))
        length = math.prod(self.shape[axis] for axis in self.reduced)
        return np.ascontiguousarray(array.transpose(self._order()).reshape(-1, length))

    def _unfold(self, rows):
        if self.groups:
            return rows.reshape(self.shape)
        order = self._order()
        return rows.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))
