"""Sums that are longer than a box, taken without the formula knowing of it.

A large case is evaluated box by box, in several passes. When a formula asks for a sum that reaches
beyond its box, the box's contribution goes into a `Ledger`, and the formula gets `PENDING` in place
of the total. Arithmetic on `PENDING` gives `PENDING`, so the formula runs on and contributes to all
the other sums that do not depend on this one. At the end of a pass the complete totals are entered,
and the next pass gets them as numbers. `_judge/passes.py` runs the passes.

The invariant is that no number is ever made from a partial sum: arithmetic, indexing and a few pure
functions give `PENDING` again, and any other use raises `NotYet`, which ends that box's turn.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from normcheck._core.boxes import Box
from normcheck._core.dtypes import Array

_PURE_FUNCTIONS = (np.where, np.clip, np.max)


class NotYet(BaseException):
    """Ends the work on a box until the next pass. No `except Exception` may swallow it."""


class _Pending(NDArrayOperatorsMixin):
    """The stand-in for a total whose other boxes have not been seen yet."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or any(out is not self for out in options.get("out", ())):
            raise NotYet
        return self

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function not in _PURE_FUNCTIONS or "out" in options:
            raise NotYet
        return self

    def __getitem__(self, index: Any) -> Any:
        return self

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotYet

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse
    __iter__ = __len__ = __setitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NotYet


PENDING = cast(Array, _Pending())


def may_reach(values: Array, limit: float) -> bool:
    """Whether any value is NaN or at least `limit`, or may turn out to be. It never ends a turn."""
    return values is PENDING or not np.maximum.reduce(values, None) < limit


@dataclass(eq=False)
class _Subtotal:
    """What some boxes add to the sums that one call takes."""

    operation: np.ufunc
    values: Array
    addends: int  # of each sum, in these boxes
    count: int  # in all boxes
    boxes: set[int] = field(default_factory=set)


class Visit:
    """One run of an op over one box.

    A formula may take several sums over the same elements, such as a mean and then a variance. It
    asks for them in the same order in every box and every pass, so that order tells them apart.
    """

    def __init__(self, box: Box, totals: dict[Hashable, Array]) -> None:
        self.box, self._totals, self._calls = box, totals, Counter[Hashable]()
        self.shares: dict[Hashable, _Subtotal] = {}
        self.owes = False  # it could not add its share to some sum, so it needs another visit

    def total(
        self,
        sums: Hashable,
        operation: np.ufunc,
        share: Callable[[], Array],
        addends: int,
        count: int,
    ) -> Array:
        """Return the totals if an earlier pass has completed them; else contribute, and be PENDING.

        `sums` identifies the groups, and is equal in all the boxes that hold parts of them.
        """
        self._calls[sums] += 1
        key = (sums, self._calls[sums])
        if key in self._totals:
            return self._totals[key].copy()
        values = share()
        if values is PENDING:
            self.owes = True
        else:
            self.shares[key] = _Subtotal(operation, values, addends, count)
        return PENDING


current_visit: ContextVar[Visit | None] = ContextVar("visit", default=None)


class Ledger:
    """The totals of one case that are complete, and the subtotals of those that are not."""

    def __init__(self) -> None:
        self._totals: dict[Hashable, Array] = {}
        self._open: dict[Hashable, _Subtotal] = {}

    @contextmanager
    def visit(self, box: Box) -> Iterator[Visit]:
        """Within this, a `Reduction` takes its values to be those of `box`. Any thread may call."""
        visit = Visit(box, self._totals)
        token = current_visit.set(visit)
        try:
            yield visit
        finally:
            current_visit.reset(token)

    def add(self, number: int, visit: Visit) -> None:
        """Call this in the order of the boxes, so that no total depends on the threads."""
        for key, share in visit.shares.items():
            subtotal = self._open.setdefault(key, share)
            if subtotal is not share and number not in subtotal.boxes:
                with np.errstate(all="ignore"):
                    subtotal.values = share.operation(subtotal.values, share.values)
                subtotal.addends += share.addends
            subtotal.boxes.add(number)

    def end_pass(self) -> bool:
        """Enter the totals that have all their addends, and return whether there were any."""
        complete = [key for key, each in self._open.items() if each.addends == each.count]
        self._totals |= {key: self._open.pop(key).values for key in complete}
        return bool(complete)
