"""Steps that move data along one axis: slices, joins and picks by an index.

Each is one function of NumPy arrays, and all else follows from that. Applied alike to the values,
their errors and their sizes, it gives the bound. Applied to the numbers of the elements, it tells
where each one has gone, and so where its gradient has to return.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.estimate import Amount, Term
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Value, whole_numbers
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import BROADCAST_AS, Mistake, Site
from normcheck._formula.expression import Confusion, Primitive, parts_of


def rearranged(move: Callable[..., Array], *values: Value) -> Value:
    """The value whose elements `move` takes from those of `values`."""

    def moved(amounts: Sequence[Amount | bool]) -> Array:
        return move(
            *(np.broadcast_to(a, v.value.shape) for a, v in zip(amounts, values, strict=True))
        )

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
    index: Any = (slice(None),) * axis + (slice(first, last, int(step)),)
    return np.asarray(v[index])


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
            found = replace(found, judged=found.judged & index.judged & is_valid)
        return replace(found, per_element=found.per_element and found.value.shape[axis] > 1)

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

        found = rearranged(returned, replace(g, judged=True))
        found = replace(found, judged=returned(np.logical_not(g.judged)) == 0, per_element=False)
        if self.function is not _gather and self.function is not _expand:
            return found
        # Where an element has gone to several places, a kernel may add in the half type.
        additions = np.maximum(returned(g.nonzero) - 1, 0) * found.size
        terms = (*found.terms, *g.roundings(2, 2, additions))
        return replace(found, terms=terms, absolute=np.abs(found.value))

    def _bind(self, operands: Sequence[Any]) -> tuple[Callable[..., Array], Sequence[Value], int]:
        *others, group = operands[self.sources :]
        others = [each.value if isinstance(each, Value) else each for each in others]
        axis = group.positions[-1]

        def move(*arrays: Array) -> Array:
            return self.function(*arrays, *others, axis)

        return move, operands[: self.sources], axis


def places(like: Value, group: Reduction) -> Value:
    """The place of each element along the axis, from 0."""
    axis, shape = group.positions[-1], like.value.shape
    numbers = np.arange(shape[axis], dtype=np.float64)
    along = _with_length((1,) * len(shape), axis, -1)
    return whole_numbers(numbers.reshape(along), like.arithmetic)


def _mistakes(site: Site) -> Iterator[Mistake]:
    evaluation, step, axis = site.evaluation, site.part, site.group.positions[-1]
    for shift, word in ((-1, "late"), (1, "early")):

        def shifted(shift: int = shift) -> Value:
            source = rearranged(partial(np.roll, shift=shift, axis=axis), site.operand())
            return evaluation.apply(step, source, *map(evaluation.value, step.tensors[1:]))

        name = f"{site.text} reads one place too {word}"
        yield Mistake(Code.FORMULA, name, "", site.giving(shifted))
    for other in parts_of(evaluation.formulas.values()):
        if other == step:
            break
        is_sibling = other.head is step.head and other.operands[0] == step.operands[0]
        if is_sibling and evaluation.value(other).value.shape == site.value.value.shape:
            swapped = evaluation.changed({step: other, other: step})
            name = f"{site.text} and {other} are swapped"
            yield Mistake(Code.FORMULA, name, "", swapped.outputs)


def _movement(
    name: str, movement: Movement, tensors: int = 1, numbers: Sequence[str] = (), **facts: Any
) -> tuple[Primitive, Primitive]:
    """The primitive, and that of its gradient."""
    operands = ", ".join([*"vw"[:tensors], *numbers])
    rules = [f"{name}_gradient(g, {operands}, {source})" for source in range(movement.sources)]
    moving = partial(Primitive, kind="moves")
    return (
        moving(name, movement, rules, tensors, numbers, **facts),
        moving(
            f"{name}_gradient",
            movement.gradient,
            (),
            tensors + 1,
            [*numbers, "of"],
            is_internal=True,
        ),
    )


_SWAPPED = Confusion(Code.FORMULA, "the parts of {step} are in the other order", "cat([w, v])")
PRIMITIVES = (
    *_movement("slice", Movement(_slice), numbers=["start", "stop", "step"], mistakes=_mistakes),
    *_movement("chunk", Movement(_chunk), numbers=["count", "place"], mistakes=_mistakes),
    *_movement("select", Movement(_select), numbers=["index"], mistakes=_mistakes),
    *_movement("gather", Movement(_gather), tensors=2, mistakes=_mistakes),
    *_movement("cat", Movement(_cat, sources=2), tensors=2, confusions=[_SWAPPED]),
    *_movement("expand", Movement(_expand), numbers=["length"]),
    Primitive("places", places, kind="moves", is_internal=True),
    BROADCAST_AS,
)
