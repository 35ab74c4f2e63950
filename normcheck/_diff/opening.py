"""The two files, open, and the objects in them that are to be compared."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from normcheck._arrays.nodes import Node
from normcheck._arrays.sources import open_source
from normcheck._core.errors import NormcheckError
from normcheck._diff.operands import Operand
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import File, FileKind
from normcheck._store import INDEX

if TYPE_CHECKING:
    from normcheck._diff.own_file import OwnFile

_NAMES_IN_A_HINT = 3


class OpenFile:
    def __init__(self, operand: Operand, stack: ExitStack, follows: bool) -> None:
        self.path, self.root = operand.path, operand.inside
        kind: FileKind = "plain"
        self.own: OwnFile | None = None
        self.survives_fork = True
        self.is_nameless = self.path.suffix.lower() == ".npy"  # its one array, that is
        self._source = open_source(self.path, stack, follows)
        if file := self._source.file:
            from normcheck._store.kinds import kind_of

            self.survives_fork = file.survives_fork
            kind = kind_of(self.path, file.file) or "plain"
        if kind != "plain":
            from normcheck._diff import own_file

            self.own = stack.enter_context(own_file.OwnFile(self.path))
        if self.is_nameless and not self.root:
            self.root = f"/{self.path.stem}"
        if self.root and not self._source.kind_at(self.root):
            raise NormcheckError(f"{self.path} has no '{self.root}'. {self._offer(self.root)}")
        origin = self.own.header.get("implementation", "") if self.own else ""
        self.described = File(str(operand), kind, origin)

    @property
    def root_kind(self) -> str | None:
        return self._source.kind_at(self.root) if self.root else "group"

    def shown(self, prefix: str) -> Callable[[str], str]:
        """From a name in this file to the one in the report, where its root is called `prefix`."""
        return lambda name: prefix + name[len(self.root or "") :]

    def nodes(self, prefix: str, paths: PathFilter, aliases: Mapping[str, str]) -> dict[str, Node]:
        """By the name in the report, which the patterns see too."""
        shown = self.shown(prefix)

        def excludes(name: str) -> bool:
            is_index = self.own is not None and name == f"/{INDEX}"
            return is_index or paths.excludes(aliases.get(name) or shown(name))

        found = self._source.nodes(self.root or "", excludes)
        # The root of a golden or result file has the format's own attributes.
        kept = (name for name in found if name or not self.own)
        return {aliases.get(name) or shown(name): found[name] for name in kept}

    def choose_partner(self, other: "OpenFile") -> None:
        """For the one dataset of `other`: that of the same name here, or else the only one."""
        if other.root and self._source.kind_at(other.root) not in (None, "group"):
            self.root = other.root
        elif len(names := self._datasets()) == 1:
            self.root = names[0]
        else:
            raise NormcheckError(
                f"{other.described.path} is one array, and {self.path} has none named "
                f"'{other.root}'. {self._offer(other.root or '')}"
            )

    def _datasets(self) -> list[str]:
        found = self._source.nodes("", lambda name: name == f"/{INDEX}")
        return sorted(name for name, node in found.items() if node.kind == "dataset")

    def _offer(self, wanted: str) -> str:
        from difflib import get_close_matches

        names = get_close_matches(wanted, self._datasets(), _NAMES_IN_A_HINT, cutoff=0)
        examples = " or ".join(f"{self.path}:{name}" for name in names)
        return f"Name one that it has, such as {examples}." if names else "It holds no dataset."


def align(a: OpenFile, b: OpenFile) -> str:
    """Settles which object of each file is meant. Returns their name in the report."""
    for file, other in ((a, b), (b, a)):
        if file.root is None and other.root_kind == "dataset":
            file.choose_partner(other)
    if {a.root_kind, b.root_kind} == {"dataset", "group"}:
        raise NormcheckError(
            f"{a.described.path} is a {a.root_kind}, and {b.described.path} is a {b.root_kind}. "
            "Name two datasets, or two groups."
        )
    return (b.root if a.is_nameless and not b.is_nameless else a.root) or ""
