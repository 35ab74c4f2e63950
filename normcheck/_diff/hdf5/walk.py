"""Finding the datasets of a file whose links may lead anywhere."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from h5py import h5d, h5g

from normcheck._core.limits import over_limit, read_limit
from normcheck._store.safety import as_text, check_dataset, follow, link_cycle, reading

_FREE_REPEATS = 10  # of each link: a few aliases for a large group are no explosion


def walk(
    path: Path, file: Any, skip: Callable[[str], bool] = lambda name: False
) -> Iterator[tuple[str, Any]]:
    """Every dataset's path from the root, such as "/group/name", and its checked `DatasetID`.

    Soft links count as what they point to. Nothing is opened at or below a path to `skip`.
    """
    seen: set[Any] = set()
    repeats_left, unwritten = read_limit("repeated_paths"), 0
    with reading(path):
        pending: list[tuple[str, Any, tuple[Any, ...]]] = [("", h5g.open(file.id, b"/"), ())]
    while pending:
        prefix, group, ancestors = pending.pop()
        links: list[bytes] = []
        with reading(path, prefix or "/"):
            if group in ancestors:
                raise link_cycle(path, prefix)
            group.links.iterate(links.append)
            repeats_left += len(links) * (-1 if group in seen else _FREE_REPEATS)
            seen.add(group)
        if repeats_left < 0:
            cause = f"{path}: its links lead to the same groups too often"
            raise over_limit("repeated_paths", cause)
        for link in links:
            name = f"{prefix}/{as_text(link)}"
            if skip(name):
                continue
            with reading(path, name):
                found = follow(path, name, group, link)
                if isinstance(found, h5g.GroupID):
                    pending.append((name, found, (*ancestors, group)))
                elif isinstance(found, h5d.DatasetID):
                    unwritten = check_dataset(path, name, found, unwritten)
                    yield name, found
