"""Cases that are known by name, and loaded only when their turn comes."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from normcheck._bounds.error_model import REVISION
from normcheck._core.boxes import Sliceable
from normcheck._core.case import Case, CaseData
from normcheck._judge.reference import offered_inputs
from normcheck._ops import op_for
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row, hash_inputs
from normcheck._store.tensors import LARGE_TENSOR, checksum

if TYPE_CHECKING:
    from normcheck._spec.plan import CasePlan, DrawnData

# A larger input is made again, box by box, each time that it is read.
_KEPT_ELEMENTS = 1 << 23


@dataclass(eq=False)
class CaseEntry(ABC):
    id: str
    op: str
    dtype: str
    layout: str
    elements: int  # of x
    spec_sha256: str
    shipped: bool  # of a suite, or drawn by its rule: a kernel may decline it
    tensors_key: Hashable  # equal for cases that have the same logical tensors, in other layouts

    @property
    @abstractmethod
    def case(self) -> Case: ...

    @property
    def drawn(self) -> "DrawnData | None":
        return None

    @abstractmethod
    def load(self) -> CaseData: ...

    @abstractmethod
    def inputs_sha256(self, data: CaseData) -> str: ...


class GivenEntry(CaseEntry):
    """A case that came with its outputs, and was checked at once. Its tensors are not kept."""

    def __init__(self, case: Case) -> None:
        self._case = case
        names = (case.id, case.op, case.dtype.name, case.layout.name)
        super().__init__(*names, math.prod(case.shape), "", shipped=False, tensors_key=case.id)

    @property
    def case(self) -> Case:
        return self._case

    def load(self) -> CaseData:
        return CaseData(self._case, inputs={})

    def inputs_sha256(self, data: CaseData) -> str:
        return hash_tensors(self._case, data.inputs)


def family_of(entry: CaseEntry) -> str:
    """The id without the kind of its data: equal for the cases that `data: hard` made of one."""
    return re.sub(r"(?<=[\[,])data=\w+", "data", entry.id)


def is_large(entry: CaseEntry) -> bool:
    return entry.elements > LARGE_TENSOR


def own_inputs(case: Case) -> list[str]:
    """The names of the inputs that are not `offered`, that is, derived from the other inputs.

    The last bits of a derived input may differ between machines, so it is not hashed.
    """
    return [t.name for t in op_for(case).inputs if t.name in case.inputs and not t.offered]


def hash_tensors(case: Case, inputs: Mapping[str, Sliceable]) -> str:
    return hash_inputs(case, {name: checksum(inputs[name]) for name in own_inputs(case)})


class _InputsOnDemand(Mapping[str, Sliceable]):
    """Made when first asked for, so that a case which the kernel does not support costs nothing."""

    def __init__(self, plan: "CasePlan") -> None:
        self._plan = plan

    @cached_property
    def _tensors(self) -> dict[str, Sliceable]:
        inputs: dict[str, Sliceable] = {
            name: fill.array() if math.prod(fill.shape) <= _KEPT_ELEMENTS else fill
            for name, fill in self._plan.fills.items()
        }
        return {**inputs, **offered_inputs(self._plan.case, inputs)}

    def __getitem__(self, name: str) -> Sliceable:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plan.case.inputs)

    def __len__(self) -> int:
        return len(self._plan.case.inputs)


class SpecEntry(CaseEntry):
    def __init__(self, plan: "CasePlan", spec_sha256: str, shipped: bool) -> None:
        self.plan, case = plan, plan.case
        names = (case.id, case.op, case.dtype.name, case.layout.name)
        tensors_key = (spec_sha256, plan.where, plan.tensors_key)
        super().__init__(*names, math.prod(case.shape), spec_sha256, shipped, tensors_key)

    @property
    def case(self) -> Case:
        return self.plan.case

    @property
    def drawn(self) -> "DrawnData | None":
        return self.plan.drawn

    def load(self) -> CaseData:
        data = CaseData(self.case, _InputsOnDemand(self.plan), self.plan.literals)
        self.plan.check_literals(data)
        return data

    def inputs_sha256(self, data: CaseData) -> str:
        return hash_tensors(self.case, data.inputs)


class GoldenEntry(CaseEntry):
    def __init__(self, file: CaseFile, row: Row, shipped: bool) -> None:
        self.file, self.row = file, row
        names = (row.id, row.op, row.dtype, row.layout)
        super().__init__(*names, row.elements, file.header["sha256"], shipped, tensors_key=row.id)

    @property
    def case(self) -> Case:
        return self.row.case

    def load(self) -> CaseData:
        data = self.file.data(self.row)
        # Another release's bound may fail a sound kernel, or pass a fault, that this one does not.
        return data if self.file.header.get("bound") == REVISION else replace(data, stored=None)

    def inputs_sha256(self, data: CaseData) -> str:
        return self.row.inputs_sha256
