"""The clues in one failed case. The kernel is not called."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength, observation
from normcheck._core.keywords import as_typed
from normcheck._diagnose import allowances, signs, steps
from normcheck._diagnose.mistakes import known_mistakes
from normcheck._diagnose.places import Places
from normcheck._diagnose.sample import Sample, errors_of, take_sample
from normcheck._formula.evaluation import Mistake, Outputs
from normcheck._judge.results import CaseResult
from normcheck._judge.verdict import TRUNCATED

DESCRIPTION = "description"  # the topic of the clue that only says what the errors look like
_SHALLOW = 256  # a depth of sums at which a gross error stands out, however long the sum
# Many a mistake gives NaN on some data. Only for these is a NaN or an infinity the usual symptom.
_GIVING_NAN = (Code.OVERFLOW, Code.EPSILON, Code.ONE_PASS_VARIANCE, Code.LOW_PRECISION)
_SMALL_SHARE = 0.095  # errors of 10% or more are simply wrong, and their size says nothing
_QUICK_TO_SCAN = 1 << 20  # elements. A larger output is scanned only if nothing else explains it


def with_clues(
    data: CaseData,
    outputs: Mapping[str, Array],
    result: CaseResult,
    model: ErrorModel,
    shares: Mapping[str, str] | None = None,
    wanted: Callable[[str], bool] = lambda topic: True,
) -> CaseResult:
    """The result with the clues that its outputs hold, after those of the guards.

    `shares` maps each output that was written in place to the input whose memory it has. Of the
    costly tests, only those with a `wanted` topic are run.
    """
    if result.status != "fail":
        return result
    clues = list(result.clues)
    if result.worst is None:
        clues.append(signs.of_misfit(data.case, outputs, result.reason))
    elif result.wrong_elements:
        with np.errstate(all="ignore"):
            clues += signs.of_overwritten(data, outputs, shares, model) if shares else ()
            clues += _examine(data, outputs, result, model, wanted)
    return replace(result, clues=tuple(clues))


def fitting_formulas(
    data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
) -> list[str]:
    """The names of the known mistakes that reproduce the wrong outputs of a failed case."""
    with np.errstate(all="ignore"):
        sample = _sample(data, outputs, result, model)
        if result.verdicts_disagree:
            clues = list(_within_bound(sample))
        else:
            clues = _tried(sample, _mistakes(sample)) if sample.wrong_names else []
    return [clue.formula for clue in clues if clue.formula]


def _sample(
    data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
) -> Sample:
    """The sample to examine.

    A long sum has so wide a bound that only a one-sided limit may object to a gross error. The
    sample then gets the bound of a shallow sum, under which the wrong elements stand out.
    """
    assert result.worst is not None
    sample = take_sample(data, outputs, result.worst, model)
    if sample.wrong_names or model.depth:
        return sample
    return take_sample(data, outputs, result.worst, replace(model, depth=_SHALLOW))


def _examine(
    data: CaseData,
    outputs: Mapping[str, Array],
    result: CaseResult,
    model: ErrorModel,
    wanted: Callable[[str], bool],
) -> list[Clue]:
    """The clues in wrong values. The costly fits are left out once a formula is proved."""
    sample = replace(_sample(data, outputs, result, model), wants=wanted)
    if result.verdicts_disagree:
        return list(_within_bound(sample))
    if not sample.wrong_names:
        return [_beyond_limits(sample)]
    if all(signs.is_truncated(sample, name) for name in sample.wrong_names):
        return [TRUNCATED]
    narrowed = list(_beyond_assumptions(data, outputs, result, model))
    # In a single group, the rounding of one sum looks just like a factor, or like a few lost terms.
    group, can_be_fitted = sample.excerpt.group, np.isfinite(sample.wrong_values).all()
    may_be_one_sum = narrowed and group and group.count == math.prod(sample.excerpt.case.shape)
    mistakes = (m for m in _mistakes(sample) if not (may_be_one_sum and m.code == Code.TAIL))
    clues = _without_doubtful_figures(_tried(sample, mistakes))
    if not _has(clues, Strength.PROOF):
        clues += _tried(sample, steps.exact_changes(sample))
    clues += signs.of_values(sample)
    if can_be_fitted:
        clues += steps.loose_fits(sample)
    if not _has(clues, Strength.PROOF):
        if can_be_fitted and not may_be_one_sum:
            clues += steps.fits(sample)
        clues += [*signs.of_extremes(sample), *narrowed, *allowances.admitting(sample)]
    places = None
    if math.prod(data.case.shape) <= _QUICK_TO_SCAN or not _has(clues, Strength.FIT):
        places = Places.of(data, outputs, sample.name, model)
        at_an_end = list(places.clues())
        if at_an_end and signs.common_value(sample):
            # One value throughout is fitted by a factor of zero, which says less than its place.
            clues = [clue for clue in clues if clue.strength != Strength.FIT]
        clues += at_an_end
    return [*clues, _description(sample, places)]


def _mistakes(sample: Sample) -> Iterator[Mistake]:
    """The known mistakes that act on the sample as they do on the whole case."""
    excerpt = sample.excerpt
    if excerpt.has_right_formula:
        yield from (m for m in known_mistakes(excerpt) if excerpt.has_whole_sums or not m.in_sums)


def _without_doubtful_figures(clues: list[Clue]) -> list[Clue]:
    """If a mistake fits with several numbers, such as lengths of a buffer, none is stated."""
    fits = Counter(clue.formula for clue in clues if clue.formula)
    return [replace(c, message=c.formula) if fits[c.formula] > 1 else c for c in clues]


def _has(clues: list[Clue], strength: Strength) -> bool:
    return any(clue.strength >= strength for clue in clues)


def _tried(sample: Sample, mistakes: Iterable[Mistake]) -> list[Clue]:
    """A proof for each that reproduces the outputs, or a note if it would fail the case too."""
    clues, is_any_finite = [], np.isfinite(sample.wrong_values).any()
    for mistake in (mistake for mistake in mistakes if sample.wants(mistake.name)):
        if not sample.has_shapes_of(computed := mistake.compute()):
            continue
        may_fit = is_any_finite or mistake.code in _GIVING_NAN
        is_close = may_fit and _comes_closer(sample, computed)
        reproduced = sample.reproduced(computed) if is_close else set()
        if reproduced == sample.outputs.keys():
            clues.append(_proof(mistake))
        # A fault that spares the main output cannot lie in a step that it depends on.
        elif reproduced >= {next(iter(sample.outputs)), *sample.wrong_names}:
            clue = _proof(mistake)
            message = f"{clue.message}, in {' and '.join(sample.wrong_names)} alone"
            clues.append(replace(clue, message=message, strength=Strength.SIGN))
        elif sample.would_be_wrong(computed):
            clues.append(Clue(mistake.code, mistake.name, "", Strength.NOTE, mistake.name))
    return clues


def _proof(mistake: Mistake) -> Clue:
    clue = Clue(mistake.code, mistake.detail or mistake.name, mistake.fix, Strength.PROOF)
    return replace(clue, topic=mistake.name, formula=mistake.name, allowance=mistake.allowance)


def _comes_closer(sample: Sample, computed: Outputs) -> bool:
    """A cheap first test: the formula must halve the error of the worst element."""
    output = sample.output
    if sample.excerpt.slots[sample.name].quantization:
        return True
    value = sample.at_worst(sample.excerpt.completed(computed)[sample.name].value)
    actual, expected = sample.at_worst(output.actual), sample.at_worst(output.expected)
    return not abs(value - actual) > abs(expected - actual) / 2


def _within_bound(sample: Sample) -> Iterator[Clue]:
    """The clues for errors that only a spec's tolerance objects to.

    The bound cannot tell formulas apart here, so one counts if it leaves a tenth of the error.
    """
    outputs = sample.outputs
    limit = max(errors_of(output).max() for output in outputs.values()) / 10
    for mistake in _mistakes(sample):
        if sample.has_shapes_of(computed := mistake.compute()):
            gaps = (sample.predicted(computed, n).value - outputs[n].actual for n in outputs)
            if all(np.all(np.abs(gap) < limit) for gap in gaps):
                yield _proof(mistake)
    message = "the outputs are within the derived bound, and fail only the spec's tolerance"
    fix = "Make the kernel more accurate if the tolerance is a requirement; if not, remove it."
    yield Clue(Code.UNEXPLAINED, message, fix, Strength.NOTE, DESCRIPTION)


def _beyond_limits(sample: Sample) -> Clue:
    """The clue for a case that is within its symmetric bound, and fails a one-sided limit."""
    if not any(np.isnan(output.allowed).any() for output in sample.outputs.values()):
        message = "the bound is wide here, but an output lies where no rounding could take it"
        return Clue(Code.UNEXPLAINED, message, "", Strength.NOTE, DESCRIPTION)
    return observation(
        Code.OVERFLOW,
        "where a step of the formula may overflow, no evaluation of it gives that output",
        "Let that step become infinite, or use a form of the formula that stays in range.",
    )


def _beyond_assumptions(
    data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
) -> Iterator[Clue]:
    """The clue for errors that only --tight or --assume objects to."""
    assert result.worst is not None
    plain = replace(model, tight=False, one_rounding=False, depth=None)
    if plain != model and not take_sample(data, outputs, result.worst, plain).wrong_names:
        flags = [as_typed("tight")] if model.tight else []
        flags += [as_typed("assume", *model.assumptions)] if model.assumptions else []
        message = f"the errors are within the standard bound, but beyond that of {' '.join(flags)}"
        fix = "Sum in more lanes, round only the output to a half type, or assume less."
        yield Clue(Code.LOW_PRECISION, message, fix, Strength.SIGN, "assumptions")


def _description(sample: Sample, places: Places | None) -> Clue:
    """What is said where no cause is found. Its code is that of the first wrong output with one."""
    name, *others = sample.wrong_names
    parts = [f"{name} is wrong"]
    if places and (number := int(places.wrong.sum())):
        is_whole = sample.output.wrong.size == places.wrong.size
        value = signs.common_value(sample) if is_whole else ""
        elements = f"{number:,} of the {places.wrong.size:,} elements of {name}"
        parts = [f"{elements} {'are' if number > 1 else 'is'} {value or 'wrong'}"]
        parts += filter(None, [places.in_words, "" if value else _size_of_errors(sample)])
    message = f"no known mistake fits; in one case {', '.join(parts)}"
    if others:
        message += f"; {' and '.join(others)} {'are' if others[1:] else 'is'} wrong too"
    outputs = sample.excerpt.op.possible_outputs
    codes = filter(None, (outputs[each].fault_code for each in sample.wrong_names))
    code = next(codes, Code.UNEXPLAINED)
    if code == Code.FORMULA and places and places.in_words:
        code = Code.UNEXPLAINED  # another formula would not keep to some positions
    return Clue(code, message, "", Strength.NOTE, DESCRIPTION)


def _size_of_errors(sample: Sample) -> str:
    output = sample.output
    share = errors_of(output)[output.wrong].max() / np.abs(output.expected[output.wrong]).max()
    return f"by up to about {100 * share:.1g}% of the largest" if 0 < share < _SMALL_SHARE else ""
