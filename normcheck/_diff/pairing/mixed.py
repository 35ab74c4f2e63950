"""Pairs a golden or result file with anybody's file: by path, under the bounds that it holds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from normcheck._diff.options import Options
from normcheck._diff.own_file import OwnFile
from normcheck._diff.pairing.by_case import Stored, read_outputs, with_overflow_excused
from normcheck._diff.pairing.by_path import Nodes
from normcheck._diff.pairing.tasks import Step, Task
from normcheck._diff.pairs import Pair
from normcheck._store.table import Row, group_names


def output_paths(own: OwnFile) -> dict[str, tuple[Row, str]]:
    """Where the file keeps each output."""
    prefix = "expected." if own.kind == "golden" else ""
    return {
        "/".join(["", *group_names(row.id), prefix + name]): (row, name)
        for row in own.rows
        for name in row.details["outputs"]
    }


def other_names(own: OwnFile, plain: Nodes, shown: Callable[[str], str]) -> dict[str, str]:
    """A golden file's CASE/expected.y goes by the name CASE/y, if the other file has only that."""
    names = {
        path: shown(f"{path.rpartition('/')[0]}/{name}")
        for path, (_, name) in output_paths(own).items()
    }
    return {
        path: name for path, name in names.items() if name in plain and shown(path) not in plain
    }


def under_own_bounds(
    tasks: list[Task], own: OwnFile, nodes: Nodes, own_is_b: bool, options: Options
) -> list[Task]:
    """`nodes` are the own file's."""
    for row in own.rows:
        own.tensors(row)  # for their checksums
    outputs, use_layouts = output_paths(own), not options.as_stored
    rows = {row.id: row for row in own.rows}

    @lru_cache(maxsize=1)  # the outputs of a case follow one another
    def outputs_of(case: str) -> dict[str, Stored]:
        return read_outputs(own, rows[case], judged=False, judges=options.by_bound)

    def pairs(task: Task, name: str) -> Iterator[Step]:
        for pair in task.steps():
            stored = outputs_of(task.case).get(name) if isinstance(pair, Pair) else None
            if not isinstance(pair, Pair) or stored is None:
                yield pair
                continue
            if own.kind == "golden":
                # Its values are float64, but an ulp is one of the case's output.
                tensor = replace(pair.b if own_is_b else pair.a, element=stored.tensor.element)
                pair = replace(pair, b=tensor) if own_is_b else replace(pair, a=tensor)
            allowed = stored.allowed if use_layouts or own.kind == "golden" else None
            if allowed is not None and allowed.shape == pair.b.values.shape:
                pair = replace(pair, allowed=(allowed,), conclusive=stored.conclusive)
            yield with_overflow_excused(pair, own_is_b) if own.kind == "golden" else pair

    def under_its_bound(task: Task) -> Task:
        if paths.get(task.name) not in outputs:
            return task
        row, name = outputs[paths[task.name]]
        task = replace(task, case=row.id, op=row.op)
        return replace(task, steps=partial(pairs, task, name))

    paths = {name: node.name for name, node in nodes.items()}
    return list(map(under_its_bound, tasks))
