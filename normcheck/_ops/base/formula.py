"""An op that is its formula. The reference, the bound and the mistakes all follow from that."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._core.spellings import accepted_name
from normcheck._formula import limits
from normcheck._formula.dangers import Dangers, dangers
from normcheck._formula.evaluation import Evaluation, Mistake, Outputs, Site, Tensors
from normcheck._formula.expression import Expression, Formulas, bare, parts_of
from normcheck._formula.parser import parse_statements
from normcheck._formula.primitives import PRIMITIVES
from normcheck._formula.shapes import letters_of
from normcheck._ops.base.common import activation_arguments, check_groups
from normcheck._ops.base.mistakes import Variations
from normcheck._ops.base.op import Op, Scales

_LARGEST_EPSILON = 1e-3  # a larger number that is added is not there to keep a divisor from zero


class Grouping(NamedTuple):
    """Which elements a function over groups takes together, unless the formula names axes."""

    letters: Callable[[Case], str]
    statistics: str  # what a tensor with one value for each group is over


OVER_AXES = Grouping(lambda case: str(case.attrs["axes"]), "rest")
PER_PLANE = Grouping(lambda case: case.layout.axes[2:], "NC")
PER_CHANNEL = Grouping(lambda case: case.layout.axes.replace("C", ""), "C")
PER_GROUP_OF_CHANNELS = Grouping(lambda case: case.layout.axes[1:], "NG")


@dataclass(frozen=True, eq=False)
class Program:
    """An op's formulas for the cases that have certain inputs, and what can be read off them."""

    formulas: Formulas
    epsilons: Sequence[Expression] = ()  # the attributes and numbers that keep a divisor from zero
    forward: "Program | None" = None  # what a backward pass was derived from
    step_names: Mapping[Expression, str] = field(default_factory=dict)  # those that a spec gives
    # What `FormulaOp.dangers` has found, by the values of the attributes.
    dangers: dict[str, Mapping[str, Dangers]] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[Expression]:
        return parts_of(self.formulas.values())

    @cached_property
    def norms(self) -> list[Expression]:
        return [part for part in self.parts if part.is_of("norm")]

    @cached_property
    def group_axes(self) -> list[str]:
        """The `axes` of each step that works on groups."""
        steps = (part for part in self.parts if part.operands and part.primitive.takes_group)
        return sorted({step.axes for step in steps})

    @cached_property
    def is_bare_norm(self) -> bool:
        result = next(iter(self.formulas.values()))
        result = result.operands[0] if result.applies("quantize") else result
        return result.is_of("norm") or result.applies("window_norm")


class FormulaOp(Op):
    """`formula` is the op's source: statements such as `y = rms(x, epsilon) * gamma`.

    An optional input that a case lacks drops out, with its term or its factor. If a case has an
    `activation`, that is applied to y. A saved statistic is that of the formula's norm.
    """

    grouping: Grouping = OVER_AXES

    def statements(self, text: str) -> Formulas:
        """The outputs and the named steps."""
        return parse_statements(text, self.keywords)

    def program(self, case: Case) -> Program:
        """The formulas as they apply to this case's inputs and attributes."""
        return _program_of_case(self, case)

    def compose(self, case: Case) -> Program:
        """Build what `program` remembers. A backward pass overrides this to differentiate."""
        saved = tuple(name for name, _ in case.saved)
        return self.program_with(case.attrs, case.inputs, saved)

    def program_with(
        self, attrs: Mapping[str, Any], inputs: Sequence[str], saved: tuple[str, ...] = ()
    ) -> Program:
        absent = frozenset(tensor.name for tensor in self.inputs if tensor.name not in inputs)
        zeros = frozenset(a.name for a in self.attributes if attrs.get(a.name, a.default) == 0)
        activation = attrs.get("activation"), *(attrs.get("activation_args") or ())
        return _program(self, self.written(attrs), absent, zeros, activation, saved)

    def letters(self, case: Case, axes: str = "") -> str:
        """The axis letters that the `axes` of a step stand for in this case."""
        return letters_of(axes, self.grouping.letters(case), case.layout.axes)

    def group(self, case: Case, axes: str = "") -> Reduction:
        """The elements that a step with these `axes` takes together. G is a group of channels."""
        is_grouped = "G" in axes or (not axes and self.grouping is PER_GROUP_OF_CHANNELS)
        width = self.group_width(case) if is_grouped else 0
        return Reduction(case, self.letters(case, axes).replace("G", "C"), width)

    def evaluation(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Evaluation:
        slots = {**self.input_slots(case), **self.output_slots(case)}
        formulas, group = self.program(case).formulas, partial(self.group, case)
        main, moved = self.main, self.moved_axes(case)
        return Evaluation(
            case, formulas, tensors, arithmetic, slots, self.like_x, group, main, moved
        )

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        return self.evaluation(case, tensors, arithmetic).outputs()

    def extremes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> list[Outputs]:
        return limits.extremes(self.evaluation(case, tensors, arithmetic))

    def arithmetic(self, case: Case, model: ErrorModel) -> Arithmetic:
        return Arithmetic(case, model, self.program(case).is_bare_norm)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        return self._variations(case, tensors, arithmetic).mistakes()

    def sites(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> list[Site]:
        variations, parts = self._variations(case, tensors, arithmetic), self.program(case).parts
        return [variations.site(part) for part in parts if not part.names.isdisjoint(tensors)]

    def _variations(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Variations:
        program, evaluation = self.program(case), self.evaluation(case, tensors, arithmetic)
        written = (program.forward or program).formulas
        return Variations(self, evaluation, program.epsilons, written, program.step_names)

    def reductions(self, case: Case) -> Sequence[Reduction]:
        named = self.program(case).group_axes
        found = [self.group(case, axes) for axes in ([""] * ("axes" in case.attrs) + named)]
        return list({(each.letters, each.group_width): each for each in found}.values())

    def independent_axes(self, case: Case) -> dict[str, int]:
        """A formula that names a size would mean something else for a part of that axis."""
        named = frozenset[str]().union(*(f.names for f in self.program(case).formulas.values()))
        return {a: step for a, step in super().independent_axes(case).items() if a not in named}

    def data_group(self, case: Case) -> Reduction:
        return self.group(case)

    def dangers(self, case: Case) -> Mapping[str, Dangers]:
        program = self.program(case)
        numbers = repr(case.attrs)
        if numbers not in program.dangers:
            written, outputs = (program.forward or program).formulas, program.formulas
            names = {
                name for formula in (*written.values(), *outputs.values()) for name in formula.names
            }
            inputs = sorted(names - {a.name for a in self.attributes} - {*case.sizes} | {self.main})
            positive = [t.name for t in self.inputs if t.meaning in ("positive", "variance")]
            with np.errstate(all="ignore"):
                program.dangers[numbers] = dangers(case, written, outputs, inputs, positive)
        return program.dangers[numbers]

    def data_scales(self, case: Case) -> Scales:
        """How large and how small the hard data of x should be.

        Under an exponential they go beyond float32's range of about 100 on both sides. Otherwise
        faint data have a variance near epsilon. Huge data are limited to 300 if the formula
        multiplies them before it normalizes, so that a product of several stays finite.
        """
        program = self.program(case)
        if any(part.applies("exp") or part.is_of("exponentials") for part in program.parts):
            unit = self.dangers(case).get(self.main, Dangers()).stretch
            return Scales(unit, faint=0.15 * unit, huge=200 * unit, below=150, masked=-150 * unit)
        sizes = (abs(float(case.attrs.get(str(leaf), leaf.head))) for leaf in program.epsilons)
        faint = math.sqrt(min(filter(None, sizes), default=1e-4))
        unnormalized: set[Expression] = {Expression(name) for name in self.like_x}
        for part in parts_of(bare(program.formulas).values()):
            if not (unnormalized.isdisjoint(part.operands) or part.is_of("norm")):
                if not part.applies("+"):
                    return Scales(faint=faint, huge=300)
                unnormalized.add(part)
        return Scales(faint=faint)

    def features(self, case: Case) -> set[Code]:
        on = {
            Code.ACTIVATION: case.attrs.get("activation") is not None,
            Code.AFFINE: any(t.optional and t.name in case.inputs for t in self.inputs),
        }
        return {code for code in on if on[code]}

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        if self.grouping is not PER_GROUP_OF_CHANNELS:
            return shape
        return (shape[0], shape[1] + -shape[1] % attrs["groups"], *shape[2:])

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        completed = dict(attrs)
        if "activation" in attrs:
            completed["activation_args"] = activation_arguments(attrs)
        if self.grouping is PER_GROUP_OF_CHANNELS:
            check_groups(attrs["groups"], shape[1])
        if attrs.get("param_axes") and not set(attrs["axes"]) <= set(attrs["param_axes"]):
            raise CaseError("param_axes", f"it must include the reduced axes, {attrs['axes']}.")
        return completed


@lru_cache(maxsize=256)
def _program_of_case(op: FormulaOp, case: Case) -> Program:
    """Every step of a case asks for this, so it is remembered for a whole batch."""
    return op.compose(case)


@lru_cache(maxsize=1024)
def _program(
    op: FormulaOp,
    text: str,
    absent: frozenset[str],
    zeros: frozenset[str],
    activation: tuple[Any, ...],
    saved: tuple[str, ...],
) -> Program:
    statements = op.statements(text)
    inputs = {tensor.name for tensor in op.inputs}
    kept = _without(statements, absent, inputs - absent, zeros)
    formulas = {tensor.name: kept[statements[tensor.name]] for tensor in op.outputs}
    if name := activation[0]:
        operands = (formulas["y"], *(Expression(float(number)) for number in activation[1:]))
        formulas["y"] = Expression(PRIMITIVES[name], operands)
    program = Program(formulas)
    formulas |= {name: Expression(PRIMITIVES[f"{name}_of"], (program.norms[0],)) for name in saved}
    steps = {kept[step]: name for name, step in statements.items() if name not in formulas}
    return Program(formulas, _epsilons(program, inputs), step_names=steps if op.definition else {})


def _without(
    formulas: Formulas, absent: frozenset[str], present: set[str], zeros: frozenset[str]
) -> dict[Expression, Expression]:
    """Each part without the operands that have only `absent` inputs, and the terms in `zeros`."""
    kept: dict[Expression, Expression] = {}
    for part in parts_of(formulas.values()):
        operands = [
            kept[operand]
            for operand in part.operands
            if operand.names.isdisjoint(absent) or not operand.names.isdisjoint(present)
            if not (part.applies("+") and operand.head in zeros and part.names & present)
        ]
        is_whole = len(operands) == len(part.operands)
        kept[part] = part.with_operands(*operands) if is_whole else next(iter(operands), part)
    return kept


def _epsilons(program: Program, inputs: set[str]) -> list[Expression]:
    found = [norm.operands[len(norm.tensors)] for norm in program.norms]
    for added in (o for part in program.parts if part.applies("+") for o in part.operands):
        is_small = isinstance(added.head, float) and 0 <= added.head <= _LARGEST_EPSILON
        is_attribute = isinstance(added.head, str) and added.head not in inputs
        if is_small or (is_attribute and accepted_name(str(added), ["epsilon"])):
            found.append(added)
    return list(dict.fromkeys(found))
