"""A reference at one set of sizes, as formulas."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from normcheck._formula.expression import AXIS_LETTERS, Expression, rewritten
from normcheck._models.modules import restored_afterwards
from normcheck._tracing.axes import (
    UntraceableError,
    align_all,
    assign_letters,
    equate,
    finest,
    size_of,
)
from normcheck._tracing.example import Example, free_name, named_outputs
from normcheck._tracing.operations import related_by_picks
from normcheck._tracing.recording import Recording, blamed_on, is_the_users, run_recorded
from normcheck._tracing.steps import HALF_TYPES, Step, Writer


class Form(NamedTuple):
    """How one of the user's tensors lies along the axes of the formula."""

    dimensions: tuple[str, ...]  # the letters of each; one of size 1 has none
    lengths: Mapping[str, int]  # by letter
    dtype: torch.dtype

    @property
    def in_order(self) -> dict[str, int]:
        """The lengths, as a case's tensor has them."""
        return {letter: self.lengths[letter] for letter in AXIS_LETTERS if letter in self.lengths}


@dataclass(frozen=True)
class Translation:
    inputs: Mapping[str, Form]  # those on which an output depends; x is the first
    outputs: Mapping[str, Form]
    formulas: Mapping[str, Expression]  # of the outputs, and of the reference's own variables
    held: Mapping[str, Tensor]  # the inputs that are no arguments, such as a module's parameters
    state_names: Mapping[str, str]  # for those of a module, its own names
    changed: Sequence[str]  # the arguments that the reference writes to
    returned: Sequence[str]  # a name for everything that it returns, tensor or not
    half_type: torch.dtype | None

    @property
    def main(self) -> str:
        return next(iter(self.inputs))

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.inputs[self.main].lengths

    @property
    def forms(self) -> dict[str, Form]:
        """The forms of the inputs, of the outputs, and of the gradients of both."""
        forms = {**self.inputs, **self.outputs}
        return forms | {f"d{name}": form for name, form in forms.items()}


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    has_gradients: bool  # without them, it does not matter what the reference detaches
    has_ignored_index: bool  # the example holds the target that torch's losses ignore

    def translate(self, example: Example) -> Translation:
        """Raises UntraceableError."""
        state_names = self._state_names(example)
        state = {name: _state(self.function)[own] for name, own in state_names.items()}
        recording = Recording(self._name_of, self.has_ignored_index)
        empty = {name: _empty_like(tensor) for name, tensor in (example.tensors | state).items()}
        for name, tensor in empty.items():
            recording.add_input(name, tensor, state.get(name))
        before = {name: recording.step_of(tensor) for name, tensor in empty.items()}

        def run(*tensors: Tensor) -> Any:
            given = dict(zip(empty, tensors, strict=True))
            function, parameters = self.function, {own: given[n] for n, own in state_names.items()}
            if not isinstance(function, Module):
                return example.with_values(given).call(function)
            return example.with_values(given).call(
                lambda *args, **kwargs: torch.func.functional_call(
                    function, parameters, args, kwargs
                )
            )

        try:
            with (
                restored_afterwards(self.function)
                if isinstance(self.function, Module)
                else nullcontext()
            ):
                result = run_recorded(run, list(empty.values()), recording)
        except UntraceableError:
            raise
        except Exception as error:
            raise UntraceableError(_described(error)) from error
        changed = [
            name for name in example.tensors if recording.step_of(empty[name]) != before[name]
        ]
        if result is None:  # it leaves its results in its arguments
            result = {f"{name}_out": empty[name] for name in changed}
        returned = named_outputs(result, recording.inputs)
        outputs = {n: recording.step_of(v) for n, v in returned.items() if isinstance(v, Tensor)}
        if not outputs:
            raise UntraceableError("returns no tensor")
        forms, formulas, half_type = self._written(recording, outputs)
        inputs = {name: form for name, form in forms.items() if name not in outputs}
        held = {n: each.held for n, each in recording.inputs.items() if each.held is not None}
        return Translation(
            inputs,
            {name: forms[name] for name in outputs},
            formulas,
            {name: tensor for name, tensor in held.items() if name in inputs},
            state_names,
            changed,
            list(returned),
            half_type,
        )

    def _written(
        self, recording: Recording, outputs: Mapping[str, Step]
    ) -> tuple[dict[str, Form], dict[str, Expression], torch.dtype | None]:
        """The forms of the inputs and the outputs, the formulas, and the half type."""
        steps = _leading_to(outputs.values(), recording.steps)
        inputs = {name: each.step for name, each in recording.inputs.items() if each.step in steps}
        for output, own in product(outputs.values(), inputs.values()):
            _split_alike(own, output)
        align_all(recording.cuts)
        inputs = {(main := _main_input(inputs, recording)): inputs[main], **inputs}
        related = [*(cut.related for cut in recording.cuts), *related_by_picks(recording.picks)]
        letters = assign_letters([step.axes for step in inputs.values()], related)
        over = {n: "".join(letters.get(axis, "") for axis in s.axes) for n, s in inputs.items()}
        writer = Writer(letters, over, _half_type(steps))
        for step in steps:
            with blamed_on(step.origin):
                _check_type(step, steps, outputs.values())
                writer.add(step)
        formulas = {name: _as_output(writer, step) for name, step in outputs.items()}
        for variable, step in recording.variables.values():
            if step in steps:
                formulas[free_name(variable, [*recording.inputs, *formulas])] = writer(step)
        if not self.has_gradients:
            formulas = rewritten(formulas, lambda _, p: p.operands[0] if p.applies("detach") else p)
        forms = {
            name: Form(
                tuple(map(writer.letters, step.dimensions)),
                {letters[axis]: axis.size for axis in step.axes},
                step.dtype,
            )
            for name, step in {**inputs, **outputs}.items()
        }
        return forms, formulas, writer.half_type

    def _state_names(self, example: Example) -> dict[str, str]:
        found: dict[str, str] = {}
        for own in _state(self.function):
            found[free_name(own, [*example.values, *found])] = own
        return found

    def _name_of(self, tensor: Tensor) -> str:
        """For a tensor that a function has from its surroundings, the variable that holds it."""
        if not inspect.isfunction(self.function):
            return "constant"
        variables = inspect.getclosurevars(self.function)
        for name, value in {**variables.globals, **variables.nonlocals}.items():
            inside = {f"{name}_{own}": each for own, each in _state(value).items()}
            for candidate, each in {name: value, **inside}.items():
                if each is tensor:
                    return candidate
        return "constant"


def _state(holder: Any) -> dict[str, Tensor]:
    """A module's parameters and buffers. A buffer of one number is read as that number."""
    if not isinstance(holder, Module):
        return {}
    buffers = {name: tensor for name, tensor in holder.named_buffers() if tensor.ndim}
    return dict(holder.named_parameters()) | buffers


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _described(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_the_users(f.filename)]
    place = f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    text = str(error).partition("\n")[0].rstrip(".")
    if "autograd.Function" in text or "custom_function_call" in text:
        return f"has an autograd.Function of its own; write it with plain operations{place}"
    return f"raised {type(error).__name__}{place}: {text}"


def _leading_to(outputs: Iterable[Step], every: Sequence[Step]) -> dict[Step, None]:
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


def _main_input(inputs: Mapping[str, Step], recording: Recording) -> str:
    """The argument of floats with the most axes, unless it is only a table to pick rows from."""
    picked_from = [along for along, own_axes in recording.picks if own_axes]

    def rank(name: str) -> tuple[int, bool, bool]:
        is_table = any(each in picked_from for each in inputs[name].dimensions)
        return len(inputs[name].axes), not is_table, name == "x"

    arguments = (name for name in inputs if recording.inputs[name].held is None)
    floats = [name for name in arguments if inputs[name].dtype.is_floating_point]
    if not floats:
        raise UntraceableError("gives nothing that depends on an argument of floats")
    return max(floats, key=rank)


def _half_type(steps: Iterable[Step]) -> torch.dtype | None:
    """The half type in which the reference computes, or else the first that it is given."""
    halves = [step for step in steps if step.dtype in HALF_TYPES]
    computed = {step.dtype for step in halves if step.operands}
    if len(computed) > 1:
        raise UntraceableError(
            "computes in both float16 and bfloat16, and a formula has one of them"
        )
    return next(iter(computed or (step.dtype for step in halves)), None)


def _check_type(step: Step, steps: Iterable[Step], outputs: Iterable[Step]) -> None:
    if step.dtype.is_complex:
        raise UntraceableError("uses complex numbers; write their two parts out")
    is_code = step.dtype.is_floating_point and step.dtype.itemsize == 1
    if is_code and any(step in s.operands and s.dtype != step.dtype for s in steps):
        raise UntraceableError("computes on from a float8 tensor, which may only be an output")
    if step in outputs and step.dtype in (torch.bool, torch.int32, torch.int64):
        raise UntraceableError(f"returns {step.dtype}, and only floats and codes are judged")


def _as_output(writer: Writer, step: Step) -> Expression:
    """The judge charges an output's last rounding, so the cast that does it is left out."""
    formula = writer(step)
    if formula.applies("half") and step.dtype in HALF_TYPES:
        formula = formula.operands[0]
    return writer.spread(formula, *step.dimensions)
