"""Heat maps and histograms of the worst pairs, from a second pass over their values."""

import math

import numpy as np

from normcheck._core.boxes import box_shape, split, within
from normcheck._core.picture import Picture, Scale
from normcheck._core.picture_builder import HistogramBuilder, candidates, most_telling
from normcheck._diff.measure import measure
from normcheck._diff.options import Options
from normcheck._diff.pairs import Pair
from normcheck._diff.traversal import Traversal
from normcheck._diff.values import criterion_for


def draw(pair: Pair, options: Options) -> Picture | None:
    shape = pair.b.values.shape
    if math.prod(shape) < 2 or {pair.a.element.kind, pair.b.element.kind} != {"number"}:
        return None
    criterion = criterion_for(pair, options)
    layouts = (tensor.layout for tensor in (pair.b, pair.a) if tensor.layout)
    block = next((layout.block for layout in layouts if layout.block), 0)
    names = pair.axes or [f"axis{number}" for number in range(len(shape))]
    scales = [
        Scale(n, size, edge=block if n == "C" else 0) for n, size in zip(names, shape, strict=True)
    ]
    maps = candidates(scales)
    histogram = HistogramBuilder("steps" if criterion.unit.is_integer else "ulps")
    for box in Traversal(pair.a, pair.b).boxes():
        a, b, stored = pair.a.values[box], pair.b.values[box], pair.allowed_in(box)
        for part in split(box_shape(box)):
            allowed = None if stored is None else stored[part].ravel()
            errors = measure(a[part].ravel(), b[part].ravel(), criterion, allowed)
            ratio = np.where(np.isnan(errors.allowed), np.nan, errors.ratio)
            histogram.add(errors.ulps, ratio)
            for builder in maps:
                builder.add(within(box, part), ratio.reshape(box_shape(part)))
    return Picture(pair.name.rpartition("/")[2], most_telling(maps), histogram.build())
