"""The user's kernel, called as the reference is, on the tensors of a case."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from normcheck._core.errors import NormcheckError
from normcheck._ops.base.op import Op
from normcheck._tracing.example import Example, named_outputs, state_of
from normcheck._tracing.translation import Translation, size_along


class Kernel:
    def __init__(
        self,
        function: Callable[..., Any],
        translation: Translation,
        declines: tuple[type[BaseException], ...],  # the exceptions by which it refuses a size
    ) -> None:
        self._function, self._translation, self._declines = function, translation, declines
        self._forms = translation.forms
        # By input, what it reads in place of a tensor that the reference holds.
        self.own_tensors = _parameters_of(function, translation)

    def for_op(self, op: Op) -> Callable[..., Any]:
        def call(out: Any, axes: Any, **case: Any) -> dict[str, Tensor]:
            shapes = out if isinstance(out, dict) else {op.outputs[0].name: out}
            try:
                found = self._gradients(case, [*shapes]) if op.forward else self._outputs(case)
            except self._declines as error:
                raise NotImplementedError(str(error) or type(error).__name__) from None
            except Exception:
                self._decline_as_the_reference_does(case)
                raise
            return {
                name: self._forms[name].resized(shapes[name]).to_case(value)
                for name, value in found.items()
                if isinstance(value, Tensor)
            }

        # `out` only tells us the outputs' shapes. The kernel returns tensors of its own.
        vars(call).update(tensors="torch", supports={"in_place": [False]}, promises=["float64"])
        return call

    def _decline_as_the_reference_does(self, case: Mapping[str, Tensor]) -> None:
        """torch's batch norm, for one, refuses a batch of a single value."""
        try:
            with torch.no_grad():
                self._arguments(self._inputs(case), case).call(self._translation.example.reference)
        except Exception as error:
            reason = f"the reference refuses it too: {type(error).__name__}"
            raise NotImplementedError(reason) from None

    def _inputs(self, case: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The kernel gets copies, since many write over their arguments."""
        like, forms = self._translation.example.tensors, self._translation.inputs
        return {name: form.from_case(case[name], like.get(name)) for name, form in forms.items()}

    def _arguments(self, inputs: Mapping[str, Tensor], case: Mapping[str, Tensor]) -> Example:
        example, x = self._translation.example, self._translation.main
        sizes = self._forms[x].resized(case[x]).lengths
        numbers = {n: size_along(a, sizes) for n, a in self._translation.size_arguments.items()}
        # An argument that the reference ignores may still have to fit, as a kernel's buffer does.
        unused = {
            name: torch.zeros_like(inputs[x], dtype=tensor.dtype)
            for name, tensor in example.tensors.items()
            if name not in inputs and tensor.shape == example.values[x].shape
        }
        return example.with_values({**inputs, **numbers, **unused})

    def _outputs(self, case: Mapping[str, Tensor]) -> dict[str, Any]:
        inputs = self._inputs(case)
        with torch.no_grad(), self._lent(inputs):
            return {name: y.clone() for name, y in self._run(inputs, case).items()}

    def _gradients(self, case: Mapping[str, Tensor], wanted: list[str]) -> dict[str, Any]:
        inputs, names = self._inputs(case), [name.removeprefix("d") for name in wanted]
        leaves = [self.own_tensors.get(name, inputs[name]) for name in names]
        with torch.enable_grad(), self._lent(inputs):
            # A leaf cannot be written to, so the kernel gets what is computed from it.
            arguments = (name for name in names if name not in self.own_tensors)
            inputs |= {name: inputs[name].requires_grad_().clone() for name in arguments}
            outputs = self._run(inputs, case)
            ends = {
                name: y for name, y in outputs.items() if f"d{name}" in case and y.requires_grad
            }
            if not ends:
                raise NormcheckError(
                    "autograd cannot follow the kernel. Wrap it in a torch.autograd.Function, "
                    "or leave out backward=True."
                )
            arriving = [self._forms[name].from_case(case[f"d{name}"]) for name in ends]
            found = torch.autograd.grad(list(ends.values()), leaves, arriving, allow_unused=True)
        return dict(zip(wanted, found, strict=True))

    def _run(self, inputs: Mapping[str, Tensor], case: Mapping[str, Tensor]) -> dict[str, Any]:
        """Call the kernel, and name its outputs as the reference's are named."""
        translation = self._translation
        result = self._arguments(inputs, case).call(self._function)
        found = {f"{name}_out": inputs.get(name) for name in translation.changed}
        if list(found) != translation.returned:
            # A kernel may return more than the reference does, such as what it saves.
            in_order = dict(zip(translation.returned, tree_leaves(result), strict=False))
            found = named_outputs(result, inputs) if isinstance(result, Mapping) else in_order
        return {
            name: y for name, y in found.items() if name in translation.outputs and y is not None
        }

    @contextmanager
    def _lent(self, inputs: Mapping[str, Tensor]) -> Iterator[None]:
        """Within the block, the kernel's own parameters hold a case's values."""
        before = {name: tensor.data for name, tensor in self.own_tensors.items()}
        try:
            for name, tensor in self.own_tensors.items():
                tensor.data = inputs[name]
            yield
        finally:
            for name, tensor in self.own_tensors.items():
                tensor.data = before[name]


def _parameters_of(kernel: Callable[..., Any], translation: Translation) -> dict[str, Tensor]:
    """For each parameter that the reference holds, the one that the kernel reads, if we can tell.

    Those of a module are matched by their names, or else in their order. A function reads the
    reference's own if autograd leads from its result to them.
    """
    example = translation.example
    held = {name: tensor for name, tensor in translation.held.items() if tensor.requires_grad}
    if not held:
        return {}
    if isinstance(kernel, Module):
        own = dict(kernel.named_parameters())
        namesakes = {tensor: own.get(name) for name, tensor in state_of(example.reference).items()}
        for found in ([namesakes.get(tensor) for tensor in held.values()], list(own.values())):
            if [getattr(each, "shape", None) for each in found] == [t.shape for t in held.values()]:
                return dict(zip(held, found, strict=True))
    copies = {name: tensor.detach().clone() for name, tensor in example.tensors.items()}
    with torch.enable_grad():
        results = tree_leaves(example.with_values(copies).call(kernel))
        totals = [y.sum() for y in results if isinstance(y, Tensor) and y.requires_grad]
        gradients = totals and torch.autograd.grad(totals, list(held.values()), allow_unused=True)
    return {n: held[n] for n, each in zip(held, gradients, strict=False) if each is not None}
