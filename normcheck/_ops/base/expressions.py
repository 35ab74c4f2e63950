"""The language of formulas. A formula is parsed into a tree, and never executed."""

import ast
import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from normcheck._core.errors import NormcheckError, suggest

ELEMENTWISE = (
    *("abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf"),
    *("sigmoid", "silu", "gelu", "relu"),
)
TO_ONE = ("sum", "mean", "max", "logsumexp")  # one value for each group
WITH_EPSILON = ("standardize", "rms")
OVER_GROUPS = (*TO_ONE, "softmax", "log_softmax", *WITH_EPSILON)
FUNCTIONS = (*OVER_GROUPS, *ELEMENTWISE)
NEGATIVE = "negative"
MAX_LENGTH, MAX_DEPTH = 1000, 32

_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_AXES = "NCDHW"
_GRAMMAR = "A formula has + - * /, brackets, numbers, names and functions."


class Expression(NamedTuple):
    head: str | float  # a number, a name, an operator, or a function
    operands: tuple["Expression", ...] = ()
    axes: str = ""  # the letters that a function over groups reduces, if not the op's `axes`

    def __str__(self) -> str:
        if not self.operands:
            return self.head if isinstance(self.head, str) else f"{self.head:g}"
        if self.head in FUNCTIONS:
            arguments = [*map(str, self.operands), *filter(None, [self.axes])]
            return f"{self.head}({', '.join(arguments)})"
        *left, right = self.operands
        # Operators of equal rank group to the left.
        words = [f"({o})" if o.rank < self.rank else str(o) for o in left]
        last = f"({right})" if right.rank <= self.rank else str(right)
        return f"{words[0]} {self.head} {last}" if words else f"-{last}"

    @property
    def rank(self) -> int:
        """How tightly it binds."""
        return {"+": 1, "-": 1, "*": 2, "/": 2}.get(str(self.head), 3)

    @property
    def is_over_groups(self) -> bool:
        return self.head in OVER_GROUPS and bool(self.operands)

    @property
    def names(self) -> set[str]:
        return {p.head for p in self.parts() if isinstance(p.head, str) and not p.operands}

    def parts(self) -> Iterator["Expression"]:
        yield self
        for operand in self.operands:
            yield from operand.parts()

    def replacing(self, changes: Mapping["Expression", "Expression"]) -> "Expression":
        if self in changes:
            return changes[self]
        return self._replace(operands=tuple(o.replacing(changes) for o in self.operands))


def distinct_parts(formulas: Iterable[Expression]) -> list[Expression]:
    return list(dict.fromkeys(part for formula in formulas for part in formula.parts()))


def parse(text: str, names: Collection[str], constants: Collection[str] = ()) -> Expression:
    """`names` may occur in it. Those of them that are `constants` may serve as an epsilon."""
    return _Parser(" ".join(text.split()), names, constants).parse()


class _Parser:
    def __init__(self, text: str, names: Collection[str], constants: Collection[str]) -> None:
        self._text, self._names, self._constants = text, names, constants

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
                return Expression(NEGATIVE, (self._read(operand, room - 1),))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                operands = self._read(left, room - 1), self._read(right, room - 1)
                return Expression(_OPERATORS[type(operator)], operands)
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
            return Expression(name)
        if name in FUNCTIONS:
            raise self._error(place, f"{name} is a function. Write {_usage(name)}.")
        raise self._error(place, f"unknown name '{name}'. {suggest(name, self._names)}")

    def _call(self, name: str, arguments: list[ast.expr], place: int, room: int) -> Expression:
        if name not in FUNCTIONS:
            raise self._error(place, f"unknown function '{name}'. {suggest(name, FUNCTIONS)}")
        count, axes = 2 if name in WITH_EPSILON else 1, ""
        match arguments[count:]:
            case [ast.Name(letters)] if name in OVER_GROUPS and _are_axes(letters):
                axes = "".join(letter for letter in _AXES if letter in letters)
        if len(arguments) != count + bool(axes):
            other = f", or for other axes {_usage(name, 'HW')}" if name in OVER_GROUPS else ""
            raise self._error(place, f"wrong arguments. Write {_usage(name)}{other}.")
        operands = tuple(self._read(argument, room) for argument in arguments[:count])
        if any(o.operands or not o.names <= set(self._constants) for o in operands[1:]):
            problem = "an epsilon is an attribute, or a number from 0 up."
            raise self._error(arguments[1].col_offset, problem)
        return Expression(name, operands, axes)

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
    return f"{function}({', '.join(['v', *['eps'] * (function in WITH_EPSILON), *axes])})"


def _are_axes(letters: str) -> bool:
    return set(letters) <= set(_AXES) and len(set(letters)) == len(letters)
