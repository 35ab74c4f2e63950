"""The values of each input at which some step of a formula is dangerous.

A primitive says where its own argument is dangerous, such as where exp overflows. What stands
before it may be anything, so we do not invert that. We run the formula on a small probe, in which
one input sweeps over many sizes, and read off where each argument arrives at each danger.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT64, Array
from normcheck._core.layouts import default_layout
from normcheck._formula.evaluation import Evaluation
from normcheck._formula.expression import Expression, Formulas, bare, parts_of, rewritten

_SIZES = 2.0 ** np.arange(-24, 24, 1 / 8)  # 9% apart, so that one is within 5% of any target
_SWEEP = np.concatenate([_SIZES, -_SIZES])
_NEAR = 0.1  # an argument within this share of a danger has reached it
# What the other inputs hold in each row of the probe. The swept one takes the first two places.
_ORDINARY = np.array([1.0, -1.0, 0.5, -2.0, 1.5, -0.25, 2.0, -0.75])


class Dangers(NamedTuple):
    """The values of one input at which some step of the formula is dangerous."""

    of_elements: tuple[float, ...] = ()  # each is dangerous by itself, so they can lie side by side
    of_groups: tuple[float, ...] = ()  # each acts on its whole group
    masks: bool = False  # -inf takes an element out of its group, and does no other harm
    stretch: float = 1.0  # by how much it has to move for an exponent to move by 1


def dangers(
    case: Case, written: Formulas, outputs: Formulas, main: str, positive: Collection[str]
) -> dict[str, Dangers]:
    """Find the dangerous values of each input that has any in the `written` formulas.

    `outputs` are what the op gives, which for a backward pass are the gradients of those. Some
    inputs have to stay `positive`.
    """
    names = {main}.union(*(formula.names for formula in (*written.values(), *outputs.values())))
    inputs = sorted(names - {*case.attrs, *case.sizes})
    written, outputs = _for_a_probe(written, case), _for_a_probe(outputs, case)
    steps = [p for p in parts_of(written.values()) if p.operands and p.primitive.dangers]
    ordinary = {name: np.abs(_ORDINARY) if name in positive else _ORDINARY for name in inputs}
    found = {}
    for name in inputs:
        if reachable := [step for step in steps if name in step.operands[0].names]:
            with np.errstate(all="ignore"):
                found[name] = _of_input(case, reachable, outputs, ordinary, name, name in positive)
    return found


def _for_a_probe(formulas: Formulas, case: Case) -> Formulas:
    """The probe has sizes of its own, and no masks: a choice by one takes the branch with data."""

    def simplified(_: Expression, part: Expression) -> Expression:
        if part.applies("where") and not all(branch.names for branch in part.operands[1:]):
            return next((branch for branch in part.operands[1:] if branch.names), part)
        return Expression(float(case.sizes[part.head])) if part.head in case.sizes else part

    return rewritten(bare(formulas), simplified)


def _of_input(
    case: Case,
    steps: list[Expression],
    outputs: Formulas,
    ordinary: Mapping[str, Array],
    name: str,
    is_positive: bool,
) -> Dangers:
    sweep = _SIZES if is_positive else _SWEEP
    probe, masked = (_probe(case, ordinary, name, values) for values in (sweep, [-np.inf]))
    reached: dict[bool, set[float]] = {False: set(), True: set()}
    stretches, masks = [], False
    for step in steps:
        argument, primitive = probe.value(step.operands[0]).value[:, 0], step.primitive
        constants = (each for each in step.operands[1:] if each.names.isdisjoint(ordinary))
        limits = [2 * float(probe.value(constant).value.flat[0]) for constant in constants]
        for danger in (*primitive.dangers, *filter(math.isfinite, limits)):
            distances = np.nan_to_num(np.abs(argument - danger), nan=np.inf)
            if distances.min() <= _NEAR * abs(danger):
                value = float(sweep[distances.argmin()])
                reached[primitive.takes_group].add(value)
                if primitive.family == "exponentials" and danger == min(primitive.dangers, key=abs):
                    stretches.append(abs(value / danger))
        if primitive.family == "exponentials" and not is_positive:
            masks |= bool((masked.value(step.operands[0]).value[0, :2] == -np.inf).all())
    results = (masked.value(formula) for formula in outputs.values())
    masks = masks and all(np.all(each.judged & ~np.isnan(each.value)) for each in results)
    stretch = 2.0 ** round(np.log2(min(stretches, default=1.0)))
    return Dangers(tuple(sorted(reached[False])), tuple(sorted(reached[True])), masks, stretch)


def _probe(
    case: Case, ordinary: Mapping[str, Array], name: str, values: Array | list[float]
) -> Evaluation:
    """Rows of one group each, in which every input is over all axes."""
    tensors = {each: np.tile(row, (len(values), 1)) for each, row in ordinary.items()}
    tensors[name][:, :2] = np.reshape(values, (-1, 1))
    types = dict.fromkeys(("dtype", "output_dtype", "param_dtype"), FLOAT64)
    rows = replace(case, shape=tensors[name].shape, layout=default_layout(2), **types)  # type: ignore[arg-type]
    row = Reduction(rows, "C")
    arithmetic = Arithmetic(rows, STANDARD)
    return Evaluation(rows, {}, tensors, arithmetic, {}, tensors, lambda _: row, main=name)
