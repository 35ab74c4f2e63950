"""Operations of torch, written with simpler ones.

torch has decompositions of its own. These replace the ones that would hide a norm from
`recognition`, or that end in operations which no formula has. Each takes ATen's arguments in
ATen's order, and gives those of ATen's results that a reference can get hold of.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from normcheck._tracing.axes import UntraceableError

_NONE, _MEAN, _SUM = range(3)  # ATen's numbers for the `reduction` of a loss


def _wide(x: Tensor) -> Tensor:
    """torch's fused operations work in float32, and round only their result."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """The parameters are over the dimensions that come before the `trailing` ones."""
    index = (..., *[None] * trailing)
    y = y if weight is None else y * weight[index]
    return y if bias is None else y + bias[index]


def _rms(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    return x * torch.rsqrt((x * x).mean(dims, keepdim=True) + eps)


def _standardized(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    return _rms(x - x.mean(dims, keepdim=True), dims, eps)


def native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Tensor:
    return _affine(_standardized(_wide(x), [*range(-len(shape), 0)], eps), weight, bias).to(x.dtype)


def _fused_rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Tensor:
    eps = torch.finfo(_wide(x).dtype).eps if eps is None else eps
    return _affine(_rms(_wide(x), [*range(-len(shape), 0)], eps), weight, None).to(x.dtype)


def native_group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Tensor:
    *_, groups, eps = settings
    y = _standardized(_wide(x).reshape(len(x), groups, -1), [2], eps).reshape(x.shape)
    return _affine(y, weight, bias, x.ndim - 2).to(x.dtype)


def native_batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any) -> Tensor:
    is_training, _, eps = rest
    if is_training:
        y = _standardized(_wide(x), [0, *range(2, x.ndim)], eps)
    else:
        index = (..., *[None] * (x.ndim - 2))
        y = (_wide(x) - mean[index]) * torch.rsqrt(_wide(var)[index] + eps)
    return _affine(y, weight, bias, x.ndim - 2).to(x.dtype)


def var_mean(x: Tensor, dim: Any, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims, wide = dim or [*range(x.ndim)], _wide(x)
    centred = wide - wide.mean(dims, keepdim=True)
    count = math.prod(x.shape[each] for each in dims) - (1 if correction is None else correction)
    variance = (centred * centred).sum(dims, keepdim) / count
    return variance.to(x.dtype), wide.mean(dims, keepdim).to(x.dtype)


def var(x: Tensor, *settings: Any) -> Tensor:
    return var_mean(x, *settings)[0]


def std(x: Tensor, *settings: Any) -> Tensor:
    return var(_wide(x), *settings).sqrt().to(x.dtype)


def linalg_vector_norm(x: Tensor, order: float, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    wide = _wide(x)
    if order == math.inf:
        norm = wide.abs().amax(dim or (), keepdim)
    elif order == 2:
        norm = (wide * wide).sum(dim, keepdim).sqrt()
    elif order > 0:
        norm = (wide.abs() ** order).sum(dim, keepdim) ** (1 / order)
    else:
        raise UntraceableError(f"takes a norm of order {order:g}")
    return norm.to(dtype or x.dtype)


def nll_loss_forward(
    x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int | None
) -> Tensor:
    """`ignored` is None if no target is to be ignored, which `recording` decides."""
    counted = torch.ones_like(target, dtype=torch.bool) if ignored is None else target != ignored
    index = target if ignored is None else torch.where(counted, target, 0)
    losses = -x.gather(-1, index[..., None])[..., 0]
    shares = counted.float()
    if weight is not None:
        losses, shares = losses * weight[index], shares * weight[index]
    losses = losses if ignored is None else torch.where(counted, losses, 0)
    if reduction == _NONE or x.ndim == 1:
        return losses
    if reduction == _SUM:
        return losses.sum()
    return losses.mean() if ignored is weight is None else losses.sum() / shares.sum().to(x.dtype)


def transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = [*range(x.ndim)]
    order[first], order[second] = order[second], order[first]
    return x.permute(order)


def select(x: Tensor, dim: int, index: int) -> Tensor:
    return x.narrow(dim, index, 1).squeeze(dim)


def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return [x.narrow(dim, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def split(x: Tensor, size: int, dim: int) -> list[Tensor]:
    length = x.shape[dim]
    return split_with_sizes(x, [min(size, length - at) for at in range(0, length, size)], dim)


def unbind(x: Tensor, dim: int) -> list[Tensor]:
    return [select(x, dim, index) for index in range(x.shape[dim])]


def stack(parts: Sequence[Tensor], dim: int) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)


def repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = [1] * (len(counts) - x.ndim) + [*x.shape]
    pairs = list(zip(counts, sizes, strict=True))
    copies = x.reshape([n for size in sizes for n in (1, size)]).expand(*sum(pairs, ()))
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
        lanes = unbind(base.unflatten(dim, (-1, taken.step)), dim + 1)
        lanes[taken.start] = part
        return stack(lanes, dim + 1).reshape(base.shape)
    if taken.step > 1:
        raise UntraceableError("assigns to a strided slice that does not span its dimension")
    before = [base.narrow(dim, 0, taken.start)] if taken.start else []
    after = [base.narrow(dim, taken.stop, length - taken.stop)] if taken.stop < length else []
    return torch.cat([*before, part, *after], dim)


def select_scatter(base: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    start = index % base.shape[dim]
    return slice_scatter(base, part.unsqueeze(dim), dim, start, start + 1, 1)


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


def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


def embedding(table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return table[index]


_OWN = (
    *(native_layer_norm, _fused_rms_norm, native_group_norm, native_batch_norm, var_mean, var, std),
    *(linalg_vector_norm, nll_loss_forward, transpose, select, split_with_sizes, split, unbind),
    *(stack, repeat, roll, constant_pad_nd, slice_scatter, select_scatter, index_put, scatter),
    *(index_select, embedding),
)
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {each.__name__: each for each in _OWN} | {
    "t": transpose,
    "unsafe_split": split,
    "_native_batch_norm_legit_functional": native_batch_norm,
}
