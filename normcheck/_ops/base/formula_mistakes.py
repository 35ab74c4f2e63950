"""The mistakes of an op that is a formula: those of its functions, and of its own terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import combinations

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._ops.base.common import USUAL_EPSILONS
from normcheck._ops.base.evaluation import GROUP_RULES, Evaluation, Formulas, Rules
from normcheck._ops.base.expressions import ELEMENTWISE, Expression, distinct_parts, parse
from normcheck._ops.base.lanes import TAIL_FIX, idle_lanes, places, tails
from normcheck._ops.base.op import Mistake, Op, Outputs, Tensors
from normcheck._ops.base.wrong_exponentials import WITH_EXPONENTIALS, wrong_sums

# In what follows, v is the function's argument, e its epsilon and n the length of a group.
_CENTRED = "(v - mean(v))"
_VARIANCE = f"mean({_CENTRED} * {_CENTRED})"
_ACTIVATIONS = ("silu", "gelu", "relu", "sigmoid", "tanh")
_CONFUSIONS: Mapping[str, Sequence[tuple[Code, str, str]]] = {
    "rms": (
        (Code.EPSILON, "epsilon is added outside the square root", "v / (sqrt(mean(v * v)) + e)"),
        (Code.BESSEL, "the squares are divided by n - 1", "v * rsqrt(sum(v * v) / (n - 1) + e)"),
        (Code.WRONG_STATISTICS, "the mean is subtracted", "standardize(v, e)"),
        (
            Code.WRONG_STATISTICS,
            "the squares are summed, not averaged",
            "v * rsqrt(sum(v * v) + e)",
        ),
        (Code.WRONG_STATISTICS, "the square root is missing", "v / (mean(v * v) + e)"),
    ),
    "standardize": (
        (
            Code.EPSILON,
            "epsilon is added outside the square root",
            f"{_CENTRED} / (sqrt({_VARIANCE}) + e)",
        ),
        (
            Code.BESSEL,
            "the squares are divided by n - 1",
            f"{_CENTRED} * rsqrt({_VARIANCE} * n / (n - 1) + e)",
        ),
        (Code.WRONG_STATISTICS, "nothing is centred, as in RMS norm", "rms(v, e)"),
        (Code.WRONG_STATISTICS, "the mean is not subtracted", f"v * rsqrt({_VARIANCE} + e)"),
        (Code.WRONG_STATISTICS, "the square root is missing", f"{_CENTRED} / ({_VARIANCE} + e)"),
    ),
    "mean": (
        (Code.BESSEL, "{} is divided by n - 1", "sum(v) / (n - 1)"),
        (Code.WRONG_STATISTICS, "{} is a sum", "sum(v)"),
    ),
    "sum": ((Code.WRONG_STATISTICS, "{} is a mean", "mean(v)"),),
    "max": ((Code.WRONG_STATISTICS, "{} starts at zero", "relu(max(v))"),),
    "softmax": ((Code.FORMULA, "{} is not divided by the sum", "exp(v - max(v))"),),
    "log_softmax": ((Code.FORMULA, "{} lacks the logarithm of the sum", "v - max(v)"),),
    "logsumexp": ((Code.FORMULA, "the maximum is not added back", "logsumexp(v) - max(v)"),),
    "sqrt": ((Code.FORMULA, "{} acts as rsqrt", "rsqrt(v)"),),
    "rsqrt": (
        (Code.FORMULA, "{} acts as sqrt", "sqrt(v)"),
        (Code.FORMULA, "{} lacks the root", "1 / v"),
    ),
    "exp": ((Code.FORMULA, "{} has the base 2", "exp(v * 0.6931471805599453)"),),
    "log": ((Code.FORMULA, "{} has the base 2", "log(v) * 1.4426950408889634"),),
    "gelu": (
        (
            Code.ACTIVATION,
            "{} is the approximation by tanh",
            "v * (1 + tanh(0.7978845608028654 * (v + 0.044715 * v * v * v))) / 2",
        ),
        (Code.ACTIVATION, "{} is the approximation by sigmoid", "v * sigmoid(1.702 * v)"),
    ),
}
# With k, which is 1 but for the tail; and with p idle lanes, which hold zeros.
_WITHOUT_TAIL = {
    "sum": "sum(v * k)",
    "mean": "mean(v * k)",
    "rms": "v * rsqrt(mean(v * v * k) + e)",
    "standardize": "(v - mean(v * k)) * rsqrt(mean((v - mean(v * k)) * (v - mean(v * k)) * k) + e)",
}
_WITH_PADDING = {
    "mean": ("padding is counted in the statistics", "sum(v) / (n + p)"),
    "rms": ("padding is counted in the statistics", "v * rsqrt(sum(v * v) / (n + p) + e)"),
    "standardize": (
        "masked lanes add the squared mean to the variance",
        f"{_CENTRED} * rsqrt({_VARIANCE} + mean(v) * mean(v) * p / n + e)",
    ),
}
_GROSS = (Code.WRONG_STATISTICS, Code.FORMULA)
_KEPT = "kept elements"  # no input can have this name


@dataclass(frozen=True)
class Variations:
    op: Op
    case: Case
    tensors: Tensors
    arithmetic: Arithmetic
    formulas: Formulas
    epsilons: Sequence[Expression]

    def mistakes(self) -> Iterator[Mistake]:
        yield from self._of_epsilons()
        for part in self._parts:
            yield from self._of_function(part)
            if part.is_over_groups:
                yield from self._of_group(part)
        yield from self._of_terms()
        yield from self._of_inputs()

    @cached_property
    def _parts(self) -> list[Expression]:
        return [part for part in distinct_parts(self.formulas.values()) if part.operands]

    def _outputs(
        self,
        changes: Mapping[Expression, Expression],
        rules: Rules = GROUP_RULES,
        kept: Array | None = None,
    ) -> Outputs:
        formulas = {name: each.replacing(changes) for name, each in self.formulas.items()}
        tensors = self.tensors if kept is None else {**self.tensors, _KEPT: kept.astype(np.float64)}
        return Evaluation(self.op, self.case, tensors, self.arithmetic, rules).outputs(formulas)

    def _mistake(
        self, code: Code, name: str, changes: Mapping[Expression, Expression], detail: str = ""
    ) -> Mistake:
        fix = "; ".join(f"{output} = {formula}" for output, formula in self.formulas.items())
        return Mistake(code, name, f"Compute {fix}.", partial(self._outputs, changes), detail)

    def _of_epsilons(self) -> Iterator[Mistake]:
        for epsilon in self.epsilons:
            own = float(self.case.attrs.get(str(epsilon), epsilon.head))
            word = str(epsilon) if epsilon.names else "epsilon"
            yield self._mistake(Code.EPSILON, f"{word} is left out", {epsilon: Expression(0.0)})
            for usual in (usual for usual in USUAL_EPSILONS if usual != own):
                detail = f"behaves as {word} = {usual:g} where the case says {own:g}"
                name = f"{word} is fixed at {usual:g}"
                yield self._mistake(Code.EPSILON, name, {epsilon: Expression(usual)}, detail)

    def _of_function(self, part: Expression) -> Iterator[Mistake]:
        wrong = list(_CONFUSIONS.get(str(part.head), ()))
        if part.head in _ACTIVATIONS:
            others = (other for other in _ACTIVATIONS if other != part.head)
            wrong += [(Code.ACTIVATION, f"{{}} acts as {other}", f"{other}(v)") for other in others]
        if part.head in ELEMENTWISE:
            code = Code.ACTIVATION if part.head in _ACTIVATIONS else Code.FORMULA
            wrong.append((code, f"the {part.head} of {{}} is left out", "v"))
        for code, name, template in wrong:
            subject = part.operands[0] if template == "v" else part
            found = self._mistake(code, name.format(subject), {part: self._filled(template, part)})
            yield replace(found, basic=part.is_over_groups and code in _GROSS)
        if part.head in ("sqrt", "rsqrt") and part.operands[0].head == "+":
            rest, last = part.operands[0].operands
            if last in self.epsilons:
                outside = Expression("+", (Expression("sqrt", (rest,)), last))
                moved = outside if part.head == "sqrt" else Expression("/", (_ONE, outside))
                name = "epsilon is added outside the square root"
                yield self._mistake(Code.EPSILON, name, {part: moved})

    def _of_group(self, part: Expression) -> Iterator[Mistake]:
        group, head = self._group(part), str(part.head)
        count, axes = group.count, self.case.layout.axes
        if head in WITH_EXPONENTIALS:
            for found in wrong_sums(count):
                compute = partial(self._outputs, {}, found.rules)
                yield Mistake(found.code, found.name, found.fix, compute, found.detail)
        for tail in tails(count) if head in _WITHOUT_TAIL else ():
            changes = {part: self._filled(_WITHOUT_TAIL[head], part)}
            yield Mistake(
                Code.TAIL,
                f"{part} leaves out the tail",
                TAIL_FIX,
                partial(self._outputs, changes, kept=places(group) < count - tail),
                f"{part} leaves out the last {tail} of {count} elements",
            )
        for lanes in idle_lanes(count) if head in _WITH_PADDING else ():
            name, template = _WITH_PADDING[head]
            detail = f"{name} ({count} elements padded to {count + lanes})"
            changes = {part: self._filled(template, part, lanes)}
            yield replace(self._mistake(Code.TAIL, name, changes, detail), fix=TAIL_FIX)
        toggled = ("".join(a for a in axes if (a in group.letters) != (a == b)) for b in axes)
        for letters in dict.fromkeys([*toggled, *axes, axes]):
            if letters and letters != group.letters:
                name = f"{part} is taken over {letters}"
                yield self._mistake(
                    Code.WRONG_STATISTICS, name, {part: part._replace(axes=letters)}
                )

    def _of_terms(self) -> Iterator[Mistake]:
        for part in (part for part in self._parts if len(part.operands) == 2 and part.rank < 3):
            left, right = part.operands
            kind = "term" if part.rank == 1 else "divisor" if part.head == "/" else "factor"
            remains = {right: left} | ({left: right} if part.head in ("+", "*") else {})
            for gone, rest in remains.items():
                if gone not in self.epsilons and left != right:
                    name = f"the {kind} {gone} is left out of {part}"
                    yield self._mistake(self._code(gone, part), name, {part: rest})
            opposite = {"+": "-", "-": "+", "/": "*"}.get(str(part.head))
            if opposite and right not in self.epsilons:
                wrong = part._replace(head=opposite)
                yield self._mistake(self._code(right, part), f"{part} is {wrong}", {part: wrong})

    def _of_inputs(self) -> Iterator[Mistake]:
        inputs = {Expression(t.name): t for t in self.op.inputs if t.name in self.tensors}
        for (first, one), (second, other) in combinations(inputs.items(), 2):
            swap = {first: second, second: first}
            changed = any(_form(f.replacing(swap)) != _form(f) for f in self.formulas.values())
            if changed and one.over == other.over:
                code = Code.FORMULA if one.over == "all" else Code.AFFINE
                yield self._mistake(code, f"{first} and {second} are swapped", swap)
        for leaf, tensor in inputs.items():
            if tensor.meaning == "gain":
                raised = {leaf: Expression("+", (_ONE, leaf))}
                yield self._mistake(Code.AFFINE, f"1 is added to {leaf}", raised)

    def _code(self, term: Expression, whole: Expression) -> Code:
        """The finding for a fault in one operand."""
        parameters = {tensor.name for tensor in self.op.inputs if tensor.role == "parameter"}
        names = term.names or whole.names
        if term.head in _ACTIVATIONS:
            return Code.ACTIVATION
        if names and names <= parameters:
            return Code.AFFINE
        is_tensor = not term.operands and term.names & self.op.like_x
        return Code.RESIDUAL if is_tensor and whole.head == "+" else Code.FORMULA

    def _group(self, part: Expression) -> Reduction:
        return Reduction(self.case, part.axes or self.case.attrs["axes"])

    def _filled(self, template: str, part: Expression, lanes: int = 0) -> Expression:
        numbers: dict[str, str | float] = {
            "n": float(self._group(part).count),
            "p": float(lanes),
            "k": _KEPT,
        }
        values = {Expression(name): Expression(value) for name, value in numbers.items()}
        values |= dict(zip(map(Expression, "ve"), part.operands, strict=False))
        return _over(_template(template), part.axes).replacing(values)


_ONE = Expression(1.0)


@cache
def _template(text: str) -> Expression:
    return parse(text, "venpk", "e")


def _over(template: Expression, axes: str) -> Expression:
    operands = tuple(_over(operand, axes) for operand in template.operands)
    return Expression(template.head, operands, axes if template.is_over_groups else "")


def _form(part: Expression) -> str:
    """The same for sums and products whose operands only have another order."""

    def operands(inner: Expression) -> Iterator[str]:
        for operand in inner.operands:
            yield from operands(operand) if operand.head == part.head else [_form(operand)]

    forms = sorted(operands(part)) if part.head in ("+", "*") else list(map(_form, part.operands))
    return f"{part.head}{part.axes}({','.join(forms)})"
