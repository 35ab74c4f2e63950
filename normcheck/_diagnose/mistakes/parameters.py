"""Mistakes in gamma, beta and the fused activation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._diagnose.mistakes.scene import Outputs, Scene
from normcheck._ops.base.op import Mistake

AFFINE_FIX = "Multiply by gamma, then add beta, each at the element's own position."
ACTIVATION_FIX = "Apply the case's activation, with its activation_args, after gamma and beta."


def mistakes(scene: Scene) -> Iterator[Mistake]:
    for name, tensors in _wrong_parameters(scene):
        yield Mistake("affine", name, AFFINE_FIX, partial(scene.finish, None, **tensors))
    if "gamma" in scene.tensors and "y" in scene.slots:
        early = {**scene.tensors, "x": scene.tensors["x"] * scene.tensors["gamma"]}
        del early["gamma"]
        compute = partial(scene.op.evaluate, scene.case, early, scene.arithmetic)
        yield Mistake("affine", "gamma is applied before normalizing", AFFINE_FIX, compute)
    if scene.case.attrs.get("activation"):
        yield from _activation(scene)


def _wrong_parameters(scene: Scene) -> Iterator[tuple[str, dict[str, Array | None]]]:
    gamma, beta = scene.tensors.get("gamma"), scene.tensors.get("beta")
    if gamma is not None:
        offset = scene.case.attrs.get("gamma_offset", 0.0)
        yield "gamma is ignored", {"gamma": np.ones_like(gamma) - offset}
        if offset:
            yield "gamma_offset is ignored", {"gamma": gamma - offset}
        else:
            yield "1 is added to gamma", {"gamma": gamma + 1}
        yield "the first gamma is used throughout", {"gamma": np.full_like(gamma, gamma.flat[0])}
    if beta is not None:
        yield "beta is ignored", {"beta": None}
        yield "beta is subtracted", {"beta": -beta}
    if gamma is not None and beta is not None:
        yield "gamma and beta are both ignored", {"gamma": None, "beta": None}
        yield "gamma and beta are swapped", {"gamma": beta, "beta": gamma}
        yield "beta is added before gamma is applied", {"beta": beta * gamma}


def _activation(scene: Scene) -> Iterator[Mistake]:
    own = (scene.case.attrs["activation"], scene.case.attrs["activation_args"])

    def applied_early() -> Outputs:
        y = scene.finish(gamma=None, beta=None)["y"].value
        moved = y * scene.tensors.get("gamma", 1.0) + scene.tensors.get("beta", 0.0)
        unfused = scene.with_attrs(activation=None)()["y"]
        return {"y": replace(unfused, value=moved, judged=scene.right["y"].judged)}

    for name, other in {
        "the activation is not applied": (None, None),
        "the activation acts as a plain relu": ("relu", None),
        "the activation acts as relu6": ("clamp", (0.0, 6.0)),
        "the activation acts as leaky_relu with a slope of 0.01": ("leaky_relu", (0.01,)),
    }.items():
        if other != own:
            compute = scene.with_attrs(activation=other[0], activation_args=other[1])
            yield Mistake("activation", name, ACTIVATION_FIX, compute)
    yield Mistake(
        "activation", "the activation comes before gamma and beta", ACTIVATION_FIX, applied_early
    )
