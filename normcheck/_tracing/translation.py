"""A reference at one set of sizes, as formulas."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from normcheck._formula.expression import AXIS_LETTERS, Expression
from normcheck._tracing.axes import UntraceableError, blamed_on, equate, finest, size_of
from normcheck._tracing.example import Example, free_name, named_outputs
from normcheck._tracing.recording import ReferenceRun
from normcheck._tracing.steps import HALF_TYPES, Step, Writer


def size_along(letters: str, lengths: Mapping[str, int]) -> int:
    return math.prod(lengths[letter] for letter in letters)


class TensorForm(NamedTuple):
    """How one of the user's tensors lies along the axes of the formula."""

    dimensions: tuple[str, ...]  # the letters of each; one of size 1 has none
    lengths: Mapping[str, int]  # by letter, in the order that a case's tensor has them
    dtype: torch.dtype

    @property
    def shape(self) -> list[int]:
        """The shape that the user knows."""
        return [size_along(letters, self.lengths) for letters in self.dimensions]

    def resized(self, like: Tensor) -> "TensorForm":
        """Take the lengths of a case's tensor. One without axes has one element there."""
        return self._replace(lengths=dict(zip(self.lengths, like.shape, strict=False)))

    def to_case(self, tensor: Tensor) -> Tensor:
        """Return the user's tensor as a case holds it. One of the wrong shape stays as it is."""
        if list(tensor.shape) != self.shape:
            return tensor
        order = "".join(self.dimensions)
        split = tensor.reshape([self.lengths[letter] for letter in order] or [1])
        return split.permute([order.index(letter) for letter in self.lengths] or [0])

    def from_case(self, tensor: Tensor, like: Tensor | None = None) -> Tensor:
        """Return a copy in the user's dimensions, which lie in memory as those of `like` do."""
        letters, shape = [*self.lengths], self.resized(tensor).shape
        ordered = tensor.permute([letters.index(a) for a in "".join(self.dimensions)] or [0])
        is_permuted = like is not None and all(like.stride()) and not like.is_contiguous()
        order = like.dim_order() if like is not None and is_permuted else range(len(shape))
        copy = torch.empty_permuted(shape, list(order), dtype=tensor.dtype, device=tensor.device)
        return copy.copy_(ordered.reshape(shape))


@dataclass(frozen=True)
class Translation:
    example: Example
    inputs: Mapping[str, TensorForm]  # those on which an output depends; x is the first
    outputs: Mapping[str, TensorForm]
    formulas: Mapping[str, Expression]  # of the outputs, and of the reference's own variables
    held: Mapping[str, Tensor]  # the inputs that are no arguments, such as a module's parameters
    changed: Sequence[str]  # the arguments that the reference writes to
    returned: Sequence[str]  # a name for everything that it returns, tensor or not
    half_type: torch.dtype | None
    # The rest is for `sizes` to fill in. First the letters of the axes that can vary.
    free: str = ""
    # By input and letter, its length as a formula of x's sizes.
    lengths: Mapping[str, Mapping[str, Expression]] = field(default_factory=dict)
    # The arguments that are one of x's sizes, such as a `normalized_shape`, each with its letters.
    size_arguments: Mapping[str, str] = field(default_factory=dict)

    @property
    def main(self) -> str:
        return next(iter(self.inputs))

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.inputs[self.main].lengths

    @property
    def fixed_sizes(self) -> dict[str, int]:
        return {letter: size for letter, size in self.sizes.items() if letter not in self.free}

    @property
    def forms(self) -> dict[str, TensorForm]:
        """The forms of the inputs, of the outputs, and of the gradients of both."""
        forms = {**self.inputs, **self.outputs}
        return forms | {f"d{name}": form for name, form in forms.items()}


def translate(example: Example) -> Translation:
    """Run the reference once, and write its outputs as formulas. Raises UntraceableError."""
    run = ReferenceRun(example)
    changed = [name for name, t in run.arguments.items() if run.step_of(t) is not run.inputs[name]]
    in_arguments = {f"{name}_out": run.arguments[name] for name in changed}
    returned = named_outputs(in_arguments if run.result is None else run.result, run.inputs)
    outputs = {name: run.step_of(t) for name, t in returned.items() if isinstance(t, Tensor)}
    if not outputs:
        raise UntraceableError("returns no tensor")
    steps = _leading_to(outputs.values(), run.steps)
    inputs = {name: step for name, step in run.inputs.items() if step in steps}

    # Only now are all reshapes known, so that the axes can get their letters.
    for output, given in product(outputs.values(), inputs.values()):
        _split_alike(given, output)
    run.relations.align()
    main = _main_input(inputs, run)
    inputs = {main: inputs[main], **inputs}
    letters = run.relations.letters([step.axes for step in inputs.values()])
    over = {n: "".join(letters.get(axis, "") for axis in step.axes) for n, step in inputs.items()}

    writer = Writer(letters, over, _half_type(steps))
    for step in steps:
        with blamed_on(step.origin):
            _check_type(step, is_output=step in outputs.values())
            writer.add(step)
    case_dtype = writer.half_type or inputs[main].dtype
    for name, step in (inputs | outputs).items():
        if step.dtype == torch.float64 and case_dtype != torch.float64:
            raise UntraceableError(
                f"has {name} in float64 beside {case_dtype}; give all tensors float64, or none"
            )
    formulas = {name: _as_output(writer, step) for name, step in outputs.items()}
    for variable, step in run.variables():
        if step in steps:
            formulas[free_name(variable, [*run.inputs, *formulas])] = writer(step)
    return Translation(
        example,
        {name: _form(writer, step) for name, step in inputs.items()},
        {name: _form(writer, step) for name, step in outputs.items()},
        formulas,
        {name: tensor for name, tensor in run.held.items() if name in inputs},
        changed,
        list(returned),
        writer.half_type,
    )


def _leading_to(outputs: Collection[Step], every: Sequence[Step]) -> dict[Step, None]:
    """The steps on which these outputs depend, in their order."""
    needed = set(outputs)
    for step in reversed(every):
        needed.update(step.operands if step in needed else ())
    return dict.fromkeys(step for step in every if step in needed)


def _split_alike(given: Step, output: Step) -> None:
    """An output that is stacked from an input's even and odd places has that input's axes."""
    if [*map(size_of, given.dimensions)] == [*map(size_of, output.dimensions)]:
        for own, stacked in zip(given.dimensions, output.dimensions, strict=True):
            if len(finest(stacked)) > len(finest(own)):
                equate(own, stacked)


def _main_input(inputs: Mapping[str, Step], run: ReferenceRun) -> str:
    """The argument of floats with the most axes, unless it is only a table to pick rows from."""
    picked_from = [along for along, own_axes in run.relations.picks if own_axes]

    def rank(name: str) -> tuple[int, bool, bool]:
        is_table = any(each in picked_from for each in inputs[name].dimensions)
        return len(inputs[name].axes), not is_table, name == "x"

    floats = [n for n, step in inputs.items() if n not in run.held and step.dtype.is_floating_point]
    if not floats:
        raise UntraceableError("gives nothing that depends on an argument of floats")
    return max(floats, key=rank)


def _half_type(steps: Collection[Step]) -> torch.dtype | None:
    """The half type in which the reference computes, or else the first that it is given."""
    halves = [step for step in steps if step.dtype in HALF_TYPES]
    computed = {step.dtype for step in halves if step.operands}
    if len(computed) > 1:
        raise UntraceableError("computes in both float16 and bfloat16, and a formula has only one")
    return next(iter(computed or (step.dtype for step in halves)), None)


def _check_type(step: Step, is_output: bool) -> None:
    if step.dtype.is_complex:
        raise UntraceableError("uses complex numbers; write their two parts out")
    converted = {operand.dtype for operand in step.operands} - {step.dtype}
    if any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in converted):
        raise UntraceableError("computes on from a float8 tensor, which may only be an output")
    if is_output and step.dtype in (torch.bool, torch.int32, torch.int64):
        raise UntraceableError(f"returns {step.dtype}, and only floats and codes are judged")


def _as_output(writer: Writer, step: Step) -> Expression:
    """The judge charges an output's last rounding, so the cast that does it is left out."""
    formula = writer(step)
    if formula.applies("half") and step.dtype in HALF_TYPES:
        formula = formula.operands[0]
    return writer.spread(formula, *step.dimensions)


def _form(writer: Writer, step: Step) -> TensorForm:
    lengths = {writer.letters([axis]): axis.size for axis in step.axes}
    in_order = {letter: lengths[letter] for letter in AXIS_LETTERS if letter in lengths}
    return TensorForm(tuple(map(writer.letters, step.dimensions)), in_order, step.dtype)
