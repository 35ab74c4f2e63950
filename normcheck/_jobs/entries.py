"""Cases that are known by name, and loaded only when their turn comes."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from normcheck._core.boxes import Sliceable
from normcheck._core.case import Case, CaseData
from normcheck._judge.reference import offered_inputs
from normcheck._store import LARGE_TENSOR

if TYPE_CHECKING:
    from normcheck._spec.plan import CasePlan, DrawnData
    from normcheck._store.table import Row

# A larger input is made again, box by box, each time that it is read.
_KEPT_ELEMENTS = 1 << 23


@dataclass(eq=False)
class CaseEntry:
    """What filters ask of a case, with the way to the rest. It pickles, for other processes."""

    id: str
    op: str
    dtype: str
    layout: str
    elements: int  # of x
    source: "CasePlan | Row | CaseData"  # a golden file's row parses its case only when asked
    load: Callable[[], CaseData]
    shipped: bool = False  # of a suite, or drawn by its rule: a kernel may decline it
    spec_sha256: str = ""
    inputs_sha256: str = ""  # if a golden file has it on record
    # Equal for cases with the same logical tensors, in other layouts. None if it shares none.
    tensors_key: Hashable = None
    drawn: "DrawnData | None" = None

    @classmethod
    def of(
        cls, source: "CasePlan | CaseData", load: Callable[[], CaseData], **rest: Any
    ) -> "CaseEntry":
        case = source.case
        names = (case.id, case.op, case.dtype.name, case.layout.name)
        return cls(*names, math.prod(case.shape), source, load, **rest)

    @property
    def case(self) -> Case:
        return self.source.case

    @property
    def is_large(self) -> bool:
        return self.elements > LARGE_TENSOR

    @property
    def family(self) -> str:
        """The id without the kind of data: equal for the cases that `data: hard` made of one."""
        return re.sub(r"(?<=[\[,])data=\w+", "data", self.id)


def planned_entry(plan: "CasePlan", spec_sha256: str, shipped: bool) -> CaseEntry:
    return CaseEntry.of(
        plan,
        partial(_load_planned, plan),
        shipped=shipped,
        spec_sha256=spec_sha256,
        tensors_key=(spec_sha256, plan.where, plan.tensors_key),
        drawn=plan.drawn,
    )


def _load_planned(plan: "CasePlan") -> CaseData:
    data = CaseData(plan.case, _InputsOnDemand(plan), plan.literals)
    plan.check_literals(data)
    return data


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
