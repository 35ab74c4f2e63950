"""The units of work, and what each comes to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from normcheck._diff.pairs import Pair
from normcheck._diff.results import TensorDiff


@dataclass(frozen=True)
class Unwritten:
    """A dataset with holes that is about to be read."""

    path: Path
    name: str
    declared: int  # bytes
    written: int
    passes_for_zeros: bool  # nobody chose a value for them, and the other side has no such holes


Step: TypeAlias = Pair | TensorDiff | Unwritten  # an entry, where there is nothing to measure


@dataclass(frozen=True)
class Task:
    """An object or a case. Nothing of it is read until `steps` is called."""

    name: str
    steps: Callable[[], Iterator[Step]]
    case: str = ""  # its id, in a golden or result file
    op: str = ""


def only_in(side: str, name: str) -> TensorDiff:
    return TensorDiff(name, "missing", f"only in {side}")
