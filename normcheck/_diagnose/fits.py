"""Fit the mean, the scale and the parameters that an output implies, and see which are off."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.estimate import Amount
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.hypotheses import explains
from normcheck._diagnose.mistakes.parameters import AFFINE_FIX
from normcheck._diagnose.mistakes.precision import ONE_PASS, ONE_PASS_FIX
from normcheck._diagnose.mistakes.statistics import other_epsilon
from normcheck._diagnose.sample import Sample
from normcheck._ops.base.op import Mistake
from normcheck._ops.base.steps import Steps

_STATISTICS_FIX = "Check which elements enter the sums, and what the sums are divided by."


@dataclass(frozen=True)
class Line:
    """target = slope * source + intercept, in each group."""

    slope: Array
    intercept: Array
    holds: Array


def clues(sample: Sample) -> Iterator[Clue]:
    scene, steps = sample.scene, sample.scene.steps
    if steps is None:
        return
    activated = Code.ACTIVATION in scene.op.features(scene.case)
    if activated or scene.op.forward or scene.op.outputs[0].name not in sample.wrong_names:
        yield from _one_pass(sample, steps, None, None)
        return
    y, slack = _real_output(sample)
    gamma: Amount = 1.0 if steps.gamma is None else steps.gamma + steps.gamma_offset
    beta: Amount = 0.0 if steps.beta is None else steps.beta
    implied, implied_slack = (y - beta) / gamma, slack / np.abs(gamma)
    xhat, group = steps.normalized.value, steps.group
    scaled = _fit(xhat, implied, implied_slack, group, with_intercept=False)
    shifted = _fit(xhat, implied, implied_slack, group)
    yield from _one_pass(sample, steps, shifted, group.max(np.isnan(y)))
    if scaled.holds.all() and (constant := _constant_error(sample, steps, scaled)):
        yield constant
    by_group = shifted.holds.all() and group.count > 3 and np.all(shifted.slope >= 0)
    if Code.AFFINE in scene.op.features(scene.case):
        others = steps.op.batch(scene.case)
        # Where both fits hold, the one over more elements says more.
        is_longer = others.count > (group.count if by_group else 2)
        if is_longer and _fit(xhat, y, slack, others).holds.all():
            message = "the output is the normalized input under another gamma or beta"
            yield Clue(Code.AFFINE, message, AFFINE_FIX, Strength.LOOSE)
            return
    if by_group:
        yield from _other_statistics(sample, steps, scaled if scaled.holds.all() else shifted)


def _real_output(sample: Sample) -> tuple[Array, Array]:
    """y in real units, and how far it may be from a line; infinitely where that says nothing."""
    output, slot = sample.outputs[sample.main], sample.scene.slots[sample.main]
    y, slack = output.actual, output.allowed.astype(np.float64)
    if slot.quantization is None:
        rounding = max(slot.dtype.roundoff, sample.scene.arithmetic.unit)
        return y, 2 * slack + 6 * rounding * np.abs(np.nan_to_num(y, posinf=0, neginf=0))
    saturated = (y <= slot.dtype.lowest) | (y >= slot.dtype.highest)
    slack = np.where(saturated, np.inf, 2 * np.maximum(slack, slot.dtype.spacing(y) / 2))
    scale, zero_point = slot.quantization.over(sample.scene.case.layout.axes, y.shape)
    return (y - zero_point) * scale, slack * scale


def _fit(
    source: Array, target: Array, slack: Array, group: Reduction, with_intercept: bool = True
) -> Line:
    """Weighted least squares, over the elements at which all three are known."""
    known = np.isfinite(source) & np.isfinite(slack) & (slack > 0)
    usable = known & np.isfinite(target)
    weight = np.where(usable, (np.min(slack, where=usable, initial=np.inf) / slack) ** 2, 0.0)
    source, target = np.where(usable, source, 0.0), np.where(usable, target, 0.0)

    def average(values: Array) -> Array:
        return np.asarray(np.nan_to_num(group.sum(weight * values) / group.sum(weight)))

    centre, level = (average(source), average(target)) if with_intercept else (0.0, 0.0)
    spread = average((source - centre) ** 2)
    slope = np.where(spread > 0, average((source - centre) * (target - level)) / spread, 1.0)
    intercept = level - slope * centre
    miss = np.abs(target - slope * source - intercept) > slack * np.maximum(np.abs(slope), 1)
    return Line(slope, intercept, ~group.max((miss & usable) | (known & ~usable)))


def _one_pass(
    sample: Sample, steps: Steps, line: Line | None, has_nan: Array | None
) -> Iterator[Clue]:
    """Groups go wrong only where a one-pass variance cancels, and only by as much as it would."""
    output = sample.outputs[sample.wrong_names[0]]
    if not (steps.measures and steps.op.centred) or output.wrong.shape != steps.x.shape:
        return
    moments, wrong = steps.moments, steps.group.max(output.wrong)
    relaxed = steps.moments_under(ONE_PASS)
    reach, total = relaxed.variance_error, moments.variance + steps.epsilon
    rounding = steps.arithmetic.storage_unit
    consistent = (reach > 8 * moments.variance_error) & (reach > rounding * total)
    if line is not None and has_nan is not None:
        scale_fits = np.abs(line.slope**-2 - 1) * total <= reach + 8 * rounding * total
        shift = np.abs(line.intercept / line.slope)
        mean_fits = shift <= 2 * relaxed.mean_error / np.sqrt(total) + 4 * rounding
        consistent &= np.where(has_nan, reach > total, line.holds & scale_fits & mean_fits)
    if not np.all(consistent | ~wrong):
        return
    if np.max(np.abs(moments.mean) / np.sqrt(total), where=wrong, initial=0) > 4:
        message = "error grows with (mean/std)^2: one-pass variance"
        yield Clue(
            Code.ONE_PASS_VARIANCE,
            message,
            ONE_PASS_FIX,
            Strength.SIGN if line else Strength.HINT,
        )
    elif line and np.all((reach > 64 * moments.variance_error) | ~wrong):
        message = "an outlier's square swamps the variance: one pass, shifted by an element"
        yield Clue(Code.ONE_PASS_VARIANCE, message, ONE_PASS_FIX, Strength.SIGN)


def _worst_group(sample: Sample, statistic: Amount) -> float:
    ratio = sample.outputs[sample.main].ratio
    return float(np.broadcast_to(statistic, ratio.shape).flat[ratio.argmax()])


def _constant_error(sample: Sample, steps: Steps, scaled: Line) -> Clue | None:
    """One other epsilon, or one factor on the variance, that accounts for every group."""
    variance = steps.moments.variance
    # Errors that barely pass the bound fit any constant.
    if np.unique(variance).size < 2 or sample.outputs[sample.main].ratio.max() < 4:
        return None
    slope = _worst_group(sample, scaled.slope)
    total = _worst_group(sample, steps.normalized.rstd**-2) / slope**2 if slope > 0 else np.nan
    epsilon = total - _worst_group(sample, variance)
    for digits in (1, 2, 3, 6):
        guess = other_epsilon(steps, float(f"{epsilon:.{digits}g}"))
        if 0 < epsilon < np.inf and explains(guess, sample):
            return Clue(guess.code, guess.detail, guess.fix, Strength.SIGN, "another epsilon")
    factor = np.divide(total - steps.epsilon, _worst_group(sample, variance))
    guess = Mistake(
        Code.WRONG_STATISTICS,
        "the variance is off by a constant factor",
        _STATISTICS_FIX,
        lambda: steps.with_statistics(variance=variance * factor),
        f"the variance is {factor:.4g} times what it should be, for {steps.group.count} elements",
    )
    return (
        Clue(guess.code, guess.detail, guess.fix, Strength.HINT, guess.name)
        if 0 < factor < np.inf and explains(guess, sample)
        else None
    )


def _other_statistics(sample: Sample, steps: Steps, line: Line) -> Iterator[Clue]:
    rstd, mean = steps.normalized.rstd, steps.moments.mean
    implied_mean = _worst_group(sample, mean - line.intercept / (line.slope * rstd))
    implied_rstd = _worst_group(sample, line.slope * rstd)
    right_mean, right_rstd = _worst_group(sample, mean), _worst_group(sample, rstd)
    # The one that moves the output more, with enough digits to tell the two values apart.
    name, implied, right = "rstd", implied_rstd, right_rstd
    if abs(implied_mean - right_mean) * right_rstd > abs(implied_rstd / np.float64(right_rstd) - 1):
        name, implied, right = "mean", implied_mean, right_mean
    digits = next((n for n in range(4, 13) if f"{implied:.{n}g}" != f"{right:.{n}g}"), None)
    if digits is None:
        return  # the fit had nothing to go by, as where every code saturates
    message = (
        f"groups are normalized with other statistics, such as {name} "
        f"{implied:.{digits}g} in place of {right:.{digits}g}"
    )
    yield Clue(Code.WRONG_STATISTICS, message, _STATISTICS_FIX, Strength.LOOSE, "other statistics")
