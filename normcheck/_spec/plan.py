"""What a spec is once it has been read."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError, NormcheckError
from normcheck._core.lazy import lazy
from normcheck._judge import reference
from normcheck._judge.literals import check_literals
from normcheck._spec.fills import Fill


class Recipes(NamedTuple):
    fills: Mapping[str, Fill]  # every input but the offered ones
    expected: Mapping[str, Fill]  # the literal answers, in float64


class DrawnData(NamedTuple):
    """The keys of a spec that give a drawn case's data again."""

    name: str
    data: str | None
    seed: int


@dataclass(frozen=True)
class CasePlan:
    """A case whose tensors have not been made yet."""

    case: Case
    where: str  # "file:line"
    expected_where: str | None  # None without literal answers
    tensors_key: Hashable  # within a spec, equal for the cases that differ only in their layouts
    read_recipes: Callable[[], Recipes]  # takes longer than all the rest, and may raise SpecError
    drawn: DrawnData | None = None  # None for a case that was written out

    @lazy
    def recipes(self) -> Recipes:
        return self.read_recipes()

    def __getstate__(self) -> dict[str, object]:
        """Pickle the recipes in place of their reader, which holds the whole spec."""
        return {**vars(self), "recipes": self.recipes, "read_recipes": None}

    @property
    def fills(self) -> Mapping[str, Fill]:
        return self.recipes.fills

    @property
    def literals(self) -> dict[str, Array]:
        expected = self.recipes.expected if self.expected_where else {}
        return {name: fill.array() for name, fill in expected.items()}

    def data(self) -> CaseData:
        """The case with all its inputs in memory, and its literal answers checked."""
        inputs = {name: fill.array() for name, fill in self.fills.items()}
        if len(inputs) < len(self.case.inputs):
            inputs |= reference.offered_inputs(self.case, inputs)
        data = CaseData(self.case, inputs, self.literals)
        self.check_literals(data)
        return data

    def check_literals(self, data: CaseData) -> None:
        """Refuse a literal answer that the reference contradicts."""
        try:
            if data.literals:
                check_literals(data)
        except CaseError as error:
            raise NormcheckError(f"{self.expected_where}: {error} (case {self.case.id})") from None


@dataclass(frozen=True)
class Spec:
    path: Path
    stem: str
    text: str
    sha256: str  # of the text
    files: Mapping[str, str]  # the hash of each file that it reads, by its path from the spec
    cases: tuple[CasePlan, ...]
    notes: tuple[str, ...]  # on keys that have no effect
