"""Steps that move data along one axis: slices, joins and picks by an index.

Each is one function of NumPy arrays, and all else follows from that. Applied alike to the values,
their errors and their sizes, it gives the bound. Applied to the numbers of the elements, it tells
where each one has gone, and so where its gradient has to return.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import Term, Value, whole_numbers
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Site
from normcheck._formula.expression import Confusion, declare, parts_of


def rearranged(move: Callable[..., Array], *values: Value) -> Value:
    """The value whose elements `move` takes from those of `values`."""

    def moved(amounts: Sequence[Amount | bool]) -> Array:
        return move(*map(np.broadcast_to, amounts, [value.value.shape for value in values]))

    def of_all(field: str) -> list[Any]:
        return [getattr(value, field) for value in values]

    is_inexact, is_all_judged = any(of_all("terms")), all(j is True for j in of_all("judged"))
    return values[0].giving(
        moved(of_all("value")),
        (Term("earlier steps", 1.0, moved(of_all("error"))),) if is_inexact else (),
        judged=True if is_all_judged else moved(of_all("judged")),
        addends=max(of_all("addends")),
        **{field: moved(of_all(field)) for field in ("absolute", "size", "magnitude")},
        **{field: all(of_all(field)) for field in ("is_rounded", "is_whole", "non_negative")},
        **{field: any(of_all(field)) for field in ("is_data", "per_element", "has_infinity")},
    )


def _slice(v: Array, start: float, stop: float, step: float, axis: int) -> Array:
    """An end that is left open is an infinity."""
    first, last = (int(min(max(end, -sys.maxsize), sys.maxsize)) for end in (start, stop))
    return v[*[slice(None)] * axis, first : last : int(step)]


def _chunk(v: Array, count: float, place: float, axis: int) -> Array:
    """Raises ValueError unless the pieces are equal."""
    return np.split(v, int(count), axis)[int(place)]


def _select(v: Array, index: float, axis: int) -> Array:
    return v.take([int(index)], axis)


def _expand(v: Array, length: float, axis: int) -> Array:
    return np.broadcast_to(v, _with_length(v.shape, axis, int(length)))


def _cat(v: Array, w: Array, axis: int) -> Array:
    others = np.broadcast_shapes(*(_with_length(part.shape, axis, 1) for part in (v, w)))
    parts = (np.broadcast_to(p, _with_length(others, axis, p.shape[axis])) for p in (v, w))
    return np.concatenate(list(parts), axis)


def _gather(v: Array, index: Array, axis: int) -> Array:
    """An index that is out of range, as one that is to be ignored, wraps round."""
    places = np.nan_to_num(index).astype(np.int64) % v.shape[axis]
    return np.take_along_axis(v, places, axis)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


class Movement:
    """A function of `sources` arrays whose data it moves, then of indices, numbers and an axis."""

    def __init__(self, function: Callable[..., Array], sources: int = 1) -> None:
        self.function, self.sources = function, sources

    def __call__(self, *operands: Any) -> Value:
        move, values, axis = self._bind(operands)
        found = rearranged(move, *values)
        for index in (each for each in operands[self.sources :] if isinstance(each, Value)):
            is_known = index.is_whole | (index.error == 0)
            is_valid = is_known & (index.value >= 0) & (index.value < values[0].value.shape[axis])
            found = found.but(judged=found.judged & index.judged & is_valid)
        return found.but(per_element=found.per_element and found.value.shape[axis] > 1)

    def gradient(self, g: Value, *operands: Any) -> Value:
        """Each element of one source gets the sum of `g` over the places that it has gone to.

        The operands are the movement's own, with the number of that source before the group.
        """
        source = int(operands[-2])
        move, values, axis = self._bind((*operands[:-2], operands[-1]))
        result = np.broadcast_shapes(g.value.shape, move(*(v.value for v in values)).shape)
        shape = _with_length(result, axis, values[source].value.shape[axis])
        size = math.prod(shape)
        # The elements of other sources get the one number beyond this source's.
        numbers = [np.full(value.value.shape, size) for value in values]
        numbers[source] = np.arange(size).reshape(shape)
        origins = np.broadcast_to(move(*numbers), result).ravel()

        def returned(amount: Array) -> Array:
            weights = np.broadcast_to(amount, result).ravel()
            return np.bincount(origins, weights, size + 1)[:size].reshape(shape)

        found = rearranged(returned, g.but(judged=True))
        found = found.but(judged=returned(np.logical_not(g.judged)) == 0, per_element=False)
        if self.function is not _gather and self.function is not _expand:
            return found
        # Where an element has gone to several places, a kernel may add in the half type.
        additions = np.maximum(returned(g.nonzero) - 1, 0) * found.size
        terms = (*found.terms, *g.roundings(2, 2, additions))
        return found.but(terms=terms, absolute=np.abs(found.value))

    def _bind(self, operands: Sequence[Any]) -> tuple[Callable[..., Array], Sequence[Value], int]:
        *others, group = operands[self.sources :]
        others = [each.value if isinstance(each, Value) else each for each in others]
        axis = group.positions[-1]
        return lambda *arrays: self.function(*arrays, *others, axis), operands[: self.sources], axis


@declare("broadcast_as", tensors=2, kind="choice", is_internal=True)
def broadcast_as(value: Value, like: Value) -> Value:
    return value.spread(like.value.shape)


@declare("places", kind="moves", is_internal=True)
def places(like: Value, group: Reduction) -> Value:
    """The place of each element along the axis, from 0."""
    axis, shape = group.positions[-1], like.value.shape
    numbers = np.arange(shape[axis], dtype=np.float64)
    along = _with_length((1,) * len(shape), axis, -1)
    return whole_numbers(numbers.reshape(along), like.arithmetic)


def _mistakes(site: Site) -> Iterator[Mistake]:
    evaluation, step, axis = site.evaluation, site.part, site.group.positions[-1]

    def shifted(shift: int) -> Value:
        source = rearranged(partial(np.roll, shift=shift, axis=axis), site.operand())
        return evaluation.apply(step, source, *map(evaluation.value, step.tensors[1:]))

    for shift, word in ((-1, "late"), (1, "early")):
        name = f"{site.text} reads one place too {word}"
        yield Mistake(Code.FORMULA, name, "", site.giving(shifted, shift))
    for other in parts_of(evaluation.formulas.values()):
        if other == step:
            break
        is_sibling = other.head is step.head and other.operands[0] == step.operands[0]
        if is_sibling and evaluation.value(other).value.shape == site.value.value.shape:
            name = f"{site.text} and {other} are swapped"
            yield Mistake(Code.FORMULA, name, "", evaluation.written({step: other, other: step}))


def _declare(name: str, movement: Movement, *numbers: str, tensors: int = 1, **facts: Any) -> None:
    """Declare a movement, and the primitive that is its gradient."""
    operands, back = ", ".join([*"vw"[:tensors], *numbers]), f"{name}_gradient"
    rules = [f"{back}(g, {operands}, {source})" for source in range(movement.sources)]
    moving = partial(declare, kind="moves")
    moving(name, *rules, tensors=tensors, numbers=numbers, **facts)(movement)
    moving(back, tensors=tensors + 1, numbers=[*numbers, "of"], is_internal=True)(movement.gradient)


_SWAPPED = Confusion("the parts of {step} are in the other order", "cat([w, v])")
_declare("slice", Movement(_slice), "start", "stop", "step", mistakes=_mistakes)
_declare("chunk", Movement(_chunk), "count", "place", mistakes=_mistakes)
_declare("select", Movement(_select), "index", mistakes=_mistakes)
_declare("gather", Movement(_gather), tensors=2, mistakes=_mistakes)
_declare("cat", Movement(_cat, sources=2), tensors=2, confusions=[_SWAPPED])
_declare("expand", Movement(_expand), "length")
