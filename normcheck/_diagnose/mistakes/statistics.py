"""Mistakes in epsilon, in the divisor, and in which elements the statistics come from."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._diagnose.mistakes.scene import Computation
from normcheck._ops.base.common import USUAL_EPSILONS
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

_NO_EPSILON = "epsilon is left out"
_STATISTICS_FIX = "Take each group's statistics from exactly its own elements."


def mistakes(steps: Steps) -> Iterator[Mistake]:
    yield from _epsilon(steps)
    yield from _formula(steps)
    yield from _other_group(steps)
    if steps.measures:
        yield from _other_axes(steps)


def other_epsilon(steps: Steps, epsilon: float) -> Mistake:
    return Mistake(
        Code.EPSILON,
        f"epsilon is fixed at {epsilon:g}",
        "Use the case's epsilon, or state yours in the spec.",
        partial(steps.with_epsilon, epsilon),
        f"behaves as epsilon = {epsilon:g} where the case says {steps.epsilon:g}",
    )


def _epsilon(steps: Steps) -> Iterator[Mistake]:
    epsilon, variance = steps.epsilon, steps.moments.variance
    has_modes = "epsilon_mode" in steps.case.attrs
    fix = (
        "Apply epsilon as epsilon_mode says."
        if has_modes
        else "Divide by sqrt(variance + epsilon)."
    )
    std = np.sqrt(variance * (1 if steps.op.averages else steps.group.count))
    wrong: dict[str, Computation] = {
        _NO_EPSILON: partial(steps.with_epsilon, 0.0),
        "epsilon is added outside the square root": lambda: steps.with_rstd(1 / (std + epsilon)),
    }
    if not has_modes:
        wrong["epsilon is a floor for the variance, not added to it"] = lambda: steps.with_rstd(
            np.maximum(variance, epsilon) ** -0.5
        )
        wrong["a group whose variance is below epsilon is taken as constant"] = lambda: (
            steps.with_rstd(np.where(variance < epsilon, 0.0, steps.normalized.rstd))
        )
    if not has_modes and steps.measures:
        wrong["epsilon is added before the sum is divided by n"] = partial(
            steps.with_epsilon, epsilon / steps.group.count
        )
    for name, compute in wrong.items():
        yield Mistake(Code.EPSILON, name, fix, compute, basic=name == _NO_EPSILON)
    yield from (other_epsilon(steps, usual) for usual in USUAL_EPSILONS if usual != epsilon)


def _formula(steps: Steps) -> Iterator[Mistake]:
    mean, variance, group = steps.moments.mean, steps.moments.variance, steps.group
    count, changed = group.count, steps.with_statistics
    if steps.measures and count > 1:
        yield Mistake(
            Code.BESSEL,
            "the sum of squares is divided by n - 1",
            "Divide by n: the variance is the biased one.",
            lambda: changed(variance=variance * count / (count - 1)),
        )
    wrong: dict[str, Computation] = {
        "the square root is missing": lambda: steps.with_rstd(steps.normalized.rstd**2)
    }
    if steps.op.centred:
        wrong["the mean is not subtracted"] = lambda: changed(mean=0 * mean)
        wrong["the mean is added"] = lambda: changed(mean=-mean)
    if steps.measures and steps.op.centred:
        wrong["the variance is taken about zero"] = lambda: changed(variance=variance + mean**2)
        wrong["nothing is centred, as in RMS norm"] = lambda: changed(0 * mean, variance + mean**2)
    elif steps.measures:
        own = group.mean(steps.x)
        wrong["the mean is subtracted"] = lambda: changed(own, group.mean((steps.x - own) ** 2))
    if steps.measures:
        wrong["the squares are summed where they should be averaged"] = lambda: changed(
            variance=variance * count
        )
        wrong["the squares are averaged where they should be summed"] = lambda: changed(
            variance=variance / count
        )
    for name, compute in wrong.items():
        yield Mistake(
            Code.WRONG_STATISTICS, name, f"Compute {steps.op.formula}.", compute, basic=True
        )


def _other_group(steps: Steps) -> Iterator[Mistake]:
    moments = steps.moments

    def moved(move: Callable[[Array], Array]) -> Outputs:
        mean = move(moments.mean) if isinstance(moments.mean, np.ndarray) else None
        return steps.with_statistics(mean, move(moments.variance))

    def first(axis: int, statistic: Array) -> Array:
        return np.broadcast_to(statistic.take([0], axis), statistic.shape)

    for axis, letter in enumerate(steps.case.layout.axes):
        if moments.variance.shape[axis] > 1:
            step = (steps.group.group_width if letter == "C" else 0) or 1
            for name, move in {
                f"the statistics at {letter}=0 are used all along {letter}": partial(first, axis),
                f"the statistics lag by one along {letter}": partial(
                    np.roll, shift=step, axis=axis
                ),
            }.items():
                yield Mistake(Code.WRONG_STATISTICS, name, _STATISTICS_FIX, partial(moved, move))


def _other_axes(steps: Steps) -> Iterator[Mistake]:
    case, own = steps.case, steps.group
    axes = case.layout.axes
    with_one_changed = (set(own.letters) ^ {other} for other in axes)
    toggled = ("".join(a for a in axes if a in letters) for letters in with_one_changed)
    candidates = {
        letters: Reduction(case, letters) for letters in (*toggled, *axes, axes[1:], axes)
    }
    for letters, wrong in candidates.items():
        if letters and wrong != own:
            name = f"the statistics are taken over {letters}"
            yield Mistake(
                Code.WRONG_STATISTICS, name, _STATISTICS_FIX, partial(steps.with_group, wrong)
            )
    if 1 < own.group_width < case.sizes["C"]:
        order = np.argsort(np.arange(case.sizes["C"]) % case.attrs["groups"], kind="stable")
        yield Mistake(
            Code.WRONG_STATISTICS,
            "channel c is put in group c % groups",
            "A group is C / groups neighbouring channels.",
            partial(
                steps.with_sums, lambda values: own.mean(values[:, order])[:, np.argsort(order)]
            ),
        )
