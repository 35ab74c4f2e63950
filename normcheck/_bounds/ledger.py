"""The totals of sums that span several boxes, kept from one pass over them to the next."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from normcheck._bounds.pending import PENDING
from normcheck._core.boxes import Box
from normcheck._core.dtypes import Array


@dataclass(frozen=True)
class Share:
    """What one box adds to the sums that one call takes."""

    key: Hashable
    operation: np.ufunc
    values: Array
    addends: int  # of each sum, in this box
    count: int  # in all boxes


@dataclass
class Visit:
    """One run of an op over one box. A call is known again by its turn among those on its sums."""

    box: Box
    totals: dict[Hashable, Array]
    shares: list[Share] = field(default_factory=list)
    owes: bool = False  # a share had to wait for another sum
    _calls: Counter[Hashable] = field(default_factory=Counter)

    def total(
        self,
        sums: Hashable,
        operation: np.ufunc,
        share: Callable[[], Array],
        addends: int,
        count: int,
    ) -> Array:
        """`sums` is equal for the boxes that feed the same sums."""
        self._calls[sums] += 1
        key = (sums, self._calls[sums])
        if key in self.totals:
            return self.totals[key].copy()
        values = share()
        if values is PENDING:
            self.owes = True
        else:
            self.shares.append(Share(key, operation, values, addends, count))
        pending: Array = PENDING
        return pending


current_visit: ContextVar[Visit | None] = ContextVar("visit", default=None)


@dataclass
class _Subtotal:
    values: Array
    missing: int  # addends
    boxes: set[int]


class Ledger:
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
        for share in visit.shares:
            subtotal = self._open.get(share.key)
            if subtotal is None:
                missing = share.count - share.addends
                self._open[share.key] = _Subtotal(share.values.copy(), missing, {number})
            elif number not in subtotal.boxes:
                with np.errstate(all="ignore"):
                    share.operation(subtotal.values, share.values, out=subtotal.values)
                subtotal.missing -= share.addends
                subtotal.boxes.add(number)

    def end_pass(self) -> bool:
        """Whether any sum has become complete."""
        complete = [key for key, subtotal in self._open.items() if not subtotal.missing]
        self._totals |= {key: self._open.pop(key).values for key in complete}
        return bool(complete)
