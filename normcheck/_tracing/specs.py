"""A traced reference as a spec with `define`, written for a person to read."""

import math
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from normcheck._arrays.in_memory import dtype_name
from normcheck._core.errors import NormcheckError
from normcheck._formula.expression import Expression, parts_of, rewritten
from normcheck._formula.gradients import reached
from normcheck._models.specs import SpecFolder
from normcheck._ops import find_op
from normcheck._ops.base.defined import positive_names
from normcheck._spec.writing import as_yaml
from normcheck._tracing.axes import UntraceableError
from normcheck._tracing.example import Example, free_name, name_of
from normcheck._tracing.recognition import simplified
from normcheck._tracing.sizes import generalized, is_computed

_SHORT, _LONG = 24, 72  # characters: a step gets a name if it is long, or is repeated and not short
_FEWEST_TELLING = 8  # so many elements have a property by design, and fewer may have it by chance
_SUM_TOLERANCE = 0.01  # probabilities in bfloat16 add up to 1 within this


class Traced:
    """The op that a reference computes. Raises NormcheckError if it cannot be traced."""

    def __init__(self, example: Example, has_gradients: bool, varies_sizes: bool = True) -> None:
        name = free_name(name_of(example.reference).replace("<lambda>", "reference"), ["describe"])
        self.name = f"{name}_reference" if find_op(name) else name
        try:
            found = generalized(example, varies_sizes)
        except UntraceableError as error:
            problem = f"`{name}` cannot serve as a reference: it {error}."
            raise NormcheckError(problem) from error.__cause__
        self.translation, x = found, found.inputs[found.main]
        every = {**found.example.tensors, **found.held}
        self.tensors = {name: every[name] for name in found.inputs}
        # For each tensor and each gradient, the letters of each of the user's dimensions.
        self.dimensions = {name: form.dimensions for name, form in found.forms.items()}
        self._dtype = found.half_type or x.dtype  # of the cases
        self._formulas = simplified(found, has_gradients)
        self._outputs = {name: self._formulas[name] for name in found.outputs}
        self._parts = parts_of(self._outputs.values())
        # The op's own axes are those that most steps work over, or else x's last dimension.
        groups = Counter(p.axes for p in self._parts if p.operands and p.primitive.takes_group)
        self._axes = max(groups, key=groups.__getitem__, default=[*filter(None, x.dimensions)][-1])

    def write(self, out: Path, backward: bool, fixed: Collection[str]) -> list[Path]:
        """Write the spec, and with `backward` a second one. Both draw the standard suite's cases.

        The `fixed` inputs keep the values that they have, in files beside the specs.
        """
        differentiated = [name for name in self._differentiated() if name not in fixed]
        if backward and not differentiated:
            raise NormcheckError(
                f"no output of `{self.name}` has a gradient. Leave out `backward`."
            )
        # float64 holds the values of any type.
        wide = {name: self.tensors[name].detach().cpu().double() for name in fixed}
        arrays = {name: self.translation.inputs[name].to_case(wide[name]).numpy() for name in fixed}
        header = f"# Traced from a torch reference, in which {self.legend}\n"
        with SpecFolder(out) as folder:
            for gradients in [[], differentiated] if backward else [[]]:
                keys = {**self.op_keys(gradients, fixed), "cases": "standard"}
                folder.add_spec(keys["op"], header + as_yaml(keys), arrays)
            return folder.finish()

    def _differentiated(self) -> list[str]:
        """The inputs whose gradients are judged. If the example marks none, all that have one."""
        reaches = reached(self._outputs)
        floats = {n: t for n, t in self.tensors.items() if t.is_floating_point() and n in reaches}
        arguments = [name for name in floats if name not in self.translation.held]
        marked = [name for name, tensor in floats.items() if tensor.requires_grad]
        if set(marked) & set(arguments):
            return marked
        # Nobody wants the gradient of a mask or of a rotary table.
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
            if form.dtype != self._dtype or (name in translation.outputs and translation.half_type)
        }
        steps, outputs = self._texts
        define = {
            "inputs": {n: self._input(n, gradients, n in fixed) for n in translation.inputs},
            "dtypes": dtypes,
            "let": steps,
            "outputs": outputs,
            "keep_brackets": self._dtype.itemsize == 2,
            "backward": is_backward,
        }
        return {
            "op": f"{self.name}_backward" if is_backward else self.name,
            "define": {key: value for key, value in define.items() if value},
            "attrs": {"axes": self._axes},
            "dtype": dtype_name(self._dtype),
            "param_dtype": dtype_name(self._dtype),
            "shape": list(translation.sizes.values()),
        }

    @property
    def legend(self) -> str:
        """Each tensor's dimensions, by x's letters or by a formula of those."""
        translation, lengths = self.translation, self.translation.lengths

        def length(name: str, letter: str) -> str:
            if translation.forms[name].lengths[letter] == translation.sizes[letter]:
                return letter
            return str(lengths[name][letter]) if name in lengths else f"another {letter}"

        def shape(name: str) -> str:
            dimensions = self.dimensions[name]
            return ", ".join("*".join(length(name, a) for a in each) or "1" for each in dimensions)

        names = (*translation.inputs, *translation.outputs)
        return ", ".join(f"{name} is [{shape(name)}]" for name in names) + "."

    def _input(self, name: str, gradients: Collection[str], is_fixed: bool) -> str | dict[str, Any]:
        """Write an input's entry in `define`: its axes, and whatever else there is to say."""
        translation, form = self.translation, self.translation.inputs[name]
        of_x = translation.lengths[translation.main]
        own_sizes = {
            letter: str(length) if length.names else form.lengths[letter]
            for letter, length in translation.lengths[name].items()
            if length != of_x[letter]
        }
        stated = translation.fixed_sizes if name == translation.main else own_sizes
        details = ({"sizes": stated} if stated else {}) | self._valid_values(name, is_fixed)
        if gradients and form.dtype.is_floating_point and name not in gradients:
            details["gradient"] = False
        every, letters = "".join(of_x), "".join(form.lengths)
        rest = "".join(letter for letter in every if letter not in self._axes)
        over = {rest: "rest", self._axes: "axes", every: "all", "": "none"}.get(letters, letters)
        return {"over": over, **details} if details else over

    def _valid_values(self, name: str, is_fixed: bool) -> dict[str, Any]:
        """What the example shows about the values that an input may have."""
        tensor, form = self.tensors[name].detach(), self.translation.inputs[name]
        if not tensor.is_floating_point():
            return {} if tensor.dtype == torch.bool else self._range(name, tensor)
        if is_fixed or not self.translation.free:
            return {}
        if [*form.dimensions][-1:] == [*form.lengths][-1:] and (kind := _distribution(tensor)):
            return {"rows": kind}
        if _is_mask(tensor) and name != self.translation.main:
            return {"values": [0, 1]}
        if (kind := _repeats(tensor)) and (kind == "pairs" or len(form.dimensions[-1]) == 1):
            return {"rows": kind}
        is_positive = name in positive_names(self._outputs) and bool((tensor > 0).all())
        return {"values": "positive"} if is_positive else {}

    def _range(self, name: str, tensor: Tensor) -> dict[str, Any]:
        """The values of an input of integers, by what the formula does with it.

        An index gets its range from the formula itself. What is compared with the places along an
        axis is one of those places, or a length, which may reach the axis's size. Any other input
        keeps the example's range.
        """
        low, high = int(tensor.min()), int(tensor.max())
        also = {"also": tensor[tensor < 0].unique().tolist()} if low < 0 else {}
        picks = (part for part in self._parts if part.applies("gather"))
        if indices := [pick.operands[1] for pick in picks if name in pick.operands[1].names]:
            return {"values": [low, high]} if any(map(is_computed, indices)) else also
        for test in (p for p in self._parts if Expression(name) in p.operands):
            places = next((each for each in test.operands if each.applies("places")), None)
            if places and test.primitive.gives == "truth":
                size = places.operands[0].operands[-1]
                is_length = high == self.translation.sizes[places.axes] or not test.applies("==")
                ends = [1, str(size)] if is_length and low > 0 else [0, f"{size} - 1"]
                return {"values": ends, **also}
        return {"values": [low, high]}

    @cached_property
    def _texts(self) -> tuple[dict[str, str], dict[str, str]]:
        """The formulas as text: first those of the named steps, then those of the outputs."""
        formulas = rewritten(self._formulas, lambda _, part: self._without_own_axes(part))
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
                taken = [*self.translation.inputs, *formulas, *steps]
                name = name or free_name(f"step_{len(steps) + 1}", taken)
                names[part], steps[name] = name, text
        texts = {name: steps.pop(name, "") or outputs[name].text(names) for name in outputs}
        return steps, texts

    def _without_own_axes(self, part: Expression) -> Expression:
        is_move = bool(part.operands) and part.primitive.kind == "moves"
        is_own = part.axes == (self._axes[-1] if is_move else self._axes)
        return Expression(part.head, part.operands) if is_own else part


def _is_mask(tensor: Tensor) -> bool:
    is_telling = tensor.numel() >= _FEWEST_TELLING and not tensor.requires_grad
    return is_telling and tensor.unique().tolist() == [0, 1]


def _repeats(tensor: Tensor) -> str:
    """Say whether the "halves" or the "pairs" of each row are equal, as in a rotary table.

    The cases keep that, since a kernel may read only one of each two.
    """
    if tensor.ndim == 0 or tensor.shape[-1] % 2 or bool((tensor == tensor[..., :1]).all()):
        return ""
    if torch.equal(*tensor.chunk(2, -1)):
        return "halves"
    return "pairs" if torch.equal(tensor[..., ::2], tensor[..., 1::2]) else ""


def _distribution(tensor: Tensor) -> str:
    """Say whether the rows hold "probabilities" or "log_probabilities".

    The cases keep that, since a kernel for a loss may rely on a sum of 1.
    """
    values = tensor.float()
    if tensor.numel() < _FEWEST_TELLING or values.shape[-1] == 1:
        return ""
    if bool((values >= 0).all() and ((values.sum(-1) - 1).abs() < _SUM_TOLERANCE).all()):
        return "probabilities"
    tolerance = _SUM_TOLERANCE * math.log(values.shape[-1] + 1)
    return "log_probabilities" if bool((values.logsumexp(-1).abs() < tolerance).all()) else ""
