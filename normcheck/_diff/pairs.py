"""Two tensors that are to be compared."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from normcheck._arrays.nodes import FileTensor
from normcheck._core.boxes import Box, Sliceable
from normcheck._core.dtypes import Array
from normcheck._diff.results import Side

_side = lru_cache(Side)  # thousands of entries then share a few, and pass between processes sooner


def side_of(tensor: FileTensor) -> Side:
    """Describe a tensor for the report."""
    shape = None if tensor.is_null else tensor.values.shape
    return _side(tensor.element.name, shape, tensor.layout.name if tensor.layout else "")


@dataclass
class Pair:
    name: str
    a: FileTensor
    b: FileTensor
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
