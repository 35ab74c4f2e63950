"""Which axes the tensors of a reference share, and the letter that each gets in the formula.

In a formula every tensor has some of x's axes, and nothing is ever reshaped. So we cut the
reference's dimensions into the finest runs that any of its reshapes needs. If it views [N, 256] as
[N, 4, 64], then x has three axes from the start, and the view does nothing. A transposition does
nothing either, as a formula knows its axes by their letters.

A slice of an axis is another axis, with another length. Axes that are related in that way form a
family, and share a letter.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import AXES_BY_RANK


class UntraceableError(NormcheckError):
    """What a reference does has no formula. The message completes "the reference ..."."""


@contextmanager
def blamed_on(origin: str) -> Iterator[None]:
    """Add to a refusal the operation that it is about."""
    try:
        yield
    except UntraceableError as error:
        raise UntraceableError(f"{error} ({origin})" if origin else str(error)) from None


@dataclass(eq=False)
class Axis:
    size: int  # never 1: a dimension of one element has no axis
    parts: list["Axis"] = field(default_factory=list)  # what it has turned out to consist of


Dimension: TypeAlias = Sequence[Axis]  # one of a torch tensor's, from its outermost axis


def new_dimension(size: int) -> Dimension:
    if size == 0:
        raise UntraceableError("has an empty tensor")
    return [Axis(size)] if size > 1 else []


def finest(*dimensions: Dimension) -> list[Axis]:
    """The axes that these dimensions consist of, as far as that is known yet."""
    axes = (axis for dimension in dimensions for axis in dimension)
    return [part for axis in axes for part in (finest(axis.parts) if axis.parts else [axis])]


def size_of(dimension: Dimension) -> int:
    return math.prod(axis.size for axis in dimension)


def equate(first: Dimension, second: Dimension) -> None:
    """Note that two dimensions run over the same elements. That cuts the coarser axes of each."""
    while (first := finest(first)) and (second := finest(second)):
        small, large = sorted((first[0], second[0]), key=lambda axis: axis.size)
        if small is not large:
            if large.size % small.size:
                raise UntraceableError("reshapes a tensor so that its rows are cut apart")
            large.parts = [small, *new_dimension(large.size // small.size)]
        first, second = finest(first)[1:], finest(second)[1:]


@dataclass(eq=False)
class Cut:
    """`part` has the elements of `whole` from `start` on, in steps of `step`."""

    whole: Dimension
    part: Dimension
    start: int
    step: int = 1

    @property
    def inner_size(self) -> int:
        """A dimension of several axes can be cut only along the outermost. The rest stay whole."""
        return max(size_of(finest(each)[1:]) for each in (self.whole, self.part))

    @property
    def picks_a_lane(self) -> bool:
        """Whether it takes one place of the inner axes, as [..., 1::2] does of [..., D / 2, 2]."""
        return self.step > 1 and self.inner_size > 1

    def align(self) -> None:
        """Where either dimension has been cut into several axes, cut the other in the same way."""
        length, whole_length, inner = size_of(self.part), size_of(self.whole), self.inner_size
        if length == 1 or inner == 1:
            return
        if self.picks_a_lane and length * self.step == whole_length:
            equate(self.whole, [*self.part, Axis(self.step)])
        elif self.step == 1 and not any(n % inner for n in (self.start, length, whole_length)):
            shared = Axis(inner)
            for each in (self.whole, self.part):
                equate(each, [*new_dimension(size_of(each) // inner), shared])
        else:
            raise UntraceableError("slices across the rows that one of its reshapes makes")

    @property
    def related(self) -> Dimension:
        """The two axes, of different lengths, that have to share a letter. There may be none."""
        whole, part = finest(self.whole), finest(self.part)
        is_sliced = len(part) == len(whole) and not self.picks_a_lane
        return [whole[0], part[0]] if is_sliced and part else []


class Relations:
    """How the axes of one reference that differ in length belong together."""

    def __init__(self) -> None:
        self.cuts: list[Cut] = []
        # Each a dimension that is picked from by an index, and the axes that only that index has.
        self.picks: list[tuple[Dimension, Dimension]] = []

    def align(self) -> None:
        """Aligning one cut may split an axis of another, so go on until nothing changes."""
        before = None
        while before != (now := [finest(cut.whole, cut.part) for cut in self.cuts]):
            before = now
            for cut in self.cuts:
                cut.align()

    def letters(self, inputs: Sequence[Dimension]) -> dict[Axis, str]:
        """Give a letter to each axis of the inputs and to its whole family. The first input is x.

        An axis that has nothing to do with x's, such as the heads of a key beside those of a query,
        takes a letter that its own tensor has no other use for.
        """
        if len(inputs[0]) not in AXES_BY_RANK:
            raise UntraceableError(
                f"needs {len(inputs[0])} axes of more than one element, counting those that its "
                f"reshapes make, and a formula has from 1 to {max(AXES_BY_RANK)}"
            )
        # A table's rows are related to the last axis of the index that picks from them.
        picked = ([*finest(along)[:1], *finest(own)[-1:]] for along, own in self.picks)
        families: dict[Axis, set[Axis]] = {}
        for axes in (*(cut.related for cut in self.cuts), *picked):
            family = set(axes).union(*(families.get(axis, ()) for axis in axes))
            families |= dict.fromkeys(family, family)
        of_x = dict(zip(AXES_BY_RANK[len(inputs[0])], inputs[0], strict=True))
        letters = {each: a for a, axis in of_x.items() for each in families.get(axis, [axis])}
        for axes in inputs[1:]:
            for axis in (axis for axis in axes if axis not in letters):
                free = [letter for letter in of_x if letter not in map(letters.get, axes)]
                equally_long = [letter for letter in free if of_x[letter].size == axis.size]
                is_forced = len(free) == sum(each not in letters for each in axes)
                for letter in (free if is_forced else equally_long or free)[:1]:
                    letters |= dict.fromkeys(families.get(axis, [axis]), letter)
        return letters
