"""The mistakes of an op that is a formula: those of its primitives, and those of its own terms."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from normcheck._bounds.estimate import Term
from normcheck._bounds.values import Value
from normcheck._core.dtypes import BFLOAT16
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Evaluation, Mistake, Outputs, Site
from normcheck._formula.expression import Expression, Formulas, parts_of, replaced
from normcheck._formula.parser import filled
from normcheck._formula.primitives import PRIMITIVES
from normcheck._formula.primitives.norm_mistakes import EPSILON_FIX, USUAL_EPSILONS
from normcheck._ops.base.op import Op, TensorSpec

Changes = Mapping[Expression, Expression]

_GROSS = (Code.WRONG_STATISTICS, Code.FORMULA)  # in a step over groups, any shape shows these


@dataclass(frozen=True)
class Variations:
    op: Op
    evaluation: Evaluation
    epsilons: Sequence[Expression]
    written: Formulas  # the op's own formulas, or for a backward pass those of the forward one
    step_names: Mapping[Expression, str]

    def mistakes(self) -> Iterator[Mistake]:
        """Later steps come first, because their mistakes are the more specific ones."""
        yield from self._of_parameter_gradients()
        for step in reversed(self._steps):
            if len(step.operands) == 2 and step.applies("+", "-", "*", "/"):
                yield from self._of_terms(step)
                yield from self._of_order(step)
            elif step in self._written_parts or step.applies("norm_gradient", "sum"):
                yield from self._of_primitive(step)
        yield from self._of_inputs()
        yield from self._of_epsilons()

    def site(self, part: Expression) -> Site:
        return Site(self.evaluation, part, self._text(part))

    @cached_property
    def _steps(self) -> list[Expression]:
        """The steps on tensors. Those that work out a number, such as a slice's end, are not."""
        steps = [part for part in parts_of(self.evaluation.formulas.values()) if part.operands]
        numbers = set(parts_of(n for step in steps for n in step.operands[len(step.tensors) :]))
        return [step for step in steps if step not in numbers]

    @cached_property
    def _written_parts(self) -> set[Expression]:
        saved = (step for step in self._steps if step.primitive.kind == "statistic")
        return {*parts_of(self.written.values()), *saved}

    @cached_property
    def _inputs(self) -> dict[Expression, TensorSpec]:
        """The inputs that the formulas use."""
        used = {operand for step in self._steps for operand in step.operands}
        return {Expression(t.name): t for t in self.op.inputs if Expression(t.name) in used}

    @cached_property
    def _short_names(self) -> dict[Expression, str]:
        """In a gradient, the steps of the forward pass go by their usual names."""
        if not self.evaluation.is_backward:
            return dict(self.step_names)
        norms = [part for part in self._steps if part.is_of("norm")]
        outputs = {formula: name for name, formula in self.written.items() if formula.operands}
        return dict(self.step_names) | outputs | ({norms[0]: "xhat"} if len(norms) == 1 else {})

    def _text(self, part: Expression) -> str:
        return part.shortened(self._short_names)

    def _mistake(
        self,
        code: Code,
        name: str,
        changes: Changes,
        only: Collection[str] = (),
        basic: bool = False,
    ) -> Mistake:
        """The formulas with these `changes`, in all outputs or `only` in some."""

        def compute() -> Outputs:
            wrong = self.evaluation.changed(changes).outputs()
            return (
                self.evaluation.outputs() | {name: wrong[name] for name in only} if only else wrong
            )

        return Mistake(code, name, "", compute, basic=basic)

    def _of_primitive(self, step: Expression) -> Iterator[Mistake]:
        primitive, site = step.primitive, self.site(step)
        found = list(primitive.mistakes(site)) if primitive.mistakes else []
        if sum(other.head is primitive for other in self._steps) > 1 and primitive.family:
            place = f", in {site.text}"  # their names do not say which step is meant
            found = [
                replace(m, name=m.name + place, detail=m.detail and m.detail + place) for m in found
            ]
        yield from found
        for code, name, template in primitive.confusions:
            if (wrong := filled(template, step)) != step:
                subject = "the activation" if "activation" in self.op.keywords else site.text
                name = name.format(step=subject, v=self._text(step.operands[0]))
                # A sum over the batch may have a single addend in all cases of its axes.
                basic = primitive.takes_group and code in _GROSS and not step.applies("batch_sum")
                mistake = self._mistake(code, name, {step: wrong}, basic=basic)
                yield replace(mistake, in_sums=primitive.takes_group)
        if primitive.family == "activation":
            yield from self._of_early_activation(step)
        if primitive.takes_group and (primitive.gradients and not step.is_of("norm")):
            for other in () if self.evaluation.moved else site.group.rivals():
                name = f"{site.text} is taken over {other.letters}"
                changes = {step: replace(step, axes=other.letters)}
                yield replace(self._mistake(Code.WRONG_STATISTICS, name, changes), in_sums=True)

    def _of_early_activation(self, step: Expression) -> Iterator[Mistake]:
        linear = step.operands[0]
        norms = [part for part in parts_of([linear]) if part.is_of("norm") and part != linear]
        if len(norms) == 1 and (later := sorted(linear.names - norms[0].names, reverse=True)):
            early = step.with_operands(norms[0], *step.operands[1:])
            moved = replaced({"": linear}, {norms[0]: early})[""]
            name = f"the activation comes before {' and '.join(later)}"
            yield self._mistake(Code.ACTIVATION, name, {step: moved})

    def _of_terms(self, step: Expression) -> Iterator[Mistake]:
        """An operand is left out, or has the opposite effect."""
        left, right = step.operands
        if left == right or not set(step.operands).isdisjoint(self.epsilons):
            return
        kind = "term" if step.applies("+", "-") else "divisor" if step.applies("/") else "factor"
        for gone, rest in [(right, left), *[(left, right)] * step.applies("+", "*")]:
            code, parameters = self._code(gone, step), self._tensors(gone)
            if self._is_data(step) and not self._is_data(rest):
                continue
            if code == Code.RESIDUAL:
                yield from self._of_stream(step, gone, rest)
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
            wrong = Expression(PRIMITIVES[opposite], step.operands)
            name = f"{self._text(right)} is {verb}"
            yield self._mistake(self._code(right, step), name, {step: wrong})

    def _of_stream(
        self, step: Expression, stream: Expression, rest: Expression
    ) -> Iterator[Mistake]:
        """A tensor that is added, as a residual is. The sum may be wrong in some outputs alone."""
        formulas = self.evaluation.formulas
        returned = [name for name, formula in formulas.items() if formula == step]
        users = [
            n
            for n, formula in formulas.items()
            if n not in returned and step in parts_of([formula])
        ]
        scopes = [[name] for name in returned] + [users] * bool(users)
        twice = {step: filled("out + w", step, w=stream)}
        for only in [[], *scopes] if scopes[1:] else [[]]:
            where = f" in {only[0]}" if only else ""
            yield self._mistake(
                Code.RESIDUAL, f"{stream} is left out{where}", {step: rest}, only, True
            )
            yield self._mistake(Code.RESIDUAL, f"{stream} is added twice{where}", twice, only)
        for name in [name for name in users if returned and formulas[name].applies("+", "*")]:
            alone = replaced({name: formulas[name]}, {step: rest})[name]
            late = {formulas[name]: filled("v + w", step, v=alone, w=stream)}
            yield self._mistake(Code.RESIDUAL, f"{stream} is added last in {name}", late)
        if rest.applies("norm_gradient"):
            scaled = filled("out + s * rstd_of(w)", rest, s=stream)
            name = f"{stream} is added before the factor rstd"
            yield self._mistake(Code.RESIDUAL, name, {step: scaled})
            dy = Expression("dy")
            early = {dy: filled("v + w", step, v=dy, w=stream)}
            changes = early | {step: replaced({"": rest}, early)[""]}
            yield self._mistake(Code.RESIDUAL, f"{stream} is added to dy", changes)

    def _of_order(self, step: Expression) -> Iterator[Mistake]:
        """A parameter is applied too early, or two of them not at all."""
        inner, last = step.operands
        if self._code(last, step) != Code.AFFINE or len(names := self._tensors(last)) != 1:
            return
        if step.applies("*") and inner.is_of("norm"):
            early = inner.with_operands(
                step.with_operands(inner.operands[0], last), *inner.operands[1:]
            )
            name = f"{names[0]} is applied before normalizing"
            yield self._mistake(Code.AFFINE, name, {step: early, inner: early})
        if step.applies("+") and inner.applies("*") and self._is_data(inner.operands[0]):
            data, gain = inner.operands
            for other in self._tensors(gain)[:1] if not self._is_data(gain) else ():
                name = f"{other} and {names[0]} are both ignored"
                yield self._mistake(Code.AFFINE, name, {step: data}, basic=True)
                name = f"{names[0]} is added before {other} is applied"
                early = inner.with_operands(step.with_operands(data, last), gain)
                yield self._mistake(Code.AFFINE, name, {step: early})

    def _of_inputs(self) -> Iterator[Mistake]:
        formulas, case = self.evaluation.formulas, self.evaluation.case
        slots = self.evaluation.slots
        for (first, one), (second, other) in combinations(self._inputs.items(), 2):
            swap = {first: second, second: first}
            are_alike = slots[one.name].shape == slots[other.name].shape and one.over == other.over
            are_alike &= "whole" not in (one.meaning, other.meaning)
            if are_alike and _forms(replaced(formulas, swap)) != _forms(formulas):
                code = (
                    self._code(first, first)
                    if one.meaning not in ("gain", "shift")
                    else Code.AFFINE
                )
                yield self._mistake(code, f"{first} and {second} are swapped", swap)
        for leaf in (leaf for leaf, tensor in self._inputs.items() if tensor.meaning == "gain"):
            raised = Expression(PRIMITIVES["+"], (Expression(1.0), leaf))
            if not any(
                s.applies("+") and leaf in s.operands and not self._is_data(s) for s in self._steps
            ):
                yield self._mistake(Code.AFFINE, f"1 is added to {leaf}", {leaf: raised})
            site, values = self.site(leaf), self.evaluation.tensors[str(leaf)]
            firsts = {f"the first {leaf} is used throughout": (slice(1),) * values.ndim}
            if case.attrs.get("param_axes"):
                cuts = (slice(None if a in case.attrs["axes"] else 1) for a in case.layout.axes)
                firsts[f"the first head's {leaf} is used for all"] = tuple(cuts)
            for name, cut in firsts.items() if values.size > 1 else ():
                compute = site.giving(np.broadcast_to, values[cut], values.shape)
                yield Mistake(Code.AFFINE, name, "", compute)
        x = self.evaluation.tensors[self.op.main]
        subnormal = (np.abs(x) < case.dtype.smallest_normal) & (x != 0)
        if not case.dtype.is_quantized and subnormal.any():
            flushed = self.site(Expression(self.op.main)).giving(np.where, subnormal, 0.0, x)
            name, fix = "subnormal inputs are flushed to zero", "Keep subnormals."
            yield Mistake(Code.LOW_PRECISION, name, fix, flushed, allowance="flush-to-zero")

    def _of_epsilons(self) -> Iterator[Mistake]:
        """The mistakes in epsilons that the formula adds itself. A norm has those of its own."""
        for step in (step for step in self._steps if step.applies("+")):
            for rest, epsilon in (step.operands, step.operands[::-1]):
                if epsilon not in self.epsilons:
                    continue
                own, word = (
                    self.evaluation.number(epsilon),
                    str(epsilon) if epsilon.names else "epsilon",
                )
                yield self._mistake(Code.EPSILON, f"{word} is left out", {step: rest})
                for usual in (usual for usual in USUAL_EPSILONS if usual != own):
                    name = f"{word} is fixed at {usual:g}"
                    found = self._mistake(Code.EPSILON, name, {epsilon: Expression(usual)})
                    detail = f"behaves as {word} = {usual:g} where the case says {own:g}"
                    yield replace(found, fix=EPSILON_FIX, detail=detail)
                for root in (
                    r for r in self._steps if r.applies("sqrt", "rsqrt") and step in r.operands
                ):
                    template = "sqrt(v) + w" if root.applies("sqrt") else "1 / (sqrt(v) + w)"
                    outside = filled(template, step, v=rest, w=epsilon)
                    name = "epsilon is added outside the square root"
                    yield self._mistake(Code.EPSILON, name, {root: outside})

    def _of_parameter_gradients(self) -> Iterator[Mistake]:
        """A kernel computes these sums side by side, so each mistake is made in all of them."""
        formulas = self.evaluation.formulas
        sums = {name: each for name, each in formulas.items() if each.applies("batch_sum")}
        if not sums:
            return
        sites, code = list(map(self.site, sums.values())), Code.PARAMETER_GRADIENT
        right = (f"{self._text(each.operands[0])} for {name}" for name, each in sums.items())
        fix = f"Sum {', and '.join(right)}, over all the axes that the parameter lacks."
        changes: dict[str, Changes] = {}
        for norm in (step for step in self._steps if self._short_names.get(step) == "xhat"):
            changes["the parameter gradients sum dy * x in place of dy * xhat"] = {
                norm: norm.operands[0]
            }
        for step in (
            step
            for step in self._steps
            if step.applies("*") and step.operands[0] == Expression("dy")
        ):
            if self._code(step.operands[1], step) == Code.AFFINE:
                changes[f"the parameter gradients sum {self._text(step)}"] = {
                    step.operands[0]: step
                }
        for name, change in changes.items():
            wrong = replaced(sums, change)
            found = self._mistake(code, name, {sums[output]: wrong[output] for output in sums})
            yield replace(found, fix=fix)

        def all_giving(wrong: Callable[[Site], Value]) -> Outputs:
            return self.evaluation.changed(values={s.part: wrong(s) for s in sites}).outputs()

        for name, wrong_sum in {
            "are averaged": _averaged,
            "cover only the first sample": _first,
        }.items():
            yield Mistake(
                code, f"the parameter gradients {name}", fix, partial(all_giving, wrong_sum)
            )
        name = "the parameter gradients are running sums in half precision"
        stalling = partial(all_giving, _running_sum_in_half)
        yield Mistake(Code.LOW_PRECISION, name, "Accumulate them in float32.", stalling)

    def _tensors(self, part: Expression) -> list[str]:
        return [tensor.name for tensor in self.op.inputs if tensor.name in part.names]

    def _is_data(self, part: Expression) -> bool:
        return not part.names.isdisjoint(self.op.like_x)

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
        return Code.GRADIENT if self.evaluation.is_backward else Code.FORMULA


def _averaged(site: Site) -> Value:
    return site.value.mistaken_for(site.value.value / site.group.count)


def _first(site: Site) -> Value:
    addends = np.zeros(site.operand().value.shape)
    addends[0] = site.operand().value[0]
    return site.value.mistaken_for(site.group.sum(addends))


def _running_sum_in_half(site: Site) -> Value:
    """Another order of the addends stalls at much the same value, so the estimate is loose."""
    batch, exact = site.group, site.value.value
    half = batch.case.dtype if batch.case.dtype.is_half else BFLOAT16
    addends = half.round(site.operand().value)
    rows = np.moveaxis(addends, batch.positions, range(len(batch.positions)))
    stalled = np.add.accumulate(rows.reshape(-1, exact.size))[-1].astype(np.float64)
    stalled = stalled.reshape(exact.shape)
    error = Term("order", 0.1, np.abs(stalled - exact) + half.spacing(stalled))
    return site.value.giving(stalled, (error,))


def _forms(formulas: Formulas) -> list[int]:
    """Numbers that are the same for sums and products whose operands only have another order."""
    form: dict[Expression, int] = {}
    operands: dict[Expression, list[int]] = {}
    for part in parts_of(formulas.values()):
        own = operands[part] = [form[operand] for operand in part.operands]
        if part.applies("+", "*"):
            inner = (operands[o] if o.head is part.head else [form[o]] for o in part.operands)
            own[:] = sorted(number for numbers in inner for number in numbers)
        form[part] = hash((part.head, part.axes, *own))
    return [form[formula] for formula in formulas.values()]
