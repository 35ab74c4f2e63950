"""One run of a reference on tensors that have no data, with a step for each operation."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from normcheck._formula.expression import Expression, call
from normcheck._models.modules import arguments_by_name, restored_afterwards
from normcheck._tracing.axes import Relations, UntraceableError, blamed_on, new_dimension
from normcheck._tracing.decompositions import DECOMPOSITIONS
from normcheck._tracing.example import IGNORED_INDEX, Example, free_name, state_of
from normcheck._tracing.operations import ON_TRUTHS, OPERATIONS
from normcheck._tracing.steps import Step, TorchCall, Writer

_NOT_THE_USERS = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
# What cannot be bounded, by the words in the names of the operations that do it.
_REFUSALS = {
    "multiplies matrices, which is out of scope": "mm addmm bmm baddbmm mv dot linear attention",
    "has a convolution, which is out of scope": "convolution",
    "sorts or ranks its data": "sort topk kthvalue median mode argmax argmin",
    "has a scan": "cumsum cumprod cummax cummin logcumsumexp",
    "draws random numbers; pass them in as an argument, such as a dropout's mask": (
        "rand randn randint randperm bernoulli dropout uniform normal multinomial exponential"
    ),
    "branches on its data, or reads them as Python numbers; use torch.where": (
        "scalar_dense is_nonzero equal allclose"
    ),
    "has a tensor whose size depends on the data; use torch.where": "nonzero masked_select unique",
}


class ReferenceRun(TorchDispatchMode):  # type: ignore[misc]
    """Runs the reference of an example, and notes each operation. Raises UntraceableError.

    What depends on no argument, such as an arange, is computed too. So a cache of the reference's
    own is not left with a tensor that has no data.
    """

    def __init__(self, example: Example) -> None:
        super().__init__()
        self.inputs: dict[str, Step] = {}
        self.held: dict[str, Tensor] = {}  # the inputs that are no arguments, such as parameters
        self.steps: list[Step] = []  # each after its operands
        self.relations = Relations()
        self._example = example
        self._known: dict[int, tuple[Tensor, Step]] = {}  # the tensor is kept, so its id stays
        self._frames: list[FrameType] = []  # for each operation, the reference's own that ran it
        self._origin = ""  # the operation that is under way, and its line in the reference
        # It gets these in place of its arguments, and may leave results in them.
        self.arguments = {name: self._input(name, t) for name, t in example.tensors.items()}
        self.result = self._run_reference()

    def step_of(self, tensor: Tensor) -> Step:
        """Return a tensor's step. One from outside the run becomes a number, or a further input."""
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if not tensor.numel():
            raise UntraceableError("uses an empty tensor")
        if tensor.is_meta:
            raise UntraceableError("uses a further result of an operation, such as a max's indices")
        if tensor.numel() == 1 and not isinstance(tensor, torch.nn.Parameter):
            number = Expression(float(tensor))
            return self._add(tensor, Step([[]] * tensor.ndim, tensor.dtype, lambda _: number))
        step = self.step_of(self._held_input(self._example.variable_of(tensor), tensor))
        self._known[id(tensor)] = tensor, step
        return step

    def variables(self) -> Iterator[tuple[str, Step]]:
        """Give what each local variable of the reference, or of a helper, held in the end."""
        for frame in dict.fromkeys(self._frames):
            parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
            for name, value in frame.f_locals.items():
                if torch.is_tensor(value) and torch._is_functional_tensor(value):
                    value = torch._from_functional_tensor(value)
                if name not in parameters and id(value) in self._known:
                    yield name, self.step_of(value)

    def _input(self, name: str, tensor: Tensor) -> Tensor:
        """Note an input, and return a tensor without data that stands for it."""
        empty = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        dimensions = [new_dimension(size) for size in tensor.shape]
        self.inputs[name] = self._add(
            empty, Step(dimensions, tensor.dtype, lambda _: Expression(name))
        )
        return empty

    def _held_input(self, wanted: str, tensor: Tensor) -> Tensor:
        name = free_name(wanted, [*self._example.values, *self.inputs])
        self.held[name] = tensor
        return self._input(name, tensor)

    def _add(self, tensor: Tensor, step: Step) -> Step:
        step.origin = self._origin
        self._known[id(tensor)] = tensor, step
        self.steps.append(step)
        return step

    def _run_reference(self) -> Any:
        reference = self._example.reference
        module = reference if isinstance(reference, torch.nn.Module) else torch.nn.Module()
        # A module's own tensors are passed in too, so that it may write to them.
        state = {name: self._held_input(name, tensor) for name, tensor in state_of(module).items()}

        def run(arguments: dict[str, Tensor], state: dict[str, Tensor]) -> Any:
            example = self._example.with_values(arguments)
            if module is reference:
                return torch.func.functional_call(module, state, *example.arguments)
            return example.call(reference)

        try:
            with restored_afterwards(module), torch.enable_grad(), self:
                # This turns each assignment to a slice into an operation that gives a copy.
                return torch.func.functionalize(run, remove="mutations")(self.arguments, state)
        except UntraceableError:
            raise
        except Exception as error:
            raise UntraceableError(_described(error)) from error

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        named = arguments_by_name(operation, args, kwargs or {})
        if self._origin:  # it is part of a decomposition
            return self._run(operation, named)
        self._origin = operation.overloadpacket.__name__.strip("_")
        if frame := _users_frame():
            self._frames.append(frame)
            self._origin += _place(frame.f_code.co_filename, frame.f_lineno)
        try:
            with blamed_on(self._origin):
                return self._run(operation, named)
        finally:
            self._origin = ""

    def _run(self, operation: Any, named: dict[str, Any]) -> Any:
        """Run one operation, and note its step. One that has no formula is taken apart first."""
        name = operation.overloadpacket.__name__
        tensors = [each for each in tree_leaves(named) if isinstance(each, Tensor)]
        is_in_place = name.endswith("_") and not name.endswith("__")
        has_data = not (is_in_place or any(tensor.is_meta for tensor in tensors))
        name = name.removesuffix("_") if is_in_place else name
        if has_data and name == "_local_scalar_dense":
            return operation(*named.values())
        if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:  # such as `reshape`, which is only short for other operations
                return _called(operation.decompose, operation, named)
        _refuse_by_name(name, named)
        if name == "cat":  # what a slice has left over may be empty
            named["tensors"] = [each for each in tensors if each.numel()]
        if name == "nll_loss_forward" and not self._ignores(named["ignore_index"]):
            named["ignore_index"] = None
        on_truths = name in ON_TRUTHS and all(tensor.dtype == torch.bool for tensor in tensors)
        translate = (ON_TRUTHS if on_truths else OPERATIONS).get(name)
        if translate is None:
            return self._decomposed(operation, name, named)
        steps = tree_map_only(Tensor, self.step_of, named)
        if not has_data:
            named = tree_map_only(Tensor, lambda t: t.to("meta") if t.ndim else t, named)
            named |= {"device": torch.device("meta")} if "device" in named else {}
        result = _called(operation, operation, named)
        first = tensors[0] if is_in_place else tree_leaves(result)[0]
        if first.numel():
            step = translate(TorchCall(steps, first, self.relations))
            self._add(first, step if torch.is_grad_enabled() else _detached(step))
        return first if is_in_place else result

    def _decomposed(self, operation: Any, name: str, named: Mapping[str, Any]) -> Any:
        """Run the operation as simpler ones, in our own way if we have one, or else in torch's."""
        result = NotImplemented
        with self:
            if name in DECOMPOSITIONS:
                result = DECOMPOSITIONS[name](*named.values())
            elif operation in decomposition_table:
                result = _called(decomposition_table[operation], operation, named)
        if result is NotImplemented:
            raise UntraceableError("has an operation that no formula can express")
        return result

    def _ignores(self, index: int) -> bool:
        """torch's losses always ignore -100, but a kernel need not, unless its user asks for it."""
        is_named = any("ignore_index" in str(frame.f_code.co_consts) for frame in self._frames[-1:])
        return index != IGNORED_INDEX or is_named or self._example.has_ignored_index


def _refuse_by_name(name: str, named: Mapping[str, Any]) -> None:
    if name == "index" and any(i is not None and i.dtype == torch.bool for i in named["indices"]):
        name = "masked_select"
    for reason, words in _REFUSALS.items():
        if any(f"_{word}_" in f"_{name}_" for word in words.split()):
            raise UntraceableError(reason)


def _called(function: Callable[..., Any], operation: Any, named: Mapping[str, Any]) -> Any:
    """Call a function that takes its arguments as the operation does."""
    keywords = {each.name for each in operation._schema.arguments if each.kwarg_only}
    args = [value for name, value in named.items() if name not in keywords]
    return function(*args, **{name: named[name] for name in keywords if named[name] is not None})


def _detached(step: Step) -> Step:
    """No gradient passes through what is computed under `no_grad`."""

    def write(writer: Writer) -> Expression:
        formula = step.write(writer)
        return call("detach", formula) if formula.operands else formula

    return replace(step, write=write)


def _users_frame() -> FrameType | None:
    """The innermost frame of the reference's own code. One of torch's own functions has none."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not ReferenceRun._run_reference.__code__:
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            return frame
        frame = frame.f_back
    return None


def _place(file: str, line: int | None) -> str:
    return f", at {Path(file).name}:{line}"


def _described(error: Exception) -> str:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    own = (frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS))
    place = next((_place(frame.filename, frame.lineno) for frame in own), "")
    text = str(error).partition("\n")[0].rstrip(".")
    if "autograd.Function" in text or "custom_function_call" in text:
        return f"has an autograd.Function of its own; write it with plain operations{place}"
    return f"raised {type(error).__name__}{place}: {text}"
