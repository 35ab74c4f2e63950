"""An op that a spec defines. All that a built-in op declares is read from its formulas."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import Case, Definition
from normcheck._core.dtypes import ALL_DTYPES, BOOL
from normcheck._core.errors import CaseError, NormcheckError
from normcheck._core.findings import Code
from normcheck._core.layouts import default_layout
from normcheck._core.spellings import accepted_name
from normcheck._formula.expression import AXIS_LETTERS, Expression, Formulas, bare, parts_of
from normcheck._formula.parser import parse_all, parse_number
from normcheck._formula.shapes import Numbers, axes_by_part, lengths_along, letters_of, whole_number
from normcheck._ops.base.common import AROUND_ONE, AROUND_ZERO, AXES, EPSILON_TRIALS, real
from normcheck._ops.base.op import Attribute, Op, TensorSpec, WholeValues, axes_over, remembered

_NEEDS_POSITIVE = ("sqrt", "rsqrt", "log")
_LARGEST_WHOLE = 2**62  # so that the length of any range fits 64 bits


class DefinedOp(Op):
    def __init__(self, name: str, definition: Definition) -> None:
        """Raises CaseError, with a path such as "outputs.y" as its key, if a text is no formula."""
        self.name, self.definition = name, definition
        self._over, self._defaults = dict(definition.inputs), dict(definition.attrs)
        self._dtypes = {tensor: ALL_DTYPES[dtype] for tensor, dtype in definition.dtypes}
        self._details = {tensor: definition.details_of(tensor) for tensor in self._over}
        texts = dict(definition.let + definition.outputs)
        self._statements = self._parsed(texts, steps=dict(definition.let))
        self._sizes: dict[str, dict[str, Expression]] = {}  # by input and axis, if they are not x's
        self._ranges: dict[str, list[Expression]] = {}  # by input, the ends of its whole numbers
        for tensor, details in self._details.items():
            number, sizes = partial(self._number, tensor), details.get("sizes", ())
            self._sizes[tensor] = {letter: number("sizes", text) for letter, text in sizes}
            if details.get("values", "positive") != "positive":
                self._ranges[tensor] = [number("values", text) for text in details["values"]]

        self._formulas = {output: self._statements[output] for output, _ in definition.outputs}
        self._parts = parts_of(self._formulas.values())
        self._bare_parts = parts_of(bare(self._formulas).values())
        self._moves = [part for part in self._parts if part.is_of("moves")]

        self.formula = "; ".join(f"{step} = {text}" for step, text in texts.items())
        self.quantizable = not (self._dtypes or self._moves)
        self.inputs = tuple(map(self._input, self._over))
        self.named_axes = self._named_axes()
        self.attributes = (AXES, *(self._attribute(*entry) for entry in definition.attrs))
        self.outputs = tuple(self._outputs())
        self._fixed_sizes = {a: int(size.number({})) for a, size in self._sizes[self.main].items()}

    def statements(self, text: str) -> Formulas:
        return self._statements

    @property
    def numbers_of_inputs(self) -> list[Expression]:
        """The lengths, and the ends of the ranges, that the definition gives its inputs."""
        lengths = (length for sizes in self._sizes.values() for length in sizes.values())
        return [*lengths, *(end for ends in self._ranges.values() for end in ends)]

    def _parsed(self, texts: Mapping[str, str], steps: Collection[str]) -> Formulas:
        try:
            return parse_all(texts, self._over, self._defaults)
        except CaseError as error:
            section = "let" if error.key in steps else "outputs"
            raise CaseError(f"{section}.{error.key}", error.message) from None

    def _number(self, tensor: str, key: str, text: str) -> Expression:
        try:
            return parse_number(text, self._defaults)
        except NormcheckError as error:
            raise CaseError(f"inputs.{tensor}.{key}", str(error)) from None

    # What the op declares.

    def _input(self, name: str) -> TensorSpec:
        """Declare an input. What it means, and so what data it gets, follows from its uses."""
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
        if (dtype and dtype.is_integer) or name in self._ranges:
            return replace(tensor, meaning="whole", has_gradient=False)
        users = [part for part in self._bare_parts if Expression(name) in part.operands]
        if over == "all":
            is_positive = any(part.applies(*_NEEDS_POSITIVE) for part in users)
        else:
            is_positive = name in positive_names(self._formulas)
        if is_positive or "values" in details or tensor.rows == "probabilities":
            return replace(tensor, meaning="positive", default_fill=AROUND_ONE)
        if over == "all":
            return tensor if tensor.over == "all" else replace(tensor, meaning="gate")
        # Some hard shifts are so large that they would leave nothing else of a softmax.
        is_added = all(part.applies("+", "-") and not _has_number(part) for part in users)
        if is_added and not any(part.is_of("exponentials") for part in self._parts):
            return replace(tensor, meaning="shift", default_fill=AROUND_ZERO)
        return replace(tensor, meaning="gain", default_fill=AROUND_ONE)

    def _attribute(self, name: str, default: float) -> Attribute:
        """Declare a count of groups, an epsilon, or another number that is tried to both sides."""
        if name in ("groups", "block") and any("G" in part.axes for part in self._parts):
            return Attribute(name, "int", int(default), "", minimum=1, fault_code=Code.FORMULA)
        is_epsilon = any(p.is_of("norm") and name in p.operands[1].names for p in self._parts)
        if is_epsilon or accepted_name(name, ["epsilon"]):
            return real(name, default, "", trials=EPSILON_TRIALS, fault_code=Code.EPSILON)
        trials = (1.5 * default or 1.0, 0.75 * default or 0.5)
        return real(name, default, "", trials=trials, minimum=None, fault_code=Code.FORMULA)

    def _outputs(self) -> Iterator[TensorSpec]:
        """An output is like x if it takes all of x's elements one by one, and leaves them in place.

        If data move on the way, it is still an output of x's type, but its shape is worked out.
        Any other is a statistic.
        """
        dense = {Expression(t.name) for t in self.inputs if t.role == "input"}
        like_x = {Expression(t.name) for t in self.inputs if t.over == "all"}
        picked: set[Expression] = set()  # one element of each row, which `cat` may join up again
        for part in (p for p in self._parts if p.operands and not p.is_of("reduces")):
            is_dense, is_picked = (not each.isdisjoint(part.operands) for each in (dense, picked))
            if part.applies("select", "gather") and part.operands[1] not in dense:
                is_dense, is_picked = False, is_dense
            if is_dense or is_picked:
                (dense if is_dense or part.applies("cat") else picked).add(part)
            if not (part.is_of("moves") or like_x.isdisjoint(part.operands)):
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
            return axes_over(tensor.over, own, of_x)
        letters = self._axes_by_part(own, of_x)[self._formulas[tensor.name]]
        return "".join(a for a in of_x.replace("C", "CG") if a in letters)

    def _axes_by_part(self, own: str, of_x: str) -> dict[Expression, frozenset[str]]:
        inputs = {t.name: axes_over(t.over, own, of_x) for t in self.inputs}
        return axes_by_part(self._formulas, inputs, partial(letters_of, own=own, of_x=of_x))

    def moved_axes(self, case: Case) -> str:
        return self._moved(case.attrs["axes"], case.layout.axes)

    def _moved(self, own: str, of_x: str) -> str:
        """The moved axes, given the letters that the op reduces and all of x's."""
        moved = {letters_of(step.axes, own, of_x)[-1] for step in self._moves}
        moved |= {letter for tensor in self.inputs[1:] for letter in self._sizes[tensor.name]}
        return "".join(letter for letter in of_x if letter in moved)

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        part = self._formulas.get(tensor.name, Expression(tensor.name))
        along = {a: self._along(a, case.attrs, case.shape) for a in self.moved_axes(case)}
        return {letter: lengths[part] for letter, lengths in along.items() if lengths.get(part)}

    def _along(self, letter: str, attrs: Mapping[str, Any], shape: Shape) -> dict[Expression, int]:
        """The length of each part along one axis. Raises NormcheckError if they do not fit."""
        return self._lengths(letter, tuple(attrs.items()), shape)

    @remembered
    def _lengths(self, letter: str, attrs: tuple[Any, ...], shape: Shape) -> dict[Expression, int]:
        of_x = default_layout(len(shape)).axes
        numbers, inputs = dict([*attrs, *zip(of_x, shape, strict=True)]), {}
        for tensor in self.inputs:
            if letter in axes_over(tensor.over, numbers["axes"], of_x):
                length = self._sizes[tensor.name].get(letter, Expression(letter))
                inputs[tensor.name] = whole_number(length, numbers)
                if inputs[tensor.name] < 1:
                    raise NormcheckError(f"{tensor.name} would be empty along {letter}.")
        letters = partial(letters_of, own=numbers["axes"], of_x=of_x)
        return lengths_along(letter, self._formulas, inputs, letters, numbers)

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        """An index stays within the axis that it picks from, unless the spec gives a range."""
        details, leaf = self._details[tensor.name], Expression(tensor.name)
        tests = (p for p in self._bare_parts if p.applies("==", "!=") and leaf in p.operands)
        numbers = (o.head for test in tests for o in test.operands if isinstance(o.head, float))
        tested = {*map(int, filter(math.isfinite, numbers)), *details.get("also", ())}
        others = () if tensor.dtype == BOOL else tuple(sorted(tested))
        if tensor.name in self._ranges:
            return WholeValues(*self._range(tensor.name, {**case.attrs, **case.sizes}), others)
        lengths = []
        for step in self._moves:
            if step.applies("gather") and tensor.name in step.operands[1].names:
                along = self._along(self.letters(case, step.axes)[-1], case.attrs, case.shape)
                lengths.append(along[step.operands[0]] or 1)
        return WholeValues(0, min(lengths, default=2) - 1, others)

    def _range(self, name: str, numbers: Numbers) -> tuple[int, int]:
        """The least and the most of an input's `values`. Raises NormcheckError if it has none."""
        low, high = (end.number(numbers) for end in self._ranges[name])
        if not (abs(low) <= _LARGEST_WHOLE and abs(high) <= _LARGEST_WHOLE):
            raise NormcheckError(f"the range of {name} has an end that is not finite, or huge.")
        if int(low) > int(high):
            raise NormcheckError(f"the range of {name} is empty: from {low:g} to {high:g}.")
        return int(low), int(high)

    # The shapes that it takes.

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        of_x = default_layout(len(shape)).axes
        fixed = (self._fixed_sizes.get(a, n) for a, n in zip(of_x, shape, strict=True))
        sizes = dict(zip(of_x, super().nearest_shape(attrs, tuple(fixed)), strict=True))
        if self.named_axes <= set(of_x):
            in_ranges = {name for ends in self._ranges.values() for e in ends for name in e.names}
            constrained = {*self._moved(attrs["axes"], of_x), *in_ranges}
            for letter in (letter for letter in of_x if letter in constrained):
                tried = _sizes_near(sizes[letter])
                fitting = (n for n in tried if self._fits(letter, attrs, sizes | {letter: n}))
                sizes[letter] = next(fitting, sizes[letter])
        return tuple(sizes.values())

    def _fits(self, letter: str, attrs: Mapping[str, Any], sizes: Mapping[str, int]) -> bool:
        try:
            self._along(letter, attrs, tuple(sizes.values()))
            for name, (low, high) in self._ranges.items():
                if letter in low.names | high.names:
                    self._range(name, {**attrs, **sizes})
        except NormcheckError:
            return False
        return True

    def _named_axes(self) -> frozenset[str]:
        """The letters in the definition. A C in a length or a range does not settle the rank."""
        in_numbers = {name for number in self.numbers_of_inputs for name in number.names}
        words = list(in_numbers - {*self._defaults, "C"})
        words += [tensor.over for tensor in self.inputs] + [part.axes for part in self._parts]
        words += [str(part) for part in self._parts if part.head in [*AXIS_LETTERS]]
        words += [letter for name in self._over for letter in self._sizes[name]]
        return frozenset("".join(word for word in words if word.isupper()).replace("G", "C"))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        of_x = default_layout(len(shape)).axes
        places = {part.axes for part in self._parts if part.axes.isdigit()}
        beyond = (place for place in places if int(place) >= len(shape))
        if lacking := sorted({*self.named_axes - set(of_x), *beyond}):
            problem = f"`define` names the axis {lacking[0]}, but this shape has only {of_x}."
            raise CaseError("shape", problem)
        for letter, size in self._fixed_sizes.items():
            if shape[of_x.index(letter)] != size:
                raise CaseError("shape", f"`define` fixes the size of {letter} at {size}.")
        if self.grouped_by:
            self._check_groups(attrs, shape)
        try:
            for letter in self._moved(attrs["axes"], of_x):
                self._along(letter, attrs, shape)
            for name in self._ranges:
                self._range(name, {**attrs, **dict(zip(of_x, shape, strict=True))})
        except NormcheckError as error:
            raise CaseError("shape", f"this shape does not fit the op: {error}") from None
        return super().complete(attrs, shape)

    def _check_groups(self, attrs: Mapping[str, Any], shape: Shape) -> None:
        own, of_x = attrs["axes"], default_layout(len(shape)).axes
        if len(shape) < 2 or "C" in self._moved(own, of_x):
            raise CaseError("shape", "groups lie along C, which must be whole and follow an N.")
        # A last block may be partial, unless some step counts the elements of a block.
        counts = any("G" in part.axes and not part.applies("max", "sum") for part in self._parts)
        if self.grouped_by == "block" and shape[1] % attrs["block"] and counts:
            problem = "A last block may be partial only under `max` and `sum`."
            raise CaseError("block", f"blocks do not divide C = {shape[1]}. {problem}")
        axes = self._axes_by_part(own, of_x)
        for step in (part for part in self._parts if part.is_of("group", "reduces")):
            if "G" in axes[step.operands[0]] and not {"C", "G"}.isdisjoint(step.axes or own):
                raise CaseError("shape", f"{step.summary} cannot be taken across the groups.")


def _sizes_near(size: int) -> Iterator[int]:
    """A slice may ask for a multiple or a remainder, and a table of fixed length for less."""
    while size:
        yield from range(size, size + 16)
        yield from (size + -size % (factor << power) for power in range(4, 13) for factor in (1, 3))
        size //= 2


def positive_names(formulas: Formulas) -> set[str]:
    """The names of the addends and factors of a divisor, a root, a logarithm or a power."""
    steps, found = parts_of(bare(formulas).values()), set[str]()
    pending = [step.operands[-1] for step in steps if step.applies(*_NEEDS_POSITIVE, "/")]
    pending += [step.operands[0] for step in steps if step.applies("pow")]
    while pending:
        inner = pending.pop()
        is_square = len(set(inner.operands)) < len(inner.operands)
        if not inner.operands:
            found |= inner.names
        elif inner.applies("+", "*", "/", "sum", "mean") and not is_square:
            pending += inner.operands
    return found


def _has_number(part: Expression) -> bool:
    """Whether one operand of this step is a number, as in 1 + gamma, which is a gain."""
    return any(isinstance(operand.head, float) for operand in part.operands)
