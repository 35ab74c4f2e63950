"""Mistakes in a backward pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import BFLOAT16, Array
from normcheck._diagnose.mistakes.scene import Outputs, Scene
from normcheck._ops.base.backward import Backward
from normcheck._ops.base.op import Mistake

_SUM_FIX = "Sum dy * xhat for dgamma, and dy for dbeta, over all the other axes."


def mistakes(scene: Scene) -> Iterator[Mistake]:
    if not isinstance(scene.op, Backward):
        return
    g = scene.tensors["dy"]
    if "gamma" in scene.tensors:
        g = g * (scene.tensors["gamma"] + scene.case.attrs.get("gamma_offset", 0))
    yield from _of_x(scene, g)
    if "gamma" in scene.tensors:
        yield from _of_parameters(scene, g, scene.op.batch(scene.case))


def _giving(scene: Scene, **values: Array) -> Outputs:
    return {
        name: replace(right, value=values.get(name, right.value))
        for name, right in scene.right.items()
    }


def _of_x(scene: Scene, g: Array) -> Iterator[Mistake]:
    dx, group = scene.right["dx"].value, scene.group
    xhat, rstd = scene.normalized.value, scene.normalized.rstd
    shift, slope = rstd * group.mean(g), rstd * xhat * group.mean(g * xhat)
    if scene.normalization.centred:
        wrong = {"dx lacks the term mean(dy * gamma)": dx + shift}
    else:
        wrong = {"dx has a mean term": dx - shift}
    wrong |= {
        "dx lacks the term xhat * mean(dy * gamma * xhat)": dx + slope,
        "dx treats the statistics as constants": rstd * g,
        "the means in dx are divided by n - 1": dx + (dx - rstd * g) / max(group.count - 1, 1),
        "dx lacks the factor rstd": dx / rstd,
    }
    fix = f"Use {scene.op.formula.partition(';')[0]}."
    for name, values in wrong.items():
        yield Mistake("gradient", name, fix, partial(_giving, scene, dx=values))


def _of_parameters(scene: Scene, g: Array, batch: Reduction) -> Iterator[Mistake]:
    dy, xhat = scene.tensors["dy"], scene.normalized.value
    first = np.zeros_like(dy)
    first[0] = dy[0]
    for name, (weights, values) in {
        "dgamma sums dy * x": (dy, scene.x),
        "the parameter gradients sum dy * gamma": (g, xhat),
        "the parameter gradients are averaged": (dy / batch.count, xhat),
        "the parameter gradients cover only the first sample": (first, xhat),
    }.items():
        sums = {"dgamma": batch.sum(weights * values), "dbeta": batch.sum(weights)}
        yield Mistake("parameter-gradient", name, _SUM_FIX, partial(_giving, scene, **sums))

    def stalling() -> Outputs:
        addends = {"dgamma": dy * xhat, "dbeta": dy}
        names = addends.keys() & scene.right.keys()
        return scene.right | {name: _running_sum(scene, addends[name], batch) for name in names}

    name = "the parameter gradients are running sums in half precision"
    yield Mistake("low-precision", name, "Accumulate them in float32.", stalling)


def _running_sum(scene: Scene, addends: Array, batch: Reduction) -> Estimate:
    """Another order of the addends stalls at much the same value, so the estimate is loose."""
    half = scene.case.dtype if scene.case.dtype.is_half else BFLOAT16
    rows = np.moveaxis(half.round(addends), batch.positions, range(len(batch.positions)))
    exact = batch.sum(addends)
    stalled = np.add.accumulate(rows.reshape(batch.count, -1))[-1].astype(np.float64)
    stalled = stalled.reshape(exact.shape)
    return Estimate(stalled, (Term("order", 0.1, np.abs(stalled - exact) + half.spacing(stalled)),))
