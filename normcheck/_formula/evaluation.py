"""Formulas, run on values with error terms, as they are or with one step changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Estimate, Term, total
from normcheck._bounds.pending import PENDING, may_hold
from normcheck._bounds.real_roundings import finished
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Value, constant, data_input, normalized_value, parameter
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.expression import Expression, Formulas, parts_of, replaced

# Real values in float64, with x's rank: an axis that a tensor lacks has size 1.
Tensors: TypeAlias = Mapping[str, Array]
Outputs: TypeAlias = dict[str, Estimate]
Computation: TypeAlias = Callable[[], Outputs]

# Tensors that hold only a part of each group may come with the statistics of the whole groups,
# under these keys. No input can have such a name.
WHOLE_MEAN, WHOLE_VARIANCE = "mean of the whole group", "variance of the whole group"
# A step that is used twice doubles its terms. Beyond so many, those of one name are added up.
_MOST_TERMS = 48


@dataclass(frozen=True)
class Mistake:
    """A wrong formula that people write. Diagnosis and `audit` both try it."""

    code: Code
    name: str
    fix: str
    compute: Computation  # what a kernel with this mistake would give
    detail: str = ""  # the name again, with this case's figures
    basic: bool = False  # any kernel of the op can make it, and any useful shape shows it
    allowance: str = ""  # the relaxation under which it is no mistake
    in_sums: bool = (
        False  # it changes the sums over a group, so it cannot be tried on a part of one
    )


@dataclass(frozen=True)
class Evaluation:
    """Formulas on one box of tensors. Each step is computed once, when it is first asked for."""

    case: Case
    formulas: Formulas
    tensors: Tensors
    arithmetic: Arithmetic
    slots: Mapping[str, Slot]  # of the inputs and outputs
    like_x: Collection[str]  # the inputs that have x's shape
    group: Callable[[str], Reduction]  # for the `axes` of an expression
    saved: Collection[Expression] = ()  # steps that a kernel may be given instead, in x's dtype
    is_backward: bool = False
    known: dict[Expression, Value] = field(default_factory=dict)

    def outputs(self) -> Outputs:
        # The outputs that are not like x come first. Where a group spans boxes, its statistics
        # are then not kept waiting for another pass by a step that needs their values.
        names = sorted(self.formulas, key=lambda name: name in self.like_x)
        found = {n: self.as_output(n, finished(self.value(self.formulas[n]))) for n in names}
        return {name: found[name] for name in self.formulas}

    def value(self, part: Expression) -> Value:
        if part not in self.known:
            self.known[part] = self._step(part) if part.operands else self._leaf(part)
        return self.known[part]

    def apply(self, part: Expression, *values: Value) -> Value:
        """The rule of a step's primitive, on these values of its tensors."""
        numbers = map(self.number, part.operands[len(values) :])
        if not part.primitive.takes_group:
            return part.primitive.bound(*values, *numbers)
        group = self.group(part.axes)
        spread = (self.spread(value, group) for value in values)
        return part.primitive.bound(*spread, *numbers, group)

    def number(self, leaf: Expression) -> Any:
        return self.case.attrs[leaf.head] if isinstance(leaf.head, str) else leaf.head

    def spread(self, value: Value, group: Reduction) -> Value:
        """With a copy for each element of the group, if it lacks one of the group's axes."""
        if value.per_element:
            return value
        sizes = enumerate(self.tensors["x"].shape)
        along = [size if axis in group.positions else 1 for axis, size in sizes]
        return value.spread(np.broadcast_shapes(value.value.shape, along))

    def as_output(self, name: str, estimate: Estimate) -> Estimate:
        """`estimate` in the shape of the output, with an axis of size 1 for each that it lacks."""
        value, judged, axes = estimate.value, estimate.judged, self.slots[name].layout.axes
        if self.is_backward and not (value is not PENDING and np.isfinite(value).all()):
            # Whether a NaN spreads into a gradient depends on the order of the operations.
            judged = judged & np.isfinite(value)
        if "G" in axes:
            once = partial(_per_group, self.group("G"))
            terms = (Term(t.name, once(t.factor), once(t.basis)) for t in estimate.terms)
            return Estimate(once(value), tuple(terms), once(estimate.magnitude), once(judged))
        sizes = zip(self.case.layout.axes, self.tensors["x"].shape, strict=True)
        shape = tuple(size if letter in axes else 1 for letter, size in sizes)
        if value is not PENDING and value.shape != shape:
            value = value + np.zeros(shape)
        return Estimate(value, estimate.terms, estimate.magnitude, judged)

    def _leaf(self, leaf: Expression) -> Value:
        name = str(leaf)
        if name not in self.tensors:
            return constant(self.number(leaf), self.arithmetic)
        if name in self.like_x:
            return data_input(name, self.tensors[name], self.arithmetic)
        return parameter(self.tensors[name], self.slots[name].dtype, self.arithmetic)

    def _step(self, part: Expression) -> Value:
        operands = [self.value(operand) for operand in part.tensors]
        judged = self._operands_judged(part, operands)
        value = self.apply(part, *operands)
        if (own := value.normalized) and own.norm.measures and WHOLE_VARIANCE in self.tensors:
            whole = own.moments.replaced(self.tensors.get(WHOLE_MEAN), self.tensors[WHOLE_VARIANCE])
            value = normalized_value(own.norm.normalize(whole), value)
        if part in self.saved and not self.arithmetic.storage_type:  # or it is charged already
            dtype = self.case.dtype
            rounding = dtype.roundoff * value.absolute + dtype.smallest_subnormal
            value = value.plus(Term("rounding of the input", 1.0, rounding))
        if len(value.terms) > _MOST_TERMS:
            value = replace(value, terms=_by_name(value))
        highest = self.arithmetic.highest
        if may_hold(np.logical_not(np.max(value.size) < highest / 2)):
            judged = judged & ~(value.size + value.error > highest)
        return value if judged is True else replace(value, judged=value.judged & judged)

    def _operands_judged(self, part: Expression, operands: list[Value]) -> Array | bool:
        """Where the terms of an operand do not hold, those of the step that uses it do not."""
        judged: Array | bool = True
        for operand, value in zip(part.tensors, operands, strict=True):
            if part.primitive.kind == "element":
                judged = judged & value.judged
            elif part.primitive.takes_group and operand.operands:
                group = self.group(part.axes)
                shape = self.tensors["x"].shape
                if not value.per_element:
                    shape = self.spread(value, group).value.shape
                judged = judged & group.everywhere(value.judged, shape)
        return judged

    def changed(
        self,
        parts: Mapping[Expression, Expression] | None = None,
        values: Mapping[Expression, Value] | None = None,
    ) -> "Evaluation":
        """With some `parts` written otherwise, or given other `values`.

        The steps that do not depend on the change are not computed again.
        """
        known, stale = dict(self.known), set(values or ())
        for part in parts_of(self.formulas.values()) if stale else ():
            if not stale.isdisjoint(part.operands):
                stale.add(part)
        known = {part: value for part, value in known.items() if part not in stale}
        formulas = replaced(self.formulas, parts) if parts else self.formulas
        return replace(self, formulas=formulas, known=known | dict(values or {}))


@dataclass(frozen=True)
class Site:
    """One step of an evaluation, at which a mistake can be made."""

    evaluation: Evaluation
    part: Expression
    text: str  # the step, as a finding names it
    fix: str  # to compute the right formula

    @property
    def value(self) -> Value:
        return self.evaluation.value(self.part)

    @property
    def group(self) -> Reduction:
        return self.evaluation.group(self.part.axes)

    def operand(self, place: int = 0) -> Value:
        value = self.evaluation.value(self.part.operands[place])
        is_spread = self.part.primitive.takes_group
        return self.evaluation.spread(value, self.group) if is_spread else value

    def giving(self, wrong: Callable[..., Value | Array], *arguments: Any) -> Computation:
        """The outputs if this step gives `wrong(*arguments)`. A mere array keeps the errors."""

        def compute() -> Outputs:
            found = wrong(*arguments)
            value = found if isinstance(found, Value) else self.value.mistaken_for(found)
            return self.evaluation.changed(values={self.part: value}).outputs()

        return compute


def _per_group(channels: Reduction, amount: Any) -> Any:
    return channels.per_group(amount) if isinstance(amount, np.ndarray) and amount.ndim else amount


def _by_name(value: Value) -> tuple[Term, ...]:
    groups: dict[str, list[Term]] = {}
    for term in value.terms:
        groups.setdefault(term.name, []).append(term)
    sums: dict[str, Amount] = {name: total(terms, value.value) for name, terms in groups.items()}
    return tuple(Term(name, 1.0, sums[name], terms[0].unbiased) for name, terms in groups.items())
