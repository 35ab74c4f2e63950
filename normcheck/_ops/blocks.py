"""The two ops that move blocks between the batch and space. They alone are not run as formulas."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.values import Estimate
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array, Quantization
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Outputs, Tensors
from normcheck._ops.base.op import REQUIRED, Attribute, Op, TensorSpec
from normcheck._ops.base.program import Program

_BLOCKS = ([1, 1], [3, 3], [4, 4], [2, 3], [2, 1], [1, 4], [5, 2], [8, 8])
BLOCK_SHAPE = Attribute(
    "block_shape",
    "ints",
    REQUIRED,
    "the block's size along the leading spatial axes",
    minimum=1,
    usual=[2, 2],
    trials=_BLOCKS,
)


def _margin(name: str, help: str) -> Attribute:
    """Crops or paddings. They are tried below a block's size, beyond it, and at one end alone."""
    at_one_end = ([[0, 1], [0, 1]], [[1, 0], [1, 0]], [[1, 0], [0, 0]], [[0, 0], [3, 4]])
    by_block = ({"block_shape": block, name: [[5, 2], [1, 3]]} for block in ([2, 2], *_BLOCKS[:5]))
    return Attribute(name, "pairs", None, help, minimum=0, trials=(*at_one_end, *by_block))


class _BlockMovement(Op):
    outputs = (TensorSpec("y", role="output", fault_code=Code.BLOCK_ORDER),)
    min_rank = 3
    exact = True
    margin: str  # the attribute that holds its crops or its paddings

    def program(self, case: Case) -> Program:
        return Program({}, {})

    def independent_axes(self, case: Case) -> dict[str, int]:
        unblocked = case.layout.axes[2 + len(case.attrs["block_shape"]) :]
        return dict.fromkeys("C" + unblocked, 1)

    def features(self, case: Case) -> set[Code]:
        return {Code.CROPS} if any(map(sum, case.attrs[self.margin])) else set()

    def margins(self, attrs: Mapping[str, Any], shape: Shape) -> tuple[tuple[int, int], ...]:
        """The crops or paddings: one pair for each blocked axis."""
        blocked, spatial = len(attrs["block_shape"]), len(shape) - 2
        if not 1 <= blocked <= spatial:
            problem = f"it has {blocked} sizes, but x has {spatial} spatial axes."
            raise CaseError("block_shape", f"{problem} Give 1 to {spatial}.")
        pairs = ((0, 0),) * blocked if attrs[self.margin] is None else tuple(attrs[self.margin])
        if len(pairs) != blocked:
            problem = f"give one [start, end] for each of the {blocked} sizes of block_shape."
            raise CaseError(self.margin, problem)
        return pairs

    def margin_mistakes(
        self, case: Case, tensors: Tensors, arithmetic: Arithmetic
    ) -> Iterator[Mistake]:
        key, pairs = self.margin, case.attrs[self.margin]
        fix = f"Each entry of {key} is [start, end] of one spatial axis, in order."
        for name, wrong in {
            f"start and end of the {key} are swapped": tuple(pair[::-1] for pair in pairs),
            f"all of the {key} are put at the end": tuple((0, sum(pair)) for pair in pairs),
            f"all of the {key} are put at the start": tuple((sum(pair), 0) for pair in pairs),
        }.items():
            if wrong != pairs:
                compute = self.with_attrs(case, tensors, arithmetic, **{key: wrong})
                yield Mistake(Code.CROPS, name, fix, compute)


class BatchToSpace(_BlockMovement):
    name = "batch_to_space_nd"
    formula = "y[n, c, i * block + b - crop] = x[b * N + n, c, i], along each blocked axis"
    margin = "crops"
    attributes = (BLOCK_SHAPE, _margin("crops", "[start, end] cut from each blocked axis: 0"))

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        x, block = tensors["x"], case.attrs["block_shape"]
        batch, (channels, *spatial) = x.shape[0] // math.prod(block), x.shape[1:]
        grown = [size * factor for size, factor in zip(spatial, block, strict=False)]
        y = np.empty((batch, channels, *grown, *spatial[len(block) :]))
        for phase, images in zip(_phases(block), np.split(x, math.prod(block)), strict=True):
            y[phase] = images
        crops = zip(case.attrs["crops"], grown, strict=True)
        return {"y": Estimate(y[:, :, *(slice(start, size - end) for (start, end), size in crops)])}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        x, block = tensors["x"], case.attrs["block_shape"]

        def reading(order: Array) -> Outputs:
            return self.evaluate(case, {"x": x[order]}, arithmetic)

        yield from _wrong_batch_orders(block, len(x) // math.prod(block), reading)
        yield from self.margin_mistakes(case, tensors, arithmetic)

    def output_shape(self, case: Case) -> Shape:
        batch, channels, *spatial = case.shape
        block = case.attrs["block_shape"]
        for axis, (factor, crop) in enumerate(zip(block, case.attrs["crops"], strict=True)):
            spatial[axis] = spatial[axis] * factor - sum(crop)
        return (batch // math.prod(block), channels, *spatial)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        (batch, channels, *spatial), block = shape, attrs["block_shape"]
        for axis, crop in enumerate(self.margins(attrs, shape)):
            spatial[axis] = max(spatial[axis], sum(crop) // block[axis] + 1)
        return (batch + -batch % math.prod(block), channels, *spatial)

    def needs_quantization(self, case: Case) -> bool:
        return False

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        block, crops = attrs["block_shape"], self.margins(attrs, shape)
        if shape[0] % (count := math.prod(block)):
            problem = f"a block of {count} does not divide the batch N = {shape[0]}."
            raise CaseError("block_shape", f"{problem} Make N a multiple of {count}.")
        for size, factor, crop in zip(shape[2:], block, crops, strict=False):
            if sum(crop) >= (grown := size * factor):
                problem = f"{list(crop)} leaves nothing of an axis of {grown}."
                raise CaseError("crops", f"{problem} Crop at most {grown - 1} in all.")
        return {**attrs, "crops": crops}


class SpaceToBatch(_BlockMovement):
    name = "space_to_batch_nd"
    formula = "y[b * N + n, c, i] = x[n, c, i * block + b - padding], along each blocked axis"
    margin = "paddings"
    attributes = (
        BLOCK_SHAPE,
        _margin("paddings", "[start, end] of zeros for each blocked axis: 0"),
    )

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        x, block = tensors["x"], case.attrs["block_shape"]
        widths = [(0, 0), (0, 0), *case.attrs["paddings"], *[(0, 0)] * (x.ndim - 2 - len(block))]
        padded = np.pad(x, widths, constant_values=_zero_code(case))
        return {"y": Estimate(np.concatenate([padded[phase] for phase in _phases(block)]))}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        def writing(order: Array) -> Outputs:
            y = self.evaluate(case, tensors, arithmetic)["y"].value
            return {"y": Estimate(y[np.argsort(order)])}

        yield from _wrong_batch_orders(case.attrs["block_shape"], case.shape[0], writing)
        if _zero_code(case):
            compute = partial(self.evaluate, replace(case, quantization={}), tensors, arithmetic)
            fix = "Pad with the zero point, which stands for 0."
            yield Mistake(Code.QUANTIZATION, "the padding holds the code 0", fix, compute)
        yield from self.margin_mistakes(case, tensors, arithmetic)

    def output_shape(self, case: Case) -> Shape:
        batch, channels, *spatial = case.shape
        block = case.attrs["block_shape"]
        for axis, (factor, padding) in enumerate(zip(block, case.attrs["paddings"], strict=True)):
            spatial[axis] = (spatial[axis] + sum(padding)) // factor
        return (batch * math.prod(block), channels, *spatial)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        batch, channels, *spatial = shape
        for axis, padding in enumerate(self.margins(attrs, shape)):
            spatial[axis] += -(spatial[axis] + sum(padding)) % attrs["block_shape"][axis]
        return (batch, channels, *spatial)

    def needs_quantization(self, case: Case) -> bool:
        return _zero_code(case) != 0 and Code.CROPS in self.features(case)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        paddings = self.margins(attrs, shape)
        for size, factor, padding in zip(shape[2:], attrs["block_shape"], paddings, strict=False):
            if missing := -(size + sum(padding)) % factor:
                raise CaseError(
                    "block_shape",
                    f"a block of {factor} does not divide an axis of {size + sum(padding)}, "
                    f"paddings included. Pad it by {missing} more.",
                )
        return {**attrs, "paddings": paddings}


def _zero_code(case: Case) -> int:
    return case.quantization.get("x", Quantization()).zero_point if case.dtype.is_integer else 0


def _phases(block: Shape) -> list[tuple[slice, ...]]:
    """For each place within a block, the index of all the elements that have that place."""
    return [np.s_[:, :, *map(slice, at, [None] * len(at), block)] for at in np.ndindex(*block)]


def _wrong_batch_orders(
    block: Shape, images: int, using: Callable[[Array], Outputs]
) -> Iterator[Mistake]:
    """`using` is given the batch entry that a kernel takes in place of each right one."""
    entries = np.arange(math.prod(block) * images)
    by_image = np.moveaxis(entries.reshape(images, *block), 0, -1)
    by_column = entries.reshape(*block[::-1], images).transpose(*range(len(block))[::-1], -1)
    fix = "The batch index is (block row * block width + block column) * N + n."
    for name, order in {
        "the block index is the faster part of the batch": by_image,
        "the block's axes are swapped": by_column,
    }.items():
        yield Mistake(Code.BLOCK_ORDER, name, fix, partial(using, order.ravel()))
