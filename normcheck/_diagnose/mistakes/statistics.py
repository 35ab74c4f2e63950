"""Mistakes in epsilon, in the divisor, and in which elements the statistics come from."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array
from normcheck._diagnose.mistakes.scene import Computation, Outputs, Scene
from normcheck._ops.base.op import Mistake

_USUAL_EPSILONS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-12)
_STATISTICS_FIX = "Take each group's statistics from exactly its own elements."


def mistakes(scene: Scene) -> Iterator[Mistake]:
    yield from _epsilon(scene)
    yield from _formula(scene)
    yield from _other_group(scene)
    if scene.measures:
        yield from _other_axes(scene)


def other_epsilon(scene: Scene, epsilon: float) -> Mistake:
    return Mistake(
        "epsilon",
        f"epsilon is fixed at {epsilon:g}",
        "Use the case's epsilon, or state yours in the spec.",
        partial(scene.with_epsilon, epsilon),
        f"behaves as epsilon = {epsilon:g} where the case says {scene.case.attrs['epsilon']:g}",
    )


def _epsilon(scene: Scene) -> Iterator[Mistake]:
    epsilon, variance = scene.case.attrs["epsilon"], scene.moments.variance
    has_modes = "epsilon_mode" in scene.case.attrs
    fix = (
        "Apply epsilon as epsilon_mode says."
        if has_modes
        else "Divide by sqrt(variance + epsilon)."
    )
    std = np.sqrt(variance * (1 if scene.normalization.averages else scene.group.count))
    wrong: dict[str, Computation] = {
        "epsilon is left out": partial(scene.with_epsilon, 0.0),
        "epsilon is added outside the square root": lambda: scene.with_rstd(1 / (std + epsilon)),
    }
    if not has_modes:
        wrong["epsilon is a floor for the variance, not added to it"] = lambda: scene.with_rstd(
            np.maximum(variance, epsilon) ** -0.5
        )
    if not has_modes and scene.measures:
        wrong["epsilon is added before the sum is divided by n"] = partial(
            scene.with_epsilon, epsilon / scene.group.count
        )
    for name, compute in wrong.items():
        yield Mistake("epsilon", name, fix, compute)
    yield from (other_epsilon(scene, usual) for usual in _USUAL_EPSILONS if usual != epsilon)


def _formula(scene: Scene) -> Iterator[Mistake]:
    mean, variance, group = scene.moments.mean, scene.moments.variance, scene.group
    count, changed = group.count, scene.with_statistics
    if scene.measures and count > 1:
        yield Mistake(
            "bessel",
            "the sum of squares is divided by n - 1",
            "Divide by n: the variance is the biased one.",
            lambda: changed(variance=variance * count / (count - 1)),
        )
    wrong: dict[str, Computation] = {
        "the square root is missing": lambda: scene.with_rstd(scene.normalized.rstd**2)
    }
    if scene.normalization.centred:
        wrong["the mean is not subtracted"] = lambda: changed(mean=0 * mean)
        wrong["the mean is added"] = lambda: changed(mean=-mean)
    if scene.measures and scene.normalization.centred:
        wrong["the variance is taken about zero"] = lambda: changed(variance=variance + mean**2)
        wrong["nothing is centred, as in RMS norm"] = lambda: changed(0 * mean, variance + mean**2)
    elif scene.measures:
        own = group.mean(scene.x)
        wrong["the mean is subtracted"] = lambda: changed(own, group.mean((scene.x - own) ** 2))
    if scene.measures:
        wrong["the squares are summed where they should be averaged"] = lambda: changed(
            variance=variance * count
        )
        wrong["the squares are averaged where they should be summed"] = lambda: changed(
            variance=variance / count
        )
    for name, compute in wrong.items():
        yield Mistake("wrong-statistics", name, f"Compute {scene.op.formula}.", compute)


def _other_group(scene: Scene) -> Iterator[Mistake]:
    moments = scene.moments

    def moved(move: Callable[[Array], Array]) -> Outputs:
        mean = move(moments.mean) if isinstance(moments.mean, np.ndarray) else None
        return scene.with_statistics(mean, move(moments.variance))

    def first(axis: int, statistic: Array) -> Array:
        return np.broadcast_to(statistic.take([0], axis), statistic.shape)

    for axis, letter in enumerate(scene.case.layout.axes):
        if moments.variance.shape[axis] > 1:
            step = (scene.group.group_width if letter == "C" else 0) or 1
            for name, move in {
                f"the statistics at {letter}=0 are used all along {letter}": partial(first, axis),
                f"the statistics lag by one along {letter}": partial(
                    np.roll, shift=step, axis=axis
                ),
            }.items():
                yield Mistake("wrong-statistics", name, _STATISTICS_FIX, partial(moved, move))


def _other_axes(scene: Scene) -> Iterator[Mistake]:
    case, own = scene.case, scene.group
    axes = case.layout.axes
    toggled = ("".join(a for a in axes if (a in own.letters) != (a == other)) for other in axes)
    candidates = {
        letters: Reduction(case, letters) for letters in (*toggled, *axes, axes[1:], axes)
    }
    for letters, wrong in candidates.items():
        if letters and wrong != own:
            name = f"the statistics are taken over {letters}"
            yield Mistake(
                "wrong-statistics", name, _STATISTICS_FIX, partial(scene.with_group, wrong)
            )
    if 1 < own.group_width < case.sizes["C"]:
        order = np.argsort(np.arange(case.sizes["C"]) % case.attrs["groups"], kind="stable")
        yield Mistake(
            "wrong-statistics",
            "channel c is put in group c % groups",
            "A group is C / groups neighbouring channels.",
            partial(
                scene.with_sums, lambda values: own.mean(values[:, order])[:, np.argsort(order)]
            ),
        )
