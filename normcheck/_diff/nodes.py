"""What has a name in a file of any format, and what it holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from normcheck._core.boxes import whole
from normcheck._diff.tensors import Comparand

Fields: TypeAlias = dict[str, Comparand]  # one for each field of a record, or else one named ""
Attributes: TypeAlias = dict[str, Callable[[], Fields]]
NodeKind: TypeAlias = Literal["dataset", "group", "link to nothing", "external link"]


@dataclass(frozen=True)
class Holes:
    """The part of a dataset that was never written."""

    declared: int  # bytes, of the whole dataset
    written: int
    filled: bool  # the writer chose the value of the rest
    pattern: Callable[[], object]  # equal for two datasets whose holes lie in the same places
    blank: str = ""  # if nothing was written: equal for two that read the same


@dataclass
class Contents:
    fields: Fields = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)
    holes: Holes | None = None
    elsewhere: str = ""  # what it is, if its values are in other files that are not followed

    def label(self, name: str) -> object:
        """An attribute, a single value as a Python string or number; None if there is none."""
        tensor = self.attributes[name]().get("") if name in self.attributes else None
        if tensor is None or tensor.is_null:
            return None
        values = np.asarray(tensor.values[whole(tensor.values.shape)])
        value = values.item() if values.size == 1 else values.tolist()
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


class Node(NamedTuple):
    """Closed until it is compared, as thousands of open ones would take hundreds of megabytes."""

    path: Path
    name: str  # "/group/name", or "" for the root
    kind: NodeKind
    open: Callable[[], Contents] = Contents
    target: str = ""  # of a link


class Source(Protocol):
    """An open file."""

    def kind_at(self, name: str) -> NodeKind | None: ...

    def nodes(self, root: str, excludes: Callable[[str], bool]) -> Mapping[str, Node]:
        """All at and below `root` that is not excluded."""
