"""The mistakes that can be read off any formula, whatever its op.

Each step gives those that its primitive declares. Each `+`, `-`, `*` and `/` may lose an operand,
have the opposite effect, or come in another order. Inputs may be swapped or misread, an epsilon
may be misplaced, and the sums for a parameter's gradient may take other terms. What an operand
is made of, data or parameters, decides the finding's code.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from normcheck._bounds.values import Term, Value
from normcheck._core.dtypes import BFLOAT16
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Computation, Evaluation, Mistake, Site
from normcheck._formula.expression import Expression, Formulas, call, derive, parts_of, replaced
from normcheck._formula.parser import filled
from normcheck._formula.primitives.norm_mistakes import fixed_epsilons
from normcheck._ops.base.op import Op

_GROSS = (Code.WRONG_STATISTICS, Code.FORMULA)  # in a step over groups, any shape shows these
_DY = Expression("dy")


class FormulaMistakes:
    """The ways to get one evaluation of an op wrong. Most put one expression in another's place."""

    def __init__(self, op: Op, evaluation: Evaluation) -> None:
        self._op, self._evaluation = op, evaluation
        self._program = op.program(evaluation.case)
        self._steps = self._program.steps
        used = {operand for step in self._steps for operand in step.operands}
        self._inputs = {Expression(t.name): t for t in op.inputs if Expression(t.name) in used}

    def _site(self, part: Expression) -> Site:
        return Site(self._evaluation, part, self._text(part))

    def __iter__(self) -> Iterator[Mistake]:
        """Later steps come first, because their mistakes are the more specific ones."""
        yield from self._of_parameter_gradients()
        forward = set(parts_of(self._program.written.values()))
        for step in reversed(self._steps):
            if step.applies("+", "-", "*", "/"):
                yield from self._of_terms(step)
                yield from self._of_order(step)
            elif step in forward or step.applies("norm_gradient", "sum"):
                yield from self._of_primitive(step)
        yield from self._of_swaps()
        yield from self._of_inputs()
        yield from self._of_epsilons()

    def _text(self, part: Expression) -> str:
        return part.text(self._program.short_names)

    def _mistake(
        self,
        code: Code,
        name: str,
        changes: Mapping[Expression, Expression],
        only: Collection[str] = (),
        basic: bool = False,
    ) -> Mistake:
        """The formulas with these `changes`, in `only` some outputs or else in all."""
        return Mistake(code, name, "", self._evaluation.written(changes, only), basic=basic)

    def _of_primitive(self, step: Expression) -> Iterator[Mistake]:
        primitive, site = step.primitive, self._site(step)
        # The names of a family's mistakes do not say which of several such steps is meant.
        is_ambiguous = primitive.family and sum(s.head is primitive for s in self._steps) > 1
        place = f", in {site.text}" if is_ambiguous else ""
        for own in primitive.mistakes(site) if primitive.mistakes else ():
            yield replace(own, name=own.name + place, detail=own.detail and own.detail + place)
        subject = "the activation" if self._op.takes_activation else site.text
        for name, template, code in primitive.confusions:
            if (wrong := filled(template, step)) != step:
                name = name.format(step=subject, v=self._text(step.operands[0]))
                basic = primitive.takes_group and code in _GROSS
                mistake = self._mistake(code, name, {step: wrong}, basic=basic)
                yield replace(mistake, in_sums=primitive.takes_group)
        if step.is_of("activation"):
            yield from self._of_early_activation(step)
        if primitive.takes_group and primitive.gradients and not step.is_of("norm"):
            for other in () if self._evaluation.moved else site.group.rivals():
                name = f"{site.text} is taken over {other.letters}"
                changes = {step: replace(step, axes=other.letters)}
                yield replace(self._mistake(Code.WRONG_STATISTICS, name, changes), in_sums=True)

    def _of_early_activation(self, step: Expression) -> Iterator[Mistake]:
        linear = step.operands[0]
        norms = [part for part in parts_of([linear]) if part.is_of("norm") and part != linear]
        if len(norms) == 1 and (later := sorted(linear.names - norms[0].names, reverse=True)):
            early = step.with_operands(norms[0], *step.operands[1:])
            name = f"the activation comes before {' and '.join(later)}"
            yield self._mistake(Code.ACTIVATION, name, {step: _with(linear, norms[0], early)})

    def _of_terms(self, step: Expression) -> Iterator[Mistake]:
        """An operand is left out, or has the opposite effect."""
        left, right = step.operands
        # A square has no operand to lose, and `_of_epsilons` has the mistakes in an epsilon.
        if left == right or not set(step.operands).isdisjoint(self._program.epsilons):
            return
        kind = "term" if step.applies("+", "-") else "divisor" if step.applies("/") else "factor"
        commutes = step.applies("+", "*")
        for gone, rest in [(right, left), (left, right)] if commutes else [(right, left)]:
            code, parameters = self._code(gone, step), self._tensors(gone)
            if self._is_data(step) and not self._is_data(rest):
                continue
            if code == Code.RESIDUAL:
                yield from self._of_residual(step, gone, rest)
            elif code == Code.AFFINE and self._is_data(step) and len(parameters) == 1:
                yield self._mistake(code, f"{parameters[0]} is ignored", {step: rest}, basic=True)
            elif isinstance(gone.head, str) and not parameters:
                yield self._mistake(code, f"{gone} is ignored", {step: rest})
            elif self._is_data(step) or not parameters:
                name = f"the {kind} {self._text(gone)} is left out of {self._text(step)}"
                yield self._mistake(code, name, {step: rest})
        opposite = {"+": "-", "-": "+", "/": "*"}.get(step.primitive.name)
        if opposite and self._is_data(step):
            verb = {"-": "subtracted", "+": "added", "*": "a factor, not a divisor"}[opposite]
            name = f"{self._text(right)} is {verb}"
            yield self._mistake(self._code(right, step), name, {step: call(opposite, left, right)})

    def _of_residual(
        self, step: Expression, residual: Expression, rest: Expression
    ) -> Iterator[Mistake]:
        """A tensor that is added, as a residual is. The sum may be wrong in some outputs alone."""
        formulas, mistake = self._evaluation.formulas, partial(self._mistake, Code.RESIDUAL)
        returned = [name for name, formula in formulas.items() if formula == step]
        users = [name for name, formula in formulas.items() if step in parts_of(formula.operands)]
        # The mistake is in all outputs, which an empty list stands for, or in one of these parts.
        parts = [names for names in (*([name] for name in returned), users) if names]
        for only in [[], *parts] if len(parts) > 1 else [[]]:
            where = f" in {only[0]}" if only else ""
            yield mistake(f"{residual} is left out{where}", {step: rest}, only, basic=True)
            yield mistake(
                f"{residual} is added twice{where}", {step: call("+", step, residual)}, only
            )
        for name in [name for name in users if returned and formulas[name].applies("+", "*")]:
            late = call("+", _with(formulas[name], step, rest), residual)
            yield mistake(f"{residual} is added last in {name}", {formulas[name]: late})
        if rest.applies("norm_gradient"):
            scaled = filled("out + s * rstd_of(w)", rest, s=residual)
            yield mistake(f"{residual} is added before the factor rstd", {step: scaled})
            early = call("+", _DY, residual)
            yield mistake(f"{residual} is added to dy", {_DY: early, step: _with(rest, _DY, early)})

    def _of_order(self, step: Expression) -> Iterator[Mistake]:
        """A parameter is applied too early, or two of them not at all."""
        (inner, last), mistake = step.operands, partial(self._mistake, Code.AFFINE)
        if self._code(last, step) != Code.AFFINE or len(names := self._tensors(last)) != 1:
            return
        if step.applies("*") and inner.is_of("norm"):
            early = inner.with_operands(call("*", inner.operands[0], last), *inner.operands[1:])
            yield mistake(f"{names[0]} is applied before normalizing", {step: early, inner: early})
        if step.applies("+") and inner.applies("*") and self._is_data(inner.operands[0]):
            data, gain = inner.operands
            for other in self._tensors(gain)[:1] if not self._is_data(gain) else ():
                yield mistake(f"{other} and {names[0]} are both ignored", {step: data}, basic=True)
                early = call("*", call("+", data, last), gain)
                yield mistake(f"{names[0]} is added before {other} is applied", {step: early})

    def _of_swaps(self) -> Iterator[Mistake]:
        """Two inputs of one shape change places, where that makes a difference."""
        formulas, slots = self._program.formulas, self._evaluation.slots
        for (first, one), (second, other) in combinations(self._inputs.items(), 2):
            swap = {first: second, second: first}
            are_alike = slots[one.name].shape == slots[other.name].shape and one.over == other.over
            are_alike &= "whole" not in (one.meaning, other.meaning)
            if are_alike and _forms(replaced(formulas, swap)) != _forms(formulas):
                code = Code.AFFINE if one.meaning in ("gain", "shift") else self._code(first, first)
                yield self._mistake(code, f"{first} and {second} are swapped", swap)

    def _of_inputs(self) -> Iterator[Mistake]:
        """A gain or x is misread."""
        evaluation, case = self._evaluation, self._evaluation.case
        offsets = [step for step in self._steps if step.applies("+") and not self._is_data(step)]
        for leaf in (leaf for leaf, tensor in self._inputs.items() if tensor.meaning == "gain"):
            if not any(leaf in step.operands for step in offsets):
                raised = call("+", 1, leaf)
                yield self._mistake(Code.AFFINE, f"1 is added to {leaf}", {leaf: raised})
            site, values = self._site(leaf), evaluation.tensors[str(leaf)]
            firsts = {f"the first {leaf} is used throughout": (slice(1),) * values.ndim}
            if case.attrs.get("param_axes"):
                cuts = (slice(None if a in case.attrs["axes"] else 1) for a in case.layout.axes)
                firsts[f"the first head's {leaf} is used for all"] = tuple(cuts)
            for name, cut in firsts.items() if values.size > 1 else ():
                compute = site.giving(np.broadcast_to, values[cut], site.value.value.shape)
                yield Mistake(Code.AFFINE, name, "", compute)
        x = evaluation.tensors[self._op.main]
        subnormal = (np.abs(x) < case.dtype.smallest_normal) & (x != 0)
        if not case.dtype.is_quantized and subnormal.any():
            flushed = self._site(Expression(self._op.main)).giving(np.where, subnormal, 0.0, x)
            name, fix = "subnormal inputs are flushed to zero", "Keep subnormals."
            yield Mistake(Code.LOW_PRECISION, name, fix, flushed, allowance="flush-to-zero")

    def _of_epsilons(self) -> Iterator[Mistake]:
        """The mistakes in an epsilon that is added, or is a floor. A norm has its own."""

        def using(epsilon: Expression, number: float) -> Computation:
            return self._evaluation.written({epsilon: Expression(number)})

        roots = [step for step in self._steps if step.applies("sqrt", "rsqrt")]
        for step in (step for step in self._steps if step.applies("+", "maximum")):
            for rest, epsilon in (step.operands, step.operands[::-1]):
                if epsilon not in self._program.epsilons:
                    continue
                word = str(epsilon) if epsilon.names else "epsilon"
                yield self._mistake(Code.EPSILON, f"{word} is left out", {step: rest})
                own = self._evaluation.number(epsilon)
                yield from fixed_epsilons(word, own, partial(using, epsilon))
                divisor = call("+", call("sqrt", rest), epsilon)
                for root in (root for root in roots if step in root.operands and step.applies("+")):
                    outside = divisor if root.applies("sqrt") else call("/", 1, divisor)
                    name = "epsilon is added outside the square root"
                    yield self._mistake(Code.EPSILON, name, {root: outside})

    def _of_parameter_gradients(self) -> Iterator[Mistake]:
        """A kernel computes these sums side by side, so each mistake is made in all of them."""
        evaluation, formulas = self._evaluation, self._program.formulas
        sums = {name: formula for name, formula in formulas.items() if formula.applies("batch_sum")}
        if not sums:
            return

        def giving(wrong: Callable[[Site], Value]) -> Computation:
            sites = list(map(self._site, sums.values()))
            return lambda: evaluation.changed({s.part: wrong(s) for s in sites}).outputs()

        found: dict[str, Computation] = {}
        # The gradient of a parameter before the norm goes through that, and cannot do without it.
        is_after = not any(part.applies("norm_gradient") for part in parts_of(sums.values()))
        if is_after and len(norms := self._program.norms) == 1:
            unnormalized = {norms[0]: norms[0].operands[0]}
            found["sum dy * x in place of dy * xhat"] = evaluation.written(unnormalized, sums)
        for step in (s for s in self._steps if s.applies("*") and s.operands[0] == _DY):
            if self._code(step.operands[1], step) == Code.AFFINE:
                found[f"sum {self._text(step)}"] = evaluation.written({_DY: step}, sums)
        found |= {
            "are averaged": giving(_averaged),
            "cover only the first sample": giving(_first_sample),
        }
        right = (f"{self._text(each.operands[0])} for {name}" for name, each in sums.items())
        fix = f"Sum {', and '.join(right)}, over all the axes that the parameter lacks."
        for what, compute in found.items():
            yield Mistake(Code.PARAMETER_GRADIENT, f"the parameter gradients {what}", fix, compute)
        name = "the parameter gradients are running sums in half precision"
        yield Mistake(Code.LOW_PRECISION, name, "Accumulate them in float32.", giving(_stalled))

    def _tensors(self, part: Expression) -> list[str]:
        """The inputs on which a part depends."""
        return [tensor.name for tensor in self._op.inputs if tensor.name in part.names]

    def _is_data(self, part: Expression) -> bool:
        """Whether a part depends on an input of x's shape, and not on parameters alone."""
        return not part.names.isdisjoint(self._op.like_x)

    def _code(self, operand: Expression, step: Expression) -> Code:
        """The finding for a fault in one operand of a step."""
        if tensor := self._inputs.get(operand):
            if tensor.meaning in ("mean", "variance"):
                return Code.RUNNING_STATISTICS if tensor.only_for else Code.WRONG_STATISTICS
            if tensor.over == "all" and step.applies("+"):
                return Code.RESIDUAL
        about = operand if self._tensors(operand) else step
        if self._tensors(about) and not self._is_data(about):
            return Code.AFFINE
        if operand.is_of("activation"):
            return Code.ACTIVATION
        return Code.GRADIENT if self._op.forward else Code.FORMULA


def _with(formula: Expression, old: Expression, new: Expression) -> Expression:
    return replaced({"": formula}, {old: new})[""]


def _averaged(site: Site) -> Value:
    return site.value.mistaken_for(site.value.value / site.group.count)


def _first_sample(site: Site) -> Value:
    addends = np.zeros(site.operand().value.shape)
    addends[0] = site.operand().value[0]
    return site.value.mistaken_for(site.group.sum(addends))


def _stalled(site: Site) -> Value:
    """A running sum in a half type. Another order stalls nearby, so the estimate is loose."""
    batch, exact = site.group, site.value.value
    half = batch.case.dtype if batch.case.dtype.is_half else BFLOAT16
    addends = half.round(site.operand().value)
    rows = np.moveaxis(addends, batch.positions, range(len(batch.positions)))
    stalled = np.add.accumulate(rows.reshape(-1, exact.size))[-1].astype(np.float64)
    stalled = stalled.reshape(exact.shape)
    error = Term("order", 0.1, np.abs(stalled - exact) + half.spacing(stalled))
    return site.value.giving(stalled, [error])


def _forms(formulas: Formulas) -> list[int]:
    """Numbers that are the same for sums and products whose operands only have another order."""

    def form(part: Expression, of_operands: list[tuple[int, ...]]) -> tuple[int, ...]:
        """A number for the step, and then one for each operand. Brackets in a chain are dropped."""
        commutes, numbers = part.applies("+", "*"), list[int]()
        for operand, own in zip(part.operands, of_operands, strict=True):
            numbers += own[1:] if commutes and operand.head is part.head else [hash(own)]
        return hash((part.head, part.axes)), *(sorted(numbers) if commutes else numbers)

    found = derive(formulas, form)
    return [hash(found[formula]) for formula in formulas.values()]
