"""Operations of torch, written with simpler ones.

torch has decompositions of its own, which serve for most. These replace the ones that would hide a
norm from `recognition`, or that end in operations which no formula has. Each has ATen's name, and
takes ATen's arguments in ATen's order.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from normcheck._tracing.axes import UntraceableError

_NONE, _MEAN, _SUM = range(3)  # ATen's numbers for the `reduction` of a loss


def _wide(x: Tensor) -> Tensor:
    """torch's fused operations work in float32, and round only their result."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def var_mean(x: Tensor, dim: Any, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims, wide, keepdim = dim or [*range(x.ndim)], _wide(x), bool(keepdim)
    centred = wide - wide.mean(dims, keepdim=True)
    if correction == 0:
        variance = (centred * centred).mean(dims, keepdim)
    else:
        count = math.prod(x.shape[each] for each in dims) - (correction or 1)  # None stands for 1
        variance = (centred * centred).sum(dims, keepdim) / count
    return variance.to(x.dtype), wide.mean(dims, keepdim).to(x.dtype)


def var(x: Tensor, *settings: Any) -> Tensor:
    return var_mean(x, *settings)[0]


def native_group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> tuple[Tensor, ...]:
    *_, groups, eps = settings
    grouped = _wide(x).reshape(len(x), groups, -1)
    variance, mean = var_mean(grouped, [2], 0, keepdim=True)
    rstd, by_channel = torch.rsqrt(variance + eps), (..., *[None] * (x.ndim - 2))
    y = ((grouped - mean) * rstd).reshape(x.shape)
    y = y if weight is None else y * weight[by_channel]
    y = y if bias is None else y + bias[by_channel]
    return y.to(x.dtype), mean, rstd


def nll_loss_forward(
    x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int | None
) -> tuple[Tensor, Tensor]:
    """Give the loss and its total weight. `ignored` is None if `recording` finds no such target."""
    counted = torch.ones_like(target, dtype=torch.bool) if ignored is None else target != ignored
    index = target if ignored is None else torch.where(counted, target, 0)
    losses = -x.gather(-1, index[..., None])[..., 0]
    shares = counted.float()
    if weight is not None:
        # An index without dimensions would be read as a Python number.
        weights = weight[index] if index.ndim else weight[index[None]][0]
        losses, shares = losses * weights, shares * weights
    losses = losses if ignored is None else torch.where(counted, losses, 0)
    total = shares.sum().to(x.dtype)
    if reduction == _NONE:
        return losses, total
    if reduction == _SUM:
        return losses.sum(), total
    all_count_alike = ignored is None and weight is None
    return losses.mean() if all_count_alike else losses.sum() / total, total


def select(x: Tensor, dim: int, index: int) -> Tensor:
    return x.narrow(dim, index, 1).squeeze(dim)


def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return [x.narrow(dim, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Put a new dimension before each, expand those to the counts, and merge each pair."""
    sizes = [1] * (len(counts) - x.ndim) + [*x.shape]
    pairs = list(zip(counts, sizes, strict=True))
    copies = x.reshape([n for size in sizes for n in (1, size)]).expand(*chain(*pairs))
    return copies.reshape([count * size for count, size in pairs])


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if moved := shift % x.shape[dim]:
            x = torch.cat(split_with_sizes(x, [x.shape[dim] - moved, moved], dim)[::-1], dim)
    return x


def constant_pad_nd(x: Tensor, pads: Sequence[int], value: float) -> Tensor:
    """The pads come in pairs, from the last dimension. A negative one crops."""
    for place, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        dim = x.ndim - 1 - place
        kept = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        margins = [
            [x.new_full((*x.shape[:dim], pad, *x.shape[dim + 1 :]), value)] if pad > 0 else []
            for pad in (before, after)
        ]
        x = torch.cat([*margins[0], kept, *margins[1]], dim)
    return x


def slice_scatter(base: Tensor, part: Tensor, dim: int, *ends: Any) -> Tensor:
    """What `base[..., start:end:step] = part` leaves in `base`."""
    dim, length = dim % base.ndim, base.shape[dim]
    taken = range(length)[slice(*ends)]
    if taken.step > 1 and len(taken) * taken.step == length:
        lanes = base.unflatten(dim, (-1, taken.step))
        return lanes.select_scatter(part, dim + 1, taken.start).reshape(base.shape)
    if taken.step > 1:
        raise UntraceableError("assigns to a strided slice that does not span its dimension")
    before = [base.narrow(dim, 0, taken.start)] if taken.start else []
    after = [base.narrow(dim, taken.stop, length - taken.stop)] if taken.stop < length else []
    return torch.cat([*before, part, *after], dim)


def index_put(x: Tensor, indices: Sequence[Any], value: Tensor, accumulates: bool) -> Tensor:
    """Translate `x[mask] = number`, which is a choice. No other assignment by index can be."""
    mask = indices[0]
    if indices[1:] or mask.dtype != torch.bool or value.numel() > 1 or accumulates:
        raise UntraceableError("assigns by an index")
    return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], value, x)


def scatter(x: Tensor, dim: int, index: Tensor, value: Any, *how: Any) -> Tensor:
    """Translate a scatter to one place in each row, as for a one-hot target."""
    if index.shape[dim] > 1 or how:
        raise UntraceableError("scatters several elements into a row")
    places = torch.arange(x.shape[dim], device=x.device)
    return torch.where(places[(..., *[None] * (x.ndim - 1 - dim % x.ndim))] == index, value, x)


_OWN = (
    *(var_mean, var, native_group_norm, nll_loss_forward, select, split_with_sizes, repeat, roll),
    *(constant_pad_nd, slice_scatter, index_put, scatter),
)
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {each.__name__: each for each in _OWN}
