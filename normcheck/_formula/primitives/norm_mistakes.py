"""The mistakes that people make in a norm, in its gradient, and in the statistics that it saves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.norms import Normalized, root_of_sum
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import Term, Value, normalized_value
from normcheck._core.dtypes import FLOAT16, FLOAT32, Array, DType
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Computation, Mistake, Outputs, Site
from normcheck._formula.primitives.sums import idle_lanes, lost_elements

_USUAL_EPSILONS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-12)
ONE_PASS_FIX = "Subtract the mean before squaring (two passes), or use Welford's update."
_HALF_FIX = "Keep sums, mean, variance and rstd in float32."
OVERFLOW_FIX = "Convert to float32 before squaring, summing or counting."
_GROUP_FIX = "Take each group's statistics from exactly its own elements."
_INTEGER_FIX = "Sum codes and their squares in 64 bits, or in blocks that cannot overflow."
_RSTD_FIX = "Save the factor that the kernel multiplies by: 1 / sqrt(variance + epsilon)."
_MEAN_FIX = "Save the mean that the kernel subtracts."


class NormSite:
    """A norm in a formula. Each `with_` method gives the norm with one of its steps changed."""

    def __init__(self, site: Site) -> None:
        self.site, self.right = site, site.value.as_norm
        self.norm, self.moments, self.x = self.right.norm, self.right.moments, self.right.moments.x

    def outputs(self, wrong: Callable[..., Normalized], *arguments: Any) -> Computation:
        """The op's outputs if the norm is `wrong(*arguments)`."""
        return self.site.giving(lambda: normalized_value(wrong(*arguments), self.site.value))

    def with_statistics(self, mean: Amount | None, variance: Array | None = None) -> Normalized:
        return self.norm.normalize(self.moments.replaced(mean, variance))

    def with_sums(self, add: Callable[[Array], Array], divisor: int) -> Normalized:
        """If `add` takes the sums over a group, and they are divided by `divisor`."""
        mean = add(self.x) / divisor if self.norm.centred else 0.0
        squares = add(np.square(self.x - mean))
        return self.with_statistics(mean, squares / divisor if self.norm.averages else squares)

    def with_group(self, group: Reduction) -> Normalized:
        return self.with_sums(group.sum, group.count)

    def with_epsilon(self, epsilon: float) -> Normalized:
        return replace(self.norm, epsilon=epsilon).normalize(self.moments)

    def with_rstd(self, rstd: Array) -> Normalized:
        return replace(self.right, rstd=rstd)


def in_norm(site: Site) -> Iterator[Mistake]:
    """The mistakes in a norm, the more specific ones first."""
    at = NormSite(site)
    if at.norm.measures:
        yield from (replace(mistake, in_sums=True) for mistake in _integer_overflows(at))
    else:
        name = "the batch's own statistics replace the given ones"
        fix = "Normalize each channel with its given mean and var."
        yield Mistake(Code.WRONG_STATISTICS, name, fix, at.outputs(at.with_group, at.norm.group))
    for family in (_epsilon, _formula, _other_group):
        yield from family(at)
    for family in (_sums, _other_axes, _tails, _precision) if at.norm.measures else ():
        yield from (replace(mistake, in_sums=True) for mistake in family(at))


def fixed_epsilons(
    word: str, own: float, using: Callable[[float], Computation]
) -> Iterator[Mistake]:
    """One mistake for each usual value that a kernel may be `using` for the epsilon `word`."""
    fix = "Use the case's epsilon, or state yours in the spec."
    for usual in (usual for usual in _USUAL_EPSILONS if usual != own):
        detail = f"behaves as {word} = {usual:g} where the case says {own:g}"
        yield Mistake(Code.EPSILON, f"{word} is fixed at {usual:g}", fix, using(usual), detail)


def _epsilon(at: NormSite) -> Iterator[Mistake]:
    epsilon, variance, averages = at.norm.epsilon, at.moments.variance, at.norm.averages
    fix = "Divide by sqrt(variance + epsilon)." if averages else "Apply epsilon as the case says."
    without = at.outputs(at.with_epsilon, 0.0)
    yield Mistake(Code.EPSILON, "epsilon is left out", fix, without, basic=True)
    rstds = {"epsilon is added outside the square root": 1 / (np.sqrt(variance) + epsilon)}
    if averages and at.norm.divisor is root_of_sum:
        floored = np.maximum(variance, epsilon) ** -0.5
        rstds["epsilon is a floor for the variance, not added to it"] = floored
        cut = np.where(variance < epsilon, 0.0, at.right.rstd)
        rstds["a group whose variance is below epsilon is taken as constant"] = cut
    for name, rstd in rstds.items():
        yield Mistake(Code.EPSILON, name, fix, at.outputs(at.with_rstd, rstd))
    if averages and at.norm.measures:
        early = at.outputs(at.with_epsilon, epsilon / at.norm.group.count)
        name = "epsilon is added before the sum is divided by n"
        yield Mistake(Code.EPSILON, name, fix, early, in_sums=True)
    yield from fixed_epsilons("epsilon", epsilon, partial(at.outputs, at.with_epsilon))


def _formula(at: NormSite) -> Iterator[Mistake]:
    wrong = {"the square root is missing": at.outputs(at.with_rstd, at.right.rstd**2)}
    if at.norm.centred:
        wrong["the mean is not subtracted"] = at.outputs(at.with_statistics, 0 * at.moments.mean)
        wrong["the mean is added"] = at.outputs(at.with_statistics, -at.moments.mean)
    for name, compute in wrong.items():
        yield Mistake(Code.WRONG_STATISTICS, name, "", compute, basic=True)


def _sums(at: NormSite) -> Iterator[Mistake]:
    mean, variance, group = at.moments.mean, at.moments.variance, at.norm.group
    count, using = group.count, partial(at.outputs, at.with_statistics)
    if count > 1:
        name, unbiased = "the sum of squares is divided by n - 1", variance * count / (count - 1)
        fix = "Divide by n: the variance is the biased one."
        yield Mistake(Code.BESSEL, name, fix, using(None, unbiased))
    if at.norm.centred:
        wrong = {
            "the variance is taken about zero": using(None, variance + mean**2),
            "nothing is centred, as in RMS norm": using(0 * mean, variance + mean**2),
        }
    else:
        own = group.mean(at.x)
        squares = group.sum((at.x - own) ** 2) / (count if at.norm.averages else 1)
        wrong = {"the mean is subtracted": using(own, squares)}
    wrong["the squares are summed where they should be averaged"] = using(None, variance * count)
    wrong["the squares are averaged where they should be summed"] = using(None, variance / count)
    for name, compute in wrong.items():
        yield Mistake(Code.WRONG_STATISTICS, name, "", compute, basic=True)


def _other_group(at: NormSite) -> Iterator[Mistake]:
    """A group gets the statistics of the first group, or of the one before it."""

    def moved(move: Callable[[Array], Array]) -> Normalized:
        mean = move(at.moments.mean) if isinstance(at.moments.mean, np.ndarray) else None
        return at.with_statistics(mean, move(at.moments.variance))

    def first(axis: int, statistic: Array) -> Array:
        return np.broadcast_to(statistic.take([0], axis), statistic.shape)

    group = at.norm.group
    for axis, letter in enumerate(group.case.layout.axes):
        if at.moments.variance.shape[axis] > 1:
            lag = partial(np.roll, shift=(letter == "C" and group.group_width) or 1, axis=axis)
            for name, move in {
                f"the statistics at {letter}=0 are used all along {letter}": partial(first, axis),
                f"the statistics lag by one along {letter}": lag,
            }.items():
                yield Mistake(Code.WRONG_STATISTICS, name, _GROUP_FIX, at.outputs(moved, move))


def _other_axes(at: NormSite) -> Iterator[Mistake]:
    own, case = at.norm.group, at.norm.group.case
    if at.x.shape != at.site.evaluation.shape:
        return
    for wrong in own.rivals():
        name = f"the statistics are taken over {wrong.letters}"
        yield Mistake(Code.WRONG_STATISTICS, name, _GROUP_FIX, at.outputs(at.with_group, wrong))
    channels = case.sizes["C"]
    if 1 < own.group_width < channels:
        order = np.argsort(np.arange(channels) % (channels // own.group_width), kind="stable")

        def interleaved(values: Array) -> Array:
            return own.sum(values[:, order])[:, np.argsort(order)]

        compute = at.outputs(at.with_sums, interleaved, own.count)
        fix = "A group is C / groups neighbouring channels."
        yield Mistake(Code.WRONG_STATISTICS, "channel c is put in group c % groups", fix, compute)


def _tails(at: NormSite) -> Iterator[Mistake]:
    """Elements at the end of a group are lost, or idle lanes beyond it are counted."""
    group, count, moments = at.norm.group, at.norm.group.count, at.moments

    def first(divides_by_all: bool, kept: int) -> Normalized:
        is_kept = group.places() < kept
        divisor = count if divides_by_all else max(kept, 1)
        return at.with_sums(lambda values: group.sum(np.where(is_kept, values, 0)), divisor)

    def counting(lanes: int) -> Normalized:
        mean = moments.mean * count / (count + lanes)
        squares = group.sum(np.square(at.x - mean)) + lanes * mean**2
        variance = squares / (count + lanes)
        return at.with_statistics(mean, variance if at.norm.averages else variance * count)

    def centring(lanes: int) -> Normalized:
        return at.with_statistics(None, moments.variance + moments.mean**2 * lanes / count)

    for divides_by_all in (True, False) if at.norm.averages else (True,):
        keeping = partial(at.outputs, first, divides_by_all)
        yield from lost_elements("the statistics", count, keeping, is_plural=True)
    name = "padding is counted in the statistics"
    yield from idle_lanes(name, count, partial(at.outputs, counting))
    if at.norm.centred:
        name = "masked lanes add the squared mean to the variance"
        yield from idle_lanes(name, count, partial(at.outputs, centring))


def _precision(at: NormSite) -> Iterator[Mistake]:
    """Right formulas in arithmetic that cannot carry them."""
    moments, group, dtype = at.moments, at.norm.group, at.norm.group.case.dtype

    def one_pass() -> Normalized:
        square = _rounded(_rounded(moments.mean, FLOAT32) ** 2, FLOAT32)
        variance = _rounded(group.mean(np.square(at.x)), FLOAT32) - square
        return at.with_statistics(None, np.maximum(variance, 0))

    def squared_in_half() -> Normalized:
        squares = _rounded(np.square(moments.deviation), FLOAT16)
        return at.with_rstd(np.where(np.isinf(group.max(squares)), 0, at.right.rstd))

    if at.norm.centred:
        name = "the variance is E[x^2] - E[x]^2"
        yield Mistake(Code.ONE_PASS_VARIANCE, name, ONE_PASS_FIX, at.outputs(one_pass))
    if at.norm.centred and dtype.is_half:
        compute = at.outputs(at.with_statistics, _rounded(moments.mean, dtype))
        name = "the mean is rounded to the half type"
        yield Mistake(Code.LOW_PRECISION, name, _HALF_FIX, compute)
    if dtype == FLOAT16:
        compute = at.outputs(squared_in_half)
        yield Mistake(Code.OVERFLOW, "squares overflow float16", OVERFLOW_FIX, compute)


def _integer_overflows(at: NormSite) -> Iterator[Mistake]:
    """Statistics of codes in integers that are too narrow, where the case's sums are that large."""
    group, case = at.norm.group, at.norm.group.case
    given = case.quantization.get(str(at.site.part.operands[0]))
    if given is None or given.axis or not case.dtype.is_integer or not at.norm.averages:
        return
    count, scale = group.count, given.scale

    def from_sums(origin: int, total: Array, spread: Array) -> Normalized:
        mean = (total / count - origin) * scale
        variance = np.maximum(spread, 0) * (scale / count) ** 2
        # Integer sums have no rounding error.
        exact = at.moments.replaced(mean, variance)._replace(variance_error=0 * variance)
        return at.norm.normalize(exact)

    # A kernel that centres may sum the codes as they are, or less their zero point.
    for origin in {0, given.zero_point} if at.norm.centred else {0}:
        codes = np.rint(at.x / scale) + origin
        total, squares = group.sum(codes) * int(at.norm.centred), group.sum(codes**2)
        spread = count * squares - total**2
        for bits in (16, 32):
            wrapped = partial(_wrapped, bits)
            for what, sums in {
                "the sum of the codes": (wrapped(total), count * squares - wrapped(total) ** 2),
                "the sum of the squares": (total, count * wrapped(squares) - total**2),
                "n times the sum of squared deviations": (total, wrapped(spread)),
            }.items():
                if np.any(sums[0] != total) or np.any(sums[1] != spread):
                    name = f"{what} overflows a {bits}-bit integer"
                    compute = at.outputs(from_sums, origin, *sums)
                    yield Mistake(Code.OVERFLOW, name, _INTEGER_FIX, compute)


def in_gradient(site: Site) -> Iterator[Mistake]:
    """The right dx is `rstd * g - shift - slope`. A mistake drops or changes one of these terms."""
    g, normalized, group = site.operand(0).value, site.operand(1).as_norm, site.group
    dx, xhat, rstd = site.value.value, normalized.value, normalized.rstd
    centred, mean = normalized.norm.centred, "mean" if normalized.norm.averages else "sum"
    shift = rstd * group.mean(g)
    slope = rstd * xhat * group.sum(g * xhat) * normalized.weight_of_products()[0]
    right = f"rstd * (g{' - mean(g)' if centred else ''} - xhat * {mean}(g * xhat))"
    fix = f"Use dx = {right}, where g is the gradient that arrives at xhat, such as dy * gamma."

    def mistake(name: str, wrong: Array, basic: bool = False) -> Mistake:
        return Mistake(Code.GRADIENT, name, fix, site.giving(np.asarray, wrong), basic=basic)

    if centred:
        yield mistake("dx lacks the term mean(g)", dx + shift, basic=True)
    else:
        yield mistake("dx has a mean term", dx - shift)
    yield mistake(f"dx lacks the term xhat * {mean}(g * xhat)", dx + slope, basic=True)
    yield mistake("dx treats the statistics as constants", rstd * g)
    if normalized.norm.averages:
        fewer = max(group.count - 1, 1)
        yield mistake("the means in dx are divided by n - 1", dx + (dx - rstd * g) / fewer)
        yield mistake("the variance's term in dx is divided by n - 1", dx - slope / fewer)
    yield mistake("dx lacks the factor rstd", dx / rstd, basic=True)


def in_saved_rstd(site: Site) -> Iterator[Mistake]:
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


def in_saved_mean(site: Site) -> Iterator[Mistake]:
    """The mistakes that change the saved mean alone, and not a running average of it."""
    outputs, count = site.evaluation.outputs, site.operand().as_norm.norm.group.count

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


def _wrapped(bits: int, values: Array) -> Array:
    half = 2.0 ** (bits - 1)
    return np.asarray((values + half) % (2 * half) - half)


def _rounded(values: Amount, dtype: DType) -> Array:
    return dtype.round(values).astype(np.float64)
