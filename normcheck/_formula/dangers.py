"""The values of each input at which some step of a formula is dangerous.

A primitive says where its own argument is dangerous, such as where exp overflows. What stands
before it may be anything, so we do not invert that. We run the formula on a small probe, in which
one input sweeps over many sizes, and read off where each argument arrives at each danger.

In the same way we find how small the inputs must be for an epsilon to matter.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT64, Array
from normcheck._core.layouts import default_layout
from normcheck._formula.evaluation import Evaluation
from normcheck._formula.expression import (
    AXIS_LETTERS,
    Expression,
    Formulas,
    bare,
    call,
    parts_of,
    rewritten,
)
from normcheck._formula.shapes import Numbers

_SIZES = 2.0 ** np.arange(-24, 24, 1 / 8)  # 9% apart, so that one is within 5% of any target
_SWEEP = np.concatenate([_SIZES, -_SIZES])
_NEAR = 0.1  # an argument within this share of a danger has reached it
# What the other inputs hold in each row of the probe. The swept one takes the first two places.
_ORDINARY = np.array([1.0, -1.0, 0.5, -2.0, 1.5, -0.25, 2.0, -0.75])

_SHRINKING = 2.0 ** -np.arange(57.0)  # the square of the last is still a normal float32
_LARGEST_FLOOR = 1e-2  # a larger constant shows on everyday data
# The steps by which a constant keeps a value from zero, as in v + eps or where(v > eps, v, eps).
_FLOORING = ("+", "maximum", "clamp", "<", "<=", ">", ">=")


class Dangers(NamedTuple):
    """The values of one input at which some step of the formula is dangerous."""

    of_elements: tuple[float, ...] = ()  # each is dangerous by itself, so they can lie side by side
    of_groups: tuple[float, ...] = ()  # each acts on its whole group
    masks: bool = False  # -inf takes an element out of its group, and does no other harm
    stretch: float = 1.0  # by how much it has to move for an exponent to move by 1


def dangers(
    written: Formulas, outputs: Formulas, numbers: Numbers, positive: Collection[str]
) -> dict[str, Dangers]:
    """Find the dangerous values of each input that has any in the `written` formulas.

    `outputs` are what the op gives, which for a backward pass are the gradients of those. Some
    inputs have to stay `positive`.
    """
    ordinary = _ordinary_rows([*written.values(), *outputs.values()], numbers, positive)
    written, outputs = _for_a_probe(written), _for_a_probe(outputs)
    steps = [p for p in parts_of(written.values()) if p.operands and p.primitive.dangers]
    found = {}
    for name in ordinary:
        if reachable := [step for step in steps if name in step.operands[0].names]:
            sweep = _SIZES if name in positive else _SWEEP
            with np.errstate(all="ignore"):
                found[name] = _of_input(name, sweep, reachable, outputs, ordinary, numbers)
    return found


def _of_input(
    name: str,
    sweep: Array,
    steps: list[Expression],
    outputs: Formulas,
    ordinary: Mapping[str, Array],
    numbers: Numbers,
) -> Dangers:
    def probe_with(values: Array) -> Evaluation:
        tensors = {each: np.tile(row, (len(values), 1)) for each, row in ordinary.items()}
        tensors[name][:, :2] = values[:, None]
        return _probe(tensors, numbers)

    probe, masked = probe_with(sweep), probe_with(np.array([-np.inf]))
    of_elements, of_groups, stretches, masks = set[float](), set[float](), [], False
    for step in steps:
        argument, primitive = probe.value(step.operands[0]).value[:, 0], step.primitive
        is_exponential = primitive.family == "exponentials"
        # Twice a limit or a threshold is safely beyond it.
        constants = (each for each in step.operands[1:] if each.names.isdisjoint(ordinary))
        limits = [2 * float(probe.value(constant).value.flat[0]) for constant in constants]
        for danger in (*primitive.dangers, *filter(math.isfinite, limits)):
            distances = np.nan_to_num(np.abs(argument - danger), nan=np.inf)
            if distances.min() <= _NEAR * abs(danger):
                value = float(sweep[distances.argmin()])
                (of_groups if primitive.takes_group else of_elements).add(value)
                if is_exponential and danger == min(primitive.dangers, key=abs):
                    stretches.append(abs(value / danger))
        if is_exponential and sweep.min() < 0:
            masks |= bool((masked.value(step.operands[0]).value[0, :2] == -np.inf).all())
    results = (masked.value(formula) for formula in outputs.values())
    masks = masks and all(np.all(each.judged & ~np.isnan(each.value)) for each in results)
    stretch = 2.0 ** round(np.log2(min(stretches, default=1.0)))
    return Dangers(tuple(sorted(of_elements)), tuple(sorted(of_groups)), masks, stretch)


def sizes_at_floors(
    written: Formulas,
    numbers: Numbers,
    count: Callable[[str], int],
    *,
    data: Collection[str],
    parameters: Collection[str],
    shifts: Collection[str],
    positive: Collection[str],
) -> dict[str, float]:
    """By input, the size at which the small constants of the formulas decide their results.

    Such a floor keeps a value from zero, as epsilon does in x / (norm + epsilon). We shrink inputs
    until that value is half of the floor. All the `data` shrink together, so that no residual
    hides the result. If the value depends on none of them, its own `parameters` shrink. `shifts`
    are zero throughout. `count` gives the length of a sum in the real case, from its `axes`.
    """

    def at_its_real_length(_: Expression, part: Expression) -> Expression:
        return call("*", part, count(part.axes) / len(_ORDINARY)) if part.applies("sum") else part

    ordinary = _ordinary_rows(written.values(), numbers, positive)
    sizes: dict[str, float] = {}
    for value, floor in _floors(written, numbers, data):
        shrunk = data if value.names & set(data) else value.names & set(parameters)
        factors = dict.fromkeys(shifts, 0 * _SHRINKING) | dict.fromkeys(shrunk, _SHRINKING)
        ones = np.ones_like(_SHRINKING)
        tensors = {name: np.outer(factors.get(name, ones), row) for name, row in ordinary.items()}
        [value] = rewritten(_for_a_probe({"": value}), at_its_real_length).values()
        with np.errstate(all="ignore"):
            found = np.abs(np.atleast_2d(_probe(tensors, numbers).value(value).value)).mean(axis=1)
        # This is 0 too if the value never gets there, as with 1 + x * x.
        if first_below := int(np.argmax(found <= floor / 2)):
            sizes |= {n: min(float(_SHRINKING[first_below]), sizes.get(n, 1.0)) for n in shrunk}
    return sizes


def _floors(
    written: Formulas, numbers: Numbers, data: Collection[str]
) -> Iterator[tuple[Expression, float]]:
    """Each value that a small constant keeps from zero, with that constant.

    A norm of data is left out, because its epsilon shows in the faint groups of any hard data.
    """
    pairs = []
    for step in parts_of(bare(written).values()):
        if step.applies(*_FLOORING):
            first, second = step.operands[:2]
            pairs += [(first, second), (second, first)]
        elif step.is_of("norm") and step.names.isdisjoint(data):
            operand, epsilon = step.operands[:2]
            pairs.append((call("mean", call("*", operand, operand)), epsilon))
    for value, constant in pairs:
        if constant.names <= numbers.keys() and not value.names <= numbers.keys():
            with np.errstate(all="ignore"):
                floor = _probe({"": _ORDINARY[None]}, numbers).value(constant).value.flat[0]
            if 0 < floor <= _LARGEST_FLOOR:
                yield value, float(floor)


def _ordinary_rows(
    formulas: Collection[Expression], numbers: Numbers, positive: Collection[str]
) -> dict[str, Array]:
    inputs = sorted({name for formula in formulas for name in formula.names} - numbers.keys())
    return {name: np.abs(_ORDINARY) if name in positive else _ORDINARY for name in inputs}


def _for_a_probe(formulas: Formulas) -> Formulas:
    """The probe has no masks, so a choice between data and a number takes the data."""

    def simplified(_: Expression, part: Expression) -> Expression:
        branches = part.operands[1:] if part.applies("where") else ()
        with_data = [branch for branch in branches if branch.names - set(AXIS_LETTERS)]
        return with_data[0] if len(with_data) == 1 else part

    return rewritten(bare(formulas), simplified)


def _probe(tensors: Mapping[str, Array], numbers: Numbers) -> Evaluation:
    """Evaluate on rows of one group each, in which every input is over all axes.

    It knows nothing of the real case but `numbers`, which take the place of its own sizes too.
    """
    main, layout = next(iter(tensors)), default_layout(2)
    shape, inputs = tensors[main].shape, tuple(tensors)
    rows = Case("", "", FLOAT64, layout, shape, FLOAT64, layout, FLOAT64, numbers, inputs)
    row, arithmetic = Reduction(rows, "C"), Arithmetic(rows, STANDARD)
    return Evaluation(rows, {}, tensors, arithmetic, {}, tensors, lambda _: row, main)
