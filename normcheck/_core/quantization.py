"""The scales and zero points of a tensor of codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from normcheck._core.boxes import Shape
from normcheck._core.dtypes import Array


@dataclass(frozen=True)
class Quantization:
    """How codes stand for real values: real = scale * (code - zero_point).

    If they vary along `axis`, the lists `scales` and `zero_points` repeat along it. `scale` is then
    the least of the scales, and `zero_point` the largest of the zero points.
    """

    scale: float = 1.0
    zero_point: int = 0
    axis: str = ""
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()

    @property
    def origin(self) -> float:
        """The largest size of a real value that the code 0 stands for."""
        zero_point = max(map(abs, self.zero_points or [self.zero_point]))
        return max(self.scales or [self.scale]) * zero_point

    def starting_at(self, starts: Mapping[str, int]) -> "Quantization":
        """Return the quantization of the part of the tensor that begins at these positions."""
        if not (start := starts.get(self.axis, 0)):
            return self
        one, other = start % len(self.scales), start % len(self.zero_points)
        return replace(
            self,
            scales=self.scales[one:] + self.scales[:one],
            zero_points=self.zero_points[other:] + self.zero_points[:other],
        )

    def over(self, axes: str, shape: Shape) -> tuple[Array | float, Array | int]:
        """Return the scale and the zero point, to broadcast against an array with these axes."""
        if not self.axis:
            return self.scale, self.zero_point
        along = [size if a == self.axis else 1 for a, size in zip(axes, shape, strict=True)]
        return np.resize(self.scales, along), np.resize(self.zero_points, along)
