"""Ops that are their formulas: the reference and the bound both follow from them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.spellings import accepted_name
from normcheck._ops.base.common import finite_squares
from normcheck._ops.base.evaluation import Evaluation, Formulas
from normcheck._ops.base.expressions import (
    WITH_EPSILON,
    Expression,
    distinct_parts,
    parse,
)
from normcheck._ops.base.formula_mistakes import Variations
from normcheck._ops.base.op import Mistake, Op, Outputs, Scales, Tensors
from normcheck._ops.base.wrong_exponentials import WITH_EXPONENTIALS

_LARGEST_EPSILON = 1e-3


class FormulaOp(Op):
    """It has the attribute `axes`. Each of its other attributes is a number, or picks a formula."""

    @abstractmethod
    def written(self, case: Case) -> Mapping[str, str]:
        """The formula of each output."""

    def formulas(self, case: Case) -> Formulas:
        return _parsed(self, tuple(self.written(case).items()))

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        return Evaluation(self, case, tensors, arithmetic).outputs(self.formulas(case))

    def arithmetic(self, case: Case, model: ErrorModel) -> Arithmetic:
        return Arithmetic(case, model, affine=True)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        formulas, epsilons = self.formulas(case), self.epsilons(case)
        return Variations(self, case, tensors, arithmetic, formulas, epsilons).mistakes()

    def reductions(self, case: Case) -> Sequence[Reduction]:
        axes = (part.axes for part in self.parts(case) if part.axes)
        return [Reduction(case, letters) for letters in dict.fromkeys([case.attrs["axes"], *axes])]

    def parts(self, case: Case) -> list[Expression]:
        return distinct_parts(self.formulas(case).values())

    def data_scales(self, case: Case) -> Scales:
        """Products of several inputs must stay in range. exp must leave it, on both sides."""
        if any(part.head in ("exp", *WITH_EXPONENTIALS) for part in self.parts(case)):
            return Scales(faint=0.15, huge=200, below=150)
        sizes = (self.number(case, epsilon) for epsilon in self.epsilons(case))
        return Scales(faint=min(filter(None, sizes), default=1e-4) ** 0.5, huge=300)

    def epsilons(self, case: Case) -> list[Expression]:
        """The attributes and numbers that keep a divisor from zero."""
        parts = self.parts(case)
        found = [part.operands[1] for part in parts if part.head in WITH_EPSILON and part.operands]
        added = [operand for part in parts if part.head == "+" for operand in part.operands]
        numbers = (o for o in added if isinstance(o.head, float) and o.head <= _LARGEST_EPSILON)
        named = (o for o in added if accepted_name(str(o), ["epsilon"]) and o.head in case.attrs)
        return list(dict.fromkeys([*found, *numbers, *named]))

    def number(self, case: Case, leaf: Expression) -> float:
        return abs(float(case.attrs.get(str(leaf), leaf.head)))

    def sum_of_squares(self, case: Case, tensors: Tensors) -> Array | None:
        if not self.epsilons(case):
            return None
        return self.reductions(case)[0].sum(finite_squares(tensors["x"]))


@lru_cache(maxsize=256)
def _parsed(op: FormulaOp, written: tuple[tuple[str, str], ...]) -> Formulas:
    names = {*op.keywords, *(output for output, _ in written)}
    return {output: parse(text, names, op.keywords) for output, text in written}
