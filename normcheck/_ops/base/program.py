"""An op's formulas as they apply to the cases that have certain inputs and attributes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from normcheck._core.case import Case
from normcheck._core.spellings import accepted_name
from normcheck._formula.expression import Expression, Formulas, abbreviations, derive, parts_of

_LARGEST_EPSILON = 1e-3  # a larger number that is added is not there to keep a divisor from zero


@dataclass(eq=False)
class Program:
    """The formulas that are run for a case, with what is often asked about them."""

    formulas: Formulas  # of the outputs
    written: Formulas  # the same, or for a backward pass those that it was derived from
    epsilons: Sequence[Expression] = ()  # the attributes and numbers that keep a divisor from zero
    step_names: Mapping[Expression, str] = field(default_factory=dict)  # those that a spec gives

    def __post_init__(self) -> None:
        self.parts = parts_of(self.formulas.values())
        self.names = frozenset[str]().union(*(each.names for each in self.formulas.values()))
        self.norms = [part for part in self.parts if part.is_of("norm")]
        # The `axes` of each step that works on groups.
        self.group_axes = sorted({p.axes for p in self.parts if p.is_of("group", "reduces")})

    def numbers(self, case: Case) -> dict[str, Any]:
        """The values of the attributes and the sizes that the formulas name."""
        names = self.names.union(*(formula.names for formula in self.written.values()))
        return {name: n for name, n in {**case.sizes, **case.attrs}.items() if name in names}

    @cached_property
    def steps(self) -> list[Expression]:
        """The steps on tensors. Those that work out a number, such as a slice's end, are not."""
        numbers = set(
            parts_of(n for part in self.parts for n in part.operands[len(part.tensors) :])
        )
        return [part for part in self.parts if part.operands and part not in numbers]

    @cached_property
    def short_names(self) -> dict[Expression, str]:
        """For findings. In a gradient, the steps of the forward pass go by their usual names."""
        names = dict(self.step_names)
        if self.written is not self.formulas:
            names |= {formula: name for name, formula in self.written.items() if formula.operands}
            names |= {self.norms[0]: "xhat"} if len(self.norms) == 1 else {}
        return abbreviations(self.formulas.values(), names)

    @cached_property
    def is_bare_norm(self) -> bool:
        """Whether the first output is the result of a norm, with no further step."""
        result = next(iter(self.formulas.values()), Expression(0.0))
        result = result.operands[0] if result.applies("quantize") else result
        return result.is_of("norm") or result.applies("window_norm")


def without(
    formulas: Formulas, absent: Collection[str], present: Collection[str], zeros: Collection[str]
) -> dict[str, Expression]:
    """Drop each operand whose inputs are all `absent`, and the `zeros` that are added to others."""

    def is_dropped(operand: Expression, step: Expression) -> bool:
        if step.applies("+") and operand.head in zeros:
            return not step.names.isdisjoint(present)
        return not operand.names.isdisjoint(absent) and operand.names.isdisjoint(present)

    def kept(part: Expression, operands: list[Expression]) -> Expression:
        """A step that loses an operand gives way to the other one."""
        pairs = zip(part.operands, operands, strict=True)
        left = [new for old, new in pairs if not is_dropped(old, part)]
        return part.with_operands(*left) if left == operands else next(iter(left), part)

    found = derive(formulas, kept)
    return {name: found[formula] for name, formula in formulas.items()}


def epsilons_of(formulas: Formulas, inputs: Collection[str]) -> list[Expression]:
    """The epsilon of each norm, and each small constant that is added or is a lower limit."""

    def is_epsilon(leaf: Expression, step: Expression) -> bool:
        if isinstance(leaf.head, float):  # the maximum with 0 is a relu
            return 0 < leaf.head <= _LARGEST_EPSILON or (leaf.head == 0 and step.applies("+"))
        is_attribute = isinstance(leaf.head, str) and leaf.head not in inputs
        return is_attribute and bool(accepted_name(str(leaf), ["epsilon"]))

    parts = parts_of(formulas.values())
    found = [part.operands[len(part.tensors)] for part in parts if part.is_of("norm")]
    for step in (part for part in parts if part.applies("+", "maximum")):
        found += [operand for operand in step.operands if is_epsilon(operand, step)]
    return list(dict.fromkeys(found))
