"""Cases whose tensors have not been made yet, and the specs that hold them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError, NormcheckError
from normcheck._core.lazy import lazy
from normcheck._judge import reference
from normcheck._judge.comparison import check_literals
from normcheck._ops import op_for
from normcheck._ops.base.op import TensorSpec
from normcheck._spec.fills import sources
from normcheck._spec.fills.hard import HardData
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.fills.sources import Fill, Placement, Recipe, Source
from normcheck._spec.suites import text_hash

MAX_SEED = 2**64 - 1


class DrawnData(NamedTuple):
    """The keys of a spec that give a drawn case's data again."""

    name: str
    data: str | None
    seed: int


@dataclass(frozen=True)
class CasePlan:
    """A case with all that its data depend on."""

    case: Case
    where: str  # "file:line"
    tensors_key: Hashable  # within a spec, equal for the cases that differ only in their layouts
    name: str
    seed: str
    part: str | None = None  # of the hard data, as `hard.parts` names them; None for plain data
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # of the inputs that have one
    expected: Mapping[str, Fill] = field(default_factory=dict)  # the literal answers, in float64
    expected_where: str = ""

    @property
    def drawn(self) -> DrawnData | None:
        return DrawnData(self.name, self.part, int(self.seed)) if self.case.suite else None

    @lazy
    def fills(self) -> Mapping[str, Fill]:
        """Every input but the offered ones, such as a saved rstd, which come from the others."""
        case, op, part = self.case, op_for(self.case), self.part
        stream = f"{self.seed} {self.name}" + (f" {part}" if part in KINDS else "")
        group = op.data_group(case) if part else None
        hard = HardData(op, case, group, part, stream) if part and group else None
        slots, fills = op.input_slots(case), {}
        for tensor in (t for t in op.inputs if t.name in slots and not t.offered):
            slot = slots[tensor.name]
            placement = Placement(
                slot.shape, slot.layout.axes, f"{stream} {slot.name} {slot.shape}"
            )
            fills[tensor.name] = Fill(self._source(tensor, slot, hard), placement, slot.dtype)
        return fills

    def _source(self, tensor: TensorSpec, slot: Slot, hard: HardData | None) -> Source:
        """An input without a recipe gets data within what the op says of its values."""
        op = op_for(self.case)
        if tensor.name in self.recipes:
            return self.recipes[tensor.name].based_on(sources.default_recipe(op, self.case, tensor))
        whole = op.whole_values(self.case, tensor) if tensor.meaning == "whole" else None
        source: Source
        # For parameters of codes, plain random data are as hard as any.
        if hard and not (slot.quantization and tensor.role == "parameter"):
            source = partial(hard.read, tensor, slot, whole)
        elif whole:
            source = partial(sources.whole_numbers, whole)
        else:
            source = sources.default_recipe(op, self.case, tensor)
        return partial(sources.valid_rows, tensor.rows, source) if tensor.rows else source

    @property
    def literals(self) -> dict[str, Array]:
        return {name: fill.array() for name, fill in self.expected.items()}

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
    text: str
    cases: tuple[CasePlan, ...]
    files: Mapping[str, str]  # the hash of each file that it reads, by its path from the spec
    notes: tuple[str, ...] = ()  # on keys that have no effect

    @property
    def stem(self) -> str:
        return self.path.stem

    @lazy
    def sha256(self) -> str:
        return text_hash(self.text)
