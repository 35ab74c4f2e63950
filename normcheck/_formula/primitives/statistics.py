"""The statistics that a norm has taken, as a kernel saves them or averages them over time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.estimate import Term, scaled
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.values import Value
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Outputs, Site
from normcheck._formula.expression import Primitive
from normcheck._formula.primitives.norm_mistakes import NormSite

_RSTD_FIX = "Save the factor that the kernel multiplies by: 1 / sqrt(variance + epsilon)."
_MEAN_FIX = "Save the mean that the kernel subtracts."


def mean_of(xhat: Value) -> Value:
    moments = _normalized(xhat).moments
    return _statistic(xhat, np.asarray(moments.mean), 1, Term("mean", moments.mean_error))


def variance_of(xhat: Value, convention: str) -> Value:
    moments, count = _normalized(xhat).moments, _normalized(xhat).norm.group.count
    error = moments.variance_error + xhat.arithmetic.statistics_unit * moments.variance
    factor = count / (count - 1) if convention == "unbiased" else 1.0
    return _statistic(xhat, moments.variance * factor, 2, Term("variance", factor, error))


def rstd_of(xhat: Value) -> Value:
    normalized = _normalized(xhat)
    terms = (Term(name, error, normalized.rstd) for name, error in normalized.rstd_errors.items())
    rstd = _statistic(xhat, normalized.rstd, -1, *terms)
    return replace(rstd, judged=rstd.judged & np.isfinite(normalized.rstd))


def moving_average(old: Value, new: Value, momentum: float, weighs: str) -> Value:
    """`momentum` is the weight of the "old" value or of the "new" one, as `weighs` says."""
    arithmetic, weight = new.arithmetic, momentum if weighs == "new" else 1 - momentum
    kept, added = (1 - weight) * old.value, weight * new.value
    parts, dtype = np.abs(kept) + np.abs(added), arithmetic.case.param_dtype
    in_half = dtype.is_half and not arithmetic.model.one_rounding
    roundings = arithmetic.growth(5 + arithmetic.division_excess)
    terms = (
        *scaled(new.terms, weight),
        # 1 - momentum inherits momentum's absolute error, so the weights do not scale this.
        Term("update", roundings, old.absolute + new.absolute),
        Term("update in the storage type", in_half * arithmetic.store_unit(dtype), parts, True),
    )
    return new.giving(kept + added, terms, magnitude=np.maximum(parts, weight * new.magnitude))


def _normalized(xhat: Value) -> Normalized:
    assert xhat.normalized is not None
    return xhat.normalized


def _statistic(xhat: Value, value: Array, power: int, *terms: Term) -> Value:
    """A saved statistic. Its error is called wide against this `power` of the group's spread."""
    normalized = _normalized(xhat)
    judged, magnitude = np.isfinite(normalized.moments.variance), normalized.rstd**-power
    return xhat.giving(value, terms, magnitude=magnitude, judged=judged, per_element=False)


def _rstd_mistakes(site: Site) -> Iterator[Mistake]:
    """The mistakes of a kernel that normalizes with the right rstd, but saves another."""
    at = NormSite(replace(site, part=site.part.operands[0]))
    right, count = at.right, at.norm.group.count
    square, root = ("variance", "standard deviation") if at.norm.centred else ("mean square", "RMS")

    def saving(source: Normalized, power: float) -> Value:
        value = source.rstd**power
        return site.value.giving(value, (Term("rstd", abs(power) * source.rstd_error, value),))

    bare, wrong = at.with_epsilon(0.0), Code.WRONG_STATISTICS
    found = {
        f"rstd holds the {square}": (wrong, bare, -2),
        f"rstd holds the {square} plus epsilon": (wrong, right, -2),
        f"rstd holds the {root}, not its reciprocal": (wrong, right, -1),
        f"rstd holds the {root} without epsilon": (wrong, bare, -1),
        "the saved rstd lacks the square root": (wrong, right, 2),
        "the saved rstd lacks epsilon": (Code.EPSILON, bare, 1),
    }
    if count > 1:
        unbiased = at.with_statistics(None, at.moments.variance * count / (count - 1))
        found["the saved rstd comes from a sum divided by n - 1"] = (Code.BESSEL, unbiased, 1)
    for name, (code, source, power) in found.items():
        yield Mistake(code, name, _RSTD_FIX, site.giving(saving, source, power))


def _mean_mistakes(site: Site) -> Iterator[Mistake]:
    """The mistakes that change the saved mean alone, and not a running average of it."""
    outputs, count = site.evaluation.outputs, _normalized(site.operand()).norm.group.count

    def times(factor: float) -> Outputs:
        right = outputs()
        return right | {"mean": right["mean"].mapped(right["mean"].value * factor, abs(factor))}

    def swapped() -> Outputs:
        right = outputs()
        return right | {"mean": right["rstd"], "rstd": right["mean"]}

    mistake = partial(Mistake, Code.WRONG_STATISTICS)
    if count > 1:
        yield mistake("mean holds the sum", _MEAN_FIX, partial(times, count))
    yield mistake("the saved mean is negated", _MEAN_FIX, partial(times, -1))
    if "rstd" in site.evaluation.formulas:
        yield mistake("mean and rstd are swapped", "Check the order of the outputs.", swapped)


_internal = partial(Primitive, is_internal=True)
PRIMITIVES = (
    _internal("mean_of", mean_of, kind="statistic", mistakes=_mean_mistakes),
    _internal("rstd_of", rstd_of, kind="statistic", mistakes=_rstd_mistakes),
    _internal("variance_of", variance_of, kind="statistic", numbers=["convention"]),
    _internal("moving_average", moving_average, tensors=2, numbers=["momentum", "weighs"]),
)
