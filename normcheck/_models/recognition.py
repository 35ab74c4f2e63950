"""Which of its possible forms a layer has, judging by what its class does.

The class's own `forward` is tried on made-up data, under which the forms lie far apart. A patch
or a hook on one layer takes no part in that, so it is judged against what the class computes.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.nn import functional

from normcheck._arrays.in_memory import as_array
from normcheck._core.errors import NormcheckError
from normcheck._judge import reference
from normcheck._models import modules
from normcheck._models.forms import LayerForm, forms
from normcheck._models.modules import (
    Arguments,
    Module,
    Snapshot,
    Tensor,
    copied,
    restored_afterwards,
)

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Distances are mean errors, as a share of the mean output.
_NEAR = 0.25  # within this, even a layer without a telling name is taken for a faulty norm
_SAME = 1e-3  # within this, or a few roundings of a half type, a layer computes the form
_CLEARLY_NEARER = 0.5  # a later form must come this much nearer to replace a likelier one
_LARGEST_EPSILON = 1e-3  # a larger constant in a class's code is something else
_EPSILONS = (
    *(float(f"{digit}e-{power}") for digit in range(1, 10) for power in range(2, 13)),
    *(torch.finfo(dtype).eps for dtype in (torch.float32, torch.float16, torch.bfloat16)),
    0.0,
)
_ACTIVATIONS = "relu silu relu6 gelu hardswish mish elu tanh sigmoid"


class UnrecognisedError(Exception):
    """Says why a layer cannot be judged."""


class _Scored(NamedTuple):
    distance: float
    form: LayerForm


def recognise(module: Module, call: Arguments) -> LayerForm:
    """Find the form of a layer. A faulty one gets the form that it comes nearest to.

    To call a layer a faulty op, that op must account for all that the layer holds. Otherwise the
    layer may be sound and compute something else, and so it is left unrecognised.
    """
    held = modules.snapshot_of(module)
    if held.stock:
        return stock_form(held, call.tensors)
    probe = _Probe(module, call)
    scored = [each for form in forms(probe.held, probe.given) for each in probe.scored(form)]
    if not scored:
        raise UnrecognisedError("no op takes the tensors that it holds, and gives one of x's shape")
    same = max(_SAME, *(2 * torch.finfo(tensor.dtype).eps for tensor in probe.floats))
    distance, form = _nearest(
        [each for each in scored if each.distance < same or not each.form.then]
    )
    if distance >= same and form.unexplained:
        raise UnrecognisedError(
            f"no op computes what it does. The nearest, {form.op.name}, has no place for "
            f"{', '.join(dict.fromkeys(form.unexplained))}"
        )
    # A name says nothing of what a further argument is for.
    if distance >= _NEAR and (len(call.tensors) > 1 or not held.declared):
        raise UnrecognisedError("no op computes anything like what it does")
    if "epsilon" in form.op.keywords and held.epsilon is None:
        return _with_epsilon(form, module, call)
    return form


def stock_form(held: Snapshot, given: Sequence[Tensor]) -> LayerForm:
    if held.settings.get("p", 2) != 2:
        raise UnrecognisedError(f"no op divides by a norm of p = {held.settings['p']}")
    for form in forms(held, given):
        return form
    raise UnrecognisedError(f"no op takes its tensors beside an x of {list(given[0].shape)}")


def returned_tensors(result: Any) -> list[Tensor]:
    values = result if isinstance(result, tuple | list) else [result]
    return [value for value in values if isinstance(value, torch.Tensor)]


def activation_named(name: str) -> Activation:
    function: Activation = getattr(functional, name)
    return function


def _nearest(scored: Sequence[_Scored]) -> _Scored:
    """Keep the likeliest form unless another is clearly nearer: rounding must not decide."""
    best = scored[0]
    for each in scored:
        best = each if each.distance < _CLEARLY_NEARER * best.distance else best
    return best


def _with_epsilon(form: LayerForm, module: Module, call: Arguments) -> LayerForm:
    """Find the epsilon of a class that holds none: a constant in its code, or else a usual one."""
    methods = (value for base in type(module).__mro__[:-2] for value in vars(base).values())
    constants = (c for method in methods if hasattr(method, "__code__") for c in _constants(method))
    written = [c for c in constants if isinstance(c, float) and 0 < c <= _LARGEST_EPSILON]
    # On data this faint, the variance is about as small as the usual epsilons.
    probe = _Probe(module, call, 3e-3 if call.tensors[0].dtype == torch.float16 else 1e-4)
    tried = (form.with_attrs(epsilon=epsilon) for epsilon in written or _EPSILONS)
    return _nearest([_Scored(probe.distance(each), each) for each in tried]).form


def _constants(method: Any) -> tuple[Any, ...]:
    return () if modules.is_from_torch_nn(method) else method.__code__.co_consts


class _Probe:
    """One call of the class's `forward`, on an x and on parameters of our choosing."""

    def __init__(self, module: Module, call: Arguments, scale: float = 1.0) -> None:
        self._random, self._module = np.random.default_rng(0), module
        x = call.tensors[0]
        call = call.with_x(_like(x, scale * self._uneven(x.shape)))
        held = modules.snapshot_of(module).tensors
        made_up = {n: _like(t, self._parameter(n, t.shape, scale)) for n, t in held.items()}
        try:
            with restored_afterwards(module, made_up):
                self.held = modules.snapshot_of(module).frozen()
                result = type(module).forward(
                    module, *copied(call.args), **copied(dict(call.kwargs))
                )
        except Exception as error:
            raise UnrecognisedError(f"on other data it raises {error!r}") from None
        self.given, self.y = call.tensors, next(iter(returned_tensors(result)), None)
        if self.y is None or self.y.shape != x.shape or not self.y.is_floating_point():
            raise UnrecognisedError("it returns no floats in the shape of x")
        self.floats = (x, self.y, *held.values())

    def scored(self, form: LayerForm) -> Iterator[_Scored]:
        """Score the form alone and with each activation after it, if it fits the tensors."""
        with suppress(NormcheckError):
            expected, actual = self._compared(form)
            yield _Scored(_distance(expected, actual), form)
            for name, attrs, activation in self._activations():
                has_it = "activation" in form.op.keywords and attrs
                fused = form.with_attrs(**attrs) if has_it else replace(form, then=name)
                yield _Scored(_distance(activation(expected), actual), fused)

    def distance(self, form: LayerForm) -> float:
        expected, actual = self._compared(form)
        return _distance(activation_named(form.then)(expected) if form.then else expected, actual)

    def _compared(self, form: LayerForm) -> tuple[Tensor, Tensor]:
        """Return the first piece of the op's answer, and the same piece of the layer's."""
        data = form.case(self.held, self.given, self.y)
        name, slot = next(iter(form.op.output_slots(data.case).items()))
        piece = next(piece for piece in reference.pieces(data) if piece.output == name)
        actual = slot.layout.unpack(
            as_array(self.y, name).reshape(form.shape), slot.shape, piece.box
        )
        return torch.tensor(piece.expected), torch.tensor(actual.astype(np.float64))

    def _activations(self) -> Iterator[tuple[str, Mapping[str, Any], Activation]]:
        """Give each activation with the attributes that stand for it, where an op has such."""
        attrs: dict[str, dict[str, Any]] = {
            "relu": {"activation": "relu"},
            "silu": {"activation": "silu"},
            "relu6": {"activation": "clamp", "activation_args": (0, 6)},
        }
        for name in _ACTIVATIONS.split():
            yield name, attrs.get(name, {}), activation_named(name)
        settings = (item for part in self._module.modules() for item in vars(part).items())
        held = [value for key, value in settings if "slope" in key and isinstance(value, float)]
        for slope in held or (0.01, 0.1, 0.2):
            leaky = {"activation": "leaky_relu", "activation_args": (slope,)}
            yield "leaky_relu", leaky, partial(functional.leaky_relu, negative_slope=slope)

    def _uneven(self, shape: Sequence[int]) -> Any:
        """Draw values whose mean and spread vary along every axis, so that no two sums agree."""
        values = self._random.standard_normal(shape)
        for axis, size in enumerate(shape):
            along = (size, *[1] * (len(shape) - axis - 1))
            values = values * self._random.uniform(0.5, 1.5, along) + self._random.random(along)
        return values

    def _parameter(self, name: str, shape: Sequence[int], scale: float) -> Any:
        """Draw values of both signs that are large enough to reach the top of a clamp."""
        sizes = self._random.uniform(1, 4, shape)
        if "var" in name:
            return sizes * scale**2
        return sizes * self._random.choice([-1, 1], shape) * (scale if "mean" in name else 1)


def _like(tensor: Tensor, values: Any) -> Tensor:
    return torch.empty_like(tensor).copy_(torch.as_tensor(values))


def _distance(expected: Tensor, actual: Tensor) -> float:
    """Take the mean error over the mean output. Capping each at 1 keeps outliers from deciding."""
    size = float(expected.abs().nanmean())
    if not 0 < size < math.inf:
        return 1.0
    return float(((actual - expected).abs() / size).nan_to_num(1.0).clamp(max=1).mean())
