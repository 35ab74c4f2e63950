"""What the ops that move blocks between batch and space share."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Tensors
from normcheck._ops.base.common import X
from normcheck._ops.base.op import (
    REQUIRED,
    Attribute,
    Op,
    TensorSpec,
)

_BLOCKS = ([1, 1], [3, 3], [4, 4], [2, 3], [2, 1], [1, 4], [5, 2], [8, 8])
BLOCK_SHAPE = Attribute(
    "block_shape",
    "ints",
    REQUIRED,
    "the block's size along the leading spatial axes",
    minimum=1,
    usual=[2, 2],
    trials=tuple({"block_shape": block} for block in _BLOCKS),
)


def margin_attribute(name: str, help: str) -> Attribute:
    """Crops or paddings. They are tried below a block's size, beyond it, and at one end alone."""
    alone = (
        {name: pairs}
        for pairs in ([[0, 1], [0, 1]], [[1, 0], [1, 0]], [[1, 0], [0, 0]], [[0, 0], [3, 4]])
    )
    by_block = ({"block_shape": block, name: [[5, 2], [1, 3]]} for block in ([2, 2], *_BLOCKS[:5]))
    return Attribute(name, "pairs", None, help, minimum=0, trials=(*alone, *by_block))


class BlockMovement(Op):
    inputs = (X,)
    outputs = (TensorSpec("y", role="output", fault_code=Code.BLOCK_ORDER),)
    min_rank = 3
    exact = True
    margin: ClassVar[str]  # the attribute that holds its crops or its paddings

    def independent_axes(self, case: Case) -> dict[str, int]:
        unblocked = case.layout.axes[2 + len(case.attrs["block_shape"]) :]
        return dict.fromkeys("C" + unblocked, 1)

    def features(self, case: Case) -> set[Code]:
        return {Code.CROPS} if any(map(sum, case.attrs[self.margin])) else set()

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
                yield Mistake(
                    Code.CROPS,
                    name,
                    fix,
                    self.with_attrs(case, tensors, arithmetic, **{key: wrong}),
                )


BATCH_FIX = "The batch index is (block row * block width + block column) * N + n."


def wrong_batch_orders(block: Shape, images: int) -> dict[str, Array]:
    """For each mistake, the batch entry that it uses in place of each right one."""
    entries = np.arange(math.prod(block) * images)
    by_image = np.moveaxis(entries.reshape(images, *block), 0, -1)
    by_column = entries.reshape(*block[::-1], images).transpose(*range(len(block))[::-1], -1)
    return {
        "the block index is the faster part of the batch": by_image.ravel(),
        "the block's axes are swapped": by_column.ravel(),
    }


def margins(attrs: Mapping[str, Any], key: str, shape: Shape) -> tuple[tuple[int, int], ...]:
    """The crops or paddings under `key`: one pair for each blocked axis."""
    blocked, spatial = len(attrs["block_shape"]), len(shape) - 2
    if not 1 <= blocked <= spatial:
        raise CaseError(
            "block_shape",
            f"it has {blocked} sizes, but x has {spatial} spatial axes. Give 1 to {spatial}.",
        )
    pairs = ((0, 0),) * blocked if attrs[key] is None else tuple(attrs[key])
    if len(pairs) != blocked:
        raise CaseError(
            key, f"give one [start, end] for each of the {blocked} sizes of block_shape."
        )
    return pairs
