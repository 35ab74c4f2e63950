"""The clues in one failed case. The kernel is not called."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength, observation
from normcheck._diagnose import allowances, signs, steps
from normcheck._diagnose.mistakes import known_mistakes
from normcheck._diagnose.places import Places
from normcheck._diagnose.sample import Hypothesis, Sample, take_sample
from normcheck._formula.evaluation import Mistake, Outputs
from normcheck._judge.results import CaseResult, Worst

DESCRIPTION = "description"  # the topic of the clue that only says what the errors look like
_SHALLOW = 256  # a depth of sums at which a gross error stands out, however long the sum
# Many a mistake gives NaN on some data. Only for these is a NaN or an infinity the usual symptom.
_GIVING_NAN = (Code.OVERFLOW, Code.EPSILON, Code.ONE_PASS_VARIANCE, Code.LOW_PRECISION)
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

    `shares` has, for an output that was written in place, the input. Of the costly hypotheses,
    only those with a `wanted` topic are tested.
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
    assert result.worst is not None
    with np.errstate(all="ignore"):
        sample = _sample(data, outputs, result.worst, model)
        if result.verdicts_disagree:
            return [clue.formula for clue in _within_bound(sample) if clue.formula]
        mistakes = known_mistakes(sample.excerpt) if sample.wrong_names else ()
        return [clue.formula for m in mistakes for clue in _tried(sample, m) if clue.formula]


def _sample(
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel
) -> Sample:
    """The sample to examine. If only a one-sided limit objects, its bound is made narrower."""
    sample = take_sample(data, outputs, worst, model)
    if sample.wrong_names or model.depth:
        return sample
    return take_sample(data, outputs, worst, replace(model, depth=_SHALLOW))


def _examine(
    data: CaseData,
    outputs: Mapping[str, Array],
    result: CaseResult,
    model: ErrorModel,
    wanted: Callable[[str], bool],
) -> list[Clue]:
    """The clues in wrong values. The costly fits are left out once a formula is proved."""
    assert result.worst is not None
    sample = _sample(data, outputs, result.worst, model)
    if result.verdicts_disagree:
        return list(_within_bound(sample))
    if not sample.wrong_names:
        return [_beyond_limits(sample)]
    if badly_rounded := list(signs.of_rounding(sample)):
        return badly_rounded

    def tested(hypotheses: Iterable[Hypothesis]) -> list[Clue]:
        return [clue for topic, test in hypotheses if wanted(topic) for clue in test()]

    def tried(mistakes: Iterable[Mistake]) -> list[Clue]:
        return tested(Hypothesis(m.name, partial(_tried, sample, m)) for m in mistakes)

    narrowed = list(_beyond_assumptions(data, outputs, result.worst, model))
    # In a single group, the rounding of one sum looks just like a factor, or like a few lost terms.
    may_be_one_sum = bool(narrowed) and _has_one_group(sample)
    mistakes = [
        mistake
        for mistake in known_mistakes(sample.excerpt)
        if not (may_be_one_sum and mistake.code == Code.TAIL)
    ]
    # Errors near the bound may fit several formulas, and the closest is then the likeliest.
    clues = tried(sorted(mistakes, key=partial(_distance, sample)) if narrowed else mistakes)
    clues = _without_doubtful_figures(clues)
    if not _has(clues, Strength.PROOF):
        clues += tried(steps.exact_changes(sample))
    clues += signs.of_values(sample)
    clues += tested(steps.loose_fits(sample))
    if not _has(clues, Strength.PROOF):
        if not may_be_one_sum:
            clues += tested(steps.fits(sample))
        clues += signs.of_extremes(sample)
        clues += narrowed
        clues += tested(allowances.hypotheses(sample))
    places = None
    if math.prod(data.case.shape) <= _QUICK_TO_SCAN or not _has(clues, Strength.FIT):
        places = Places.of(data, outputs, sample.name, model)
        at_an_end = list(places.clues())
        if at_an_end and signs.described(sample.output):
            # One value throughout is fitted by a factor of zero, which says less than its place.
            clues = [clue for clue in clues if clue.strength != Strength.FIT]
        clues += at_an_end
    return [*clues, _description(sample, places)]


def _without_doubtful_figures(clues: list[Clue]) -> list[Clue]:
    """If a mistake fits with several numbers, such as lengths of a buffer, none is stated."""
    fits = Counter(clue.formula for clue in clues if clue.formula)
    return [replace(c, message=c.formula) if fits[c.formula] > 1 else c for c in clues]


def _has_one_group(sample: Sample) -> bool:
    case = sample.excerpt.case
    group = sample.excerpt.op.data_group(case)
    return group is not None and group.count == math.prod(case.shape)


def _has(clues: list[Clue], strength: Strength) -> bool:
    return any(clue.strength >= strength for clue in clues)


def _tried(sample: Sample, mistake: Mistake) -> Iterator[Clue]:
    """A proof if the mistake reproduces the outputs; or a note if it would fail the case too."""
    computed = mistake.compute()
    if not sample.has_shapes_of(computed):
        return
    output = sample.output
    is_telling = mistake.code in _GIVING_NAN or np.isfinite(output.actual[output.wrong]).any()
    is_close = is_telling and _comes_closer(sample, computed)
    reproduced = sample.reproduced(computed) if is_close else set()
    if reproduced == sample.outputs.keys():
        yield _proof(mistake)
    # A fault that spares the main output cannot lie in a step that it depends on.
    elif reproduced >= {next(iter(sample.outputs)), *sample.wrong_names}:
        clue = _proof(mistake)
        message = f"{clue.message}, in {' and '.join(sample.wrong_names)} alone"
        yield replace(clue, message=message, strength=Strength.SIGN)
    elif sample.would_be_wrong(computed):
        yield Clue(mistake.code, mistake.name, "", Strength.NOTE, mistake.name)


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


def _distance(sample: Sample, mistake: Mistake) -> float:
    """The largest error that the kernel's outputs have if the mistake is taken as the answer."""
    computed = mistake.compute()
    if not sample.has_shapes_of(computed):
        return math.inf
    gaps = (sample.predicted(computed, n).value - o.actual for n, o in sample.outputs.items())
    return float(np.nan_to_num(np.max([np.abs(gap).max() for gap in gaps]), nan=math.inf))


def _within_bound(sample: Sample) -> Iterator[Clue]:
    """The clues for errors that only a spec's tolerance objects to.

    The bound cannot tell formulas apart here, so one counts if it leaves a tenth of the error.
    """
    error = max(np.abs(o.expected - o.actual).max() for o in sample.outputs.values())
    for mistake in known_mistakes(sample.excerpt):
        if _distance(sample, mistake) < error / 10:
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
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel
) -> Iterator[Clue]:
    """The clue for errors that only --tight or --assume objects to."""
    plain = replace(model, tight=False, one_rounding=False, depth=None)
    if plain != model and not take_sample(data, outputs, worst, plain).wrong_names:
        flags = ["--tight"] * model.tight + [f"--assume {each}" for each in model.assumptions]
        message = f"the errors are within the standard bound, but beyond that of {' '.join(flags)}"
        fix = "Sum in more lanes, round only the output to a half type, or assume less."
        yield Clue(Code.LOW_PRECISION, message, fix, Strength.SIGN, "assumptions")


def _description(sample: Sample, places: Places | None) -> Clue:
    """What is said where no cause is found. Its code is that of the first wrong output with one."""
    name, *others = sample.wrong_names
    parts = [f"{name} is wrong"]
    if places and (number := int(places.wrong.sum())):
        is_whole = sample.output.wrong.size == places.wrong.size
        value = signs.described(sample.output) if is_whole else ""
        elements = f"{number:,} of the {places.wrong.size:,} elements of {name}"
        parts = [f"{elements} {'are' if number > 1 else 'is'} {value or 'wrong'}"]
        parts += filter(None, [str(places), "" if value else _size_of_errors(sample)])
    message = f"no known mistake fits; in one case {', '.join(parts)}"
    if others:
        message += f"; {' and '.join(others)} {'are' if others[1:] else 'is'} wrong too"
    outputs = sample.excerpt.op.possible_outputs
    codes = filter(None, (outputs[each].fault_code for each in sample.wrong_names))
    return Clue(next(codes, Code.UNEXPLAINED), message, "", Strength.NOTE, DESCRIPTION)


def _size_of_errors(sample: Sample) -> str:
    output = sample.output
    errors = np.abs(output.actual - output.expected)[output.wrong]
    share = errors.max() / np.max(np.abs(output.expected), where=output.wrong, initial=0)
    return f"by up to about {100 * share:.1g}% of the largest" if 0 < share < 0.095 else ""
