"""Pairs the datasets of two files by path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from normcheck._diff.hdf5.datasets import Dataset
from normcheck._diff.results import TensorDiff
from normcheck._diff.tensors import Pair, as_stored, in_logical_order


@dataclass(frozen=True)
class Task:
    """A dataset or a case. Nothing of it is read until `pairs` is called."""

    name: str
    elements: int
    pairs: Callable[[], Iterator[Pair | TensorDiff]]  # the latter where nothing can be measured
    case: str = ""  # its id, in a golden or result file
    op: str = ""


Datasets: TypeAlias = dict[str, Dataset]


def dataset_tasks(a: Datasets, b: Datasets, use_layouts: bool) -> list[Task]:
    """Takes each dataset out as it is compared, so that HDF5 frees its cache."""

    def pairs(name: str) -> Iterator[Pair | TensorDiff]:
        return pair_datasets(name, a.pop(name, None), b.pop(name, None), use_layouts)

    return [
        Task(name, a[name].size if name in a and name in b else 0, partial(pairs, name))
        for name in sorted({*a, *b})
    ]


def pair_datasets(
    name: str, a: Dataset | None, b: Dataset | None, use_layouts: bool
) -> Iterator[Pair | TensorDiff]:
    if a is None or b is None:
        yield only_in("A" if a else "B", name)
        return
    first, second = a.fields(), b.fields()
    if ("" in first) != ("" in second):
        reason = f"only {'B' if '' in first else 'A'} holds records"
        yield TensorDiff(name, "type", reason)
        return
    for field in {**first, **second}:
        label = f"{name}:{field}" if field else name
        if field not in first or field not in second:
            yield only_in("A" if field in first else "B", label)
        elif use_layouts:
            yield Pair(label, *in_logical_order(first[field], second[field]))
        else:
            yield Pair(label, as_stored(first[field]), as_stored(second[field]))


def only_in(side: str, name: str) -> TensorDiff:
    return TensorDiff(name, "missing", f"only in {side}")
