"""A normalization on a box of a case, where that box holds only a part of some sums."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount
from normcheck._bounds.moments import Moments
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Outputs, Tensors


def on_a_part(
    op: Normalization,
    whole: Case,
    statistics: tuple[Amount, Array],
    rest: Mapping[str, Array],
    measures: bool,
) -> Normalization:
    """`op` with the whole groups' mean and variance. `rest` is added to the outputs that it names.

    Unless it `measures`, it is like a batch norm at inference: no wrong sum is tried on it.
    """
    given = {"whole": whole, "statistics": statistics, "rest": rest, "measures": measures}
    part: Normalization = type(type(op).__name__, (_Part, type(op)), given)()
    return part


class _Part(Normalization):
    whole: Case
    statistics: tuple[Amount, Array]
    rest: Mapping[str, Array]
    measures: bool

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return super().reductions(case) if self.measures else ()

    def moments(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Moments:
        x, _ = self.operand(case, tensors, arithmetic)
        mean, variance = self.statistics
        own = super().moments(case, tensors, arithmetic)
        return own.replaced(x, mean if self.centred else None, variance)

    def normalize(self, case: Case, moments: Moments, arithmetic: Arithmetic) -> Normalized:
        return super().normalize(replace(self.whole, attrs=case.attrs), moments, arithmetic)

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        own = super().finish(case, tensors, normalized, arithmetic)
        return {n: replace(e, value=e.value + self.rest.get(n, 0.0)) for n, e in own.items()}
