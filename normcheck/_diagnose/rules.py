"""What experiments on the kernel say about a finding."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.findings import Code, Finding, Trigger

AFFINE_FIX = "Multiply by gamma, then add beta, each at the element's own position."
ACTIVATION_FIX = "Apply the case's activation, with its activation_args, after gamma and beta."
_BEFORE_AFFINE = (Code.RESIDUAL, Code.EPSILON, Code.WRONG_STATISTICS, Code.ONE_PASS_VARIANCE)
_STEP_FIXES = {Code.AFFINE: AFFINE_FIX, Code.ACTIVATION: ACTIVATION_FIX}


class Learnt(NamedTuple):
    triggers: Sequence[Trigger]
    steps_left: Collection[Code]  # the optional steps that the smallest failing case still has


def surviving(
    conclude: Callable[[Collection[str]], Sequence[Finding]],
    experiment: Callable[[Finding], Learnt | None],
    contradicted: Callable[[Finding], bool],
    model: ErrorModel,
) -> list[Finding]:
    """Set aside one refuted cause after another, until all that are left fit the experiments.

    A finding is `contradicted` if it does not predict what the kernel does on other data.
    """
    aside: set[str] = set()
    while True:
        tested = [(finding, experiment(finding)) for finding in conclude(aside)]
        refuted = [f.formula or f.code for f, _ in tested if contradicted(f)]
        refuted += [f.code for f, learnt in tested if learnt and _is_refuted(f, learnt, model)]
        if not refuted or refuted[0] in aside:
            return [_named_by_trigger(f, learnt.triggers if learnt else ()) for f, learnt in tested]
        aside.add(refuted[0])


def is_on_one_path(triggers: Sequence[Trigger]) -> bool:
    """Whether a size or a feature decides, as it does for logic and not for rounding."""
    return any(trigger.kind in ("limit", "remainder", "feature") for trigger in triggers)


def _is_refuted(finding: Finding, learnt: Learnt, model: ErrorModel) -> bool:
    triggers = learnt.triggers
    kinds = {trigger.kind for trigger in triggers}
    if finding.evidence == "proof":
        return False
    if finding.code in _STEP_FIXES:
        return finding.code not in learnt.steps_left
    if finding.code == Code.TAIL and finding.evidence == "contrast":
        # A smaller and a larger size must both pass, and not because their data happen to be kind.
        return "remainder" not in kinds or "data" in kinds
    if finding.code == Code.LAYOUT:
        return finding.evidence == "contrast"  # that says on which path, not what is wrong there
    if finding.code == Code.ONE_PASS_VARIANCE and "data" not in kinds:
        return True  # nothing cancels in plain random data
    if finding.code in _BEFORE_AFFINE:
        return any(trigger.step == Code.AFFINE for trigger in triggers)
    if finding.code == Code.LOW_PRECISION and not (model.tight or model.assumptions):
        return is_on_one_path(triggers) and "dtype" not in kinds
    return False


def _named_by_trigger(finding: Finding, triggers: Sequence[Trigger]) -> Finding:
    """A fault that nothing else explains, and that goes with one optional step, lies in it."""
    steps = {trigger.step for trigger in triggers if trigger.step}
    if finding.code != Code.UNEXPLAINED or len(steps) != 1 or not steps <= _STEP_FIXES.keys():
        return finding
    [step] = steps
    message = finding.message.replace("no known cause fits", "no known formula fits")
    return replace(finding, code=step.value, message=message, fix=_STEP_FIXES[step])
