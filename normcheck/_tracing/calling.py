"""The user's kernel, called as the reference is, on the tensors of a case."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from normcheck._core.errors import NormcheckError
from normcheck._ops.base.op import Op
from normcheck._runners import worker
from normcheck._tracing.example import Example, named_outputs
from normcheck._tracing.sizes import Generalized, size_along
from normcheck._tracing.translation import Form


def _lengths(tensor: Tensor, form: Form) -> dict[str, int]:
    """The length of a case's tensor along each letter. One without axes has one element."""
    return dict(zip(form.in_order, tensor.shape, strict=False))


def to_case(tensor: Tensor, form: Form, lengths: Mapping[str, int] | None = None) -> Tensor:
    """The user's tensor as a case holds it. One of the wrong shape stays as it is."""
    lengths, order = lengths or form.lengths, "".join(form.dimensions)
    if list(tensor.shape) != [size_along(letters, lengths) for letters in form.dimensions]:
        return tensor
    split = tensor.reshape([lengths[letter] for letter in order] or [1])
    return split.permute([order.index(letter) for letter in form.in_order] or [0])


def from_case(tensor: Tensor, form: Form, like: Tensor | None = None) -> Tensor:
    """A copy in the user's dimensions, which lie in memory in the order that those of `like` do."""
    lengths, letters = _lengths(tensor, form), [*form.in_order]
    ordered = tensor.permute([letters.index(a) for a in "".join(form.dimensions)] or [0])
    shape = [size_along(letters, lengths) for letters in form.dimensions]
    is_permuted = like is not None and all(like.stride()) and not like.is_contiguous()
    order = like.dim_order() if like is not None and is_permuted else range(len(shape))
    copy = torch.empty_permuted(shape, list(order), dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(ordered.reshape(shape))


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    reference: Callable[..., Any]
    traced: Generalized
    declines: tuple[type[BaseException], ...]  # the exceptions by which it refuses a size
    own_tensors: Mapping[str, Tensor]  # what it reads in place of those that the reference holds

    def for_op(self, op: Op) -> worker.Function:
        def call(out: Any, axes: Any, **case: Any) -> dict[str, Tensor]:
            shapes = out if isinstance(out, dict) else {op.outputs[0].name: out}
            try:
                found = self._gradients(case, shapes) if op.forward else self._outputs(case)
            except self.declines as error:
                raise NotImplementedError(str(error) or type(error).__name__) from None
            except Exception:
                self._decline_as_the_reference_does(case)
                raise
            forms = self.traced.translation.forms
            return {
                name: to_case(value, forms[name], _lengths(shapes[name], forms[name]))
                for name, value in found.items()
                if isinstance(value, Tensor)
            }

        # `out` only tells us the outputs' shapes. The kernel returns tensors of its own.
        vars(call).update(tensors="torch", supports={"in_place": [False]}, promises=["float64"])
        return worker.Function.of(op.name, call)

    def _decline_as_the_reference_does(self, case: Mapping[str, Tensor]) -> None:
        """torch's batch norm, for one, refuses a batch of a single value."""
        try:
            with torch.no_grad():
                self._arguments(self._inputs(case), case).call(self.reference)
        except Exception as error:
            raise NotImplementedError(
                f"the reference refuses it too: {type(error).__name__}"
            ) from None

    def _arguments(self, inputs: Mapping[str, Tensor], case: Mapping[str, Tensor]) -> Example:
        translation, traced = self.traced.translation, self.traced
        sizes = _lengths(case[translation.main], translation.inputs[translation.main])
        numbers = {
            name: size_along(letters, sizes) for name, letters in traced.size_arguments.items()
        }
        # An argument that the reference ignores may still have to fit, as a kernel's buffer does.
        main, like = inputs[translation.main], traced.example.tensors
        unused = {
            name: torch.zeros_like(main, dtype=tensor.dtype)
            for name, tensor in like.items()
            if name not in inputs and tensor.shape == like[translation.main].shape
        }
        return traced.example.with_values({**inputs, **numbers, **unused})

    def _inputs(self, case: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The kernel gets copies, since many write over their arguments."""
        like, forms = self.traced.example.tensors, self.traced.translation.inputs
        return {name: from_case(case[name], form, like.get(name)) for name, form in forms.items()}

    def _outputs(self, case: Mapping[str, Tensor]) -> dict[str, Any]:
        inputs = self._inputs(case)
        with torch.no_grad(), self._lent(inputs):
            return {n: v.clone() for n, v in self._run(inputs, case).items() if v is not None}

    def _gradients(self, case: Mapping[str, Tensor], wanted: Mapping[str, Any]) -> dict[str, Any]:
        inputs, names = self._inputs(case), [name.removeprefix("d") for name in wanted]
        leaves = [self.own_tensors.get(name, inputs[name]) for name in names]
        with torch.enable_grad(), self._lent(inputs):
            # A leaf cannot be written to, so the kernel gets what is computed from it.
            arguments = (name for name in names if name not in self.own_tensors)
            inputs |= {name: inputs[name].requires_grad_().clone() for name in arguments}
            outputs = self._run(inputs, case)
            ends = {n: y for n, y in outputs.items() if f"d{n}" in case and y is not None}
            ends = {name: y for name, y in ends.items() if y.requires_grad}
            if not ends:
                raise NormcheckError(
                    "autograd cannot follow the kernel. Wrap it in a torch.autograd.Function, "
                    "or leave out backward=True."
                )
            arriving = [
                from_case(case[f"d{name}"], self.traced.translation.forms[name]) for name in ends
            ]
            found = torch.autograd.grad(list(ends.values()), leaves, arriving, allow_unused=True)
        return dict(zip(wanted, found, strict=True))

    def _run(self, inputs: Mapping[str, Tensor], case: Mapping[str, Tensor]) -> dict[str, Any]:
        translation = self.traced.translation
        result = self._arguments(inputs, case).call(self.function)
        if (changed := [f"{name}_out" for name in translation.changed]) == translation.returned:
            values: Sequence[Any] = [inputs.get(name.removesuffix("_out")) for name in changed]
        elif isinstance(result, Mapping):
            return {
                n: v for n, v in named_outputs(result, inputs).items() if n in translation.outputs
            }
        else:
            values = tree_leaves(result)  # a kernel may return more, such as what it saves
        returned = zip(translation.returned, values, strict=False)
        return {name: value for name, value in returned if name in translation.outputs}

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


def parameters_of(kernel: Callable[..., Any], traced: Generalized) -> dict[str, Tensor]:
    """For each parameter that the reference holds, the one that the kernel reads, if we can tell.

    Those of a module are matched by their names, or else in their order. A function reads the
    reference's own if autograd leads from its result to them.
    """
    translation = traced.translation
    held = {name: tensor for name, tensor in translation.held.items() if tensor.requires_grad}
    if isinstance(kernel, Module):
        own = dict(kernel.named_parameters())
        by_name = [own.get(translation.state_names.get(name, "")) for name in held]
        for found in (by_name, list(own.values())):
            shapes = [getattr(each, "shape", None) for each in found]
            if shapes == [tensor.shape for tensor in held.values()]:
                return {n: each for n, each in zip(held, found, strict=True) if each is not None}
    if not held:
        return {}
    copies = {name: tensor.detach().clone() for name, tensor in traced.example.tensors.items()}
    with torch.enable_grad():
        results = tree_leaves(traced.example.with_values(copies).call(kernel))
        totals = [y.sum() for y in results if isinstance(y, Tensor) and y.requires_grad]
        gradients = totals and torch.autograd.grad(totals, list(held.values()), allow_unused=True)
    return {n: held[n] for n, each in zip(held, gradients, strict=False) if each is not None}
