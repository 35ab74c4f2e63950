"""The strictest `--assume` flags that a kernel meets, which a passing run advises.

The depth to advise is the largest that any case needs. So each case is first tried at the depth
that the cases before it needed, and only if it fails there at twice that, and so on. That costs one
trial for most cases. The maximum does not depend on their order, or on how they are dealt to
processes.
"""

from dataclasses import replace
from functools import lru_cache

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ROUNDING_EARLY, STANDARD, ErrorModel
from normcheck._judge.results import CaseResult, LeastDepths, Report
from normcheck._judge.strictness import Strictness
from normcheck._ops import op_for

_LEAST_DEPTH = 8  # a tree over 256 addends; to advise less would gain next to nothing
# Errors differ from seed to seed, so the advice is this many times the depth that was needed.
_MARGIN = 4
# Among fewer elements of a narrow type, a second rounding may fail to show.
_ENOUGH_ELEMENTS = 1000


class DepthSearch:
    """Keeps the least depths at which all the cases so far have passed."""

    def __init__(self) -> None:
        self._met: LeastDepths | None = LeastDepths(_LEAST_DEPTH, _LEAST_DEPTH)

    def after(self, strictness: Strictness) -> LeastDepths | None:
        """Take in a case that has passed under its model, and return the depths so far.

        They are None once the search has been given up.
        """
        if self._met is None:
            return None
        model, depth, once = strictness.model, self._met.depth, self._met.depth_rounding_once
        if once is not None and not (model.allow & ROUNDING_EARLY or model.steps):
            once = _least_depth(strictness, _rounding_once(model), once)
        else:
            once = None
        least = _least_depth(strictness, model, depth)
        self._met = LeastDepths(least, once) if least else None
        return self._met

    def give_up(self) -> None:
        """Stop searching, as a run with a failure gets no advice."""
        self._met = None


@lru_cache
def _rounding_once(model: ErrorModel) -> ErrorModel:
    return replace(model, one_rounding=True)


@lru_cache
def _no_deeper_than(model: ErrorModel, depth: int) -> ErrorModel:
    return replace(model, depth=min(depth, model.depth or depth))


def _least_depth(strictness: Strictness, model: ErrorModel, start: int) -> int | None:
    """Try `start` and its doubles, and return the first at which the case passes, or None."""

    def passes(depth: int) -> bool:
        return strictness.meets(_no_deeper_than(model, depth))

    if passes(start):
        return start
    if not strictness.meets(model):
        return None
    depth = 2 * start
    while depth < strictness.deepest and not passes(depth):
        depth *= 2
    return depth


def with_advice(report: Report) -> Report:
    """Return the report with `assume` set, if the run has passed."""
    if report.exit_status != 0:
        return report
    model, cases = report.model, [result for result in report.cases if result.met_so_far]
    met = [result.met_so_far for result in cases if result.met_so_far]
    depths_rounding_once = [each.depth_rounding_once for each in met]
    narrow_elements = sum(result.elements for result in cases if _has_narrow_types(result))
    once = model.one_rounding or (
        None not in depths_rounding_once and narrow_elements >= _ENOUGH_ELEMENTS
    )
    needed = filter(None, depths_rounding_once) if once else (each.depth for each in met)
    advised = _MARGIN * max(needed, default=0)
    # A depth that no sum has put to the test would be a guess about longer ones.
    tested = advised < max(map(_longest_sum, cases), default=0) - 1
    depth = min(advised, model.depth or advised) if tested else model.depth
    advised_model = replace(model, one_rounding=once, depth=depth)
    return replace(report, assume=tuple(advised_model.assumptions))


def _has_narrow_types(result: CaseResult) -> bool:
    return Arithmetic(result.case, STANDARD).has_narrow_types


def _longest_sum(result: CaseResult) -> int:
    return max((r.count for r in op_for(result.case).reductions(result.case)), default=0)
