"""One run of a reference on tensors that have no data, with a step for each operation."""

import dis
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from normcheck._formula.expression import Expression
from normcheck._formula.primitives import call
from normcheck._tracing import operations
from normcheck._tracing.axes import Cut, Dimension, UntraceableError, new_dimension
from normcheck._tracing.decompositions import DECOMPOSITIONS
from normcheck._tracing.example import free_name
from normcheck._tracing.operations import Call
from normcheck._tracing.steps import Step, Writer

_NOT_THE_USERS = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
DEFAULT_IGNORED_INDEX = -100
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


@dataclass
class Input:
    step: Step
    held: Tensor | None = None  # the tensor itself, if the reference has it by itself


class Recording(TorchDispatchMode):  # type: ignore[misc]
    """Within a `with` block, notes each operation that torch runs.

    What depends on no argument, such as an arange, is computed too. So a cache of the reference's
    own is not left with a tensor that has no data.
    """

    def __init__(self, name_of: Callable[[Tensor], str], has_ignored_index: bool) -> None:
        """`name_of` names a tensor that the reference holds by itself."""
        super().__init__()
        self._name_of, self._has_ignored_index = name_of, has_ignored_index
        self.inputs: dict[str, Input] = {}
        self.steps: list[Step] = []  # each after its operands
        self.cuts: list[Cut] = []
        self.picks: list[tuple[Dimension, Dimension]] = []
        # What each statement of each call assigns.
        self.variables: dict[tuple[FrameType, int], tuple[str, Step]] = {}
        self._known: dict[int, tuple[Tensor, Step]] = {}  # the tensor is kept, so its id stays
        self._outermost = ""  # the operation of the reference that is being decomposed

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def add_input(self, name: str, tensor: Tensor, held: Tensor | None = None) -> None:
        dimensions = [new_dimension(size) for size in tensor.shape]
        step = self._add(tensor, Step(dimensions, tensor.dtype, lambda _: Expression(name)))
        self.inputs[name] = Input(step, held)

    def step_of(self, tensor: Tensor) -> Step:
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if not tensor.numel():
            raise UntraceableError("uses an empty tensor")
        if tensor.is_meta:
            raise UntraceableError("uses a further result of an operation, such as a max's indices")
        if tensor.numel() == 1 and not isinstance(tensor, torch.nn.Parameter):
            number = Expression(float(tensor))
            return self._add(tensor, Step([[]] * tensor.ndim, tensor.dtype, lambda _: number))
        self.add_input(free_name(self._name_of(tensor), self.inputs), tensor, held=tensor)
        return self.step_of(tensor)

    def _add(self, tensor: Tensor, step: Step) -> Step:
        self._known[id(tensor)] = tensor, step
        self.steps.append(step)
        return step

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        frame, name = _users_frame(), operation.overloadpacket.__name__
        is_outermost = not self._outermost
        self._outermost = self._outermost or name
        line = f", at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""
        origin = self._outermost.strip("_") + line
        try:
            with blamed_on(origin if is_outermost else ""):
                result = self._run(operation, name, _by_name(operation, args, kwargs or {}), frame)
        finally:
            self._outermost = "" if is_outermost else self._outermost
        for step in reversed(self.steps):
            if step.origin:
                break
            step.origin = origin
        variable = frame and _assigned_at(frame.f_code).get(frame.f_lasti)
        if frame and variable and isinstance(result, Tensor) and id(result) in self._known:
            self.variables[frame, frame.f_lasti] = variable, self.step_of(result)
        return result

    def _run(self, operation: Any, name: str, named: dict[str, Any], frame: Any) -> Any:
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
        if name == "nll_loss_forward" and not self._ignores(named["ignore_index"], frame):
            named["ignore_index"] = None
        if name in DECOMPOSITIONS:
            with self:
                return _with_all_results(operation, DECOMPOSITIONS[name](*named.values()))
        translate = _translation(name, tensors)
        if translate is None:
            return self._by_torchs_decomposition(operation, named)
        steps = tree_map_only(Tensor, self.step_of, named)
        if not has_data:
            named = tree_map_only(Tensor, _without_data, named)
            named |= {"device": torch.device("meta")} if "device" in named else {}
        result = _called(operation, operation, named)
        first = tensors[0] if is_in_place else tree_leaves(result)[0]
        if not first.numel():
            return result
        step = translate(Call(steps, first, self.cuts, self.picks))
        self._add(first, step if torch.is_grad_enabled() else _detached(step))
        return first if is_in_place else result

    def _by_torchs_decomposition(self, operation: Any, named: Mapping[str, Any]) -> Any:
        if operation in decomposition_table:
            with self:
                result = _called(decomposition_table[operation], operation, named)
            if result is not NotImplemented:
                return result
        raise UntraceableError("has an operation that no formula can express")

    def _ignores(self, index: int, frame: FrameType | None) -> bool:
        """torch's losses always ignore -100, but a kernel need not, unless its user asks for it."""
        is_named = frame is not None and "ignore_index" in str(frame.f_code.co_consts)
        return index != DEFAULT_IGNORED_INDEX or is_named or self._has_ignored_index


@contextmanager
def blamed_on(origin: str) -> Iterator[None]:
    """Add to a refusal the operation that it is about."""
    try:
        yield
    except UntraceableError as error:
        raise UntraceableError(f"{error} ({origin})" if origin else str(error)) from None


def _translation(name: str, tensors: Sequence[Tensor]) -> Callable[[Call], Step] | None:
    if name in operations.ON_TRUTHS and all(tensor.dtype == torch.bool for tensor in tensors):
        return partial(operations.on_elements, operations.ON_TRUTHS[name])
    for templates, translate in (
        (operations.ON_ELEMENTS, operations.on_elements),
        (operations.ON_DIMENSIONS, operations.on_dimensions),
        (operations.CONSTANTS, operations.constant),
    ):
        if name in templates:
            return partial(translate, templates[name])
    return operations.OTHERS.get(name)


def _refuse_by_name(name: str, named: Mapping[str, Any]) -> None:
    masks = (i for i in named.get("indices", ()) if i is not None and i.dtype == torch.bool)
    if name == "index" and next(masks, None) is not None:
        name = "masked_select"
    for reason, words in _REFUSALS.items():
        if any(f"_{word}_" in f"_{name}_" for word in words.split()):
            raise UntraceableError(reason)


def _by_name(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of an operation's arguments, in its own order, with the defaults filled in."""
    declared = operation._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | dict(kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in declared}


def _called(function: Callable[..., Any], operation: Any, named: Mapping[str, Any]) -> Any:
    declared = operation._schema.arguments
    keywords = {
        e.name: named[e.name] for e in declared if e.kwarg_only and named[e.name] is not None
    }
    return function(*(named[each.name] for each in declared if not each.kwarg_only), **keywords)


def _with_all_results(operation: Any, found: Any) -> Any:
    """Add stand-ins for the results that only autograd gets to see, such as a norm's mean."""
    count = len(operation._schema.returns)
    if count == 1 or isinstance(found, tuple):
        return found
    return found, *(torch.empty(0, device="meta") for _ in range(count - 1))


def _without_data(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_meta or tensor.ndim == 0 else tensor.to("meta")


def _detached(step: Step) -> Step:
    """No gradient passes through what is computed under `no_grad`."""

    def write(writer: Writer) -> Expression:
        formula = step.write(writer)
        return call("detach", formula) if formula.operands else formula

    return replace(step, write=write)


def _users_frame() -> FrameType | None:
    """The innermost frame of the reference's own code. One of torch's own functions has none."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not run_recorded.__code__:
        if is_the_users(frame.f_code.co_filename):
            return frame
        frame = frame.f_back
    return None


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


@cache
def _assigned_at(code: CodeType) -> dict[int, str]:
    """By the place of an instruction in a function, the variable that gets its result."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "PRECALL"]
    found: dict[int, str] = {}
    for before, after in zip(instructions, instructions[2:], strict=False):
        if after.opname.startswith("STORE_FAST"):
            name = after.argval if isinstance(after.argval, str) else after.argval[0]
            # While a call runs, its frame may point anywhere between the two neighbours.
            found |= dict.fromkeys(range(before.offset + 2, after.offset, 2), name)
    return found


def run_recorded(function: Callable[..., Any], tensors: Sequence[Tensor], by: Recording) -> Any:
    """Call `function` on the tensors. Assignments to slices become operations that give a copy."""
    with torch.enable_grad(), by:
        return torch.func.functionalize(function, remove="mutations")(*tensors)
