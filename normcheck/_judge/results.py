"""What a run of `verify` found, and the order in which a report shows it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Literal, TypeAlias, TypeVar, get_args

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Failure, Finding
from normcheck._core.picture import Picture

Status: TypeAlias = Literal["pass", "fail", "error", "unsupported", "inconclusive", "known"]
Rule: TypeAlias = Literal["derived", "spec", "exact"]
STATUSES: tuple[Status, ...] = get_args(Status)
FAILING = ("fail", "error")


@dataclass(frozen=True)
class Worst:
    """The element that uses the largest share of its allowed error.

    An inconclusive case has, in its place, a typical element of the output that makes it so.
    """

    output: str
    index: Mapping[str, int]  # logical
    offset: int  # in memory, in elements
    actual: float
    expected: float
    allowed: float


@dataclass(frozen=True)
class LeastDepths:
    """The least depths of summation, of those tried for `--assume`, at which some cases pass."""

    depth: int
    depth_rounding_once: int | None  # with one-rounding as well; None if that fails at any depth


@dataclass(frozen=True)
class Indecision:
    """Why a case is inconclusive."""

    outputs: tuple[str, ...]  # those that make it so
    has_nothing_to_compare: bool = False  # or else their bounds are too wide
    remedy: str = ""  # the assumption that would decide the case, and with which outcome
    would_fail: bool = False

    def __str__(self) -> str:
        names = " and ".join(self.outputs)
        if self.has_nothing_to_compare:
            return f"there is nothing to compare in {names}; {self.remedy}"
        reason = f"the allowed error of {names} is too wide to mean anything"
        return f"{reason}; {self.remedy}" if self.remedy else reason


@dataclass(frozen=True)
class Unfetched:
    """An input or attribute that a C kernel never asked for, though it answered the case."""

    code: Code  # of the finding, if ignoring it is the fault
    lapse: str  # the fact, in words
    decline: str  # the line of C that declines such cases
    is_suspect: bool  # the answer surely depends on it, and the kernel surely did not read it


@dataclass(frozen=True)
class CaseResult:
    """The verdict on one case, with its figures."""

    case: Case
    status: Status
    reason: str = ""  # for any status that the numbers below do not explain
    rule: Rule = "derived"  # what decided the verdict
    max_abs_error: float | None = None  # None where nothing was compared, here and below
    max_ulp_error: float | None = None  # in steps, for an integer output
    max_ratio: float | None = None
    derived_ratio: float | None = None
    worst: Worst | None = None
    elements: int = 0
    wrong_elements: int = 0
    left_out_elements: int = 0  # for which any value, or any finite one, passes
    indecision: Indecision | None = None  # why its outputs decide nothing
    meets: frozenset[str] = frozenset()  # names of the models that this output satisfies
    unjudged: tuple[str, ...] = ()  # outputs of the case that the kernel did not give
    unknown: tuple[str, ...] = ()  # what it gave that is no output of the op
    clues: tuple[Clue, ...] = ()
    unfetched: tuple[Unfetched, ...] = ()  # only in a case with wrong outputs
    picture: Picture | None = None  # only where a report asks for one
    failure: Failure | None = None  # how it fails, where a list of known failures asks
    retried: bool = False  # after a lost link
    raised_at: str = ""  # FILE:LINE of the kernel's own code, for an error that is an exception
    lacks_function: bool = False  # it is unsupported, as a Python kernel has no function for the op
    # What this case and those before it in its process have met; None if no advice is sought.
    met_so_far: LeastDepths | None = field(default=None, compare=False)
    # The keys of --impl-option that its process has asked for so far; None if it does not tell.
    options_asked: frozenset[str] | None = field(default=None, compare=False)
    seconds: float = field(default=0.0, compare=False)  # until the kernel had answered

    @property
    def verdicts_disagree(self) -> bool:
        """Whether the spec's tolerance and the derived bound judge this case differently."""
        if self.max_ratio is None or self.derived_ratio is None:
            return False
        return (self.max_ratio > 1) != (self.derived_ratio > 1)


def cause(result: CaseResult) -> str:
    """Return the first line of a case's reason. Later ones are the kernel's last output."""
    return result.reason.strip().partition("\n")[0]


def without_numbers(message: str) -> str:
    """Drop from a message the sizes, dtypes and addresses in which one error's cases differ."""
    return re.sub(r"\w*\d\w*(, ?\d+)*,?", "", message)


@dataclass(frozen=True)
class RuledOut:
    """The known mistakes of one op, by whether a case that passed would have shown them."""

    op: str
    ruled_out: tuple[str, ...]
    not_ruled_out: tuple[str, ...]
    group_lengths: tuple[int, int] | None  # the least and the most, among the cases that passed


@dataclass(frozen=True)
class Implementation:
    name: str  # as the user wrote it
    versions: Mapping[str, str] = field(default_factory=dict)  # of the libraries that it ran on
    device: str = ""


@dataclass(frozen=True)
class Report:
    """One implementation over one selection of cases."""

    implementation: Implementation
    source: str  # which cases, in words: "suite standard", "golden/"
    cases: tuple[CaseResult, ...]  # in spec order
    model: ErrorModel = STANDARD
    findings: tuple[Finding, ...] = ()
    mistakes: tuple[RuledOut, ...] = ()  # for each op that passed
    lacking_ops: tuple[str, ...] = ()  # all their cases are shipped ones, and unsupported
    problems: tuple[str, ...] = ()  # why less was checked than it would seem; each means status 2
    notes: tuple[str, ...] = ()  # closing remarks, such as that the run was a self-test
    assume: tuple[str, ...] | None = None  # after a pass, the strictest assumptions that were met

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(result.status for result in self.cases)
        return {status: counts[status] for status in STATUSES}

    @property
    def listed_cases(self) -> list[CaseResult]:
        """The cases that a report lists: all but those of the ops that the kernel lacks."""
        return [result for result in self.cases if result.case.op not in self.lacking_ops]

    @property
    def exit_status(self) -> int:
        if any(result.status in FAILING for result in self.cases):
            return 1
        return 2 if self.problems else 0


Item = TypeVar("Item")
GroupKey = TypeVar("GroupKey", bound=Hashable)


def magnitude(value: float | None) -> float:
    """Make an error fit for sorting: None is the least, and NaN the greatest."""
    if value is None:
        return -1.0
    return math.inf if math.isnan(value) else value


def worst_first(results: Iterable[CaseResult]) -> list[CaseResult]:
    """Put the worst case of each op first, then the second worst, so that no op hides another."""
    ordered = sorted(
        results, key=lambda r: (r.status == "fail", magnitude(r.max_ratio)), reverse=True
    )
    return in_turn(in_turn(ordered, _error_signature), lambda result: result.case.op)


def _error_signature(result: CaseResult) -> Hashable:
    """Give cases with the very same error one key. They are the same data in other layouts."""
    finite = math.isfinite(magnitude(result.max_ratio))
    return (result.case.op, result.status, result.max_ratio) if finite else result.case.id


def grouped(items: Iterable[Item], key: Callable[[Item], GroupKey]) -> dict[GroupKey, list[Item]]:
    groups: dict[GroupKey, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def in_turn(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """Reorder items so that their keys take turns."""
    return interleaved(grouped(items, key).values())


def interleaved(groups: Iterable[list[Item]]) -> list[Item]:
    """List the first item of each group, then the second of each, and so on."""
    return [item for item in chain.from_iterable(zip_longest(*groups)) if item is not None]
