"""Which of its possible forms a layer has, judging by what its class does.

The class's own `forward` is tried on made-up data, under which the forms lie far apart. A patch
or a hook on one layer takes no part in that, so it is judged against what the class computes.
No trace could serve instead: the class may launch a kernel, and a faulty one is no op's formula.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normcheck._core.errors import NormcheckError
from normcheck._judge import reference
from normcheck._models.forms import LayerForm, forms
from normcheck._models.modules import (
    Snapshot,
    copied,
    is_from_torch_nn,
    restored_afterwards,
    snapshot_of,
    tensors_among,
)

# Distances are mean errors, as a share of the mean output.
_NEAR = 0.25  # within this, even a layer without a telling name is taken for a faulty norm
_SAME = 1e-3  # within this, or a few roundings of a half type, a layer computes the form
_CLEARLY_NEARER = 0.5  # a later form must come this much nearer to replace a likelier one
_LARGEST_EPSILON = 1e-3  # a larger constant in a class's code is something else
# At this scale a variance is about as small as the usual epsilons. float16 would lose its squares.
_FAINT, _FAINT_IN_FLOAT16 = 1e-4, 3e-3
_EPSILONS = (
    *(float(f"{digit}e-{power}") for digit in range(1, 10) for power in range(2, 13)),
    *(torch.finfo(dtype).eps for dtype in (torch.float32, torch.float16, torch.bfloat16)),
    0.0,
)
# Each with the attributes that stand for it, in an op that has a fused activation.
_ACTIVATIONS: dict[nn.Module, dict[str, Any]] = {
    nn.ReLU(): {"activation": "relu"},
    nn.SiLU(): {"activation": "silu"},
    nn.ReLU6(): {"activation": "clamp", "activation_args": (0, 6)},
    **{kind(): {} for kind in (nn.GELU, nn.Hardswish, nn.Mish, nn.ELU, nn.Tanh, nn.Sigmoid)},
}
_USUAL_SLOPES = (0.01, 0.1, 0.2)  # of a leaky ReLU, for a layer that holds none


def stock_form(held: Snapshot) -> LayerForm:
    """Find the form of one of torch's own layers or functions. Raises NormcheckError."""
    if held.settings.get("p", 2) != 2:
        raise NormcheckError(f"no op divides by a norm of p = {held.settings['p']}")
    for form in forms(held):
        return form
    raise NormcheckError(f"no op takes its tensors beside an x of {list(held.given[0].shape)}")


def recognise(module: nn.Module, held: Snapshot, args: Any, kwargs: Any) -> LayerForm:
    """Find the form of a layer that is called with these arguments. Raises NormcheckError.

    A faulty layer gets the form that it comes nearest to. But to call it a faulty op, that op must
    account for all that it holds. Otherwise it may be sound and compute something else.
    """
    if held.stock:
        return stock_form(held)
    trial = _TrialCall(module, held, args, kwargs)
    scored = [each for form in forms(trial.held) for each in trial.scored(form)]
    if not scored:
        raise NormcheckError("no op takes the tensors that it holds, and gives one of x's shape")
    distance, form = _nearest((d, form) for d, form in scored if d < trial.same or not form.then)
    if distance >= trial.same and form.unexplained:
        raise NormcheckError(
            f"no op computes what it does. The nearest, {form.op.name}, has no place for "
            f"{', '.join(dict.fromkeys(form.unexplained))}"
        )
    # A name says nothing of what a further argument is for.
    if distance >= _NEAR and (len(held.given) > 1 or not held.declared):
        raise NormcheckError("no op computes anything like what it does")
    if form.then or held.epsilon is not None or "epsilon" not in form.op.keywords:
        return form
    # The layer does not hold its epsilon, so that is read off a second trial, on faint data.
    faint = _FAINT_IN_FLOAT16 if held.given[0].dtype == torch.float16 else _FAINT
    trial = _TrialCall(module, held, args, kwargs, faint)
    # Where the data cannot tell two epsilons apart, the op's default is the better guess.
    usual = [form, *(form.with_attrs(epsilon=epsilon) for epsilon in _EPSILONS)]
    tried = [form.with_attrs(epsilon=epsilon) for epsilon in _small_constants(module)] or usual
    return _nearest(next(trial.scored(each)) for each in tried)[1]


def _nearest(scored: Iterable[tuple[float, LayerForm]]) -> tuple[float, LayerForm]:
    """Keep the likeliest form unless another is clearly nearer: rounding must not decide."""
    best, *others = scored
    for each in others:
        best = each if each[0] < _CLEARLY_NEARER * best[0] else best
    return best


def _small_constants(module: nn.Module) -> list[float]:
    """List the numbers in the class's own code that may be an epsilon."""
    methods = (value for base in type(module).__mro__ for value in vars(base).values())
    own = (each for each in methods if hasattr(each, "__code__") and not is_from_torch_nn(each))
    constants = (constant for method in own for constant in method.__code__.co_consts)
    return [each for each in constants if isinstance(each, float) and 0 < each <= _LARGEST_EPSILON]


class _TrialCall:
    """One call of the class's `forward`, on an x and on parameters of our choosing."""

    def __init__(
        self, module: nn.Module, held: Snapshot, args: Any, kwargs: Any, scale: float = 1.0
    ) -> None:
        self._random, self._module = np.random.default_rng(0), module
        x = tensors_among(args, kwargs)[0]
        args, kwargs = copied((args, kwargs), {x: _like(x, scale * self._uneven(x.shape))})
        own = snapshot_of(module).tensors
        made_up = {t: _like(t, self._parameter(name, t.shape, scale)) for name, t in own.items()}
        try:
            with restored_afterwards(module, made_up):
                now = snapshot_of(module, tensors_among(args, kwargs)).frozen()
                self._returned = tensors_among(type(module).forward(module, *args, **kwargs))[:1]
        except Exception as error:
            raise NormcheckError(f"on other data it raises {error!r}") from None
        if not any(y.shape == x.shape and y.is_floating_point() for y in self._returned):
            raise NormcheckError("it returns no floats in the shape of x")
        # The model's own call may have changed a setting, as it does a momentum of None.
        self.held = replace(now, settings=held.settings)
        floats = (x, *self._returned, *made_up.values())
        self.same = max(_SAME, *(2 * torch.finfo(tensor.dtype).eps for tensor in floats))

    def scored(self, form: LayerForm) -> Iterator[tuple[float, LayerForm]]:
        """Give the distance to the form, alone and with each activation after it, if it fits."""
        with suppress(NormcheckError):
            expected, actual = self._compared(form)
            yield _distance(expected, actual), form
            for activation, attrs in self._activations().items():
                is_fused = "activation" in form.op.keywords and attrs
                longer = form.with_attrs(**attrs) if is_fused else replace(form, then=activation)
                yield _distance(activation(expected), actual), longer

    def _compared(self, form: LayerForm) -> tuple[Tensor, Tensor]:
        """Return the first piece of the op's answer, and the same piece of the layer's."""
        layer = form.layer("", self.held, self.held, self._returned)
        slot = form.op.output_slots(layer.data.case)["y"]
        piece = next(piece for piece in reference.pieces(layer.data) if piece.output == "y")
        actual = slot.layout.unpack(layer.outputs["y"], slot.shape, piece.box)
        return torch.tensor(piece.expected), torch.tensor(actual.astype(np.float64))

    def _activations(self) -> dict[nn.Module, dict[str, Any]]:
        settings = (item for part in self._module.modules() for item in vars(part).items())
        slopes = [value for key, value in settings if "slope" in key and isinstance(value, float)]
        return _ACTIVATIONS | {
            nn.LeakyReLU(slope): {"activation": "leaky_relu", "activation_args": (slope,)}
            for slope in slopes or _USUAL_SLOPES
        }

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
