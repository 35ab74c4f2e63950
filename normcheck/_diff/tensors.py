"""A tensor from any kind of file, in logical order, and a pair of them to compare."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from normcheck._core.boxes import Box, Shape, Sliceable
from normcheck._core.dtypes import Array
from normcheck._core.layouts import Layout
from normcheck._diff.elements import Element
from normcheck._diff.results import Side

_side = lru_cache(Side)  # thousands of entries then share a few, and pass between processes sooner


@dataclass  # not frozen, nor is a pair, which would slow down thousands of small datasets
class Comparand:
    values: Sliceable
    element: Element
    layout: Layout | None = None  # in which it is stored
    grain: Shape = ()  # the logical box that is read whole for any element of it
    element_bytes: int = 8
    is_null: bool = False
    axes: str = ""  # the letters of the logical axes, where no layout gives them
    column_major: bool = False

    @property
    def side(self) -> Side:
        shape = None if self.is_null else self.values.shape
        return _side(self.element.name, shape, self.layout.name if self.layout else "")

    @property
    def order(self) -> Shape:
        """The logical axes, from the slowest in the file to the fastest."""
        if self.layout is None:
            return tuple(range(len(self.values.shape))[:: -1 if self.column_major else 1])
        return self.layout.to_memory


@dataclass
class Pair:
    name: str
    a: Comparand
    b: Comparand
    allowed: tuple[Sliceable, ...] = ()  # what the files hold, if no flag says otherwise
    conclusive: bool = True  # whether those allowed errors mean anything
    paired_with: str = ""

    def allowed_in(self, box: Box) -> Array | None:
        """Their sum."""
        if not self.allowed:
            return None
        with np.errstate(over="ignore"):
            return np.asarray(
                np.add.reduce([np.asarray(each[box], np.float64) for each in self.allowed])
            )

    @property
    def axes(self) -> str:
        layout = self.b.layout or self.a.layout
        return layout.axes if layout else self.b.axes or self.a.axes
