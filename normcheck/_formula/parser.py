"""The language of formulas. A formula is parsed into a tree, and never executed."""

import ast
import math
import warnings
from collections.abc import Collection, Mapping
from functools import cache

from normcheck._core.errors import NormcheckError, suggest
from normcheck._formula.expression import NEGATIVE, Expression
from normcheck._formula.primitives import PRIMITIVES, PUBLIC_FUNCTIONS

MAX_LENGTH, MAX_DEPTH = 1000, 32

_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_AXES = "NCDHW"
_BLOCKS = "G"  # as axes, in a built-in op: the channels that share a scale
_GRAMMAR = "A formula has + - * /, brackets, numbers, names and functions."


def parse(text: str, names: Mapping[str, Expression], constants: Collection[str]) -> Expression:
    """A user's formula. Those of its `names` that are `constants` may serve as an epsilon."""
    return _Parser(" ".join(text.split()), names, constants, PUBLIC_FUNCTIONS).parse()


def parse_statements(text: str, leaves: Collection[str]) -> dict[str, Expression]:
    """A built-in op's `a = ...; b = ...`, in which each may use the earlier ones."""
    names = leaves_named(leaves)
    for statement in text.split(";"):
        name, formula = map(str.strip, statement.split("="))
        names[name] = _Parser(formula, names, leaves, PRIMITIVES).parse()
    return {name: formula for name, formula in names.items() if name not in leaves}


def leaves_named(names: Collection[str]) -> dict[str, Expression]:
    return {name: Expression(name) for name in names}


def filled(template: str, step: Expression, **more: Expression) -> Expression:
    """A template that speaks of a step, as `Primitive.gradients` describes it, for this step."""
    numbers = step.operands[len(step.tensors) :]
    meanings = {
        **dict(zip("vw", step.tensors, strict=False)),
        **dict(zip(step.primitive.numbers, numbers, strict=True)),
        "out": step,
        "n": Expression(PRIMITIVES["count"], step.operands[:1], step.axes),
        **more,
    }

    def fill(part: Expression) -> Expression:
        if not part.operands:
            return meanings.get(str(part), part)
        axes = step.axes if part.primitive.takes_group else ""
        return Expression(part.head, tuple(map(fill, part.operands)), axes)

    return fill(_template(template, tuple(meanings)))


@cache
def _template(text: str, names: tuple[str, ...]) -> Expression:
    return parse_statements(f"result = {text}", names)["result"]


class _Parser:
    def __init__(
        self,
        text: str,
        names: Mapping[str, Expression],
        constants: Collection[str],
        functions: Collection[str],
    ) -> None:
        self._text, self._names = text, names
        self._constants, self._functions = constants, functions

    def parse(self) -> Expression:
        text = self._text
        if len(text) > MAX_LENGTH:
            raise NormcheckError(
                f"the formula has {len(text):,} characters, and at most {MAX_LENGTH:,} are read."
            )
        if strange := next((c for c in text if not " " <= c <= "~" or c in "#\\"), None):
            raise self._error(text.index(strange), f"{strange!r} is not understood. {_GRAMMAR}")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text, mode="eval")
        except SyntaxError as error:
            place = error.offset - 1 if error.offset else len(text)
            problem = error.msg.partition(". ")[0]
            raise self._error(place, f"{problem}. {_GRAMMAR}") from None
        except (RecursionError, MemoryError):
            raise self._too_deep(0) from None
        return self._read(tree.body, MAX_DEPTH)

    def _read(self, node: ast.expr, room: int) -> Expression:
        if not room:
            raise self._too_deep(node.col_offset)
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                if not math.isfinite(float(str(number))):
                    raise self._error(node.col_offset, "this number is too large.")
                return Expression(float(number))
            case ast.Name(name):
                return self._name(name, node.col_offset)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._read(operand, room - 1)
            case ast.UnaryOp(ast.USub(), operand):
                return Expression(PRIMITIVES[NEGATIVE], (self._read(operand, room - 1),))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                operands = self._read(left, room - 1), self._read(right, room - 1)
                return Expression(PRIMITIVES[_OPERATORS[type(operator)]], operands)
            case ast.BinOp(left, ast.Pow() | ast.BitXor()):
                problem = "there are no powers. Write x * x, sqrt(x) or rsqrt(x)."
                raise self._error(self._after(left), problem)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, node.col_offset, room - 1)
            case ast.Call(ast.Name(), _, [keyword, *_]):
                raise self._error(keyword.col_offset, "arguments have no names. Leave it out.")
        place = self._after(node.left) if isinstance(node, ast.BinOp) else node.col_offset
        raise self._error(place, f"this is not understood. {_GRAMMAR}")

    def _name(self, name: str, place: int) -> Expression:
        if name in self._names:
            return self._names[name]
        if name in self._functions:
            raise self._error(place, f"{name} is a function. Write {_usage(name)}.")
        raise self._error(place, f"unknown name '{name}'. {suggest(name, self._names)}")

    def _call(self, name: str, arguments: list[ast.expr], place: int, room: int) -> Expression:
        if name not in self._functions:
            advice = suggest(name, self._functions)
            raise self._error(place, f"unknown function '{name}'. {advice}")
        primitive = PRIMITIVES[name]
        count, axes = primitive.tensors + len(primitive.numbers), ""
        match arguments[count:]:
            case [ast.Name(letters)] if primitive.takes_group and _are_axes(letters):
                axes = "".join(letter for letter in _AXES if letter in letters)
            case [ast.Name(letters)] if letters == _BLOCKS and name not in PUBLIC_FUNCTIONS:
                axes = _BLOCKS
        if len(arguments) != count + bool(axes):
            other = f", or for other axes {_usage(name, 'HW')}" if primitive.takes_group else ""
            raise self._error(place, f"wrong arguments. Write {_usage(name)}{other}.")
        operands = tuple(self._read(argument, room) for argument in arguments[:count])
        numbers = operands[primitive.tensors :]
        if any(each.operands or not each.names <= set(self._constants) for each in numbers):
            problem = "an epsilon is an attribute, or a number from 0 up."
            raise self._error(arguments[primitive.tensors].col_offset, problem)
        return Expression(primitive, operands, axes)

    def _after(self, node: ast.expr) -> int:
        """The place of the operator that follows."""
        return len(self._text) - len(self._text[node.end_col_offset :].lstrip(" )"))

    def _too_deep(self, place: int) -> NormcheckError:
        return self._error(place, f"more than {MAX_DEPTH} operations are nested.")

    def _error(self, place: int, problem: str) -> NormcheckError:
        start = max(0, place - 40)
        shown, mark = self._text[start : start + 72], "^".rjust(place - start + 1)
        return NormcheckError(f"at column {place + 1}, {problem}\n  {shown}\n  {mark}")


def _usage(function: str, *axes: str) -> str:
    return f"{function}({', '.join(['v', *PRIMITIVES[function].numbers, *axes])})"


def _are_axes(letters: str) -> bool:
    return set(letters) <= set(_AXES) and len(set(letters)) == len(letters)
