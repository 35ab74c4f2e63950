"""Every path that leads to a dataset in anybody's HDF5 file.

h5py's `visit` leaves out soft links and second names, and indexing follows links into other
files. So links are resolved here, one step at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from h5py import h5g, h5l

from normcheck.errors import NormcheckError

MOST_SOFT_LINKS = 16  # in one chain, as in HDF5 itself
# A few groups that each link twice to the next spell out more paths than any run could visit.
MOST_REPEATED_PATHS = 50_000


@dataclass(frozen=True)
class _Target:
    address: int
    kind: int
    path: bytes  # through hard links only


class LinkError(NormcheckError):
    """A link that cannot be followed."""


def dataset_paths(
    file: Any, excluded: Callable[[str], bool], included: Callable[[str], bool]
) -> Iterator[tuple[str, bytes]]:
    """Each selected dataset's path as text, and a path to open it by."""
    links = _Links(file)
    root = links.root
    pending = [("", root, frozenset({root.address}))]
    visited, repeated = set(), 0
    while pending:
        prefix, group, ancestors = pending.pop()
        names = links.names(group)
        repeated += len(names) * (group.address in visited)
        visited.add(group.address)
        if repeated > MOST_REPEATED_PATHS:
            raise LinkError(
                f"links to shared groups repeat more than the limit of {MOST_REPEATED_PATHS:,} "
                "paths. Leave those groups out with --exclude."
            )
        for name in names:
            path = f"{prefix}/{name.decode(errors='surrogateescape')}"
            if excluded(path):
                continue
            try:
                target = links.follow(group, name)
                if target.address in ancestors:
                    raise LinkError("is a link cycle: it leads back to a group that holds it")
            except LinkError as error:
                if not included(path):
                    continue
                raise LinkError(f"{path} {error}. Leave it out with --exclude.") from None
            if target.kind == h5g.GROUP:
                pending.append((path, target, ancestors | {target.address}))
            elif target.kind == h5g.DATASET and included(path):
                yield path, target.path


class _Links:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._names: dict[int, list[bytes]] = {}
        self._targets: dict[tuple[int, bytes], _Target] = {}
        self.root = self._hard_target(b"/")

    def names(self, group: _Target) -> list[bytes]:
        if group.address not in self._names:
            names: list[bytes] = []
            h5g.open(self._file.id, group.path).links.iterate(names.append)
            self._names[group.address] = names
        return self._names[group.address]

    def follow(self, group: _Target, name: bytes, depth: int = 0) -> _Target:
        key = (group.address, name)
        if key not in self._targets:
            self._targets[key] = self._resolve(group, name, depth)
        return self._targets[key]

    def _resolve(self, group: _Target, name: bytes, depth: int) -> _Target:
        links, path = self._file.id.links, group.path.rstrip(b"/") + b"/" + name
        kind = links.get_info(path).type
        if kind == h5l.TYPE_HARD:
            return self._hard_target(path)
        if kind != h5l.TYPE_SOFT:
            raise LinkError("is an external link, whose data are in another file")
        if depth >= MOST_SOFT_LINKS:
            raise LinkError("is a link cycle: its soft links never reach a dataset")
        text = links.get_val(path)
        target = self.root if text.startswith(b"/") else group
        for step in (step for step in text.split(b"/") if step not in (b"", b".")):
            inside = target.path.rstrip(b"/") + b"/" + step
            if target.kind != h5g.GROUP or not links.exists(inside):
                missing = text.decode(errors="surrogateescape")
                raise LinkError(f"is a soft link to {missing}, which does not exist")
            target = self.follow(target, step, depth + 1)
        return target

    def _hard_target(self, path: bytes) -> _Target:
        # h5o.get_info would also walk each dataset's whole chunk index, to add up its size.
        status = h5g.get_objinfo(self._file.id, path)
        low, high = status.objno
        return _Target(low + (high << 32), status.type, path)
