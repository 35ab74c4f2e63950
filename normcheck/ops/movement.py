"""What the ops that move blocks between batch and space share."""

from collections.abc import Mapping
from typing import Any

from normcheck.boxes import Shape
from normcheck.case import Case
from normcheck.errors import CaseError
from normcheck.ops.base import REQUIRED, Attribute, Op
from normcheck.ops.common import X

BLOCK_SHAPE = Attribute(
    "block_shape", "ints", REQUIRED, "the block's size along the leading spatial axes", minimum=1
)


class BlockMovement(Op):
    inputs = (X,)
    min_rank = 3
    exact = True

    def independent_axes(self, case: Case) -> dict[str, int]:
        unblocked = case.layout.axes[2 + len(case.attrs["block_shape"]) :]
        return dict.fromkeys("C" + unblocked, 1)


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
