"""The kernels that only move stored values."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from normcheck._runners.numpy_kernels.memory import Call, Region, Sizes, StoredArray, tiles

Margins = Sequence[Sequence[int]]  # a (start, end) for each blocked axis


def batch_to_space(call: Call) -> None:
    blocks, crops = call.keywords["block_shape"], call.keywords["crops"]
    sizes = call.sizes | {"N": call.sizes["N"] // math.prod(blocks)}
    for letter, block, crop in zip(call.layout.axes[2:], blocks, crops, strict=False):
        sizes[letter] = sizes[letter] * block - sum(crop)
    x, y = _tensors(call, sizes)
    for in_batch, in_space in _matching_regions(y, blocks, crops):
        y[in_space] = x[in_batch]
    y.zero_padding()


def space_to_batch(call: Call) -> None:
    blocks, paddings = call.keywords["block_shape"], call.keywords["paddings"]
    sizes = call.sizes | {"N": call.sizes["N"] * math.prod(blocks)}
    for letter, block, padding in zip(call.layout.axes[2:], blocks, paddings, strict=False):
        sizes[letter] = (sizes[letter] + sum(padding)) // block
    x, y = _tensors(call, sizes)
    y.array[...] = x.quantization["zero_point"] if x.quantization else 0
    for in_batch, in_space in _matching_regions(x, blocks, paddings):
        y[in_batch] = x[in_space]
    y.zero_padding()


def _tensors(call: Call, output_sizes: Sizes) -> tuple[StoredArray, StoredArray]:
    x, y = call.tensor("x", call.layout.axes), call.tensor("y", call.layout.axes, output_sizes)
    if np.may_share_memory(x.array, y.array):
        x.array = x.array.copy()
    return x, y


def _matching_regions(
    space: StoredArray, blocks: Sequence[int], margins: Margins
) -> Iterator[tuple[Region, Region]]:
    """Regions of the batch-shaped tensor and of the space-shaped one with the same values."""
    batch = space.sizes["N"]
    for number, phases in enumerate(itertools.product(*map(range, blocks))):
        in_batch, in_space = {}, {}
        for letter, block, phase, (margin, _) in zip(
            space.layout.axes[2:], blocks, phases, margins, strict=False
        ):
            first = (phase - margin) % block
            skipped = (first + margin) // block
            count = len(range(first, space.sizes[letter], block))
            in_space[letter] = slice(first, None, block)
            in_batch[letter] = slice(skipped, skipped + count)
        for tile in tiles(space.sizes, "NC"):
            images = slice(number * batch + tile["N"].start, number * batch + tile["N"].stop)
            yield {**tile, **in_batch, "N": images}, {**tile, **in_space}
