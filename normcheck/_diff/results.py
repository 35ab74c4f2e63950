"""What a comparison of two files found. Plain Python values: reading them needs no NumPy."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import add, attrgetter
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

if TYPE_CHECKING:
    from normcheck._core.picture import Picture

EntryVerdict: TypeAlias = Literal[
    "error", "missing", "shape", "type", "differs", "status",
    "skipped", "inconclusive", "within", "equal", "unsupported",
]  # fmt: skip
VERDICTS: tuple[EntryVerdict, ...] = get_args(EntryVerdict)  # the worst first
DIFFERENCES = VERDICTS[: VERDICTS.index("skipped")]
FileKind: TypeAlias = Literal["golden", "results", "plain"]
ToleranceRule: TypeAlias = Literal["exact", "flags", "stored", "zero"]
EntrySubject: TypeAlias = Literal["dataset", "attribute", "output", "case"]
Trend: TypeAlias = Literal["better", "worse"]
Measure: TypeAlias = Literal["status", "max_ratio", "max_abs_error"]
PlainValue: TypeAlias = bool | int | float | complex | str

_LONGEST_VALUE = 60
CLEAR_GROWTH = 2.0  # another order of the same sums changes an error by less


def literal(value: PlainValue) -> str:
    """Write a value for the report. Text is quoted, and cut short if it is long."""
    if not isinstance(value, str):
        return str(value)
    return f'"{value}"' if len(value) <= _LONGEST_VALUE else f'"{value[:_LONGEST_VALUE]}"...'


# These three are not frozen, which would triple the time to make them for thousands of tensors.
@dataclass(unsafe_hash=True)
class WorstElement:
    """The element that uses the largest share of its tolerance; without one, the furthest off."""

    index: tuple[int, ...]  # logical
    a: PlainValue
    b: PlainValue
    error: float
    allowed: float


@dataclass(unsafe_hash=True)
class Figures:
    """The counts and largest errors of a pair of tensors, or of a part of one."""

    elements: int = 0
    over: int = 0  # beyond the tolerance
    unmatched: int = 0  # of those, the ones that no tolerance admits, such as a NaN on one side
    unjudged: int = 0  # unequal, but their stored allowed error is NaN
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    max_ulp_error: float = 0.0
    max_ratio: float = 0.0
    max_matched_error: float = 0.0  # absolute; the four above are infinite if any is unmatched
    non_finite: tuple[int, int, int, int] = (0, 0, 0, 0)  # NaNs and infinities in A, then in B
    worst: WorstElement | None = None

    @property
    def rank(self) -> tuple[float, float]:
        """How bad the worst element is. Where its share is 0 or infinite, its error decides."""
        error = self.worst.error if self.worst else 0.0
        return self.max_ratio, error if self.max_ratio in (0, math.inf) else 0.0

    def joined(self, later: "Figures") -> "Figures":
        """Give the figures of two parts of a tensor. Of equally bad elements, the first stays."""
        nan_a, inf_a, nan_b, inf_b = map(add, self.non_finite, later.non_finite)
        return Figures(
            self.elements + later.elements,
            self.over + later.over,
            self.unmatched + later.unmatched,
            self.unjudged + later.unjudged,
            max(self.max_abs_error, later.max_abs_error),
            max(self.max_rel_error, later.max_rel_error),
            max(self.max_ulp_error, later.max_ulp_error),
            max(self.max_ratio, later.max_ratio),
            max(self.max_matched_error, later.max_matched_error),
            (nan_a, inf_a, nan_b, inf_b),
            later.worst if later.worst and later.rank > self.rank else self.worst,
        )

    @property
    def smallest_tolerance(self) -> dict[str, float]:
        """The least value of each of atol, rtol and ulp that would pass on its own."""
        if self.unjudged:
            return {}
        # A quotient is rounded, so multiplying it out again may fall just short.
        rtol = math.nextafter(self.max_rel_error, math.inf) if self.max_rel_error else 0.0
        needed = {"atol": self.max_abs_error, "rtol": rtol, "ulp": self.max_ulp_error}
        return {name: value for name, value in needed.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Side:
    """A tensor as one of the files holds it."""

    dtype: str
    shape: tuple[int, ...] | None  # logical; None for a null dataspace
    layout: str = ""


@dataclass(unsafe_hash=True)
class TensorDiff:
    """An entry of the report. Each field of a dataset's records has one of its own."""

    name: str
    verdict: EntryVerdict = "equal"
    reason: str = ""  # for a verdict that no figures explain
    subject: EntrySubject = "dataset"
    a: Side | None = None
    b: Side | None = None
    axes: str = ""  # the letters of the logical axes, if they are known
    figures: Figures | None = None
    numeric: bool = True  # False for strings and the like, to which no tolerance applies
    paired_with: str = ""  # B's case, where its id is not A's
    has_bound: bool = False  # it is judged by allowed errors that the files hold
    is_conclusive: bool = True  # whether those mean anything

    def only_in(self, side: str) -> "TensorDiff":
        return replace(self, verdict="missing", reason=f"only in {side}")

    def add(self, part: Figures) -> None:
        """Count in the figures of a further part of the values."""
        found = self.figures.joined(part) if self.figures and self.figures.elements else part
        self.figures = found
        if found.over:
            self.verdict = "differs"
        elif found.max_abs_error or found.unjudged:
            is_judged = self.is_conclusive and found.unjudged < found.elements
            self.verdict = "within" if is_judged else "inconclusive"

    @property
    def is_difference(self) -> bool:
        return self.verdict in DIFFERENCES

    @property
    def severity(self) -> tuple[float, ...]:
        """The order of entries, in which larger is worse."""
        found, place = self.figures or Figures(), -VERDICTS.index(self.verdict)
        return place, found.max_ratio, found.max_ulp_error, found.max_abs_error


@dataclass(frozen=True)
class RunOutcome:
    """How a case did against the reference, in one result file."""

    status: str
    max_ratio: float | None
    max_abs_error: float | None


@dataclass(frozen=True)
class Change:
    """A case that did better or worse in B than in A."""

    case: str
    trend: Trend
    by: Measure
    a: RunOutcome
    b: RunOutcome
    # B's largest error over A's, if that is beyond `CLEAR_GROWTH` or --fail-worse, and B's error is
    # more than a few roundings.
    growth: float | None = None

    @property
    def size(self) -> tuple[bool, float, bool, float]:
        """The order of changes: by status, by growth, and then by the gap that decided."""
        by = "max_ratio" if self.by == "status" else self.by
        before, after = getattr(self.a, by), getattr(self.b, by)
        gap = math.inf if before is None or after is None else abs(after - before)
        gap = 0.0 if math.isnan(gap) else gap
        return self.by == "status", self.growth or 0, by == "max_ratio", gap


@dataclass(frozen=True)
class ComparedFile:
    path: str
    kind: FileKind
    origin: str = ""  # the implementation that a result file is from
    apart: tuple[str, ...] = ()  # the flags and versions of its run that the other run lacks


@dataclass(frozen=True)
class DiffReport:
    """What `diff` found. The files agree if `exit_status` is 0."""

    a: ComparedFile
    b: ComparedFile
    rule: ToleranceRule
    tolerance: Mapping[str, float]  # atol, rtol and ulp, under the rule "flags"
    entries: tuple[TensorDiff, ...]  # the worst first
    changes: tuple[Change, ...] = ()  # between two result files, the largest first
    problems: tuple[str, ...] = ()  # why less was compared than it would seem
    pictures: Mapping[str, "Picture"] = field(default_factory=dict)  # by the entry's name
    attributes: tuple[TensorDiff, ...] = ()  # that differ; among the entries too, if they count
    is_with_itself: bool = False  # A and B name one and the same
    notes: tuple[str, ...] = ()  # on patterns that took less than it would seem
    fail_worse: float | None = None

    @property
    def summary(self) -> dict[EntryVerdict, int]:
        counts = Counter(entry.verdict for entry in self.entries)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def differences(self) -> tuple[TensorDiff, ...]:
        return tuple(entry for entry in self.entries if entry.is_difference)

    @property
    def regressions(self) -> list[Change]:
        """The cases whose error grew by more than --fail-worse admits, or without it clearly."""
        limit = self.fail_worse or CLEAR_GROWTH
        return [change for change in self.changes if change.growth and change.growth > limit]

    @property
    def exit_status(self) -> int:
        if self.differences or (self.fail_worse and self.regressions):
            return 1
        return 2 if self.problems else 0

    @property
    def smallest_tolerance(self) -> dict[str, float]:
        """The least value of each term that would pass all compared values on its own."""
        each = [entry.figures for entry in self.entries if entry.figures]
        names = ("unjudged", "max_abs_error", "max_rel_error", "max_ulp_error")
        largest: dict[str, Any] = {n: max(map(attrgetter(n), each), default=0) for n in names}
        return Figures(**largest).smallest_tolerance if each else {}
