"""The attributes of two objects. They have units of their own, so no tolerance applies."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from normcheck._arrays.nodes import Attributes, Fields, FileTensor
from normcheck._core.errors import NormcheckError
from normcheck._diff.options import Options
from normcheck._diff.pairs import Pair, side_of
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import TensorDiff, literal
from normcheck._diff.values import compare_pair

_BY_VALUE = Options()


def compare_attributes(
    owner: str, a: Attributes, b: Attributes, used: Collection[str], paths: PathFilter, count: bool
) -> Iterator[TensorDiff]:
    """An entry for each but the `used` ones. Unless they `count`, none has to be readable."""
    for key in sorted({*a, *b}):
        if key in used or not paths.takes_attribute(owner, key):
            continue
        entry = TensorDiff(f"{owner or '/'}@{key}", "equal", is_attribute=True)
        if key not in a or key not in b:
            yield replace(entry, verdict="missing", reason=f"only in {'A' if key in a else 'B'}")
            continue
        try:
            first, second = a[key](), b[key]()
        except NormcheckError:
            if count:
                raise
            yield replace(entry, verdict="error", reason="cannot be read; --attrs says why")
        else:
            yield next(_differences(entry, first, second), entry)


def _differences(entry: TensorDiff, a: Fields, b: Fields) -> Iterator[TensorDiff]:
    if a.keys() != b.keys():
        yield replace(entry, verdict="type", reason="A and B have other fields")
    for field in (field for field in a if field in b and not _same_bytes(a[field], b[field])):
        found = compare_pair(Pair(entry.name, a[field], b[field]), _BY_VALUE)
        if found.is_difference:
            reason = found.reason or _worst_element(field, found)
            yield replace(entry, verdict=found.verdict, reason=reason, a=found.a, b=found.b)


def _worst_element(field: str, found: TensorDiff) -> str:
    assert found.figures and found.figures.worst
    worst = found.figures.worst
    place = field + (str(list(worst.index)) if found.figures.elements > 1 else "")
    values = f"{literal(worst.a)} in A, {literal(worst.b)} in B"
    return f"{values}, at {place}" if place else values


def _same_bytes(a: FileTensor, b: FileTensor) -> bool:
    """A quick yes for most."""
    x, y = a.values, b.values
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
        return False
    if (x.dtype, side_of(a), a.element.labels) != (y.dtype, side_of(b), b.element.labels):
        return False
    if x.dtype.hasobject:
        return a.element.kind != "lists" and x.tolist() == y.tolist()
    return x.tobytes() == y.tobytes()
