"""Finding the objects of a file whose links may lead anywhere."""

from collections.abc import Callable
from functools import partial
from typing import Any

from h5py import h5g

from normcheck._core.limits import over_limit, read_limit
from normcheck._diff.hdf5.datasets import open_dataset, open_group
from normcheck._diff.hdf5.file import Hdf5File
from normcheck._diff.hdf5.links import External, Place, resolve
from normcheck._diff.nodes import Node, NodeKind
from normcheck._store.safety import as_text, link_cycle

_FREE_REPEATS = 10  # of each link: a few aliases for a large group are no explosion


class Hdf5Source:
    def __init__(self, file: Hdf5File) -> None:
        self._file = file

    def kind_at(self, name: str) -> NodeKind | None:
        found = self._find(name)
        if not isinstance(found, Place):
            return "external link" if found else None
        with found.file.watched(name):
            return "dataset" if found.status().type == h5g.DATASET else "group"

    def nodes(self, root: str, excludes: Callable[[str], bool]) -> dict[str, Node]:
        """Soft links count as what they point to. Nothing is opened at or below an exclusion."""
        walk = _Walk(self._file, excludes)
        if not excludes(root):
            walk.add(root, self._find(root), ())
        while walk.pending:
            walk.enter(*walk.pending.pop())
        return walk.nodes

    def _find(self, name: str) -> Place | External | None:
        return resolve(Place(self._file, b""), name, name.encode(errors="surrogateescape"))


class _Walk:
    def __init__(self, file: Hdf5File, excludes: Callable[[str], bool]) -> None:
        self._path, self._excludes = file.path, excludes
        self.nodes: dict[str, Node] = {}
        self.pending: list[tuple[str, Place, tuple[object, ...]]] = []  # groups, and those above
        self._seen: set[object] = set()
        self._repeats_left = read_limit("repeated_paths")

    def add(self, name: str, found: Place | External | None, above: tuple[object, ...]) -> None:
        if isinstance(found, Place):
            with found.file.watched(name):
                self._add_object(name, found, found.status(), above)
        elif found:
            self.nodes[name] = Node(self._path, name, "external link", target=found.target)

    def _add_object(self, name: str, place: Place, status: Any, above: tuple[object, ...]) -> None:
        if status.type == h5g.DATASET:
            self.nodes[name] = Node(self._path, name, "dataset", partial(open_dataset, place, name))
            return
        # A named type has attributes and nothing else, as an empty group has.
        self.nodes[name] = Node(self._path, name, "group", partial(open_group, place, name))
        if status.type == h5g.GROUP:
            if (identity := (status.fileno, status.objno)) in above:
                raise link_cycle(self._path, name)
            self.pending.append((name, place, (*above, identity)))

    def enter(self, prefix: str, place: Place, above: tuple[object, ...]) -> None:
        file = place.file
        links: list[bytes] = []
        with file.watched(prefix):
            group = h5g.open(file.id, place.path or b"/")
            group.links.iterate(links.append)
        self._repeats_left += len(links) * (-1 if above[-1] in self._seen else _FREE_REPEATS)
        self._seen.add(above[-1])
        if self._repeats_left < 0:
            cause = f"{self._path}: its links lead to the same groups too often"
            raise over_limit("repeated_paths", cause)
        for link in links:
            name = f"{prefix}/{as_text(link)}"
            if self._excludes(name):
                continue
            with file.watched(name):
                status = h5g.get_objinfo(group, link, follow_link=False)
                if status.type in (h5g.DATASET, h5g.GROUP, h5g.TYPE):
                    self._add_object(name, Place(file, place.path + b"/" + link), status, above)
                elif found := resolve(place, name, link):
                    self.add(name, found, above)
                else:
                    target = as_text(group.links.get_val(link))
                    self.nodes[name] = Node(self._path, name, "link to nothing", target=target)
