"""A formula as a tree, and the declaration of a primitive, which is what its nodes apply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from normcheck._bounds.values import Value
from normcheck._core.findings import Code

if TYPE_CHECKING:
    from normcheck._formula.evaluation import Mistake, Site

Rule = TypeVar("Rule", bound=Callable[..., Value])
Fact = TypeVar("Fact")

NEGATIVE = "negative"
AXIS_LETTERS = "NCDHW"  # in a formula, each of these stands for x's size along that axis
# The operators that may stand where a primitive takes a number.
ON_NUMBERS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    NEGATIVE: np.negative,
}
# Python's own order, from the operators that bind least.
_RANKS = (("<", "<=", ">", ">=", "==", "!="), ("|",), ("&",), ("+", "-"), ("*", "/", "//"))
_PRECEDENCE = {name: rank for rank, names in enumerate(_RANKS) for name in names}
_TIGHTEST = len(_RANKS)
_LONGEST_SUMMARY = 60


class Confusion(NamedTuple):
    """A formula that people write in place of a primitive."""

    name: str  # {step} stands for the whole step, and {v} for its first operand
    template: str  # written as a gradient is
    code: Code = Code.FORMULA


def acting_as(function: str, operands: str = "v") -> Confusion:
    return Confusion(f"{{step}} acts as {function}", f"{function}({operands})")


@dataclass(eq=False)
class Primitive:
    """An operator or a function, with all that is known about it."""

    name: str
    # Takes a Value for each tensor, then each number, and last the group if it works along axes.
    bound: Callable[..., Value]
    # For each tensor, its gradient as a formula, unless it has none. In it, v, w and u are the
    # tensors, out is the result, g the gradient that arrives, and n the length of a group. The
    # numbers have their own names.
    gradients: Sequence[str] = ()
    tensors: int = 1
    numbers: Sequence[str] = ()  # further operands, made of numbers, attributes and sizes
    # It works on each "element", or on each "group", or it "reduces" a group to one value, or it
    # reads a "statistic" of each group off the step that is its operand. Or it computes nothing,
    # but makes a "choice" among its operands for each element, or "moves" data along an axis.
    kind: Literal["element", "group", "reduces", "statistic", "choice", "moves"] = "element"
    gives: Literal["", "float32", "half", "truth"] = ""  # by default, the type of its operands
    keeps_whole: bool = False  # on integers it is exact, and gives integers
    is_internal: bool = False  # it serves built-in ops or gradients, and no spec may use it
    family: Literal["", "norm", "exponentials", "activation"] = ""
    # Whether the result is extreme where each tensor is at an end of its range, or at zero.
    extreme_at_ends: bool = False
    # Arguments at which kernels go wrong: past a bend, a saturation, an overflow or an underflow.
    dangers: Sequence[float] = ()
    confusions: Sequence[Confusion] = ()
    mistakes: "Callable[[Site], Iterable[Mistake]] | None" = None  # those that need more than text

    def __post_init__(self) -> None:
        self.takes_group = self.kind in ("group", "reduces")
        self.has_axes = self.takes_group or self.kind == "moves"


PRIMITIVES: dict[str, Primitive] = {}


def declare(name: str, *gradients: str, **facts: Any) -> Callable[[Rule], Rule]:
    """Make the decorated function the bound of a primitive. `facts` are its further fields."""

    def enter(bound: Rule) -> Rule:
        PRIMITIVES[name] = Primitive(name, bound, gradients, **facts)
        return bound

    return enter


@dataclass(eq=False)
class Expression:
    """Equal subtrees are one step, so a formula is really a graph. It is never changed in place."""

    head: Primitive | str | float  # what it applies to its operands; or a name, or a number
    operands: tuple["Expression", ...] = ()
    # The axes that it works on, if those are not the op's own: letters, or one axis's number.
    axes: str = ""

    def __post_init__(self) -> None:
        head, operands = self.head, self.operands
        self._key = head, operands, self.axes
        self._hash = hash(self._key)
        self.depth: int = max([operand.depth + 1 for operand in operands], default=0)
        # The inputs, attributes and sizes that it depends on.
        own = frozenset([head] if isinstance(head, str) else [])
        self.names: frozenset[str] = own.union(*[operand.names for operand in operands])
        # Whether it is computed in float32, because it casts to that or has such an operand.
        self.works_wide: bool = self.applies("float32") or any(each.is_wide for each in operands)
        # Whether its result is in float32 too, so that no kernel may keep it in a half type.
        self.is_wide: bool = self.works_wide and self.primitive.gives in ("", "float32")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Expression) and self._hash == other._hash):
            return False
        if is_equal := self._key == other._key:
            # Two copies of a graph are then compared once for each step, and not for each path.
            self._key = other._key
        return is_equal

    @property
    def primitive(self) -> Primitive:
        assert isinstance(self.head, Primitive)
        return self.head

    def applies(self, *names: str) -> bool:
        return isinstance(self.head, Primitive) and self.head.name in names

    def is_of(self, *classes: str) -> bool:
        """Whether it applies a primitive of one of these families or kinds."""
        head = self.head
        return isinstance(head, Primitive) and (head.family in classes or head.kind in classes)

    @property
    def tensors(self) -> tuple["Expression", ...]:
        """The operands other than the primitive's numbers."""
        return self.operands[: self.primitive.tensors] if self.operands else ()

    def with_operands(self, *operands: "Expression") -> "Expression":
        return self if operands == self.operands else Expression(self.head, operands, self.axes)

    def number(self, meanings: Mapping[str, Any]) -> Any:
        """The value of a part that is made of numbers, and of the attributes and sizes given."""
        if not isinstance(self.head, Primitive):
            return meanings[self.head] if isinstance(self.head, str) else self.head
        operands = [np.float64(operand.number(meanings)) for operand in self.operands]
        with np.errstate(all="ignore"):
            return float(ON_NUMBERS[self.head.name](*operands))

    def __str__(self) -> str:
        return self.text({})

    @property
    def summary(self) -> str:
        """The text for a sentence, in which what is too long for that is cut short."""
        return self.text(abbreviations([self], {}))

    def text(self, short: Mapping["Expression", str]) -> str:
        """Write the formula as a user would, with the steps in `short` called by their names."""
        if self in short:
            return short[self]
        if not isinstance(self.head, Primitive):
            return self.head if isinstance(self.head, str) else repr(self.head).removesuffix(".0")
        name, words = self.head.name, [operand.text(short) for operand in self.operands]
        own, ranks = self._rank({}), [operand._rank(short) for operand in self.operands]
        if name in ("slice", "select") and not self.axes:
            is_bare = ranks[0] == _TIGHTEST and not words[0].startswith("-")
            return f"{words[0] if is_bare else f'({words[0]})'}[..., {_subscript(words[1:])}]"
        if name.isidentifier() and name != NEGATIVE:
            return self._as_call(words, short)
        # Operators of equal rank group to the left, and comparisons do not group at all.
        last = f"({words[-1]})" if ranks[-1] <= own and ranks[-1] < _TIGHTEST else words[-1]
        first = f"({words[0]})" if ranks[0] < max(own, 1) else words[0]
        return f"-{last}" if name == NEGATIVE else f"{first} {name} {last}"

    def _as_call(self, words: list[str], short: Mapping["Expression", str]) -> str:
        name, piece = self.primitive.name, ""
        if name == "cat":
            words = [f"[{', '.join(words)}]"]
        elif name == "chunk":
            piece = f"[{words.pop()}]"
        elif name == "places":
            name, words = "arange", [self.operands[0].operands[-1].text(short)]
        if self.axes:
            is_keyword = self.is_of("moves") or self.axes.isdigit()
            words.append(f"dim={self.axes}" if is_keyword else self.axes)
        return f"{name}({', '.join(words)}){piece}"

    def _rank(self, short: Mapping["Expression", str]) -> int:
        is_step = isinstance(self.head, Primitive) and self not in short
        return _PRECEDENCE.get(self.primitive.name, _TIGHTEST) if is_step else _TIGHTEST


def _subscript(numbers: Sequence[str]) -> str:
    """An index, or a slice's start, stop and step without those that are the defaults."""
    if len(numbers) == 1:
        return numbers[0]
    start, stop, step = numbers
    open_start, open_stop = ("inf", "-inf") if step.startswith("-") else ("0", "inf")
    text = f"{'' if start == open_start else start}:{'' if stop == open_stop else stop}"
    return text if step == "1" else f"{text}:{step}"


Formulas: TypeAlias = Mapping[str, Expression]  # by output, in order


def call(name: str, *operands: Expression | float, axes: str = "") -> Expression:
    """The step that applies the primitive of this name."""
    parts = (each if isinstance(each, Expression) else Expression(float(each)) for each in operands)
    return Expression(PRIMITIVES[name], tuple(parts), axes)


def parts_of(formulas: Iterable[Expression]) -> list[Expression]:
    """Every distinct part, each after its operands."""
    found: dict[Expression, None] = {}
    pending = [(formula, False) for formula in reversed(list(formulas))]
    while pending:
        part, has_operands_done = pending.pop()
        if has_operands_done:
            found[part] = None
        elif part not in found:
            pending += [(part, True), *((operand, False) for operand in part.operands[::-1])]
    return list(found)


def abbreviations(
    formulas: Iterable[Expression], names: Mapping[Expression, str]
) -> dict[Expression, str]:
    """What `text` is to write for parts: their `names`, or the start of a text that is too long."""
    short = dict(names)
    for part in parts_of(formulas):
        if len(text := part.text(short)) > _LONGEST_SUMMARY:
            short[part] = f"{text[: _LONGEST_SUMMARY - 3]}..."
    return short


def derive(
    formulas: Formulas, rule: Callable[[Expression, list[Fact]], Fact]
) -> dict[Expression, Fact]:
    """One fact about each part, which `rule` derives from the facts about the part's operands."""
    found: dict[Expression, Fact] = {}
    for part in parts_of(formulas.values()):
        found[part] = rule(part, [found[operand] for operand in part.operands])
    return found


def rewritten(
    formulas: Formulas, rule: Callable[[Expression, Expression], Expression]
) -> dict[str, Expression]:
    """The formulas with what `rule` gives in place of each part, from the inputs outward.

    The rule is given the part as it was, and the same with its operands rewritten already.
    """
    new: Mapping[Expression, Expression]
    new = derive(formulas, lambda part, operands: rule(part, part.with_operands(*operands)))
    return {name: new[formula] for name, formula in formulas.items()}


def replaced(formulas: Formulas, changes: Mapping[Expression, Expression]) -> dict[str, Expression]:
    """The formulas with each part that is in `changes` replaced, wherever it occurs."""
    return rewritten(formulas, changes.get)


def bare(formulas: Formulas) -> dict[str, Expression]:
    """The arithmetic alone, without casts and movements, to read what happens to each input.

    Where two parts are joined, the first stands for both. The second becomes a further formula.
    """
    joined: list[Expression] = []

    def without_plumbing(_: Expression, part: Expression) -> Expression:
        if part.applies("places"):
            return Expression(1.0)
        is_plumbing = part.applies("float32", "half", "detach", "broadcast_as", "stored_unscaled")
        if not (is_plumbing or part.is_of("moves")):
            return part
        first, *others = [operand for operand in part.operands if operand.names] or part.operands
        joined.extend(others if part.applies("cat") else ())
        return first

    found = rewritten(formulas, without_plumbing)
    return found | {f"joined part {number}": part for number, part in enumerate(joined)}
