"""A traced reference as a spec with `define`, written for a person to read."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from normcheck._arrays.in_memory import dtype_name
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._formula.expression import Expression, Formulas, parts_of, rewritten
from normcheck._formula.gradients import reached
from normcheck._ops import find_op
from normcheck._ops.base.defined import positive_names
from normcheck._spec.writing import as_readable_yaml
from normcheck._tracing import sizes
from normcheck._tracing.axes import UntraceableError
from normcheck._tracing.calling import to_case
from normcheck._tracing.example import Example, free_name, name_of
from normcheck._tracing.recognition import simplified
from normcheck._tracing.recording import DEFAULT_IGNORED_INDEX
from normcheck._tracing.translation import Form, Reference, Translation

_SHORT, _LONG = 24, 72  # characters: a step gets a name if it is long, or is repeated and not short
_FEWEST_TELLING = 8  # so many elements have a property by design, and fewer may have it by chance
_SUM_TOLERANCE = 0.01  # probabilities in bfloat16 add up to 1 within this


def trace(
    function: Callable[..., Any], example: Example, has_gradients: bool, varies_sizes: bool = True
) -> "Traced":
    name = free_name(name_of(function).replace("<lambda>", "reference"), ["describe"])
    integers = (each for each in example.tensors.values() if each.dtype == torch.int64)
    has_ignored_index = any((each == DEFAULT_IGNORED_INDEX).any() for each in integers)
    reference = Reference(function, has_gradients, has_ignored_index)
    try:
        found = (sizes.generalized if varies_sizes else sizes.as_it_is)(reference, example)
    except UntraceableError as error:
        raise NormcheckError(
            f"`{name}` cannot serve as a reference: it {error}."
        ) from error.__cause__
    return Traced(f"{name}_reference" if find_op(name) else name, found)


@dataclass(frozen=True)
class Traced:
    name: str  # of the op
    generalized: sizes.Generalized

    @property
    def translation(self) -> Translation:
        return self.generalized.translation

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The example's, for each input."""
        every = {**self.generalized.example.tensors, **self.translation.held}
        return {name: every[name] for name in self.translation.inputs}

    @cached_property
    def dtype(self) -> torch.dtype:
        """The dtype of the cases: the reference's half type if it has one, or else x's."""
        translation = self.translation
        return translation.half_type or translation.inputs[translation.main].dtype

    @cached_property
    def formulas(self) -> Formulas:
        return simplified(self.generalized.formulas, self.translation.half_type is not None)

    @cached_property
    def parts(self) -> list[Expression]:
        return parts_of(self.formulas[name] for name in self.translation.outputs)

    @cached_property
    def axes(self) -> str:
        """The op's own: those that most steps work over, or else x's last dimension."""
        groups = Counter(p.axes for p in self.parts if p.operands and p.primitive.takes_group)
        last = next(filter(None, self.translation.inputs[self.translation.main].dimensions[::-1]))
        return groups.most_common(1)[0][0] if groups else last

    @cached_property
    def differentiated(self) -> list[str]:
        """The inputs whose gradients are judged. If the example marks none, all that have one."""
        has_gradient = reached({name: self.formulas[name] for name in self.translation.outputs})
        floats = {
            n: t for n, t in self.tensors.items() if t.is_floating_point() and n in has_gradient
        }
        arguments = [name for name in floats if name not in self.translation.held]
        marked = [name for name, tensor in floats.items() if tensor.requires_grad]
        if set(marked) & set(arguments):
            return marked
        are_data = (n for n in arguments if not (_is_mask(floats[n]) or _repeats(floats[n])))
        return [*are_data, *marked]

    def op_keys(self, gradients: Collection[str], fixed: Collection[str] = ()) -> dict[str, Any]:
        """The keys of a spec that say what the op is.

        With any `gradients`, it is the backward pass that gives those of these inputs. The `fixed`
        inputs keep their values.
        """
        translation, is_backward = self.translation, bool(gradients)
        forms = {**translation.inputs, **translation.outputs}
        # In a half type, it depends on the formula whether an output is float32 by default.
        dtypes = {
            name: dtype_name(form.dtype)
            for name, form in forms.items()
            if form.dtype != self.dtype or (name in translation.outputs and translation.half_type)
        }
        steps, outputs = self._texts
        define = {
            "inputs": {n: self._input(n, gradients, n in fixed) for n in translation.inputs},
            "dtypes": dtypes,
            "let": steps,
            "outputs": outputs,
            "keep_brackets": self.dtype.itemsize == 2,
            "backward": is_backward,
        }
        return {
            "op": f"{self.name}_backward" if is_backward else self.name,
            "define": {key: value for key, value in define.items() if value},
            "attrs": {"axes": self.axes},
            "dtype": dtype_name(self.dtype),
            "param_dtype": dtype_name(self.dtype),
            "shape": list(translation.sizes.values()),
        }

    def text(self, keys: Mapping[str, Any]) -> str:
        """The spec with these keys, whose cases are drawn as the standard suite's are."""
        header = f"# Traced from a torch reference, in which {self.legend}\n"
        return header + as_readable_yaml({**keys, "cases": "standard"})

    def array(self, name: str) -> Array:
        """An input's values. float64 holds those of any type."""
        tensor = to_case(self.tensors[name].detach().cpu(), self.translation.inputs[name])
        return np.asarray(tensor.double())

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        """For each tensor and each gradient, the letters of each of the user's dimensions."""
        return {name: form.dimensions for name, form in self.translation.forms.items()}

    @property
    def legend(self) -> str:
        """Each tensor's dimensions, by x's letters or by a formula of those."""
        translation, lengths = self.translation, self.generalized.lengths

        def length(name: str, letter: str) -> str:
            if translation.forms[name].lengths[letter] == translation.sizes[letter]:
                return letter
            return str(lengths[name][letter]) if name in lengths else f"another {letter}"

        def shape(name: str) -> str:
            dimensions = self.dimensions[name]
            return ", ".join("*".join(length(name, a) for a in each) or "1" for each in dimensions)

        names = (*translation.inputs, *translation.outputs)
        return ", ".join(f"{name} is [{shape(name)}]" for name in names) + "."

    @property
    def fixed_sizes(self) -> dict[str, int]:
        return {a: n for a, n in self.translation.sizes.items() if a not in self.generalized.free}

    def _input(self, name: str, gradients: Collection[str], is_fixed: bool) -> str | dict[str, Any]:
        translation, lengths = self.translation, self.generalized.lengths
        of_x = lengths[translation.main]
        own = {a: n for a, n in lengths[name].items() if n != of_x[a]}
        texts: dict[str, Any] = {a: n.head if not n.names else str(n) for a, n in own.items()}
        details: dict[str, Any] = {
            "sizes": self.fixed_sizes
            if name == translation.main
            else {a: int(n) if isinstance(n, float) else n for a, n in texts.items()},
            **self._valid_values(name, is_fixed),
        }
        is_float = translation.inputs[name].dtype.is_floating_point
        if gradients and is_float and name not in gradients:
            details["gradient"] = False
        details = {key: value for key, value in details.items() if value != {}}
        over = self._over(translation.inputs[name])
        return {"over": over, **details} if details else over

    def _over(self, form: Form) -> str:
        every = "".join(self.translation.sizes)
        rest = "".join(letter for letter in every if letter not in self.axes)
        letters = "".join(letter for letter in every if letter in form.lengths)
        return {rest: "rest", self.axes: "axes", every: "all", "": "none"}.get(letters, letters)

    def _valid_values(self, name: str, is_fixed: bool) -> dict[str, Any]:
        """What the example shows about the values that an input may have."""
        tensor, form = self.tensors[name].detach(), self.translation.inputs[name]
        if not tensor.is_floating_point():
            return {} if tensor.dtype == torch.bool else self._range(name, tensor)
        if is_fixed or not self.generalized.free:
            return {}
        last_axis = [letter for letter in self.translation.sizes if letter in form.lengths][-1:]
        if list(form.dimensions[-1:]) == last_axis and (kind := _distribution(tensor)):
            return {"rows": kind}
        if _is_mask(tensor) and name != self.translation.main:
            return {"values": [0, 1]}
        if (kind := _repeats(tensor)) and (kind == "pairs" or len(form.dimensions[-1]) == 1):
            return {"rows": kind}
        outputs = {output: self.formulas[output] for output in self.translation.outputs}
        is_positive = name in positive_names(outputs) and bool((tensor > 0).all())
        return {"values": "positive"} if is_positive else {}

    def _range(self, name: str, tensor: Tensor) -> dict[str, Any]:
        """An index gets its range from the formula. A length may reach its axis's size."""
        low, high = int(tensor.min()), int(tensor.max())
        indices = [p.operands[1] for p in self.parts if p.applies("gather")]
        indices = [index for index in indices if name in index.names]
        if indices and not any(map(sizes.is_computed, indices)):
            return {"also": tensor[tensor < 0].unique().tolist()} if low < 0 else {}
        for test in (p for p in self.parts if p.operands and p.primitive.gives == "truth"):
            places = [operand for operand in test.operands if operand.applies("places")]
            if places and Expression(name) in test.operands and not indices:
                length = places[0].operands[0].operands[-1]
                is_length = high == self.translation.sizes[places[0].axes] or not test.applies("==")
                end = str(length) if is_length and low > 0 else f"{length} - 1"
                return {"values": [min(max(low, 0), 1) if is_length else 0, end]} | (
                    {"also": tensor[tensor < 0].unique().tolist()} if low < 0 else {}
                )
        return {"values": [low, high]}

    @cached_property
    def _texts(self) -> tuple[dict[str, str], dict[str, str]]:
        """The formulas as text: first those of the named steps, then those of the outputs."""
        formulas = rewritten(self.formulas, lambda _, part: self._without_own_axes(part))
        outputs = {name: formulas[name] for name in self.translation.outputs}
        variables = {formula: name for name, formula in reversed(formulas.items())}
        parts = [part for part in parts_of(outputs.values()) if part.operands]
        uses = Counter(operand for part in parts for operand in part.operands)
        names: dict[Expression, str] = {}
        steps: dict[str, str] = {}
        for part in parts:
            text, name = part.text(names), variables.get(part, "")
            is_plumbing = part.applies("float32", "half", "detach")
            is_worth_a_name = len(text) > (_SHORT if uses[part] > 1 else _LONG)
            if name in outputs or (name and not is_plumbing) or is_worth_a_name:
                name = name or free_name(
                    f"step_{len(steps) + 1}", [*self.translation.inputs, *formulas, *steps]
                )
                names[part], steps[name] = name, text
        texts = {name: steps.pop(name, "") or outputs[name].text(names) for name in outputs}
        return steps, texts

    def _without_own_axes(self, part: Expression) -> Expression:
        is_move = bool(part.operands) and part.primitive.kind == "moves"
        is_own = part.axes == (self.axes[-1] if is_move else self.axes)
        return Expression(part.head, part.operands) if is_own else part


def _is_mask(tensor: Tensor) -> bool:
    is_telling = tensor.numel() >= _FEWEST_TELLING and not tensor.requires_grad
    return is_telling and tensor.unique().tolist() == [0, 1]


def _repeats(tensor: Tensor) -> str:
    """A kernel may read only half of a rotary table."""
    if tensor.ndim == 0 or tensor.shape[-1] % 2 or bool((tensor == tensor[..., :1]).all()):
        return ""
    if torch.equal(*tensor.chunk(2, -1)):
        return "halves"
    return "pairs" if torch.equal(tensor[..., ::2], tensor[..., 1::2]) else ""


def _distribution(tensor: Tensor) -> str:
    """A loss's gradient is often simplified by the fact that probabilities add up to 1."""
    values = tensor.float()
    if tensor.numel() < _FEWEST_TELLING or values.shape[-1] == 1:
        return ""
    if bool((values >= 0).all() and ((values.sum(-1) - 1).abs() < _SUM_TOLERANCE).all()):
        return "probabilities"
    tolerance = _SUM_TOLERANCE * math.log(values.shape[-1] + 1)
    return "log_probabilities" if bool((values.logsumexp(-1).abs() < tolerance).all()) else ""
