"""Which few of many results a report shows."""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, zip_longest
from typing import TypeVar

from normcheck._judge.results import CaseResult

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def magnitude(value: float | None) -> float:
    """For ordering errors: none is the least, and NaN the greatest."""
    if value is None:
        return -1.0
    return math.inf if math.isnan(value) else value


def worst_first(results: Iterable[CaseResult]) -> list[CaseResult]:
    """The worst case of each op, then the second worst, so that one op cannot hide the others."""
    ordered = sorted(
        results, key=lambda r: (r.status == "fail", magnitude(r.max_ratio)), reverse=True
    )
    return in_turn(in_turn(ordered, _error_signature), lambda result: result.case.op)


def _error_signature(result: CaseResult) -> Hashable:
    """The very same error is the same data in another layout, and tells nothing new."""
    finite = math.isfinite(magnitude(result.max_ratio))
    return (result.case.op, result.status, result.max_ratio) if finite else result.case.id


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def in_turn(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    return interleaved(grouped(items, key).values())


def interleaved(groups: Iterable[list[Item]]) -> list[Item]:
    """The first item of each group, then the second of each, and so on."""
    return [item for item in chain.from_iterable(zip_longest(*groups)) if item is not None]
