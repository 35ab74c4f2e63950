"""A formula as a tree, and the declaration of a primitive, which is what its nodes apply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from normcheck._bounds.values import Value
from normcheck._core.findings import Code
from normcheck._core.lazy import lazy

if TYPE_CHECKING:
    from normcheck._formula.evaluation import Mistake, Site

NEGATIVE = "negative"
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}
_TIGHTEST = 3


class Confusion(NamedTuple):
    """A formula that people write in place of a primitive."""

    code: Code
    name: str  # {step} stands for the whole step, and {v} for its first operand
    template: str  # written as a gradient is


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operator or a function, with all that is known about it."""

    name: str
    # Takes a Value for each tensor, then each number, and last the group if it works on groups.
    bound: Callable[..., Value]
    # For each tensor, its gradient as a formula. In it, v and w are the tensors, out is the result,
    # g the gradient that arrives, and n the length of a group. The numbers have their own names.
    gradients: Sequence[str] = ()
    tensors: int = 1
    numbers: Sequence[str] = ()  # further operands, each of which is a number or an attribute
    # It works on each "element", or on each "group", or it "reduces" a group to one value, or it
    # reads a "statistic" of each group off the step that is its operand.
    kind: Literal["element", "group", "reduces", "statistic"] = "element"
    family: Literal["", "norm", "exponentials", "activation"] = ""
    # Whether the result is extreme where each tensor is at an end of its range, or at zero.
    extreme_at_ends: bool = False
    # Arguments at which kernels go wrong: past a bend, a saturation, an overflow or an underflow.
    dangers: Sequence[float] = ()
    confusions: Sequence[Confusion] = ()
    mistakes: "Callable[[Site], Iterable[Mistake]] | None" = None  # those that need more than text

    @property
    def takes_group(self) -> bool:
        return self.kind in ("group", "reduces")


@dataclass(frozen=True, eq=False)
class Expression:
    """Equal subtrees are one step, so a formula is really a graph, and may be far smaller."""

    head: Primitive | str | float  # what it applies to its operands; or a name, or a number
    operands: tuple["Expression", ...] = ()
    axes: str = ""  # the letters of the group that it works on, if that is not the op's own

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Expression) and self._hash == other._hash and self._key == other._key
        )

    @property
    def _key(self) -> tuple[object, ...]:
        return self.head, self.operands, self.axes

    @lazy
    def _hash(self) -> int:
        return hash(self._key)

    @property
    def primitive(self) -> Primitive:
        assert isinstance(self.head, Primitive)
        return self.head

    def applies(self, *names: str) -> bool:
        return isinstance(self.head, Primitive) and self.head.name in names

    def is_of(self, family: str) -> bool:
        return isinstance(self.head, Primitive) and self.head.family == family

    @property
    def tensors(self) -> tuple["Expression", ...]:
        """The operands other than the primitive's numbers."""
        return self.operands[: self.primitive.tensors] if self.operands else ()

    @lazy
    def names(self) -> frozenset[str]:
        """The inputs and attributes that it depends on."""
        own = [self.head] if isinstance(self.head, str) else []
        return frozenset(own).union(*(operand.names for operand in self.operands))

    def with_operands(self, *operands: "Expression") -> "Expression":
        return Expression(self.head, operands, self.axes)

    def __str__(self) -> str:
        return self.text({})

    def text(self, short: Mapping["Expression", str]) -> str:
        """As a user would write it, with the steps in `short` called by their names."""
        if self in short:
            return short[self]
        if not isinstance(self.head, Primitive):
            return self.head if isinstance(self.head, str) else f"{self.head:g}"
        name, words = self.head.name, [operand.text(short) for operand in self.operands]
        if name.isidentifier() and name != NEGATIVE:
            return f"{name}({', '.join([*words, *filter(None, [self.axes])])})"
        own, ranks = self._rank({}), [operand._rank(short) for operand in self.operands]
        # Operators of equal rank group to the left.
        last = f"({words[-1]})" if ranks[-1] <= own and ranks[-1] < _TIGHTEST else words[-1]
        first = f"({words[0]})" if ranks[0] < own else words[0]
        return f"-{last}" if name == NEGATIVE else f"{first} {name} {last}"

    def _rank(self, short: Mapping["Expression", str]) -> int:
        is_step = isinstance(self.head, Primitive) and self not in short
        return _PRECEDENCE.get(self.primitive.name, _TIGHTEST) if is_step else _TIGHTEST


Formulas: TypeAlias = Mapping[str, Expression]  # by output, in order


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


def replaced(formulas: Formulas, changes: Mapping[Expression, Expression]) -> dict[str, Expression]:
    """The formulas with each part that is in `changes` replaced, wherever it occurs."""
    new: dict[Expression, Expression] = {}
    for part in parts_of(formulas.values()):
        operands = tuple(new[operand] for operand in part.operands)
        same = part if operands == part.operands else part.with_operands(*operands)
        new[part] = changes.get(part, same)
    return {name: new[formula] for name, formula in formulas.items()}
