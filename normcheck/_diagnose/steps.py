"""Placing a fault in the formula: which step's result, changed how, gives the kernel's outputs.

Nothing here knows any op. A step is changed in one of two ways:

- Exactly: it is held in a narrower type, or taken from another row. If that reproduces the
  outputs, it is as good a proof as a known mistake.
- By fitting: it is scaled or shifted, by one number throughout, by one for each group, or by one
  for each element of a parameter. An attribute is fitted likewise. The numbers come from the
  kernel's own output, so a fit counts only if it has far fewer of them than there are elements.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from normcheck._bounds.values import Term, Value, normalized_value
from normcheck._core.dtypes import BFLOAT16, FLOAT16, Array, DType
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.sample import Sample, errors_of, largest_finite
from normcheck._formula.evaluation import Mistake, Outputs, Site
from normcheck._formula.primitives.norm_mistakes import NormSite
from normcheck._ops.base.op import Attribute

# Adds up the elements that share one fitted number, and keeps their rank.
Pooling: TypeAlias = Callable[[Array], Array]
# A free number of a fit. The step is multiplied by 1 plus it, or else it is added to the step.
Knob: TypeAlias = Literal["scaled", "shifted"]

_ITERATIONS = 5  # of Gauss-Newton. One is enough unless an activation or a saturation follows
_NUDGE = 1e-5  # for the slopes, relative to the step's size: far above float64's rounding
_HOPELESS = 0.5  # a fit is given up when an iteration leaves this share of the squared error
_SPARE_ELEMENTS = 2  # that each fitted group must have beyond its free numbers
_ATTRIBUTE_RANGE = (1e-14, 1e3)  # from below any epsilon to above any exponent or bias
_HALVINGS = 20  # of that range's logarithm, which leave four digits
_FLAT = 100  # below so many times epsilon, epsilon moves a variance's root by half a percent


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


def fits(sample: Sample) -> Iterator[Clue]:
    """The fits of one number for the whole case. Later steps come first, as they claim less."""
    for site in reversed(_changeable(sample)):
        yield from _constant(sample, site, "scaled")
        yield from _constant(sample, site, "shifted")
    for attribute in sample.excerpt.op.attributes if sample.excerpt.has_right_formula else ():
        if isinstance(sample.excerpt.case.attrs.get(attribute.name), float):
            yield from _other_attribute(sample, attribute)


def loose_fits(sample: Sample) -> Iterator[Clue]:
    """The fits of one number for each element of a parameter, or for each group."""
    for site in _changeable(sample):
        if _code_of_input(sample, site) == Code.AFFINE:
            yield from _other_parameter(sample, site)
    for site in reversed(_changeable(sample)):
        if site.part.operands and site.part.primitive.takes_group:
            yield from _by_group(sample, site)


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


def _constant(sample: Sample, site: Site, knob: Knob) -> Iterator[Clue]:
    topic, throughout = f"{site.text} is {knob}", partial(np.sum, keepdims=True)
    if not (sample.wants(topic) and (found := _fit(sample, site, [knob], throughout))):
        return
    amount, step = found[knob].item(), _name_of(sample, site)
    message = f"{step} is off by {amount:.3g} throughout"
    if knob == "scaled":
        message = f"{step} is {_factor(amount)} times what it should be"
    yield Clue(sample.code, message, "", Strength.SIGN, topic, figure=f"{amount:.2g}")
    # If the number changes from case to case, the step is still the place to look.
    yield Clue(sample.code, f"for example, {message}", "", Strength.FIT, topic)


def _other_parameter(sample: Sample, site: Site) -> Iterator[Clue]:
    topic, shape = f"other {site.text}", site.value.value.shape
    if not sample.wants(topic) or len(shape) != sample.output.actual.ndim:
        return
    shared = tuple(axis for axis, size in enumerate(shape) if size == 1)
    if _fit(sample, site, ["shifted"], partial(np.sum, axis=shared, keepdims=True)):
        message = f"{sample.name} is what other values of {site.text} would give"
        fix = f"Check at which position {site.text} is read."
        yield Clue(Code.AFFINE, message, fix, Strength.FIT, topic)


def _by_group(sample: Sample, site: Site) -> Iterator[Clue]:
    """A factor or an offset for each group is what a wrong sum over the group leaves."""
    topic = f"{site.text} by group"
    if not sample.wants(topic) or sample.output.actual.shape != sample.excerpt.case.shape:
        return
    choices: list[list[Knob]] = [["scaled"], ["shifted"], ["scaled", "shifted"]]
    found = next(
        filter(None, (_fit(sample, site, knobs, site.group.sum) for knobs in choices)), None
    )
    if found is None:
        return
    changes = ", and by ".join(
        f"one factor, such as {_factor(a)}" if knob == "scaled" else f"one offset, such as {a:.3g}"
        for knob, a in zip(found, map(sample.at_worst, found.values()), strict=True)
    )
    message = f"within a group, {_name_of(sample, site)} is off by {changes}"
    if "shifted" not in found and _only_flat_groups_are_wrong(sample, site):
        flat = f"{message}, and only in groups whose variance is small beside epsilon"
        yield Clue(Code.EPSILON, flat, "", Strength.SIGN, topic, "flat", needs_hard_data=True)
    fix = "Check which elements enter the sums over a group, and what they are divided by."
    yield Clue(_code_of_groups(sample), message, fix, Strength.FIT, topic)


def _only_flat_groups_are_wrong(sample: Sample, site: Site) -> bool:
    if (normalized := site.value.normalized) is None:
        return False
    moments, limit = normalized.moments, _FLAT * normalized.norm.epsilon
    # A flat group far from zero is hard for other reasons.
    is_flat = (moments.variance < limit) & (np.abs(moments.mean) < _FLAT * np.sqrt(limit))
    return not is_flat.all() and bool(np.all(is_flat | ~sample.output.wrong))


def _other_attribute(sample: Sample, attribute: Attribute) -> Iterator[Clue]:
    """The value that gives the worst element is found by bisection, and tried on all elements."""
    excerpt, name, topic = sample.excerpt, attribute.name, f"another {attribute.name}"

    def is_above(value: float) -> bool:
        predicted = sample.predicted(excerpt.with_attrs(**{name: value})(), sample.name)
        return sample.at_worst(predicted.value) > sample.at_worst(sample.output.actual)

    own, (low, high) = excerpt.case.attrs[name], _ATTRIBUTE_RANGE
    if not sample.wants(topic) or (side := is_above(low)) == is_above(high):
        return
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if is_above(middle) == side else (low, middle)
    for value in (float(f"{low:.{digits}g}") for digits in (1, 2, 3, 4)):
        if _accounts_for(sample, excerpt.with_attrs(**{name: value})()):
            code = attribute.fault_code or (Code.EPSILON if name == "epsilon" else Code.FORMULA)
            message = f"behaves as {name} = {value:g} where the case says {own:g}"
            yield Clue(
                code, message, f"Use the case's {name}.", Strength.SIGN, topic, f"{value:.1g}"
            )
            return


def _fit(
    sample: Sample, site: Site, knobs: Sequence[Knob], pooling: Pooling
) -> dict[Knob, Array] | None:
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
    if not _spreads_over(counts, site.value.value):
        return None
    # An allowed error may be next to nothing, and must not outweigh all the others.
    leeway = output.allowed + _NUDGE * errors_of(output)
    weight = np.where(is_usable & (leeway > 0), 1 / leeway, 0.0)

    def misses(predicted: Array) -> Array:
        return np.asarray(np.nan_to_num(weight * (output.actual - predicted), posinf=0, neginf=0))

    def misses_at(amounts: Mapping[Knob, Array]) -> Array:
        return misses(sample.predicted(_turned(site, amounts), sample.name).value)

    nudges = {"scaled": _NUDGE, "shifted": _NUDGE * (largest_finite(site.value.value) or 1.0)}
    amounts, missed = {knob: np.zeros(counts.shape) for knob in knobs}, misses(output.expected)
    for _ in range(_ITERATIONS):
        slopes = [
            (missed - misses_at(amounts | {knob: amounts[knob] + nudges[knob]})) / nudges[knob]
            for knob in knobs
        ]
        moves = [move * has_errors for move in _least_squares(slopes, missed, pooling)]
        left = missed - sum(move * slope for move, slope in zip(moves, slopes, strict=True))
        if not np.sum(left[output.wrong] ** 2) < _HOPELESS * np.sum(missed[output.wrong] ** 2):
            return None
        amounts = {knob: amounts[knob] + move for knob, move in zip(knobs, moves, strict=True)}
        if _accounts_for(sample, _turned(site, amounts)):
            return amounts
        missed = misses_at(amounts)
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


def _turned(site: Site, amounts: Mapping[Knob, Array]) -> Outputs:
    """The outputs with each knob at its amount."""
    right, gain, shift = site.value, 1 + amounts.get("scaled", 0.0), amounts.get("shifted", 0.0)
    if right.normalized is None:
        value = _with_values(right, right.value * gain + shift, right.error * np.abs(gain))
    else:  # a norm is changed through its rstd and its mean, since later steps may read those
        at = NormSite(site)
        rstd = at.right.rstd * gain
        moved = at.with_statistics(at.moments.mean - np.nan_to_num(shift / rstd))
        value = normalized_value(replace(moved, rstd=rstd), right)
    return site.evaluation.changed(values={site.part: value}).outputs()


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
