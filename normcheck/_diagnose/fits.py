"""Fit the mean, the scale and the parameters that an output implies, and see which are off."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from normcheck._bounds.estimate import Amount
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.hypotheses import explains
from normcheck._diagnose.precision import ONE_PASS
from normcheck._diagnose.rules import AFFINE_FIX
from normcheck._diagnose.sample import Sample
from normcheck._formula.evaluation import Mistake
from normcheck._formula.primitives.norm_mistakes import ONE_PASS_FIX, NormSite

_STATISTICS_FIX = "Check which elements enter the sums, and what the sums are divided by."


@dataclass(frozen=True)
class Line:
    """target = slope * source + intercept, in each group."""

    slope: Array
    intercept: Array
    holds: Array


def clues(sample: Sample) -> Iterator[Clue]:
    at = sample.scene.norm
    if at is None:
        return
    line = _as_a_line(sample, at) if sample.main in sample.wrong_names else None
    if line is None:
        yield from _one_pass(sample, at, None, None)
        return
    (y, slack), (gamma, beta) = _real_output(sample), line
    implied, implied_slack = (y - beta) / gamma, slack / np.abs(gamma)
    xhat, group = at.right.value, at.norm.group
    scaled = _fit(xhat, implied, implied_slack, group, with_intercept=False)
    shifted = _fit(xhat, implied, implied_slack, group)
    yield from _one_pass(sample, at, shifted, group.max(np.isnan(y)))
    if scaled.holds.all() and (constant := _constant_error(sample, at, scaled)):
        yield constant
    by_group = shifted.holds.all() and group.count > 3 and np.all(shifted.slope >= 0)
    if others := _sharing_parameters(sample):
        # Where both fits hold, the one over more elements says more.
        is_longer = others.count > (group.count if by_group else 2)
        if is_longer and _fit(xhat, y, slack, others).holds.all():
            message = "the output is the normalized input under another gamma or beta"
            yield Clue(Code.AFFINE, message, AFFINE_FIX, Strength.LOOSE)
            return
    if by_group:
        yield from _other_statistics(sample, at, scaled if scaled.holds.all() else shifted)


def _as_a_line(sample: Sample, at: NormSite) -> tuple[Array, Array] | None:
    """The gain and the shift that make the main output of xhat, if that is all the formula does."""
    scene, xhat = sample.scene, at.right.value
    if scene.op.forward or scene.right[sample.main].value.shape != xhat.shape:
        return None
    shift, at_one, at_minus_one = (
        _before_codes(at, sample.main, np.full_like(xhat, probe)) for probe in (0.0, 1.0, -1.0)
    )
    is_odd = np.allclose(at_one - shift, shift - at_minus_one, rtol=1e-6, atol=0, equal_nan=True)
    is_activated = Code.ACTIVATION in scene.op.features(scene.case)
    return (at_one - shift, shift) if is_odd and not is_activated else None


def _before_codes(at: NormSite, output: str, xhat: Array) -> Array:
    """An output's real value if the norm gives `xhat`."""
    evaluation = at.site.evaluation.changed(values={at.site.part: at.site.value.mistaken_for(xhat)})
    formula = evaluation.formulas[output]
    return evaluation.value(formula.operands[0] if formula.applies("quantize") else formula).value


def _sharing_parameters(sample: Sample) -> Reduction | None:
    """The elements that have the same gain and the same shift, if the case has either."""
    op, case = sample.scene.op, sample.scene.case
    slots = op.input_slots(case)
    names = [t.name for t in op.inputs if t.meaning in ("gain", "shift") and t.name in slots]
    own = {letter for name in names for letter in slots[name].layout.axes}
    return Reduction(case, "".join(a for a in case.layout.axes if a not in own)) if names else None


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
    sample: Sample, at: NormSite, line: Line | None, has_nan: Array | None
) -> Iterator[Clue]:
    """Groups go wrong only where a one-pass variance cancels, and only by as much as it would."""
    output = sample.outputs[sample.wrong_names[0]]
    if not (at.norm.measures and at.norm.centred) or output.wrong.shape != at.x.shape:
        return
    moments, wrong = at.moments, at.norm.group.max(output.wrong)
    arithmetic = sample.scene.op.arithmetic(sample.scene.case, ONE_PASS)
    relaxed = replace(at.norm, arithmetic=arithmetic).moments(moments.operand)
    reach, total = relaxed.variance_error, moments.variance + at.norm.epsilon
    rounding = at.norm.arithmetic.storage_unit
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


def _constant_error(sample: Sample, at: NormSite, scaled: Line) -> Clue | None:
    """One other epsilon, or one factor on the variance, that accounts for every group."""
    variance = at.moments.variance
    # Errors that barely pass the bound fit any constant.
    if np.unique(variance).size < 2 or sample.outputs[sample.main].ratio.max() < 4:
        return None
    slope = _worst_group(sample, scaled.slope)
    total = _worst_group(sample, at.right.rstd**-2) / slope**2 if slope > 0 else np.nan
    epsilon = total - _worst_group(sample, variance)
    for digits in (1, 2, 3, 6):
        guess = at.other_epsilon(float(f"{epsilon:.{digits}g}"))
        if 0 < epsilon < np.inf and explains(guess, sample):
            return Clue(guess.code, guess.detail, guess.fix, Strength.SIGN, "another epsilon")
    factor = np.divide(total - at.norm.epsilon, _worst_group(sample, variance))
    guess = Mistake(
        Code.WRONG_STATISTICS,
        "the variance is off by a constant factor",
        _STATISTICS_FIX,
        at.outputs(at.with_statistics, None, variance * factor),
        f"the variance is {factor:.4g} times what it should be, for {at.norm.group.count} elements",
    )
    return (
        Clue(guess.code, guess.detail, guess.fix, Strength.HINT, guess.name)
        if 0 < factor < np.inf and explains(guess, sample)
        else None
    )


def _other_statistics(sample: Sample, at: NormSite, line: Line) -> Iterator[Clue]:
    rstd, mean = at.right.rstd, at.moments.mean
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
