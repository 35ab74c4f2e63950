"""Which axes each step of a formula has, and how long it is along those that data move along.

Every step has x's rank. It lacks an axis, and is broadcast along it, or else it has x's length.
Only along an axis that a step slices, joins or picks from can the lengths differ.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from normcheck._core.errors import NormcheckError
from normcheck._formula.expression import Expression, Formulas, call, derive, parts_of
from normcheck._formula.primitives.movement import Movement

# Gives the letters that a step's `axes` stand for. G counts the groups within C.
Letters: TypeAlias = Callable[[str], str]
Numbers: TypeAlias = Mapping[str, Any]  # the attributes, and the sizes by their letters


def letters_of(axes: str, own: str, of_x: str) -> str:
    """The letters that a step's `axes` stand for, in an op that works over `own` by default."""
    return of_x[int(axes)] if axes.isdigit() else axes or own


def axes_by_part(
    formulas: Formulas, inputs: Mapping[str, str], letters: Letters
) -> dict[Expression, frozenset[str]]:
    """The letters of the axes that each part has, given those of the inputs."""

    def axes(part: Expression, of_operands: list[frozenset[str]]) -> frozenset[str]:
        if not part.operands:
            return frozenset(inputs.get(str(part), ""))
        working, own = working_axes(part, of_operands, letters), letters(part.axes)
        if part.is_of("reduces", "statistic"):
            return (working - set(own.replace("G", "C"))) | (set(own) & {"G"})
        if part.applies("select", "gather") and own[-1:] not in of_operands[1]:
            return working - set(own[-1:])
        return frozenset(own[-1:]) if part.applies("places") else working

    return derive(formulas, axes)


def working_axes(
    step: Expression, of_operands: Iterable[frozenset[str]], letters: Letters
) -> frozenset[str]:
    """The axes to which a step broadcasts its operands."""
    own = letters(step.axes).replace("G", "C") if step.primitive.has_axes else ""
    found = frozenset(own[-1:] if step.is_of("moves") else own).union(*of_operands)
    return found - {"G"} if "C" in found else found


def lengths_along(
    letter: str, formulas: Formulas, inputs: Mapping[str, int], letters: Letters, numbers: Numbers
) -> dict[Expression, int]:
    """Each part's length, or 0 if it lacks this axis. Raises NormcheckError if they do not fit."""

    def length(part: Expression, of_operands: list[int]) -> int:
        if not part.operands:
            return inputs.get(str(part), 0)
        own = letters(part.axes)
        if part.is_of("moves") and own[-1:] == letter:
            given = [n or 1 for n in of_operands[: len(part.tensors)]]
            moved = _after_movement(part, given, numbers)
            return 0 if part.applies("select", "gather") and not of_operands[1] else moved
        if len(lengths := sorted(set(of_operands) - {0})) > 1:
            raise NormcheckError(
                f"in {part.summary}, one operand has {lengths[0]} elements along {letter}, and "
                f"another {lengths[1]}."
            )
        is_lost = part.applies("places") or (part.is_of("reduces") and letter in own)
        return 0 if is_lost else max(of_operands)

    return derive(formulas, length)


def whole_number(part: Expression, numbers: Numbers) -> int:
    """The value of a length or a place. A shape for which `//` leaves a remainder does not fit."""
    quotients = (call("/", *each.operands) for each in parts_of([part]) if each.applies("//"))
    for each in (*quotients, part):
        if not float(value := each.number(numbers)).is_integer():
            raise NormcheckError(f"{each} is {value:g}, where a whole number is needed.")
    return int(value)


def _after_movement(step: Expression, lengths: list[int], numbers: Numbers) -> int:
    movement = step.primitive.bound
    if not isinstance(movement, Movement):
        return lengths[0]
    given = [
        each.number(numbers) if math.isinf(each.number(numbers)) else whole_number(each, numbers)
        for each in step.operands[len(lengths) :]
    ]
    # Views of a single byte, so that a length costs no memory.
    arrays = [np.broadcast_to(False, length) for length in lengths]
    try:
        length = len(movement.function(*arrays, *given, 0))
    except (IndexError, ValueError, OverflowError):
        length = 0
    if not length:
        raise NormcheckError(f"{step.summary} cannot be taken from {lengths[0]} elements.")
    return length
