"""Try named wrong formulas against what the kernel returned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normcheck._bounds.estimate import Estimate
from normcheck._core.case import Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Strength
from normcheck._diagnose.mistakes import known_mistakes
from normcheck._diagnose.sample import Sample
from normcheck._formula.evaluation import Mistake
from normcheck._ops.base.op import WrongOutput

# A wrong formula's own roundings are known only roughly.
_SLACK = 2.0


def clues(sample: Sample) -> Iterator[Clue]:
    for mistake in known_mistakes(sample.scene):
        if (outputs := explained_outputs(mistake, sample)) == list(sample.outputs):
            yield clue_for(mistake)
        elif outputs:
            # The others may have been computed apart, but the formula is proved only by all.
            clue, names = clue_for(mistake, Strength.SIGN), " and ".join(sample.wrong_names)
            yield replace(clue, message=f"{clue.message}, in {names} alone")


def closest_clue(sample: Sample) -> tuple[Clue, ...]:
    """Errors near the bound may fit several formulas. The one that leaves least, if any fits."""
    name = sample.wrong_names[0]

    def distance(mistake: Mistake) -> float:
        predicted = sample.scene.stored(name, mistake.compute()[name]).value
        return float(np.nansum(np.square(predicted - sample.outputs[name].actual)))

    fitting = [mistake for mistake in known_mistakes(sample.scene) if explains(mistake, sample)]
    return (clue_for(min(fitting, key=distance)),) if fitting else ()


def clues_within_bound(sample: Sample) -> Iterator[Clue]:
    """For errors that only a spec's tolerance objects to: formulas that leave a tenth of them."""
    scene = sample.scene

    def distance(values: dict[str, Array]) -> float:
        gaps = (np.abs(values[name] - output.actual) for name, output in sample.outputs.items())
        return float(np.max([gap.max() for gap in gaps]))

    error = distance({name: output.expected for name, output in sample.outputs.items()})
    for mistake in known_mistakes(scene):
        computed = mistake.compute()
        if distance({n: scene.stored(n, computed[n]).value for n in sample.outputs}) < error / 10:
            yield clue_for(mistake)


def clue_for(mistake: Mistake, strength: Strength = Strength.PROOF) -> Clue:
    message, name = mistake.detail or mistake.name, mistake.name
    return Clue(mistake.code, message, mistake.fix, strength, name, name, mistake.allowance)


def explains(mistake: Mistake, sample: Sample) -> bool:
    return bool(explained_outputs(mistake, sample))


def explained_outputs(mistake: Mistake, sample: Sample) -> list[str]:
    """Those that are this formula's, to within its rounding errors, if all wrong ones are."""
    computed, scene = mistake.compute(), sample.scene
    if any(
        computed[name].value.shape != output.actual.shape for name, output in sample.outputs.items()
    ):
        return []
    first = sample.wrong_names[0]
    if scene.slots[first].quantization is None and not _comes_closer(
        computed[first], sample.outputs[first]
    ):
        return []
    agreeing = [
        name
        for name, output in sample.outputs.items()
        if _agrees(scene.stored(name, computed[name]), output, scene.slots[name])
    ]
    # A fault that spares the main output cannot lie in a step that it depends on.
    return agreeing if {sample.main, *sample.wrong_names} <= set(agreeing) else []


def _comes_closer(predicted: Estimate, output: WrongOutput) -> bool:
    """A cheap first test, at the worst element alone."""
    at = output.ratio.argmax()
    value, actual = predicted.value.flat[at], output.actual.flat[at]
    return not abs(value - actual) > abs(output.expected.flat[at] - actual) / 2


def _agrees(predicted: Estimate, output: WrongOutput, slot: Slot) -> bool:
    value, actual, error = predicted.value, output.actual, predicted.error
    error = error if slot.quantization else _SLACK * error
    breaks_down = ~(np.abs(value) <= slot.dtype.highest)
    close = np.abs(value - actual) <= error
    unjudged = np.isnan(output.allowed) | ~np.asarray(predicted.judged) | ~np.isfinite(error)
    if not np.all(close | breaks_down | unjudged):
        return False
    # Agreement counts only where the formula is told apart from the right one.
    told_apart = close & (np.abs(value - actual) < 0.75 * np.abs(output.expected - actual))
    told_apart &= error < 4 * np.abs(output.expected - actual) + 4 * output.allowed
    foreseen = (told_apart | (breaks_down & ~np.isfinite(actual)))[output.wrong]
    return foreseen.size == 0 or bool(foreseen.mean() >= 0.5)
