"""Backward passes, by reverse mode. The gradients are formulas too, and get their bound as such."""

from collections.abc import Mapping
from functools import reduce

from normcheck._formula.expression import Expression, Formulas, parts_of
from normcheck._formula.parser import filled
from normcheck._formula.primitives import PRIMITIVES


def axes_by_part(
    formulas: Formulas, inputs: Mapping[str, str], group: str
) -> dict[Expression, frozenset[str]]:
    """The letters of the axes that each part has, given those of the inputs and the op's group."""
    found: dict[Expression, frozenset[str]] = {}
    for part in parts_of(formulas.values()):
        if not part.operands:
            found[part] = frozenset(inputs.get(str(part), ""))
        elif part.primitive.kind in ("reduces", "statistic"):
            found[part] = _working_axes(part, found, group) - set(part.axes or group)
        else:
            found[part] = _working_axes(part, found, group)
    return found


def gradients(formulas: Formulas, inputs: Mapping[str, str], group: str) -> dict[str, Expression]:
    """The formula of dNAME for each of the `inputs`, which come with the letters of their axes.

    The gradient that arrives for an output NAME is the input dNAME. We visit each step after all
    the steps that use it, add up what they have passed to it, and pass that on to its operands by
    its primitive's rule. An operand that was broadcast gets the sum over the axes that it lacks.
    """
    axes = axes_by_part(formulas, inputs, group)
    passed: dict[Expression, list[Expression]] = {part: [] for part in axes}
    for name, formula in formulas.items():
        passed[formula].append(Expression(f"d{name}"))
    for part in reversed(axes):
        if not (part.operands and passed[part]):
            continue
        arriving = _total(passed[part])
        for operand, rule in zip(part.tensors, part.primitive.gradients, strict=True):
            if operand.names.isdisjoint(inputs):
                continue
            gradient = filled(rule, part, g=arriving)
            lacking = _working_axes(part, axes, group) - axes[operand]
            if letters := "".join(letter for letter in "NCDHW" if letter in lacking):
                summed = PRIMITIVES["sum" if operand.operands else "batch_sum"]
                gradient = Expression(summed, (gradient,), letters)
            passed[operand].append(gradient)
    return {f"d{name}": _total(passed[Expression(name)]) for name in inputs}


def _working_axes(
    step: Expression, known: Mapping[Expression, frozenset[str]], group: str
) -> frozenset[str]:
    """Those to which a step broadcasts its operands."""
    own = step.axes or group if step.primitive.takes_group else ""
    return frozenset(own).union(*(known[operand] for operand in step.tensors))


def _total(gradients: list[Expression]) -> Expression:
    return reduce(lambda a, b: Expression(PRIMITIVES["+"], (b, a)), gradients)
