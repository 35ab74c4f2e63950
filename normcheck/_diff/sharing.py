"""Work in two processes. Threads would not do: h5py lets only one at a time read or inflate."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias, TypeVar

from normcheck._arrays.crash_guard import guarded
from normcheck._core.machine import usable_cores

T = TypeVar("T")
Advance: TypeAlias = Callable[[float], None]


def _quiet(_: float) -> None:
    pass


@dataclass(frozen=True)
class WorkShare:
    """One process's part of some work: every `step`-th item, from the `first`."""

    advance: Advance = _quiet  # is told of progress, in parts of the whole
    may_fork: bool = False
    first: int = 0
    step: int = 1

    def of(self, items: Iterable[T]) -> Iterator[tuple[int, T]]:
        """Give our items, each with its number among all."""
        return islice(enumerate(items), self.first, None, self.step)

    def run(self, work: Callable[["WorkShare"], T], pays: bool) -> list[T]:
        """Do the work in two processes if that is allowed and `pays`. Return the result of each."""
        if not (self.may_fork and pays):
            return [work(WorkShare(self.advance, self.may_fork))]
        with guarded(lambda: work(WorkShare(first=1, step=2))) as other:
            return [work(WorkShare(lambda done: self.advance(2 * done), step=2)), other()]


ALONE = WorkShare()


def has_second_core() -> bool:
    return hasattr(os, "fork") and usable_cores() > 1
