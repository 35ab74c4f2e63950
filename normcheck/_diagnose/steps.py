"""Placing a fault in the formula: which step's result, changed how, gives the kernel's outputs.

Nothing here knows any op. A step is changed in one of two ways:

- Exactly: it is held in a narrower type, or taken from another row. If that reproduces the
  outputs, it is as good a proof as a known mistake.
- By fitting: it is scaled or shifted, by one number throughout, by one for each group, or by one
  for each element of a parameter. An attribute is fitted likewise. The numbers come from the
  kernel's own output, so a fit counts only if it has far fewer of them than there are elements.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from normcheck._bounds.estimate import Amount, Term
from normcheck._bounds.values import Value, normalized_value
from normcheck._core.dtypes import BFLOAT16, FLOAT16, Array, DType
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.sample import Hypothesis, Sample
from normcheck._formula.evaluation import Mistake, Outputs, Site
from normcheck._formula.primitives.norm_mistakes import NormSite
from normcheck._ops.base.op import Attribute

# Adds up the elements that share one fitted number, and keeps their rank.
Pooling: TypeAlias = Callable[[Array], Array]

_ITERATIONS = 5  # of Gauss-Newton. One is enough unless an activation or a saturation follows
_NUDGE = 1e-5  # for the slopes, relative to the step's size: far above float64's rounding
_HOPELESS = 0.5  # a fit is given up when an iteration leaves this share of the squared error
_SPARE_ELEMENTS = 2  # that each fitted group must have beyond its free numbers
_ATTRIBUTE_RANGE = (1e-14, 1e3)  # from below any epsilon to above any exponent or bias
_HALVINGS = 20  # of that range's logarithm, which leave four digits
_FLAT = 100  # below so many times epsilon, epsilon moves a variance's root by half a percent


class _Knob(NamedTuple):
    """A free number of a fit."""

    site: Site
    scales: bool  # the step is multiplied by 1 plus the number, or else the number is added to it


def exact_changes(sample: Sample) -> Iterator[Mistake]:
    """Each step in a half type, and each input and statistic taken from a wrong position."""
    excerpt = sample.excerpt
    for site in _changeable(sample):
        for dtype in (FLOAT16, BFLOAT16):
            yield from _narrowed(site, dtype)
        shape = site.value.value.shape
        if site.part.operands and shape == excerpt.case.shape:
            continue
        code = _code_of_input(sample, site) or _code_of_groups(sample)
        for axis, letter in enumerate(excerpt.case.layout.axes):
            if len(shape) > axis and shape[axis] > 1:
                moves = {
                    f"{site.text} at {letter}=0 is used all along {letter}": [0] * shape[axis],
                    f"{site.text} lags by one along {letter}": [0, *range(shape[axis] - 1)],
                }
                for name, sources in moves.items():
                    yield Mistake(code, name, "", site.giving(_taken, site.value, sources, axis))


def fits(sample: Sample) -> Iterator[Hypothesis]:
    """The fits of one number for the whole case. Later steps come first, as they claim less."""
    if not _has_finite_errors(sample):
        return
    for site in reversed(_changeable(sample)):
        for knob in (_Knob(site, scales=True), _Knob(site, scales=False)):
            topic = f"{site.text} is {'scaled' if knob.scales else 'shifted'}"
            yield Hypothesis(topic, partial(_constant, sample, knob, topic))
    for attribute in sample.excerpt.op.attributes:
        if isinstance(sample.excerpt.case.attrs.get(attribute.name), float):
            topic = f"another {attribute.name}"
            yield Hypothesis(topic, partial(_other_attribute, sample, attribute, topic))


def loose_fits(sample: Sample) -> Iterator[Hypothesis]:
    """The fits of one number for each element of a parameter, or for each group."""
    if not _has_finite_errors(sample):
        return
    sites = _changeable(sample)
    parameters = [site for site in sites if _code_of_input(sample, site) == Code.AFFINE]
    subsets = [[site] for site in parameters]
    if len(parameters) == 2 and parameters[0].value.value.shape == parameters[1].value.value.shape:
        subsets.append(parameters)
    for subset in subsets:
        topic = f"other {' and '.join(site.text for site in subset)}"
        yield Hypothesis(topic, partial(_other_parameters, sample, subset, topic))
    for site in reversed(sites):
        if site.part.operands and site.part.primitive.takes_group:
            topic = f"{site.text} by group"
            yield Hypothesis(topic, partial(_by_group, sample, site, topic))


def _has_finite_errors(sample: Sample) -> bool:
    return bool(np.isfinite(sample.output.actual[sample.output.wrong]).all())


def _changeable(sample: Sample) -> list[Site]:
    """The steps to change. Codes with a scale of their own are left to their known mistakes."""
    sites = sample.excerpt.sites if sample.excerpt.has_right_formula else []
    return [site for site in sites if site.value.scale is None]


def _with_values(right: Value, values: Array, error: Array) -> Value:
    """A step's result with other values. A norm keeps its statistics, for steps that read them."""
    facts = {"judged": right.judged, "is_rounded": right.is_rounded, "normalized": right.normalized}
    return right.giving(values, (Term("changed", 1.0, error),), **facts)


def _taken(right: Value, sources: list[int], axis: int) -> Value:
    return _with_values(right, right.value.take(sources, axis), right.error.take(sources, axis))


def _narrowed(site: Site, dtype: DType) -> Iterator[Mistake]:
    """The step held in `dtype`, unless the bound admits that rounding anyway."""
    right = site.value
    rounded = dtype.round(right.value).astype(np.float64)

    def held() -> Value:
        # The kernel rounds its own value, which may lie on the other side of a tie.
        low, high = (dtype.round(right.value + side * right.error) for side in (-1, 1))
        doubt = np.nan_to_num(high.astype(np.float64) - low.astype(np.float64), posinf=0)
        return _with_values(right, rounded, doubt + right.error)

    if (np.isinf(rounded) & np.isfinite(right.value)).any():
        name, fix = f"{site.text} overflows {dtype}", f"Compute {site.text} in float32."
        yield Mistake(Code.OVERFLOW, name, fix, site.giving(held))
    elif not np.array_equal(rounded, right.value, equal_nan=True):
        name, fix = f"{site.text} is rounded to {dtype}", f"Keep {site.text} in float32."
        yield Mistake(Code.LOW_PRECISION, name, fix, site.giving(held), allowance="half-arithmetic")


def _constant(sample: Sample, knob: _Knob, topic: str) -> Iterator[Clue]:
    found = _fit(sample, [knob], partial(np.sum, keepdims=True))
    if found is None:
        return
    amount, step = found[0].item(), _name_of(sample, knob.site)
    change = f"is off by {amount:.3g} throughout"
    if knob.scales:
        change = f"is {_factor(amount)} times what it should be"
    code = sample.code
    yield Clue(code, f"{step} {change}", "", Strength.SIGN, topic, figure=f"{amount:.2g}")
    # If the number changes from case to case, the step is still the place to look.
    yield Clue(code, f"for example, {step} {change}", "", Strength.FIT, topic)


def _other_parameters(sample: Sample, sites: list[Site], topic: str) -> Iterator[Clue]:
    shape = sites[0].value.value.shape
    shared = tuple(axis for axis, size in enumerate(shape) if size == 1)
    pooling = partial(np.sum, axis=shared, keepdims=True)
    knobs = [_Knob(site, scales=False) for site in sites]
    if len(shape) == sample.output.actual.ndim and _fit(sample, knobs, pooling):
        names = " and ".join(site.text for site in sites)
        message = f"{sample.name} is what other values of {names} would give"
        fix = f"Check at which position {names} {'are' if sites[1:] else 'is'} read."
        yield Clue(Code.AFFINE, message, fix, Strength.FIT, topic)


def _by_group(sample: Sample, site: Site, topic: str) -> Iterator[Clue]:
    """A factor or an offset for each group is what a wrong sum over the group leaves."""
    if sample.output.actual.shape != sample.excerpt.case.shape:
        return
    scale, shift, step = _Knob(site, True), _Knob(site, False), _name_of(sample, site)
    for knobs in ([scale], [shift], [scale, shift]):
        if (found := _fit(sample, knobs, site.group.sum)) is None:
            continue
        amounts = map(sample.at_worst, found)
        changes = ", and by ".join(
            f"one factor, such as {_factor(a)}" if knob.scales else f"one offset, such as {a:.3g}"
            for knob, a in zip(knobs, amounts, strict=True)
        )
        message = f"within a group, {step} is off by {changes}"
        if knobs == [scale] and _only_flat_groups_are_wrong(sample, site):
            flat = f"{message}, and only in groups whose variance is small beside epsilon"
            yield Clue(Code.EPSILON, flat, "", Strength.SIGN, topic, "flat", needs_hard_data=True)
        fix = "Check which elements enter the sums over a group, and what they are divided by."
        yield Clue(_code_of_groups(sample), message, fix, Strength.FIT, topic)
        return


def _only_flat_groups_are_wrong(sample: Sample, site: Site) -> bool:
    if (normalized := site.value.normalized) is None:
        return False
    moments, limit = normalized.moments, _FLAT * normalized.norm.epsilon
    # A flat group far from zero is hard for other reasons.
    is_flat = (moments.variance < limit) & (np.abs(moments.mean) < _FLAT * np.sqrt(limit))
    return not is_flat.all() and bool(np.all(is_flat | ~sample.output.wrong))


def _other_attribute(sample: Sample, attribute: Attribute, topic: str) -> Iterator[Clue]:
    """The value that gives the worst element is found by bisection, and tried on all elements."""
    excerpt, name = sample.excerpt, attribute.name
    if not excerpt.has_right_formula:
        return

    def is_above(value: float) -> bool:
        predicted = sample.predicted(excerpt.with_attrs(**{name: value})(), sample.name)
        return sample.at_worst(predicted.value) > sample.at_worst(sample.output.actual)

    low, high = _ATTRIBUTE_RANGE
    if (side := is_above(low)) == is_above(high):
        return
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if is_above(middle) == side else (low, middle)
    for value in (float(f"{low:.{digits}g}") for digits in (1, 2, 3, 4)):
        if _accounts_for(sample, excerpt.with_attrs(**{name: value})()):
            code = attribute.fault_code or (Code.EPSILON if name == "epsilon" else Code.FORMULA)
            message = (
                f"behaves as {name} = {value:g} where the case says {excerpt.case.attrs[name]:g}"
            )
            yield Clue(
                code, message, f"Use the case's {name}.", Strength.SIGN, topic, f"{value:.1g}"
            )
            return


def _fit(sample: Sample, knobs: Sequence[_Knob], pooling: Pooling) -> list[Array] | None:
    """The amounts of the knobs with which the formula gives the first wrong output, if any do.

    This is least squares, with each element weighted by its allowed error. The elements that
    `pooling` adds up share their amounts, and no pool affects another. So one nudge of a knob in
    all pools at once gives its slope everywhere, and each pool solves its own small system.
    """
    output = sample.output
    is_usable = np.isfinite(output.actual + output.expected + output.allowed)
    counts = pooling(is_usable.astype(np.float64))
    has_errors = pooling(output.wrong.astype(np.float64)) > 0
    if np.any(has_errors & (counts < len(knobs) + _SPARE_ELEMENTS)):
        return None
    if not all(_spreads_over(counts, knob.site.value.value) for knob in knobs):
        return None
    # An allowed error may be next to nothing, and must not outweigh all the others.
    leeway = output.allowed + _NUDGE * np.abs(output.actual - output.expected)
    weight = np.where(is_usable & (leeway > 0), 1 / leeway, 0.0)

    def misses(amounts: list[Array]) -> Array:
        predicted = sample.predicted(_turned(knobs, amounts), sample.name).value
        return np.asarray(np.nan_to_num(weight * (output.actual - predicted), posinf=0, neginf=0))

    amounts = [np.zeros(counts.shape) for _ in knobs]
    missed = np.nan_to_num(weight * (output.actual - output.expected), posinf=0, neginf=0)
    for _ in range(_ITERATIONS):
        slopes = []
        for number, knob in enumerate(knobs):
            nudge = _NUDGE * (1.0 if knob.scales else _typical_size(knob.site))
            nudged = [amount + nudge * (n == number) for n, amount in enumerate(amounts)]
            slopes.append((missed - misses(nudged)) / nudge)
        moves = [move * has_errors for move in _least_squares(slopes, missed, pooling)]
        left = missed - sum(move * slope for move, slope in zip(moves, slopes, strict=True))
        if not np.sum(left[output.wrong] ** 2) < _HOPELESS * np.sum(missed[output.wrong] ** 2):
            return None
        amounts = [amount + move for amount, move in zip(amounts, moves, strict=True)]
        if _accounts_for(sample, _turned(knobs, amounts)):
            return amounts
        missed = misses(amounts)
    return None


def _least_squares(slopes: list[Array], missed: Array, pooling: Pooling) -> list[Array]:
    """How far to move one knob or two, by the normal equations. One without effect stays."""
    first = slopes[0]
    along_first = np.nan_to_num(pooling(first * missed) / pooling(first * first))
    if len(slopes) == 1:
        return [along_first]
    overlap = np.nan_to_num(pooling(first * slopes[1]) / pooling(first * first))
    own = slopes[1] - overlap * first  # the part of the second slope that the first lacks
    along_second = np.nan_to_num(pooling(own * missed) / pooling(own * own))
    return [along_first - overlap * along_second, along_second]


def _spreads_over(amounts: Array, values: Array) -> bool:
    pairs = zip(amounts.shape, values.shape, strict=False)
    return amounts.ndim == values.ndim and all(own in (1, size) for own, size in pairs)


def _typical_size(site: Site) -> float:
    sizes = site.value.absolute
    return float(np.max(sizes, where=np.isfinite(sizes), initial=0)) or 1.0


def _turned(knobs: Sequence[_Knob], amounts: Sequence[Array]) -> Outputs:
    """The outputs with each knob at its amount."""
    values = {}
    for site in (knob.site for knob in knobs):
        own = {k.scales: a for k, a in zip(knobs, amounts, strict=True) if k.site is site}
        values[site.part] = _scaled_and_shifted(site, 1 + own.get(True, 0.0), own.get(False, 0.0))
    return knobs[0].site.evaluation.changed(values=values).outputs()


def _scaled_and_shifted(site: Site, gain: Amount, shift: Amount) -> Value:
    """A norm is changed through its rstd and its mean, since later steps may read those."""
    right = site.value
    if right.normalized is None:
        return _with_values(right, right.value * gain + shift, right.error * np.abs(gain))
    at = NormSite(site)
    rstd = at.right.rstd * gain
    moved = at.with_statistics(at.moments.mean - np.nan_to_num(shift / rstd))
    return normalized_value(replace(moved, rstd=rstd), right)


def _accounts_for(sample: Sample, computed: Outputs) -> bool:
    """Whether these outputs reproduce the first wrong one, and leave the right ones right."""
    needed = sample.outputs.keys() - sample.wrong_names[1:]
    return needed <= sample.reproduced(computed)


def _factor(amount: float) -> str:
    """1 + amount, with enough digits to show three of the amount's."""
    digits = 3 - min(int(np.log10(abs(amount) or 1.0)), 0)
    return f"{1 + amount:.{digits + 1}g}"


def _name_of(sample: Sample, site: Site) -> str:
    return sample.name if site.evaluation.formulas[sample.name] == site.part else site.text


def _code_of_input(sample: Sample, site: Site) -> Code | None:
    """The code for misreading this input; None for a step."""
    op = sample.excerpt.op
    tensor = next((each for each in op.inputs if each.name == site.part.head), None)
    if tensor is None:
        return None
    if tensor.meaning in ("mean", "variance"):
        return Code.RUNNING_STATISTICS if tensor.only_for else Code.WRONG_STATISTICS
    if tensor.over != "all":
        return Code.AFFINE
    is_added = any(
        s.part.applies("+") and site.part in s.part.operands for s in sample.excerpt.sites
    )
    return Code.RESIDUAL if is_added and tensor is not op.inputs[0] else Code.LAYOUT


def _code_of_groups(sample: Sample) -> Code:
    return sample.code if sample.excerpt.op.forward else Code.WRONG_STATISTICS
