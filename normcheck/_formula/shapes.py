"""Which axes each step of a formula has, and how long it is along those that data move along.

Every step has x's rank. It lacks an axis, and is broadcast along it, or else it has x's length.
Only along an axis that a step slices, joins or picks from can the lengths differ.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from normcheck._core.errors import NormcheckError
from normcheck._formula.expression import Expression, Formulas, parts_of
from normcheck._formula.primitives.movement import Movement

# Gives the letters that a step's `axes` stand for. G counts the groups within C.
Letters: TypeAlias = Callable[[str], str]


def letters_of(axes: str, own: str, of_x: str) -> str:
    """The letters that a step's `axes` stand for, in an op that works over `own` by default."""
    return of_x[int(axes)] if axes.isdigit() else axes or own


def axes_by_part(
    formulas: Formulas, inputs: Mapping[str, str], letters: Letters
) -> dict[Expression, frozenset[str]]:
    """The letters of the axes that each part has, given those of the inputs."""
    found: dict[Expression, frozenset[str]] = {}
    for part in parts_of(formulas.values()):
        if not part.operands:
            found[part] = frozenset(inputs.get(str(part), ""))
            continue
        working, own = working_axes(part, found, letters), letters(part.axes)
        if part.primitive.kind in ("reduces", "statistic"):
            working = (working - set(own.replace("G", "C"))) | (set(own) & {"G"})
        elif part.applies("places"):
            working = frozenset(own[-1:])
        elif part.applies("select", "gather") and own[-1:] not in found[part.operands[1]]:
            working -= set(own[-1:])
        found[part] = working
    return found


def working_axes(
    step: Expression, known: Mapping[Expression, frozenset[str]], letters: Letters
) -> frozenset[str]:
    """The axes to which a step broadcasts its operands."""
    own = letters(step.axes).replace("G", "C") if step.primitive.has_axes else ""
    own = own[-1:] if step.primitive.kind == "moves" else own
    found = frozenset(own).union(*(known[operand] for operand in step.tensors))
    return found - {"G"} if "C" in found else found


def lengths_along(
    letter: str,
    formulas: Formulas,
    inputs: Mapping[str, int],
    letters: Letters,
    number: Callable[[Expression], float],
) -> dict[Expression, int]:
    """The length of each part that has this axis. Raises NormcheckError if they do not fit."""
    found: dict[Expression, int] = {}
    for part in parts_of(formulas.values()):
        if not part.operands:
            found |= {part: inputs[str(part)]} if str(part) in inputs else {}
            continue
        own, primitive = letters(part.axes), part.primitive
        if primitive.kind == "moves" and own[-1:] == letter:
            length = _after_movement(part, [found.get(each, 1) for each in part.tensors], number)
            if not part.applies("select", "gather") or part.operands[1] in found:
                found[part] = length
            continue
        lengths = sorted({found[operand] for operand in part.tensors if operand in found})
        if lengths[1:]:
            raise NormcheckError(
                f"in {part.summary}, one operand has {lengths[0]} elements along {letter}, and "
                f"another {lengths[1]}."
            )
        is_lost = part.applies("places") or (primitive.kind == "reduces" and letter in own)
        found |= {part: lengths[0]} if lengths and not is_lost else {}
    return found


def whole_number(part: Expression, number: Callable[[Expression], float]) -> int:
    value = number(part)
    if not float(value).is_integer():
        raise NormcheckError(f"{part} is {value:g}, where a whole number is needed.")
    return int(value)


def _after_movement(
    step: Expression, lengths: list[int], number: Callable[[Expression], float]
) -> int:
    movement = step.primitive.bound
    if not isinstance(movement, Movement):
        return lengths[0]
    operands = step.operands[len(lengths) :]
    numbers = [number(n) if np.isinf(number(n)) else whole_number(n, number) for n in operands]
    # Views of a single byte, so that a length costs no memory.
    arrays = [np.broadcast_to(False, length) for length in lengths]
    try:
        length = len(movement.function(*arrays, *numbers, 0))
    except (IndexError, ValueError, OverflowError):
        length = 0
    if not length:
        raise NormcheckError(f"{step.summary} cannot be taken from {lengths[0]} elements.")
    return length
