"""Pairs a golden or result file with anybody's file: by path, under the bounds that it holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from normcheck._diff.options import Options
from normcheck._diff.pairing.by_case import read_outputs, with_overflow_excused
from normcheck._diff.pairing.by_path import Datasets, Task, dataset_tasks
from normcheck._diff.results import TensorDiff
from normcheck._diff.tensors import Pair
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row, group_names


def output_paths(own: CaseFile) -> dict[str, tuple[Row, str]]:
    """Where the file keeps each output."""
    prefix = "expected." if own.kind == "golden" else ""
    return {
        "/".join(["", *group_names(row.id), prefix + name]): (row, name)
        for row in own.rows
        for name in row.details["outputs"]
    }


def other_names(own: CaseFile, plain: Datasets) -> dict[str, str]:
    """A golden file's CASE/expected.y goes by the name CASE/y, if the other file has only that."""
    names = {
        path: f"{path.rpartition('/')[0]}/{name}" for path, (_, name) in output_paths(own).items()
    }
    return {path: name for path, name in names.items() if name in plain and path not in plain}


def mixed_tasks(
    own: CaseFile, own_is_b: bool, a: Datasets, b: Datasets, options: Options
) -> list[Task]:
    for row in own.rows:
        own.tensors(row)  # for their checksums
    outputs, use_layouts = output_paths(own), not options.as_stored

    def pairs(task: Task, row: Row, name: str) -> Iterator[Pair | TensorDiff]:
        for pair in task.pairs():
            stored = read_outputs(own, row, judged=False).get(name)
            allowed = stored.allowed if stored else None
            if isinstance(pair, TensorDiff) or stored is None or allowed is None:
                yield pair
                continue
            if own.kind == "golden":
                # Its values are float64, but an ulp is one of the case's output.
                tensor = replace(pair.b if own_is_b else pair.a, element=stored.tensor.element)
                pair = replace(pair, b=tensor) if own_is_b else replace(pair, a=tensor)
            if allowed.shape == pair.b.values.shape and (use_layouts or own.kind == "golden"):
                pair = replace(pair, allowed=(allowed,), conclusive=row.status != "inconclusive")
            excusing = options.by_bound and own.kind == "golden"
            yield with_overflow_excused(pair, own_is_b) if excusing else pair

    paths = {name: dataset.name for name, dataset in (b if own_is_b else a).items()}
    return [
        replace(task, pairs=partial(pairs, task, *outputs[paths[task.name]]))
        if paths.get(task.name) in outputs
        else task
        for task in dataset_tasks(a, b, use_layouts)
    ]
