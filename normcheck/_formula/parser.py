"""The language of formulas. A formula is parsed into a tree, and never executed."""

import ast
import graphlib
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cache, reduce
from itertools import accumulate, pairwise

from normcheck._core.errors import CaseError, NormcheckError, suggest
from normcheck._formula.evaluation import ON_NUMBERS
from normcheck._formula.expression import AXIS_LETTERS, NEGATIVE, Expression, parts_of
from normcheck._formula.primitives import PRIMITIVES, PUBLIC_FUNCTIONS, call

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
FUNCTIONS = (*PUBLIC_FUNCTIONS, *_SHORTHANDS, "arange", "split")
_PARAMETERS = {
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
_GROUPS = "G"  # as an axis: the channels of one group, or those that share a scale
_NO_NUMBER = "this has to be a number, an attribute or a size such as C // 2."
_GRAMMAR = "A formula has + - * / **, comparisons, slices, numbers, names and functions."


def parse(text: str, names: Mapping[str, Expression], constants: Collection[str]) -> Expression:
    """A user's formula. Those of its `names` that are `constants` may serve as numbers."""
    return _Parser(" ".join(text.split()), names, constants, FUNCTIONS).parse()


def parse_number(text: str, attrs: Collection[str]) -> Expression:
    """A formula of numbers, attributes and sizes alone."""
    found = parse(text, leaves_named(attrs), attrs)
    if not _is_number(found, attrs):
        raise NormcheckError(_NO_NUMBER)
    return found


def parse_all(
    texts: Mapping[str, str], inputs: Collection[str], attrs: Collection[str]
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
            names[name] = parse(texts[name], names, attrs)
        except NormcheckError as error:
            raise CaseError(name, str(error)) from None
    return {name: names[name] for name in texts}


def parse_statements(text: str, leaves: Collection[str]) -> dict[str, Expression]:
    """A built-in op's `a = ...; b = ...`, in which each may use the earlier ones."""
    names = leaves_named(leaves)
    for statement in text.split(";"):
        name, formula = map(str.strip, statement.split("=", 1))
        names[name] = _Parser(formula, names, leaves, (*PRIMITIVES, *FUNCTIONS)).parse()
    return {name: formula for name, formula in names.items() if name not in leaves}


def leaves_named(names: Collection[str]) -> dict[str, Expression]:
    return {name: Expression(name) for name in names}


def filled(template: str, step: Expression, **more: Expression) -> Expression:
    """Parse a template in which v, w and u are the tensors of `step`, and out is its result.

    `Primitive.gradients` describes the other names.
    """
    numbers = step.operands[len(step.tensors) :]
    meanings = {
        **dict(zip("vwu", step.tensors, strict=False)),
        **dict(zip(step.primitive.numbers, numbers, strict=True)),
        "out": step,
        "n": Expression(PRIMITIVES["count"], step.operands[:1], step.axes),
        **more,
    }

    return written(template, step.axes, **meanings)


def written(template: str, axes: str = "", **meanings: Expression) -> Expression:
    """A formula with these meanings for its names, in which all functions work along `axes`."""

    def fill(part: Expression) -> Expression:
        if not part.operands:
            return meanings.get(str(part), part)
        own = axes if part.primitive.has_axes else ""
        return Expression(part.head, tuple(map(fill, part.operands)), own)

    return fill(_template(template, tuple(meanings)))


def raised(base: Expression, exponent: Expression) -> Expression:
    """The power as kernels compute it: by a root or by products, where that is possible."""
    number = exponent.head
    if number in _POWERS:
        return call(_POWERS[number], base)
    if not (isinstance(number, float) and number.is_integer() and 0 < abs(number) <= _MOST_FACTORS):
        return call("pow", base, exponent)
    # Squares come first, so that an even power is known not to be negative.
    squares, odd = divmod(int(abs(number)), 2)
    product = reduce(lambda a, b: call("*", a, b), [call("*", base, base)] * squares + [base] * odd)
    return product if number > 0 else call("/", 1, product)


@cache
def _template(text: str, names: tuple[str, ...]) -> Expression:
    return _Parser(text, leaves_named(names), names, (*PRIMITIVES, *FUNCTIONS)).parse()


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
        formula = self._read(tree.body, MAX_DEPTH)
        if formula.depth > MAX_DEPTH:
            raise self._too_deep(0)
        return formula

    def _read(self, node: ast.expr, room: int) -> Expression:
        """Turn a node into an expression. `room` is how many more levels may be nested."""
        if not room:
            raise self._too_deep(node.col_offset)

        def read(inner: ast.expr) -> Expression:
            return self._read(inner, room - 1)

        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                if not math.isfinite(float(str(number))):
                    raise self._error(node.col_offset, "this number is too large.")
                return Expression(float(number))
            case ast.Name(name):
                return self._name(name, node.col_offset)
            case ast.UnaryOp(ast.UAdd(), operand):
                return read(operand)
            case ast.UnaryOp(ast.USub(), operand):
                inner = read(operand)
                is_number = isinstance(inner.head, float)
                return Expression(-float(str(inner))) if is_number else call(NEGATIVE, inner)
            case ast.UnaryOp(ast.Invert(), operand):
                return call("==", read(operand), 0)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return call(_OPERATORS[type(operator)], read(left), read(right))
            case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
                return call(_OPERATORS[type(operator)], read(left), read(right))
            case ast.BinOp(left, ast.FloorDiv(), right):
                # It divides sizes, and a size that leaves a remainder does not fit the op.
                return call("/", self._number(left, room - 1), self._number(right, room - 1))
            case ast.BinOp(left, ast.Pow(), right):
                return raised(read(left), read(right))
            case ast.BinOp(left, ast.BitXor()):
                raise self._error(self._after(left), "a power is written with **.")
            case ast.BinOp(left, ast.MatMult()):
                raise self._error(self._after(left), "matrix products cannot be bounded yet.")
            case ast.Subscript(ast.Call(ast.Name("chunk" | "split")) as whole, index):
                return self._piece(whole, index, room - 1)
            case ast.Subscript(operand, index):
                return self._subscript(read(operand), index, room - 1)
            case ast.Call(ast.Name()):
                return self._call(node, room - 1)
        place = self._after(node.left) if isinstance(node, ast.BinOp) else node.col_offset
        raise self._error(place, f"this is not understood. {_GRAMMAR}")

    def _name(self, name: str, place: int) -> Expression:
        if name in self._names:
            return self._names[name]
        if name in [*AXIS_LETTERS]:
            return Expression(name)
        if name in ("inf", "pi"):
            return Expression(getattr(math, name))
        if name in self._functions:
            raise self._error(place, f"{name} is a function. Write {_usage(name)}.")
        raise self._error(place, f"unknown name '{name}'. {suggest(name, self._names)}")

    def _is_number(self, found: Expression) -> bool:
        return _is_number(found, self._constants)

    def _number(self, node: ast.expr | None, room: int, default: float = 0.0) -> Expression:
        if node is None or _is_none(node):
            return Expression(default)
        if not self._is_number(found := self._read(node, room)):
            raise self._error(node.col_offset, _NO_NUMBER)
        return found

    def _call(self, node: ast.Call, room: int) -> Expression:
        assert isinstance(node.func, ast.Name)
        name, place = _OTHER_SPELLINGS.get(node.func.id, node.func.id), node.col_offset
        if name not in self._functions:
            advice = suggest(name, self._functions)
            raise self._error(place, f"unknown function '{name}'. {advice}")
        arguments, axes = self._arguments(name, node)
        match name, arguments:
            case "max" | "min", [_, _]:
                name = {"max": "maximum", "min": "minimum"}[name]
            case "gelu", [operand, ast.Constant("tanh" | "none" as form)]:
                name, arguments = "gelu_tanh" if form == "tanh" else name, [operand]
            case "cat", [ast.List([_, _, *_] as parts) | ast.Tuple([_, _, *_] as parts)]:
                operands = (self._read(part, room) for part in parts)
                return reduce(lambda a, b: call(name, a, b, axes=axes), operands)
            case "arange", [length]:
                zeros = call("expand", 0, self._number(length, room), axes=axes)
                return call("places", zeros, axes=axes)
            case "clamp", [operand, low, high]:
                return self._clamped(self._read(operand, room), low, high, room)
            case "pow", [base, exponent]:
                return raised(self._read(base, room), self._read(exponent, room))
            case _, [operand] if name in _SHORTHANDS:
                return written(_SHORTHANDS[name], axes, v=self._read(operand, room))
        primitive = PRIMITIVES.get(name)
        if (
            primitive is None
            or name in ("cat", "chunk")
            or len(arguments) != len(_parameters(name))
        ):
            other = f", or for other axes {_usage(name, 'HW')}" if _has_axes(name) else ""
            raise self._error(place, f"wrong arguments. Write {_usage(name)}{other}.")
        tensors = (self._read(argument, room) for argument in arguments[: primitive.tensors])
        numbers = [self._number(argument, room) for argument in arguments[primitive.tensors :]]
        if primitive.family == "norm" and (numbers[0].operands or str(numbers[0])[0] == "-"):
            problem = "an epsilon is an attribute, or a number from 0 up."
            raise self._error(arguments[primitive.tensors].col_offset, problem)
        return call(name, *tensors, *numbers, axes=axes)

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
            elif keyword.arg in places and places[keyword.arg] >= len(node.args):
                arguments += [ast.Constant(None, col_offset=node.col_offset)] * (
                    places[keyword.arg] + 1 - len(arguments)
                )
                arguments[places[keyword.arg]] = keyword.value
            elif keyword.arg not in ("keepdim", "keepdims"):  # every result broadcasts anyway
                problem = f"{name} takes no `{keyword.arg}`. Write {_usage(name)}."
                raise self._error(keyword.col_offset, problem)
        if name == "clamp" and len(arguments) == 2:
            arguments.append(ast.Constant(None))
        return arguments, "" if axes is None else self._axes(name, axes)

    def _axes(self, function: str, node: ast.expr) -> str:
        """The axes as letters or as one digit. -1 gives "", which means the op's own axes."""
        if (text := ast.unparse(node)) in ("-1", *"01234"):
            return text.removeprefix("-1")
        letters = _letters(node)
        moves = function not in PRIMITIVES or PRIMITIVES[function].kind == "moves"
        if not letters or (_GROUPS in letters and not set(letters).isdisjoint("NC")):
            problem = "axes are letters of NCDHW, G for groups of channels, a place from 0, or -1."
            raise self._error(node.col_offset, problem)
        if moves and function not in _SHORTHANDS and letters not in [*AXIS_LETTERS]:
            raise self._error(node.col_offset, f"{function} works along one axis of NCDHW.")
        return letters

    def _clamped(self, value: Expression, low: ast.expr, high: ast.expr, room: int) -> Expression:
        """A limit may be None, or a tensor."""
        given = {"maximum": low, "minimum": high}
        limits = {name: self._read(n, room) for name, n in given.items() if not _is_none(n)}
        if len(limits) == 2 and all(map(self._is_number, limits.values())):
            return call("clamp", value, *limits.values())
        return reduce(lambda found, name: call(name, found, limits[name]), limits, value)

    def _subscript(self, value: Expression, node: ast.expr, room: int) -> Expression:
        """After `...` comes the op's own axis. Before it, the places are those of x's axes."""
        entries = node.elts if isinstance(node, ast.Tuple) else [node]
        is_dots = [ast.unparse(entry) == "..." for entry in entries]
        if True in is_dots[:-2]:
            raise self._error(node.col_offset, "only one index may follow `...`.")
        for place, entry in enumerate(entries):
            axes = "" if True in is_dots[:place] else str(place)
            if isinstance(entry, ast.Slice) and ast.unparse(entry) != ":":
                step = self._number(entry.step, room, 1.0)
                ends = (math.inf, -math.inf) if str(step)[0] == "-" else (0.0, math.inf)
                start, stop = map(self._number, (entry.lower, entry.upper), (room, room), ends)
                value = sliced(value, start, stop, step, axes)
            elif not (is_dots[place] or isinstance(entry, ast.Slice)):
                index = self._read(entry, room)
                value = call(
                    "select" if self._is_number(index) else "gather", value, index, axes=axes
                )
        return value

    def _piece(self, node: ast.Call, index: ast.expr, room: int) -> Expression:
        """chunk(v, 2)[0] and split(v, [64, 32])[1] are slices."""
        assert isinstance(node.func, ast.Name)
        name, place = node.func.id, ast.unparse(index)
        arguments, axes = self._arguments(name, node)
        match name, arguments:
            case "split", [operand, ast.List(parts) | ast.Tuple(parts)]:
                lengths = [self._number(part, room) for part in parts]
                edges = [Expression(0.0), *accumulate(lengths, lambda a, b: call("+", a, b))]
            case "chunk", [operand, ast.Constant(int() as count)] if 0 < count <= MAX_DEPTH:
                if place.isdigit() and int(place) < count:
                    return call(name, self._read(operand, room), count, int(place), axes=axes)
                # There is no such piece, which is reported below.
                edges = []
            case _:
                raise self._error(node.col_offset, f"wrong arguments. Write {_usage(name)}.")
        if not (place.isdigit() and int(place) < len(edges) - 1):
            raise self._error(index.col_offset, f"there is no piece {place}. They count from 0.")
        start, stop = list(pairwise(edges))[int(place)]
        return sliced(self._read(operand, room), start, stop, Expression(1.0), axes)

    def _after(self, node: ast.expr) -> int:
        """The place of the operator that follows."""
        return len(self._text) - len(self._text[node.end_col_offset :].lstrip(" )"))

    def _too_deep(self, place: int) -> NormcheckError:
        return self._error(place, f"more than {MAX_DEPTH} operations are nested.")

    def _error(self, place: int, problem: str) -> NormcheckError:
        start = max(0, place - 40)
        shown, mark = self._text[start : start + 72], "^".rjust(place - start + 1)
        return NormcheckError(f"at column {place + 1}, {problem}\n  {shown}\n  {mark}")


def sliced(
    value: Expression, start: Expression, stop: Expression, step: Expression, axes: str
) -> Expression:
    """A slice of one element is broadcast, as in NumPy, so it is the same as an index."""
    # The slice [-1:] has one element too, and its stop is infinity rather than 0.
    if isinstance(start.head, float) and stop.head == (start.head + 1 or math.inf):
        return call("select", value, start, axes=axes)
    return call("slice", value, start, stop, step, axes=axes)


def _is_number(found: Expression, constants: Collection[str]) -> bool:
    is_plain = all(not part.operands or part.applies(*ON_NUMBERS) for part in parts_of([found]))
    return is_plain and found.names <= {*constants, *AXIS_LETTERS}


def _parameters(function: str) -> Sequence[str]:
    if function in _PARAMETERS or function in _SHORTHANDS:
        return _PARAMETERS.get(function, ["v"])
    return [*"vwu"[: PRIMITIVES[function].tensors], *PRIMITIVES[function].numbers]


def _has_axes(function: str) -> bool:
    if function in _SHORTHANDS:
        return any(
            p.operands and p.primitive.has_axes
            for p in parts_of([_template(_SHORTHANDS[function], ("v",))])
        )
    return function not in PRIMITIVES or PRIMITIVES[function].has_axes


def _usage(function: str, *axes: str) -> str:
    piece = "[0]" * (function in ("chunk", "split"))
    return f"{function}({', '.join([*_parameters(function), *axes])}){piece}"


def _letters(node: ast.expr) -> str:
    """The axes that a name such as HW stands for, in their order; none for any other."""
    text, order = ast.unparse(node), AXIS_LETTERS.replace("C", f"C{_GROUPS}")
    letters = "".join(letter for letter in order if letter in text)
    return letters if sorted(letters) == sorted(text) else ""


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
