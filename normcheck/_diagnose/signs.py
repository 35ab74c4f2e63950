"""What the wrong values themselves look like, whatever formula made them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.arithmetic import truncated
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import FLOAT16, FLOAT64, Array
from normcheck._core.findings import Clue, Code, Strength, observation
from normcheck._diagnose.excerpt import Excerpt
from normcheck._diagnose.mistakes import WRITING_FIX
from normcheck._diagnose.sample import Sample, errors_of, largest_finite
from normcheck._formula.expression import Expression, rewritten
from normcheck._formula.primitives.norm_mistakes import ONE_PASS_FIX, OVERFLOW_FIX
from normcheck._judge.comparison import check_pieces
from normcheck._ops import op_for

# Up to 10, neither exp(v) nor v^4 overflows float16. Up to 40, exp(2 v) does not overflow float32.
_SAFE_IN_FLOAT16, _SAFE_OTHERWISE = 10, 40
_TINY = 2.0**-10  # an answer this far below the largest is lost beside it in a half type
_FAR_FROM_ZERO = 4  # in spreads: from such a mean on, E[x^2] - E[x]^2 loses four bits or more
_CLEAR_RATIO = 256  # smaller errors leave the sorted values alike, whatever their cause
_ENOUGH_ELEMENTS = 8  # fewer values may lie on a coarse grid, or be a permutation, by chance
_NEARLY_ALL = 0.9


def of_misfit(case: Case, outputs: Mapping[str, Array], reason: str) -> Clue:
    """The clue for an output that has the wrong shape or dtype, or is missing."""
    op = op_for(case)
    for name, slot in op.output_slots(case).items():
        shape = outputs[name].shape if name in outputs else slot.physical_shape
        if shape == slot.physical_shape:
            continue
        if Code.CROPS in op.features(case):
            fix = "Each entry is [start, end] of one spatial axis of the unblocked tensor."
            return observation(Code.CROPS, reason, fix)
        if sorted(shape) == sorted(slot.physical_shape) or shape == slot.shape:
            return observation(Code.LAYOUT, reason, f"Return {name} in {slot.layout}.")
        if op.outputs[0].fault_code == Code.BLOCK_ORDER:
            return observation(Code.BLOCK_ORDER, reason, "Apply each block size to its own axis.")
    fix = "Return every output, in its layout and dtype: nothing is cast or broadcast."
    return observation(Code.INTERFACE, reason, fix)


def of_overwritten(
    data: CaseData, outputs: Mapping[str, Array], shares: Mapping[str, str], model: ErrorModel
) -> Iterator[Clue]:
    """An output in place has no fill to show what was not written, but the input's values do."""
    is_stale: dict[str, bool] = {}
    for checked in check_pieces(data, {n: outputs[n] for n in shares if n in outputs}, model):
        name, wrong = checked.slot.name, checked.in_force.ratio > 1
        if wrong.any():
            before = data.inputs[shares[name]][checked.piece.box].astype(np.float64)
            same = np.array_equal(before[wrong], checked.actual[wrong], equal_nan=True)
            is_stale[name] = is_stale.get(name, True) and same
    for name in filter(is_stale.get, is_stale):
        message = f"the wrong elements of {name} still hold {shares[name]}, whose memory it has"
        fix = f"Write every element of {name} over {shares[name]}, the last rows and lanes too."
        yield observation(Code.UNWRITTEN, message, fix)


def is_truncated(sample: Sample, name: str) -> bool:
    """Whether every element, right or wrong, is an answer cut toward zero."""
    output, dtype = sample.outputs[name], sample.excerpt.slots[name].dtype
    if not dtype.is_half or not output.actual[output.wrong].any():
        return False
    exact = replace(sample.excerpt, model=ErrorModel(one_rounding=True))
    reach = exact.right[name].error + exact.arithmetic.unit * np.abs(output.expected)
    low, high = (truncated(output.expected + side, dtype) for side in (-reach, reach))
    is_cut = (low <= output.actual) & (output.actual <= high)
    return bool(np.all(is_cut | ~np.isfinite(output.allowed + output.expected) & ~output.wrong))


def of_values(sample: Sample) -> Iterator[Clue]:
    """The signs that an op knows for itself, and those that any op can show."""
    excerpt = sample.excerpt
    yield from excerpt.op.symptoms(excerpt.case, excerpt.tensors, sample.output)
    for sign in () if excerpt.op.exact else _SIGNS:
        yield from sign(sample)


def of_extremes(sample: Sample) -> Iterator[Clue]:
    """Errors just where a function's argument or the answer is extreme, as after a clamp."""
    sites = {site.part: site for site in sample.excerpt.sites}
    for step, site in sites.items():
        if step.operands and step.primitive.dangers and step.primitive.kind == "element":
            code = Code.ACTIVATION if step.is_of("activation") else Code.FORMULA
            if argument := sites.get(step.operands[0]):
                what = f"the argument of {site.text}"
                yield from _beyond_an_edge(sample, argument.value.value, what, code)
    if sites:
        yield from _beyond_an_edge(sample, sample.output.expected, "the answer", sample.code)


def _beyond_an_edge(sample: Sample, values: Array, what: str, code: Code) -> Iterator[Clue]:
    wrong = sample.output.wrong
    if values.shape != wrong.shape or wrong.sum() < 2:  # a single one may be extreme by chance
        return
    for sign, side in ((-1, "less"), (1, "more")):
        edge = np.min(sign * values[wrong])
        beyond = np.count_nonzero(sign * values >= edge)
        # Some elements beyond the edge may be right, where another factor is zero.
        if edge > 0 and beyond < 2 * wrong.sum() and beyond <= wrong.size - _ENOUGH_ELEMENTS:
            where = f"{what} is {sign * edge:.3g} or {side}"
            message = f"for example, {sample.name} is wrong only where {where}"
            fix = "Check for a clamp or a cut-off."
            yield Clue(code, message, fix, Strength.FIT, f"{what} is extreme")


def _narrow_values(sample: Sample) -> Iterator[Clue]:
    """A float64 output that is nearly right, and all of whose values a float32 could hold."""
    output = sample.output
    if sample.excerpt.slots[sample.name].dtype != FLOAT64:
        return
    actual, expected = output.actual[output.wrong], output.expected[output.wrong]
    is_near = np.median(np.abs(actual / expected - 1)) < _TINY
    if is_near and actual.size >= _ENOUGH_ELEMENTS and np.all(actual.astype(np.float32) == actual):
        message = f"{sample.name} has only the precision of float32"
        yield Clue(Code.LOW_PRECISION, message, "Compute in float64.", Strength.SIGN, "float32")


def _cancellation(sample: Sample) -> Iterator[Clue]:
    """The errors are those that a variance in one pass is allowed, or a NaN where it may be < 0."""
    excerpt, site, output = sample.excerpt, sample.excerpt.norm_site, sample.output
    if (
        not (site and site.norm.measures and site.norm.centred)
        or output.wrong.shape != site.x.shape
    ):
        return
    total = site.moments.variance + site.norm.epsilon
    offsets = np.broadcast_to(np.abs(site.moments.mean) / np.sqrt(total), output.wrong.shape)
    if (offset := offsets[output.wrong].max()) < _FAR_FROM_ZERO:
        return
    relaxed = replace(excerpt, model=replace(excerpt.model, allow=frozenset({"one-pass-variance"})))
    assert relaxed.norm_site is not None
    may_be_negative = relaxed.norm_site.moments.variance_error > total
    is_within = errors_of(output) <= relaxed.stored(sample.name, relaxed.right[sample.name]).error
    # A wrong variance scales a group, and never turns an element's sign.
    collapsed = _collapsed_output(sample)
    is_turned = (output.actual - collapsed) * (output.expected - collapsed) < -(output.allowed**2)
    if np.all((is_within | may_be_negative) & ~is_turned | ~output.wrong):
        message = (
            f"groups whose mean is up to {offset:,.0f} times their spread are wrong, "
            "by as much as a variance in one pass, E[x^2] - E[x]^2, would make them"
        )
        clue = Clue(Code.ONE_PASS_VARIANCE, message, ONE_PASS_FIX, Strength.SIGN, "cancellation")
        yield replace(clue, allowance="one-pass-variance", needs_hard_data=True)


def _masked_groups(sample: Sample) -> Iterator[Clue]:
    """NaN just in groups that have a masked element, as comes of -inf less -inf."""
    excerpt, output = sample.excerpt, sample.output
    group, x = excerpt.group, excerpt.tensors[excerpt.op.main]
    if group is None or output.wrong.shape != x.shape or common_value(sample) != "NaN":
        return
    if np.all((group.sum(np.isneginf(x).astype(np.float64)) > 0) | ~output.wrong):
        message = f"{sample.name} is NaN, and only in groups that hold a -inf"
        fix = "Where a part of a group is all -inf, do not subtract its maximum from it."
        yield Clue(Code.FORMULA, message, fix, Strength.SIGN, "masked", needs_hard_data=True)


def _non_finite(sample: Sample) -> Iterator[Clue]:
    """NaN or infinity, just where some input or step of the formula is large."""
    excerpt, output = sample.excerpt, sample.output
    if np.isfinite(sample.wrong_values).any():
        return
    group, suspects = excerpt.group, []
    safe = _SAFE_IN_FLOAT16 if excerpt.case.dtype == FLOAT16 else _SAFE_OTHERWISE
    for site in excerpt.sites:
        sizes = site.value.absolute
        places = {f"where {site.text} is": sizes}
        if group and sizes.shape == excerpt.case.shape:
            places[f"in groups in which {site.text} reaches"] = group.max(sizes)
        for place, size in places.items():
            if size.ndim != output.wrong.ndim:
                continue
            if all(n in (1, m) for n, m in zip(size.shape, output.wrong.shape, strict=True)):
                least = np.broadcast_to(size, output.wrong.shape)[output.wrong].min()
                spared = np.count_nonzero((size >= least) & ~output.wrong)
                # Only one sign of a large value may overflow, so half of them may be spared.
                if least > safe and spared <= 2 * output.wrong.sum():
                    suspects.append((spared, f"{place} {least:.3g} or more in size"))
    if suspects:
        _, where = min(suspects, key=lambda suspect: suspect[0])
        message = f"{sample.name} is {common_value(sample)}, and only {where}"
        fix = "Use a form of the formula whose steps stay in range, or a wider type."
        yield Clue(Code.OVERFLOW, message, fix, Strength.SIGN, "non-finite", needs_hard_data=True)


def _overflowing_groups(sample: Sample) -> Iterator[Clue]:
    """Gross errors, only in the groups in which a step or a sum of squares is beyond float16."""
    excerpt, output, group = sample.excerpt, sample.output, sample.excerpt.group
    if excerpt.case.dtype != FLOAT16 or group is None or output.wrong.shape != excerpt.case.shape:
        return
    # An infinite divisor makes a group collapse, and one that saturates leaves it too large.
    has_collapsed = ~(np.abs(output.actual - _collapsed_output(sample)) > output.allowed)
    has_broken_down = np.all(has_collapsed | np.isinf(output.actual) | ~output.wrong)
    is_inflated = np.all((np.abs(output.actual) > np.abs(output.expected)) | ~output.wrong)
    in_wrong_groups = (group.sum(output.wrong * 1.0) > 0) & (excerpt.tensors[excerpt.op.main] != 0)
    has_saturated = is_inflated and 2 * output.wrong.sum() > in_wrong_groups.sum()
    beyond_casts = _beyond_missing_casts(sample)
    for what, sizes in _sizes_in_groups(excerpt, group):
        is_large = sizes > FLOAT16.highest
        message = f"{sample.name} is far off only in groups where {what} overflows float16"
        clue = Clue(Code.OVERFLOW, message, OVERFLOW_FIX, Strength.SIGN, "overflowing groups")
        # Saturation looks like any factor, so it tells only if other groups are right.
        is_telling = has_broken_down or (has_saturated and not is_large.all())
        if is_telling and np.all(is_large | ~output.wrong):
            yield replace(clue, needs_hard_data=True)
        elif beyond_casts.any() and np.all(is_large | ~beyond_casts):
            yield replace(clue, fix="Convert to float32 where the formula does.")


def _sizes_in_groups(excerpt: Excerpt, group: Reduction) -> Iterator[tuple[str, Array]]:
    """What may overflow, with its largest finite size in each group."""
    finite = partial(np.nan_to_num, posinf=0, neginf=0)
    for site in (site for site in excerpt.sites if site.value.value.shape == excerpt.case.shape):
        if site.value.normalized:
            squares = np.square(finite(site.operand().value))
            yield f"the sum of squares in {site.text}", site.group.sum(squares)
        else:
            yield site.text, group.max(finite(site.value.absolute))
    if not excerpt.norm_site and any(_squares(site.part) for site in excerpt.sites):
        yield "the sum of squares", group.sum(np.square(finite(excerpt.tensors[excerpt.op.main])))


def _squares(step: Expression) -> bool:
    is_product = step.applies("*") and step.operands[0] == step.operands[1]
    return is_product or step.applies("window_norm")


def _beyond_missing_casts(sample: Sample) -> Array:
    """Mark the errors that are too large for the roundings of the formula without its casts.

    A kernel that leaves out a cast to float32 rounds more, and may overflow too. If the formula
    has no such cast, nothing is marked.
    """
    casts = [site for site in sample.excerpt.sites if site.part.applies("float32")]
    if not (casts and sample.excerpt.has_right_formula):
        return np.zeros_like(sample.output.wrong)
    evaluation = casts[0].evaluation
    uncast = rewritten(
        evaluation.formulas, lambda _, part: part.operands[0] if part.applies("float32") else part
    )
    relaxed = sample.predicted(replace(evaluation, formulas=uncast).outputs(), sample.name)
    return sample.output.wrong & ~(errors_of(sample.output) <= relaxed.error)


def _collapsed_output(sample: Sample) -> Array | float:
    """What the first wrong output is if the formula's divisor becomes infinite."""
    if not (site := sample.excerpt.norm_site):
        return 0.0
    return sample.predicted(site.outputs(site.with_rstd, 0 * site.right.rstd)(), sample.name).value


def _tiny_answers(sample: Sample) -> Iterator[Clue]:
    """A tail that is cut off or clamped. A sum over it may spoil other answers, by what it lost."""
    output = sample.output
    sizes, errors = np.abs(output.expected), errors_of(output)
    is_lost = output.wrong & ~(errors < sizes / 2)
    limit = _TINY * min(largest_finite(sizes), 1)
    if not (is_lost.any() and np.all((errors + sizes)[is_lost] < limit)):
        return
    if np.any(output.wrong & (errors > output.allowed + errors[is_lost].sum())):
        return
    at = np.where(is_lost, sizes, -1).argmax()
    message = (
        f"tiny answers are lost: {output.expected.flat[at]:.2g} in {sample.name}, for one, comes "
        f"out as {output.actual.flat[at]:.2g}"
    )
    yield Clue(Code.LOW_PRECISION, message, "", Strength.SIGN, "tiny answers", allowance="floor")


def _shuffled(sample: Sample) -> Iterator[Clue]:
    """An output whose values, once sorted, are the right ones."""
    for name in sample.wrong_names:
        output = sample.outputs[name]
        if output.wrong.sum() < _ENOUGH_ELEMENTS or not np.isfinite(output.allowed).all():
            continue
        order = np.argsort(output.expected, axis=None)
        gaps = np.abs(np.sort(output.actual, axis=None) - output.expected.ravel()[order])
        limit = 2 * np.maximum(output.allowed.ravel()[order], np.median(output.allowed))
        is_clear = np.median(output.ratio[output.wrong]) > _CLEAR_RATIO
        # Elements with a wide bound may change places with their neighbours, and leave a few gaps.
        if is_clear and np.count_nonzero(~(gaps <= limit)) <= output.wrong.sum() // 16:
            message = f"{name} holds the right values in other places"
            fix = f"Check the order in which {name} is written."
            yield Clue(Code.LAYOUT, message, fix, Strength.SIGN, "shuffled")
            return


def _codes_at_the_ends(sample: Sample) -> Iterator[Clue]:
    """A quantized output that saturates wrongly. Its stored values are called codes."""
    output, slot = sample.output, sample.excerpt.slots[sample.name]
    if slot.quantization is None:
        return
    low, high = slot.dtype.lowest + 1, slot.dtype.highest - 1
    is_at_an_end = (output.expected <= low) | (output.expected >= high)
    # If nearly all the answers lie at the ends, then so do the wrong ones, whatever the cause.
    if is_at_an_end[output.wrong].all() and is_at_an_end.mean() < _NEARLY_ALL:
        message = "only codes at the ends of the type's range are wrong"
        yield Clue(Code.QUANTIZATION, message, WRITING_FIX, Strength.SIGN, "ends")


# Of two signs that as many cases have, the earlier one is taken.
_SIGNS = (
    _codes_at_the_ends,
    _masked_groups,
    _narrow_values,
    _cancellation,
    _non_finite,
    _overflowing_groups,
    _tiny_answers,
    _shuffled,
)


def common_value(sample: Sample) -> str:
    """What all the wrong elements are, such as "NaN" or "0"; empty if they differ."""
    actual = sample.wrong_values
    if np.isnan(actual).all():
        return "NaN"
    if not np.isfinite(actual).any():
        return "infinite" if np.isinf(actual).all() else "NaN or infinite"
    return f"{actual[0] or 0:g}" if actual.size > 1 and np.all(actual == actual[0]) else ""
