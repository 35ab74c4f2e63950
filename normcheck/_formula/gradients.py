"""Backward passes, by reverse mode. The gradients are formulas too, and get their bound as such."""

from collections.abc import Collection, Mapping
from functools import reduce

from normcheck._formula.expression import AXIS_LETTERS, Expression, Formulas, call, parts_of
from normcheck._formula.parser import filled
from normcheck._formula.shapes import Letters, axes_by_part, working_axes


def gradients(
    formulas: Formulas,
    inputs: Mapping[str, str],
    variables: Collection[str],
    letters: Letters,
    in_float32: Collection[str] = (),
) -> dict[str, Expression]:
    """The formula of dNAME for each of the `variables`. All `inputs` come with their axes.

    The gradient that arrives for an output NAME is the input dNAME. We visit each step after all
    the steps that use it, add up what they have passed to it, and pass that on to its operands by
    its primitive's rule. An operand that was broadcast gets the sum over the axes that it lacks.

    As in autograd, a gradient has the type of what it belongs to. So it may be rounded wherever the
    forward pass may. `in_float32` names the inputs that are declared to be float32.

    An op whose only output has fewer axes than its input is a loss. A loss kernel often computes
    the gradient in its forward pass, stores it in the half type, and scales it when the backward
    pass comes. The step `stored_unscaled` admits that store.
    """
    axes = axes_by_part(formulas, inputs, letters)
    moved = {letters(p.axes)[-1:] for p in axes if p.is_of("moves")}
    passed: dict[Expression, list[Expression]] = {part: [] for part in axes}
    for name, formula in formulas.items():
        passed[formula].append(Expression(f"d{name}"))
    for part in reversed(axes):
        if not (part.operands and passed[part]):
            continue
        # A reference may cast a half tensor once for each use. The gradients then meet in half.
        is_cast_up = part.applies("float32") and str(part.operands[0].head) not in in_float32
        arriving = _total(passed[part], part.operands[0].is_wide if is_cast_up else part.is_wide)
        if moved and part.is_of("reduces"):
            # Along a sliced axis, only the operand knows how many elements the sum had.
            arriving = call("broadcast_as", arriving, part.operands[0])
        working = working_axes(part, [axes[operand] for operand in part.tensors], letters)
        working -= set(letters(part.axes)[-1:] if part.is_of("moves") else "")
        for operand, rule in zip(part.tensors, part.primitive.gradients, strict=False):
            if rule and not operand.names.isdisjoint(variables):
                gradient = filled(rule, part, g=arriving)
                passed[operand].append(_summed(gradient, working, operand, axes[operand]))
    totals = {
        name: _total(found, name in in_float32) if found[1:] else found[0]
        for name in variables
        if (found := passed.get(Expression(name)))
    }
    (output, result), *others = formulas.items()
    # The arriving gradient must broadcast to each input's, which it may not along a moved axis.
    may_be_loss = not others and moved.isdisjoint(axes[result])
    for name in totals.keys() - in_float32:
        if may_be_loss and axes[result] < axes[Expression(name)]:
            totals[name] = call("stored_unscaled", totals[name], Expression(f"d{output}"))
    return {f"d{name}": total for name, total in totals.items()}


def reached(formulas: Formulas) -> set[str]:
    """The names that a gradient reaches. It does not pass a comparison, a rounding or `detach`."""
    found = set(formulas.values())
    for part in reversed(parts_of(formulas.values())):
        if part.operands and part in found:
            rules = zip(part.tensors, part.primitive.gradients, strict=False)
            found.update(operand for operand, rule in rules if rule)
    return {str(part) for part in found if not part.operands}


def _summed(
    gradient: Expression, axes: frozenset[str], operand: Expression, own: frozenset[str]
) -> Expression:
    """Sum a gradient over those of its `axes` that are not the operand's `own`.

    A sum for a statistic may be kept as statistics are. One for a parameter is a plain sum.
    """
    if not (over := "".join(letter for letter in AXIS_LETTERS if letter in axes - own)):
        return gradient
    if "G" in own:
        return call("sum", gradient, axes=over.replace("C", "G"))
    is_statistic = any(part.is_of("group", "reduces") for part in parts_of([operand]))
    return call("sum" if is_statistic else "batch_sum", gradient, axes=over)


def _total(gradients: list[Expression], is_wide: bool) -> Expression:
    cast = "float32" if is_wide else "half"
    typed = (each if each.is_wide == is_wide else call(cast, each) for each in gradients)
    return reduce(lambda a, b: call("+", b, a), typed)
