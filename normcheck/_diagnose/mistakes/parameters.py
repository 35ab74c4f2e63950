"""Mistakes in gamma, beta and the fused activation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

AFFINE_FIX = "Multiply by gamma, then add beta, each at the element's own position."
ACTIVATION_FIX = "Apply the case's activation, with its activation_args, after gamma and beta."


def mistakes(scene: Scene, steps: Steps) -> Iterator[Mistake]:
    for name, gamma, beta in _wrong_parameters(steps.gamma, steps.beta, steps.gamma_offset):
        yield Mistake(
            Code.AFFINE,
            name,
            AFFINE_FIX,
            partial(steps.with_parameters, gamma, beta),
            basic=name.endswith("ignored"),
        )
    if steps.gamma is not None and not scene.op.forward:
        name = "gamma is applied before normalizing"
        yield Mistake(Code.AFFINE, name, AFFINE_FIX, steps.with_gamma_first)
    if steps.gamma is not None and scene.case.attrs.get("param_axes"):
        reduced = steps.group.positions
        first = tuple(slice(None if at in reduced else 1) for at in range(steps.gamma.ndim))
        shared = np.broadcast_to(steps.gamma[first], steps.gamma.shape)
        compute = partial(steps.with_parameters, shared, steps.beta)
        yield Mistake(Code.AFFINE, "the first head's gamma is used for all", AFFINE_FIX, compute)
    if Code.ACTIVATION in scene.op.features(scene.case):
        yield from _activation(scene, steps)


def _wrong_parameters(
    gamma: Array | None, beta: Array | None, offset: float
) -> Iterator[tuple[str, Array | None, Array | None]]:
    """Each mistake, with the gamma and the beta that it amounts to."""
    if gamma is not None:
        yield "gamma is ignored", np.ones_like(gamma) - offset, beta
        if offset:
            yield "gamma_offset is ignored", gamma - offset, beta
        else:
            yield "1 is added to gamma", gamma + 1, beta
        yield "the first gamma is used throughout", np.full_like(gamma, gamma.flat[0]), beta
    if beta is not None:
        yield "beta is ignored", gamma, None
        yield "beta is subtracted", gamma, -beta
    if gamma is not None and beta is not None:
        yield "gamma and beta are both ignored", None, None
        yield "gamma and beta are swapped", beta, gamma
        yield "beta is added before gamma is applied", gamma, beta * gamma


def _activation(scene: Scene, steps: Steps) -> Iterator[Mistake]:
    own = (scene.case.attrs["activation"], scene.case.attrs["activation_args"])

    def applied_early() -> Outputs:
        activated = steps.with_parameters(None, None)["y"]
        moved = activated.value * (1.0 if steps.gamma is None else steps.gamma)
        moved += 0.0 if steps.beta is None else steps.beta
        unfused = scene.with_attrs(activation=None)()["y"]
        return scene.right | {"y": replace(unfused, value=moved, judged=scene.right["y"].judged)}

    for name, other in {
        "the activation is not applied": (None, None),
        "the activation acts as a plain relu": ("relu", None),
        "the activation acts as relu6": ("clamp", (0.0, 6.0)),
        "the activation acts as leaky_relu with a slope of 0.01": ("leaky_relu", (0.01,)),
    }.items():
        if other != own:
            compute = scene.with_attrs(activation=other[0], activation_args=other[1])
            yield Mistake(Code.ACTIVATION, name, ACTIVATION_FIX, compute)
    yield Mistake(
        Code.ACTIVATION, "the activation comes before gamma and beta", ACTIVATION_FIX, applied_early
    )
