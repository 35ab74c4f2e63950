"""Formulas, run on values with error terms, as they are or with one step changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.ledger import PENDING, may_reach
from normcheck._bounds.real_roundings import finished, in_float32
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import (
    Estimate,
    Term,
    Value,
    constant,
    data_input,
    normalized_value,
    parameter,
    total,
    whole_numbers,
)
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.expression import Expression, Formulas, call, derive, replaced

# Real values in float64, with x's rank: an axis that a tensor lacks has size 1.
Tensors: TypeAlias = Mapping[str, Array]
Outputs: TypeAlias = dict[str, Estimate]
Computation: TypeAlias = Callable[[], Outputs]

# Tensors that hold only a part of each group may come with the statistics of the whole groups,
# under these keys. No input can have such a name.
WHOLE_MEAN, WHOLE_VARIANCE = "mean of the whole group", "variance of the whole group"
# A step that is used twice doubles its terms. Beyond so many, those of one name are added up.
_MOST_TERMS = 48


@dataclass
class Mistake:
    """A wrong formula that people write. Diagnosis and `audit` both try it."""

    code: Code
    name: str
    fix: str
    compute: Computation  # what a kernel with this mistake would give
    detail: str = ""  # the name again, with this case's figures
    basic: bool = False  # any kernel of the op can make it, and any useful shape shows it
    allowance: str = ""  # the relaxation under which it is no mistake
    in_sums: bool = False  # it changes the sums over a group, so a part of one cannot show it


@dataclass(eq=False)
class Evaluation:
    """Formulas on one box of tensors. Each step is computed once, when it is first asked for."""

    case: Case
    formulas: Formulas
    tensors: Tensors
    arithmetic: Arithmetic
    slots: Mapping[str, Slot]  # of the inputs and outputs
    like_x: Collection[str]  # the inputs that have x's shape
    group: Callable[[str], Reduction]  # for the `axes` of an expression
    main: str = "x"  # the input whose shape is the case's
    moved: str = ""  # the axes along which a tensor or a step may have another length than that
    saved: Collection[Expression] = ()  # steps that a kernel may be given instead, in x's dtype
    is_backward: bool = False
    known: dict[Expression, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.shape = self.tensors[self.main].shape  # of x in this box

    def outputs(self) -> Outputs:
        # The outputs that are not like x come first. Where a group spans boxes, its statistics
        # are then not kept waiting for another pass by a step that needs their values.
        names = sorted(self.formulas, key=lambda name: name in self.like_x)
        found = {n: self.as_output(n, finished(self.value(self.formulas[n]))) for n in names}
        return {name: found[name] for name in self.formulas}

    def value(self, part: Expression) -> Value:
        if (found := self.known.get(part)) is None:
            found = self._step(part) if part.operands else self._leaf(part, self.arithmetic)
            self.known[part] = found
        return found

    def number(self, part: Expression) -> Any:
        return part.number({**self.case.sizes, **self.case.attrs})

    def apply(self, step: Expression, *values: Value) -> Value:
        """The rule of a step's primitive, on these values of its tensors."""
        primitive, others = step.primitive, list(map(self.number, step.operands[len(values) :]))
        if step.works_wide and not primitive.gives:
            values = tuple(map(in_float32, values))
        if primitive.has_axes:
            group = self.group_of(step, *values)
            values = tuple(self.operand(step, value, group) for value in values)
            others.append(group)
        found = primitive.bound(*values, *others)
        if primitive.keeps_whole and all(value.is_whole for value in values):
            return found.as_a_whole(terms=(), is_whole=True, is_rounded=primitive.gives == "truth")
        return found

    def group_of(self, step: Expression, *values: Value) -> Reduction:
        """The elements that a step takes together, if its tensors have these values."""
        group = self.group(step.axes)
        if not (self.moved and step.primitive.takes_group):
            return group
        shape = np.broadcast_shapes([1] * len(self.shape), *(each.value.shape for each in values))
        lengths = dict(zip(self.case.layout.axes, shape, strict=True))
        return group.with_lengths({letter: lengths[letter] for letter in self.moved})

    def operand(self, step: Expression, value: Value, group: Reduction) -> Value:
        """Broadcast `value` to x's rank, and over each group if the step works on groups."""
        if value.per_element or not step.primitive.has_axes:
            return value
        along = [1] * len(self.shape)
        for letter, axis in zip(group.letters, group.positions, strict=True):
            if step.primitive.takes_group:
                along[axis] = (group.case.shape if letter in self.moved else self.shape)[axis]
        return value.spread(tuple(along))

    def as_output(self, name: str, estimate: Estimate) -> Estimate:
        """`estimate` in the shape of the output, with an axis of size 1 for each that it lacks."""
        value, judged, slot = estimate.value, estimate.judged, self.slots[name]
        axes = slot.layout.axes
        if self.is_backward and not (value is not PENDING and np.isfinite(value).all()):
            # Whether a NaN spreads into a gradient depends on the order of the operations.
            judged = judged & np.isfinite(value)
        if "G" in axes:
            once = self._once_for_each_group
            terms = (Term(t.name, once(t.factor), once(t.basis)) for t in estimate.terms)
            return Estimate(once(value), tuple(terms), once(estimate.magnitude), once(judged))
        sizes = dict(zip(self.case.layout.axes, self.shape, strict=True))
        sizes |= {a: size for a, size in zip(axes, slot.shape, strict=True) if a in self.moved}
        shape = tuple(size if letter in axes else 1 for letter, size in sizes.items())
        if value is not PENDING and value.shape != shape:
            value = value + np.zeros(shape)
        return Estimate(value, estimate.terms, estimate.magnitude, judged)

    def _once_for_each_group(self, amount: Any) -> Any:
        """In a formula, what belongs to a group of channels has a copy for each of those."""
        has_copies = isinstance(amount, np.ndarray) and amount.ndim
        return amount[:, :: self.group("G").group_width or 1] if has_copies else amount

    def _leaf(self, leaf: Expression, arithmetic: Arithmetic) -> Value:
        if not isinstance(name := leaf.head, str) or name not in self.tensors:
            return constant(self.number(leaf), arithmetic)
        values, slot, is_like_x = self.tensors[name], self.slots.get(name), name in self.like_x
        if slot and "G" in slot.layout.axes:
            values = values.repeat(self.group("G").group_width, 1)[:, : self.shape[1]]
        if slot and slot.dtype.is_integer and slot.quantization is None:
            return whole_numbers(values, arithmetic, is_like_x)
        if is_like_x:
            return data_input(name, values, arithmetic)
        return parameter(values, self.slots[name].dtype, arithmetic)

    def _step(self, step: Expression) -> Value:
        # A step in float32 has no cause to round a number or a parameter to the half type first.
        operands = [
            self._leaf(operand, self.arithmetic.wide)
            if step.works_wide and not operand.operands
            else self.value(operand)
            for operand in step.tensors
        ]
        judged = self._operands_judged(step, operands)
        value = self.apply(step, *operands)
        if (own := value.normalized) and own.norm.measures and WHOLE_VARIANCE in self.tensors:
            whole = own.moments.replaced(self.tensors.get(WHOLE_MEAN), self.tensors[WHOLE_VARIANCE])
            value = normalized_value(own.norm.normalize(whole), value)
        if step in self.saved and not self.arithmetic.storage_type:  # or it is charged already
            dtype = self.case.dtype
            rounding = dtype.roundoff * value.absolute + dtype.smallest_subnormal
            value = value.plus(Term("rounding of the input", 1.0, rounding))
        if len(value.terms) > _MOST_TERMS:
            value = value.but(terms=_by_name(value))
        # A step that may overflow has no bound. Only a large element counts as such, whatever the
        # others in its box are, so that the verdict does not depend on how a case is cut.
        highest = self.arithmetic.highest
        if may_reach(value.size, highest / 2):
            judged = judged & ~((value.size >= highest / 2) & (value.size + value.error > highest))
        return value if judged is True else value.but(judged=value.judged & judged)

    def _operands_judged(self, step: Expression, operands: list[Value]) -> Array | bool:
        """Where the terms of an operand do not hold, those of the step that uses it do not."""
        judged: Array | bool = True
        for operand, value in zip(step.tensors, operands, strict=True):
            if step.primitive.kind == "element":
                judged = judged & value.judged
            elif step.primitive.takes_group and operand.operands:
                group = self.group_of(step, *operands)
                is_like_x = value.per_element and not self.moved
                shape = self.shape if is_like_x else self.operand(step, value, group).value.shape
                judged = judged & group.everywhere(value.judged, shape)
        return judged

    def written(
        self, changes: Mapping[Expression, Expression], only: Collection[str] = ()
    ) -> Computation:
        """The outputs if these parts are written otherwise, in all outputs or `only` in some."""

        def compute() -> Outputs:
            parts = changes
            if self.moved:  # a later slice needs an axis that the new step may lack
                parts = {old: call("broadcast_as", new, old) for old, new in changes.items()}
            wrong = replaced({name: self.formulas[name] for name in only or self.formulas}, parts)
            formulas = {**self.formulas, **wrong}
            return replace(self, formulas=formulas, known=dict(self.known)).outputs()

        return compute

    def changed(self, values: Mapping[Expression, Value]) -> "Evaluation":
        """Return an evaluation in which some parts have other values. It reuses all that it can."""
        is_stale: Mapping[Expression, bool]
        is_stale = derive(self.formulas, lambda part, operands: part in values or any(operands))
        known = {part: value for part, value in self.known.items() if not is_stale.get(part, True)}
        return replace(self, known=known | dict(values))


@dataclass(eq=False)
class Site:
    """One step of an evaluation, at which a mistake can be made."""

    evaluation: Evaluation
    part: Expression
    text: str  # the step, as a finding names it

    @property
    def value(self) -> Value:
        return self.evaluation.value(self.part)

    @property
    def group(self) -> Reduction:
        return self.evaluation.group_of(self.part, *map(self.evaluation.value, self.part.tensors))

    @property
    def numbers(self) -> list[Any]:
        return list(map(self.evaluation.number, self.part.operands[len(self.part.tensors) :]))

    def operand(self, place: int = 0) -> Value:
        value = self.evaluation.value(self.part.operands[place])
        return self.evaluation.operand(self.part, value, self.group)

    def giving(self, wrong: Callable[..., Value | Array], *arguments: Any) -> Computation:
        """The outputs if this step gives `wrong(*arguments)`. A mere array keeps the errors."""

        def compute() -> Outputs:
            found = wrong(*arguments)
            value = found if isinstance(found, Value) else self.value.mistaken_for(found)
            return self.evaluation.changed({self.part: value}).outputs()

        return compute


def _by_name(value: Value) -> tuple[Term, ...]:
    groups: dict[str, list[Term]] = {}
    for term in value.terms:
        groups.setdefault(term.name, []).append(term)
    return tuple(
        Term(name, 1.0, total(terms, value.value), terms[0].unbiased)
        for name, terms in groups.items()
    )
