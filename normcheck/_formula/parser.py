"""The language of formulas. A formula is parsed into a tree, and never executed."""

import ast
import graphlib
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import accumulate

from normcheck._core.errors import CaseError, NormcheckError, suggest
from normcheck._formula.expression import (
    AXIS_LETTERS,
    NEGATIVE,
    ON_NUMBERS,
    PRIMITIVES,
    Expression,
    call,
    parts_of,
)

MAX_LENGTH = 1000
# This limits a formula's depth once its named steps are put in. It is low because a gradient is
# several times as deep, and evaluation recurses.
MAX_DEPTH = 64

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.BitAnd: "&", ast.BitOr: "|"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_OTHER_SPELLINGS = {
    **{"amax": "max", "amin": "min", "absolute": "abs", "clip": "clamp", "power": "pow"},
    **{"concatenate": "cat", "concat": "cat", "take_along_axis": "gather", "rint": "round"},
    "take_along_dim": "gather",
}
# Functions that are short for a formula in v.
_SHORTHANDS = {
    "min": "-max(-v)",
    "var": "mean((v - mean(v)) ** 2)",
    "square": "v * v",
    "reciprocal": "1 / v",
    "exp2": f"exp(v * {math.log(2)})",
    "log2": f"log(v) * {1 / math.log(2)}",
    "log1p": "log(1 + v)",
    "expm1": "exp(v) - 1",
    "logsigmoid": "-softplus(-v)",
}
# The functions that are not written with the operands of a primitive of their name.
_PARAMETERS = {
    **{name: ["v"] for name in _SHORTHANDS},
    "where": ["condition", "v", "w"],
    "gather": ["v", "index"],
    "cat": ["[v, w]"],
    "arange": ["length"],
    "chunk": ["v", "2"],
    "split": ["v", "[64, 32]"],
}
_KEYWORDS = {"clamp": {"min": 1, "max": 2}, "gelu": {"approximate": 1}}  # with their places
_POWERS = {0.5: "sqrt", -0.5: "rsqrt"}
_MOST_FACTORS = 8  # up to this exponent a kernel multiplies, and may store each product
_GRAMMAR = "A formula has + - * / **, comparisons, slices, numbers, names and functions."
_TOO_DEEP = f"more than {MAX_DEPTH} operations are nested."
_NO_NUMBER = "this has to be a number, an attribute or a size such as C // 2."


def parse(
    text: str, names: Mapping[str, Expression], constants: Collection[str], is_own: bool = False
) -> Expression:
    """Turn a formula into an expression, or raise NormcheckError with a mark under the fault.

    `names` gives the meaning of each name, and those in `constants` may serve as numbers. A formula
    that `is_own` is normcheck's, not a user's. Only that may use internal primitives.
    """
    return _Parser(" ".join(text.split()), names, constants, is_own).parse()


def parse_number(text: str, attrs: Collection[str]) -> Expression:
    """A formula of numbers, attributes and sizes alone."""
    found = parse(text, leaves_named(attrs), attrs)
    if not _is_number(found, attrs):
        raise NormcheckError(_NO_NUMBER)
    return found


def parse_all(
    texts: Mapping[str, str], inputs: Collection[str], attrs: Collection[str], is_own: bool = False
) -> dict[str, Expression]:
    """Named formulas, each of which may use the others. Raises CaseError with a name as its key."""
    # A word is a use of a name unless it is called, as in f(v), or is a keyword, as in dim=1.
    uses = {name: set(re.findall(r"\w+\b(?!\s*[(=])|\w+(?=\s*==)", texts[name])) for name in texts}
    try:
        sorter = graphlib.TopologicalSorter({name: uses[name] & texts.keys() for name in texts})
        order = list(sorter.static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise CaseError(cycle[0], f"this depends on itself: {' uses '.join(cycle)}.") from None
    names = leaves_named([*inputs, *attrs])
    for name in order:
        try:
            names[name] = parse(texts[name], names, attrs, is_own)
        except NormcheckError as error:
            raise CaseError(name, str(error)) from None
    return {name: names[name] for name in texts}


def leaves_named(names: Collection[str]) -> dict[str, Expression]:
    return {name: Expression(name) for name in names}


def filled(template: str, step: Expression, **more: Expression) -> Expression:
    """Parse a template about a `step`. `Primitive.gradients` describes the names in it."""
    names = [*"vwu"[: step.primitive.tensors], *step.primitive.numbers]
    meanings = dict(zip(names, step.operands, strict=True))
    meanings |= {"out": step, "n": call("count", step.operands[0], axes=step.axes)}
    return written(template, step.axes, **meanings | more)


def written(template: str, axes: str = "", **meanings: Expression) -> Expression:
    """A formula with these meanings for its names, in which all functions work along `axes`."""

    def fill(part: Expression) -> Expression:
        if not part.operands:
            return meanings.get(str(part), part)
        own = axes if part.primitive.has_axes else ""
        return Expression(part.head, tuple(map(fill, part.operands)), own)

    return fill(_template(template, tuple(meanings)))


@cache
def _template(text: str, names: tuple[str, ...]) -> Expression:
    return parse(text, leaves_named(names), names, is_own=True)


@dataclass(eq=False)
class _Parser:
    """Python parses the text. This turns each node of Python's tree into an expression."""

    text: str
    names: Mapping[str, Expression]
    constants: Collection[str]
    is_own: bool

    def parse(self) -> Expression:
        text = self.text
        if len(text) > MAX_LENGTH:
            raise NormcheckError(
                f"the formula has {len(text):,} characters, and at most {MAX_LENGTH:,} are read."
            )
        if strange := re.search(r"[^ -~]|[#\\]", text):
            raise self._error(strange.start(), f"{strange[0]!r} is not understood. {_GRAMMAR}")
        try:
            with warnings.catch_warnings(action="ignore"):
                formula = self._read(ast.parse(text, mode="eval").body)
        except SyntaxError as error:
            place = error.offset - 1 if error.offset else len(text)
            raise self._error(place, f"{error.msg.partition('. ')[0]}. {_GRAMMAR}") from None
        except (RecursionError, MemoryError):
            raise self._error(0, _TOO_DEEP) from None
        if formula.depth > MAX_DEPTH:
            raise self._error(0, _TOO_DEEP)
        return formula

    def _read(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                if not math.isfinite(float(str(number))):
                    raise self._error(node, "this number is too large.")
                return Expression(float(number))
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name) if name in [*AXIS_LETTERS]:
                return Expression(name)
            case ast.Name("inf" | "pi" as name):
                return Expression(getattr(math, name))
            case ast.Name(name) if name in _functions(self.is_own):
                raise self._error(node, f"{name} is a function. Write {_usage(name)}.")
            case ast.Name(name):
                raise self._error(node, f"unknown name '{name}'. {suggest(name, self.names)}")
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._read(operand)
            case ast.UnaryOp(ast.USub(), operand):
                inner = self._read(operand)
                return (
                    Expression(-inner.head)
                    if isinstance(inner.head, float)
                    else call(NEGATIVE, inner)
                )
            case ast.UnaryOp(ast.Invert(), operand):
                return call("==", self._read(operand), 0)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return call(_OPERATORS[type(operator)], self._read(left), self._read(right))
            case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
                return call(_OPERATORS[type(operator)], self._read(left), self._read(right))
            case ast.BinOp(left, ast.FloorDiv(), right):
                return call("//", self._number(left), self._number(right))
            case ast.BinOp(left, ast.Pow(), right):
                return _raised(self._read(left), self._read(right))
            case ast.BinOp(left, ast.BitXor()):
                raise self._error(self._after(left), "a power is written with **.")
            case ast.BinOp(left, ast.MatMult()):
                raise self._error(self._after(left), "matrix products cannot be bounded yet.")
            case ast.Subscript(ast.Call(ast.Name("chunk" | "split" as name)) as whole, index):
                return self._piece(name, whole, index)
            case ast.Subscript(operand, index):
                return self._subscript(self._read(operand), index)
            case ast.Call(ast.Name(name)):
                return self._call(_OTHER_SPELLINGS.get(name, name), node)
        place = self._after(node.left) if isinstance(node, ast.BinOp) else node
        raise self._error(place, f"this is not understood. {_GRAMMAR}")

    def _number(self, node: ast.expr | None, default: float = 0.0) -> Expression:
        if node is None or _is_none(node):
            return Expression(default)
        if not _is_number(found := self._read(node), self.constants):
            raise self._error(node, _NO_NUMBER)
        return found

    def _call(self, name: str, node: ast.Call) -> Expression:
        if name not in (functions := _functions(self.is_own)):
            raise self._error(node, f"unknown function '{name}'. {suggest(name, functions)}")
        arguments, axes = self._arguments(name, node)
        match name, arguments:
            case "max" | "min", [_, _]:
                name = {"max": "maximum", "min": "minimum"}[name]
            case "gelu", [operand, ast.Constant("tanh" | "none" as form)]:
                name, arguments = "gelu_tanh" if form == "tanh" else name, [operand]
            case "cat", [ast.List([_, _, *_] as parts) | ast.Tuple([_, _, *_] as parts)]:
                return reduce(partial(call, name, axes=axes), map(self._read, parts))
            case "arange", [length]:
                return call("places", call("expand", 0, self._number(length), axes=axes), axes=axes)
            case "clamp", [operand, *limits] if 0 < len(limits) <= 2:
                return self._clamped(self._read(operand), limits)
            case "pow", [base, exponent]:
                return _raised(self._read(base), self._read(exponent))
            case _, [operand] if name in _SHORTHANDS:
                return written(_SHORTHANDS[name], axes, v=self._read(operand))
        is_plain = name in PRIMITIVES and name not in ("cat", "chunk")
        if not is_plain or len(arguments) != len(_parameters(name)):
            other = f", or for other axes {_usage(name, 'HW')}" if _has_axes(name) else ""
            raise self._error(node, f"wrong arguments. Write {_usage(name)}{other}.")
        count = PRIMITIVES[name].tensors
        numbers = list(map(self._number, arguments[count:]))
        if PRIMITIVES[name].family == "norm" and (numbers[0].operands or _is_negative(numbers[0])):
            problem = "an epsilon is an attribute, or a number from 0 up."
            raise self._error(arguments[count], problem)
        return call(name, *map(self._read, arguments[:count]), *numbers, axes=axes)

    def _arguments(self, name: str, node: ast.Call) -> tuple[list[ast.expr], str]:
        """A call's arguments in their order, with keywords put in place, and apart its axes."""
        arguments, axes = list(node.args), None
        if _has_axes(name) and len(arguments) == len(_parameters(name)) + 1:
            # The last argument of max(a, b) is no axis.
            is_axis = name not in ("max", "min") or _letters(arguments[-1])
            axes = arguments.pop() if is_axis else None
        places = _KEYWORDS.get(name, {key: at for at, key in enumerate(_parameters(name))})
        for keyword in node.keywords:
            if keyword.arg in ("dim", "axis") and _has_axes(name):
                axes = keyword.value
            elif keyword.arg in places and (place := places[keyword.arg]) >= len(node.args):
                left_out = ast.Constant(None, col_offset=node.col_offset)
                arguments += [left_out] * (place + 1 - len(arguments))
                arguments[place] = keyword.value
            elif keyword.arg not in ("keepdim", "keepdims"):  # every result broadcasts anyway
                problem = f"{name} takes no `{keyword.arg}`. Write {_usage(name)}."
                raise self._error(keyword, problem)
        return arguments, "" if axes is None else self._axes(name, axes)

    def _axes(self, function: str, node: ast.expr) -> str:
        """The axes as letters or as one digit. -1 gives "", which means the op's own axes."""
        if (text := ast.unparse(node)) in ("-1", *"01234"):
            return text.removeprefix("-1")
        letters = _letters(node)
        if not letters or ("G" in letters and not set(letters).isdisjoint("NC")):
            problem = "axes are letters of NCDHW, G for groups of channels, a place from 0, or -1."
            raise self._error(node, problem)
        moves = function not in PRIMITIVES or PRIMITIVES[function].kind == "moves"
        if moves and function not in _SHORTHANDS and letters not in [*AXIS_LETTERS]:
            raise self._error(node, f"{function} works along one axis of NCDHW.")
        return letters

    def _clamped(self, value: Expression, nodes: list[ast.expr]) -> Expression:
        """A limit may be left out, or None, or a tensor."""
        given = zip(("maximum", "minimum"), nodes, strict=False)
        limits = {name: self._read(node) for name, node in given if not _is_none(node)}
        if len(limits) == 2 and all(_is_number(each, self.constants) for each in limits.values()):
            return call("clamp", value, *limits.values())
        return reduce(lambda found, name: call(name, found, limits[name]), limits, value)

    def _subscript(self, value: Expression, node: ast.expr) -> Expression:
        """After `...` comes the op's own axis. Before it, the places are those of x's axes."""
        entries = node.elts if isinstance(node, ast.Tuple) else [node]
        is_dots = [ast.unparse(entry) == "..." for entry in entries]
        if True in is_dots[:-2]:
            raise self._error(node, "only one index may follow `...`.")
        for place, entry in enumerate(entries):
            axes = "" if True in is_dots[:place] else str(place)
            if isinstance(entry, ast.Slice) and ast.unparse(entry) != ":":
                step = self._number(entry.step, 1.0)
                ends = (math.inf, -math.inf) if _is_negative(step) else (0.0, math.inf)
                start, stop = map(self._number, (entry.lower, entry.upper), ends)
                value = _sliced(value, start, stop, step, axes)
            elif not (is_dots[place] or isinstance(entry, ast.Slice)):
                index = self._read(entry)
                name = "select" if _is_number(index, self.constants) else "gather"
                value = call(name, value, index, axes=axes)
        return value

    def _piece(self, name: str, node: ast.Call, index: ast.expr) -> Expression:
        """Read chunk(v, 2)[0] or split(v, [64, 32])[1]."""
        arguments, axes = self._arguments(name, node)
        match name, arguments:
            case "split", [operand, ast.List(parts) | ast.Tuple(parts)]:
                edges = [Expression(0.0), *accumulate(map(self._number, parts), partial(call, "+"))]
                start, stop = edges[self._place(index, len(parts)) :][:2]
                return _sliced(self._read(operand), start, stop, Expression(1.0), axes)
            case "chunk", [operand, ast.Constant(int() as count)] if 0 < count <= MAX_DEPTH:
                return call(name, self._read(operand), count, self._place(index, count), axes=axes)
        raise self._error(node, f"wrong arguments. Write {_usage(name)}.")

    def _place(self, index: ast.expr, pieces: int) -> int:
        if not ((text := ast.unparse(index)).isdigit() and int(text) < pieces):
            raise self._error(index, f"there is no piece {text}. They count from 0.")
        return int(text)

    def _after(self, node: ast.expr) -> int:
        """The place of the operator that follows."""
        return len(self.text) - len(self.text[node.end_col_offset :].lstrip(" )"))

    def _error(self, at: int | ast.expr | ast.keyword, problem: str) -> NormcheckError:
        place = at if isinstance(at, int) else at.col_offset
        start = max(0, place - 40)
        shown, mark = self.text[start : start + 72], "^".rjust(place - start + 1)
        return NormcheckError(f"at column {place + 1}, {problem}\n  {shown}\n  {mark}")


def _raised(base: Expression, exponent: Expression) -> Expression:
    """The power as kernels compute it: by a root or by products, where that is possible."""
    number = exponent.head
    if number in _POWERS:
        return call(_POWERS[number], base)
    if not (isinstance(number, float) and number.is_integer() and 0 < abs(number) <= _MOST_FACTORS):
        return call("pow", base, exponent)
    # Squares come first, so that an even power is known not to be negative.
    squares, odd = divmod(int(abs(number)), 2)
    product = reduce(partial(call, "*"), [call("*", base, base)] * squares + [base] * odd)
    return product if number > 0 else call("/", 1, product)


def _sliced(
    value: Expression, start: Expression, stop: Expression, step: Expression, axes: str
) -> Expression:
    """A slice of one element is broadcast, as in NumPy, so it is the same as an index."""
    # The slice [-1:] has one element too, and its stop is infinity rather than 0.
    is_one = isinstance(start.head, float) and stop.head == (start.head + 1 or math.inf)
    if is_one and not _is_negative(step):
        return call("select", value, start, axes=axes)
    return call("slice", value, start, stop, step, axes=axes)


def _is_negative(number: Expression) -> bool:
    """Whether it is written with a minus in front."""
    return number.summary.startswith("-")


def _is_number(found: Expression, constants: Collection[str]) -> bool:
    is_plain = all(not part.operands or part.applies(*ON_NUMBERS) for part in parts_of([found]))
    return is_plain and found.names <= {*constants, *AXIS_LETTERS}


@cache
def _functions(with_internal: bool) -> list[str]:
    usable = (name for name, each in PRIMITIVES.items() if with_internal or not each.is_internal)
    return [*filter(str.isidentifier, usable), *_PARAMETERS]


def _parameters(function: str) -> Sequence[str]:
    if function in _PARAMETERS:
        return _PARAMETERS[function]
    return [*"vwu"[: PRIMITIVES[function].tensors], *PRIMITIVES[function].numbers]


def _has_axes(function: str) -> bool:
    if function in PRIMITIVES:
        return PRIMITIVES[function].has_axes
    return function in ("min", "var", "arange", "split")


def _usage(function: str, *axes: str) -> str:
    piece = "[0]" * (function in ("chunk", "split"))
    return f"{function}({', '.join([*_parameters(function), *axes])}){piece}"


def _letters(node: ast.expr) -> str:
    """The axes that a name such as HW stands for, in their order; none for any other."""
    text = ast.unparse(node)
    letters = "".join(letter for letter in AXIS_LETTERS.replace("C", "CG") if letter in text)
    return letters if sorted(letters) == sorted(text) else ""


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
