"""An op that a spec defines. All that a built-in op declares is read from its formulas."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import Case, Definition
from normcheck._core.dtypes import ALL_DTYPES, BOOL
from normcheck._core.errors import CaseError, NormcheckError
from normcheck._core.findings import Code
from normcheck._core.layouts import default_layout
from normcheck._core.spellings import accepted_name
from normcheck._formula.evaluation import number_of
from normcheck._formula.expression import AXIS_LETTERS, Expression, Formulas, bare, parts_of
from normcheck._formula.parser import parse_all, parse_number
from normcheck._formula.shapes import axes_by_part, lengths_along, letters_of, whole_number
from normcheck._ops.base.common import AXES, EPSILON, check_groups
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec, WholeValues

_NEEDS_POSITIVE = ("sqrt", "rsqrt", "log")
_GROUP_ATTRIBUTES = ("groups", "block")  # either one says what the axis G is


class DefinedOp(FormulaOp):
    def __init__(self, name: str, definition: Definition) -> None:
        """Raises CaseError, with the name of a formula as its key, if that does not parse."""
        self.name, self.definition = name, definition
        self._over, self._defaults = dict(definition.inputs), dict(definition.attrs)
        self._dtypes = {tensor: ALL_DTYPES[dtype] for tensor, dtype in definition.dtypes}
        self._details = {tensor: definition.details_of(tensor) for tensor in self._over}
        texts = dict(definition.let + definition.outputs)
        self._statements = parse_all(texts, self._over, self._defaults)
        self._formulas = {output: self._statements[output] for output, _ in definition.outputs}
        self._parts = parts_of(self._formulas.values())
        self._bare_parts = parts_of(bare(self._formulas).values())
        self._moves = [p for p in self._parts if p.operands and p.primitive.kind == "moves"]
        self._has_groups = any("G" in part.axes for part in self._parts)
        self._lengths = lru_cache(maxsize=1024)(self._lengths_along)
        self.formula = "; ".join(f"{step} = {text}" for step, text in texts.items())
        self.quantizable = not (self._dtypes or self._moves)
        self.inputs = tuple(map(self._input, self._over))
        self.named_axes = self._named_axes()
        self.attributes = (AXES, *(self._attribute(*entry) for entry in definition.attrs))
        self.outputs = tuple(self._outputs())

    def statements(self, text: str) -> Formulas:
        return self._statements

    # What the op declares.

    def _input(self, name: str) -> TensorSpec:
        details, over, dtype = self._details[name], self._over[name], self._dtypes.get(name)
        is_resized = over == "all" and "sizes" in details and name != next(iter(self._over))
        tensor = TensorSpec(
            name,
            "resized" if is_resized else over,
            "input" if over == "all" else "parameter",
            dtype=dtype,
            optional=details.get("optional", False),
            has_gradient=details.get("gradient", True),
            rows=details.get("rows", ""),
        )
        values = details.get("values")
        if (dtype and dtype.is_integer) or values not in (None, "positive"):
            return replace(tensor, meaning="whole", has_gradient=False)
        users = [part for part in self._bare_parts if Expression(name) in part.operands]
        if over == "all":
            is_positive = any(part.applies(*_NEEDS_POSITIVE) for part in users)
        else:
            is_positive = name in positive_names(self._formulas)
        if is_positive or values == "positive" or tensor.rows == "probabilities":
            return replace(tensor, meaning="positive", default_fill=("uniform", 0.5, 1.5))
        if over == "all":
            return tensor if tensor.over == "all" else replace(tensor, meaning="gate")
        # Some hard shifts are so large that they would leave nothing else of a softmax.
        is_added = all(part.applies("+", "-") and not _has_number(part) for part in users)
        if is_added and not any(part.is_of("exponentials") for part in self._parts):
            return replace(tensor, meaning="shift", default_fill=("uniform", -1.0, 1.0))
        return replace(tensor, meaning="gain", default_fill=("uniform", 0.5, 1.5))

    def _attribute(self, name: str, default: float) -> Attribute:
        if self._has_groups and name in _GROUP_ATTRIBUTES:
            return Attribute(name, "int", int(default), "", minimum=1, fault_code=Code.FORMULA)
        is_epsilon = any(p.is_of("norm") and name in p.operands[1].names for p in self._parts)
        if is_epsilon or accepted_name(name, ["epsilon"]):
            trials = tuple({name: trial["epsilon"]} for trial in EPSILON.trials)
            return Attribute(
                name, "float", default, "", minimum=0, trials=trials, fault_code=Code.EPSILON
            )
        trials = ({name: 1.5 * default or 1.0}, {name: 0.75 * default or 0.5})
        return Attribute(name, "float", default, "", trials=trials, fault_code=Code.FORMULA)

    def _outputs(self) -> Iterator[TensorSpec]:
        """An output is like x if it takes all of x's elements one by one, and leaves them in place.

        If data move on the way, it is still an output of x's type, but its shape is worked out.
        Any other is a statistic.
        """
        dense = {Expression(t.name) for t in self.inputs if t.role == "input"}
        like_x = {Expression(t.name) for t in self.inputs if t.over == "all"}
        picked: set[Expression] = set()  # one element of each row, which `cat` may join up again
        for part in (p for p in self._parts if p.operands and p.primitive.kind != "reduces"):
            is_dense, is_picked = (not each.isdisjoint(part.operands) for each in (dense, picked))
            if part.applies("select", "gather") and part.operands[1] not in dense:
                is_dense, is_picked = False, is_dense
            if is_dense or is_picked:
                (dense if is_dense or part.applies("cat") else picked).add(part)
            if part.primitive.kind != "moves" and not like_x.isdisjoint(part.operands):
                like_x.add(part)
        for name, formula in self._formulas.items():
            over = "all" if formula in like_x else "formula"
            tensor = TensorSpec(name, over, "output", dtype=self._dtypes.get(name))
            role = tensor.role if formula in dense else "statistic"
            yield replace(tensor, role=role, fault_code=Code.FORMULA)

    # The axes and the sizes of its tensors.

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        own, of_x = case.attrs["axes"], case.layout.axes
        if tensor.over != "formula":
            return self._axes_of_input(tensor.over, own, of_x)
        letters = self._axes_by_part(own, of_x)[self._formulas[tensor.name]]
        return "".join(a for a in of_x.replace("C", "CG") if a in letters)

    def _axes_of_input(self, over: str, own: str, of_x: str) -> str:
        rest = "".join(letter for letter in of_x if letter not in own)
        words = {"all": of_x, "resized": of_x, "axes": own, "rest": rest, "none": ""}
        return words.get(over, over)

    def _axes_by_part(self, own: str, of_x: str) -> dict[Expression, frozenset[str]]:
        inputs = {t.name: self._axes_of_input(t.over, own, of_x) for t in self.inputs}
        return axes_by_part(self._formulas, inputs, partial(letters_of, own=own, of_x=of_x))

    def moved_axes(self, case: Case) -> str:
        return self._moved(case.attrs["axes"], case.layout.axes)

    def _moved(self, own: str, of_x: str) -> str:
        moved = {letters_of(step.axes, own, of_x)[-1] for step in self._moves}
        others = (self._details[tensor.name] for tensor in self.inputs[1:])
        moved |= {letter for details in others for letter, _ in details.get("sizes", ())}
        return "".join(letter for letter in of_x if letter in moved)

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        part = self._formulas.get(tensor.name, Expression(tensor.name))
        along = {a: self._along(a, case.attrs, case.shape) for a in self.moved_axes(case)}
        return {letter: lengths[part] for letter, lengths in along.items() if part in lengths}

    def _along(self, letter: str, attrs: Mapping[str, Any], shape: Shape) -> dict[Expression, int]:
        return self._lengths(letter, tuple(attrs.items()), shape)

    def _lengths_along(
        self, letter: str, settings: tuple[tuple[str, Any], ...], shape: Shape
    ) -> dict[Expression, int]:
        """The length of each part along one axis. Raises NormcheckError if they do not fit."""
        attrs, of_x = dict(settings), default_layout(len(shape)).axes
        number = self._numbers(attrs, shape)
        inputs = {}
        for tensor in self.inputs:
            if letter in self._axes_of_input(tensor.over, attrs["axes"], of_x):
                text = dict(self._details[tensor.name].get("sizes", ())).get(letter, letter)
                inputs[tensor.name] = whole_number(self._size(text), number)
                if inputs[tensor.name] < 1:
                    raise NormcheckError(f"{tensor.name} would be empty along {letter}.")
        letters = partial(letters_of, own=attrs["axes"], of_x=of_x)
        return lengths_along(letter, self._formulas, inputs, letters, number)

    def _size(self, text: str) -> Expression:
        return parse_number(text, self._defaults)

    def _numbers(self, attrs: Mapping[str, Any], shape: Shape) -> Callable[[Expression], float]:
        sizes = dict(zip(default_layout(len(shape)).axes, shape, strict=True))
        return partial(number_of, attrs=attrs, sizes=sizes)

    def group_width(self, case: Case) -> int:
        if not self._has_groups:
            return case.sizes["C"]
        return int(case.attrs.get("block") or super().group_width(case))

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        """An index stays within the axis that it picks from, unless the spec gives a range."""
        details, leaf = self._details[tensor.name], Expression(tensor.name)
        tests = (
            p.operands for p in self._bare_parts if p.applies("==", "!=") and leaf in p.operands
        )
        tested = {int(o.head) for operands in tests for o in operands if isinstance(o.head, float)}
        others = () if tensor.dtype == BOOL else tuple(sorted(tested | {*details.get("also", ())}))
        if "values" in details:
            number = self._numbers(case.attrs, case.shape)
            low, high = (int(number(self._size(text))) for text in details["values"])
            return WholeValues(low, high, others)
        lengths = []
        for pick in self.picks_by(tensor.name):
            letter = self.letters(case, pick.axes)[-1]
            lengths.append(self._along(letter, case.attrs, case.shape).get(pick.operands[0], 1))
        return WholeValues(0, min(lengths, default=2) - 1, others)

    def picks_by(self, name: str) -> list[Expression]:
        """The steps whose index depends on this input."""
        return [s for s in self._moves if s.applies("gather") and name in s.operands[1].names]

    # The shapes that it takes.

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        of_x = default_layout(len(shape)).axes
        sizes = dict(zip(of_x, shape, strict=True)) | self._fixed_sizes(of_x)
        if self._has_groups and "C" in sizes:
            sizes["C"] += -sizes["C"] % int(attrs.get("groups") or attrs["block"])
        if self.named_axes <= set(of_x):
            for letter in self._moved(attrs["axes"], of_x):
                tried = _sizes_near(sizes[letter])
                fitting = (n for n in tried if self._fits(letter, attrs, sizes | {letter: n}))
                sizes[letter] = next(fitting, sizes[letter])
        return tuple(sizes.values())

    def _fits(self, letter: str, attrs: Mapping[str, Any], sizes: Mapping[str, int]) -> bool:
        try:
            return bool(self._along(letter, attrs, tuple(sizes.values())))
        except NormcheckError:
            return False

    def _fixed_sizes(self, of_x: str) -> dict[str, int]:
        own = self._details[self.main].get("sizes", ())
        return {letter: int(text) for letter, text in own if letter in of_x}

    @property
    def _takes_partial_block(self) -> bool:
        """A last block may be partial, unless some step counts the elements of a block."""
        return all(part.applies("max", "sum") for part in self._parts if "G" in part.axes)

    def _named_axes(self) -> frozenset[str]:
        words = [tensor.over for tensor in self.inputs] + [part.axes for part in self._parts]
        words += [str(part) for part in self._parts if part.head in [*AXIS_LETTERS]]
        words += [a for details in self._details.values() for a, _ in details.get("sizes", ())]
        return frozenset("".join(word for word in words if word.isupper()).replace("G", "C"))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        of_x = default_layout(len(shape)).axes
        places = {part.axes for part in self._parts if part.axes.isdigit()}
        beyond = (place for place in places if int(place) >= len(shape))
        if lacking := sorted({*self.named_axes - set(of_x), *beyond}):
            problem = f"`define` names the axis {lacking[0]}, but this shape has only {of_x}."
            raise CaseError("shape", problem)
        for letter, size in self._fixed_sizes(of_x).items():
            if shape[of_x.index(letter)] != size:
                raise CaseError("shape", f"`define` fixes the size of {letter} at {size}.")
        if self._has_groups:
            self._check_groups(attrs, shape)
        try:
            for letter in self._moved(attrs["axes"], of_x):
                self._along(letter, attrs, shape)
        except NormcheckError as error:
            raise CaseError("shape", f"this shape does not fit the op: {error}") from None
        return dict(attrs)

    def _check_groups(self, attrs: Mapping[str, Any], shape: Shape) -> None:
        own, of_x = attrs["axes"], default_layout(len(shape)).axes
        if len(shape) < 2 or "C" in self._moved(own, of_x):
            raise CaseError("shape", "groups lie along C, which must be whole and follow an N.")
        if "groups" in attrs:
            check_groups(attrs["groups"], shape[1])
        elif shape[1] % attrs["block"] and not self._takes_partial_block:
            problem = "A last block may be partial only under `max` and `sum`."
            raise CaseError("block", f"blocks do not divide C = {shape[1]}. {problem}")
        axes = self._axes_by_part(own, of_x)
        for step in (part for part in self._parts if part.operands and part.primitive.takes_group):
            if "G" in axes[step.operands[0]] and not {"C", "G"}.isdisjoint(step.axes or own):
                raise CaseError("shape", f"{step.summary} cannot be taken across the groups.")


def _sizes_near(size: int) -> Iterator[int]:
    """A slice may ask for a multiple or a remainder, and a table of fixed length for less."""
    while size:
        yield from range(size, size + 16)
        yield from (size + -size % (factor << power) for power in range(4, 13) for factor in (1, 3))
        size //= 2


def positive_names(formulas: Formulas) -> set[str]:
    """The addends and factors of what has to be positive: under a root, a logarithm or a power."""
    steps, found = parts_of(bare(formulas).values()), set[str]()
    pending = [step.operands[-1] for step in steps if step.applies(*_NEEDS_POSITIVE, "/")]
    pending += [step.operands[0] for step in steps if step.applies("pow")]
    while pending:
        inner = pending.pop()
        if not inner.operands:
            found |= inner.names
        elif inner.applies("+", "*", "/", "sum", "mean") and len(set(inner.operands)) == len(
            inner.operands
        ):
            pending += inner.operands
    return found


def _has_number(part: Expression) -> bool:
    """Whether one operand of this step is a number, as in 1 + gamma, which is a gain."""
    return any(isinstance(operand.head, float) for operand in part.operands)
