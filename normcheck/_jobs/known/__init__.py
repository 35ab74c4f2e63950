"""The list of known failures: failing cases that do not fail the run while they stay as they were.

Each case is judged against the list by itself, so that a shard, a single case and a test of
pytest get the same verdict as the whole run. `describing` says how a case fails, an `entry` says
whether that is still excused, `when` narrows an entry to some cases, and `writing` adds entries.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.output_files import OutputKind
from normcheck._jobs.config import read_toml
from normcheck._jobs.known.entry import ListEntry
from normcheck._jobs.settings import Settings
from normcheck._judge.results import FAILING, CaseResult, cause

_NAMED_IN_A_NOTE = 3
_PASSES_OF_A_FIX = 20  # with fewer, a filter has most likely left out the cases that fail


class KnownFailures:
    """The entries of one list, by their titles."""

    def __init__(
        self,
        entries: Mapping[str, ListEntry] | None = None,
        path: Path | None = None,
        describes_all: bool = False,
    ) -> None:
        self.entries, self.path = dict(entries or {}), path
        self._describes_all = describes_all  # so that the run's failures can be written down
        # A list may have thousands of whole ids, so those are looked up and not tried in turn.
        self._by_id: dict[str | None, list[ListEntry]] = defaultdict(list)
        for entry in self.entries.values():
            parts = entry.pattern.parts
            self._by_id[parts[0] if len(parts) == 1 else None].append(entry)

    @classmethod
    def for_run(cls, settings: Settings) -> "KnownFailures":
        path = settings.known_failures
        is_new = path and not path.exists() and adds_to_its_list(settings)
        entries = read_entries(path) if path and not is_new else {}
        return cls(entries, path, describes_all=settings.write_known_failures is not None)

    def about(self, result: CaseResult, shipped: bool) -> list[ListEntry]:
        """The entries that are about a case, those that give its whole id first."""
        candidates = (*self._by_id.get(result.case.id, ()), *self._by_id.get(None, ()))
        return [entry for entry in candidates if entry.is_about(result, shipped)]

    def with_remark(self, result: CaseResult) -> CaseResult:
        """Say so in the result of a case that passes although it is listed."""
        if listed := self._now_passes(result):
            return replace(result, reason=f"now passes, though listed as known: {listed.reason}")
        return result

    def apply(
        self,
        result: CaseResult,
        data: CaseData,
        outputs: Mapping[str, Array],
        model: ErrorModel,
        shipped: bool,
    ) -> CaseResult:
        """Excuse a failure, or say why its entry no longer does. It must not be diagnosed yet."""
        entries = self.about(result, shipped)
        if self._describes_all or any(entry.has_limits for entry in entries):
            from normcheck._jobs.known.describing import describe_failure

            failure = describe_failure(result, data, outputs, model, shipped)
            result = replace(result, failure=failure)
        if excuse := next((entry for entry in entries if not entry.objection(result)), None):
            # A bare reason excuses anything, so it is told when a wrong value has become a crash.
            now = "" if excuse.has_limits or cause(result) in excuse.reason else cause(result)
            reason = f"{excuse.reason}; now: {now}" if now else excuse.reason
            return replace(result, status="known", reason=reason, clues=())
        if not entries:
            return result
        remark = f"listed as known ({entries[0].reason}), but {entries[0].objection(result)}"
        return replace(result, reason="\n".join(filter(None, [result.reason, remark])))

    def notes(self, results: Sequence[CaseResult]) -> Iterator[str]:
        """What the list and these results disagree on."""
        failing = (result for result in results if result.status in FAILING)
        changed = [r.case.id for r in failing if r.failure and self.about(r, r.failure.shipped)]
        fixed = [result.case.id for result in results if self._now_passes(result)]
        idle = [title for title, entry in self.entries.items() if _is_idle(entry, results)]
        verb = "pass" if len(fixed) > 1 else "passes"
        for names, remark, advice in (
            (changed, "got worse or failed in another way", ""),
            (fixed, f"now {verb}", " Take what is fixed off the list."),
            (idle, "no case of this run fails so", " If no other case does, it is fixed."),
        ):
            if names:
                named = some_of(names, _NAMED_IN_A_NOTE)
                yield f"Listed in {self.path}, but {remark}: {named}.{advice}"

    def _now_passes(self, result: CaseResult) -> ListEntry | None:
        """The entry that lists a passing case by id. One for an op does not say that all fail."""
        listed = self.about(result, shipped=False) if result.status == "pass" else ()
        return next(iter(listed), None)


def _is_idle(entry: ListEntry, results: Sequence[CaseResult]) -> bool:
    """Whether an entry for an op and a cause met many cases that pass, and excused none."""
    if not entry.op:
        return False
    met = [result for result in results if entry.is_about(result, shipped=True)]
    is_needed = any(r.status == "known" and not entry.objection(r) for r in met)
    return not is_needed and sum(r.status == "pass" for r in met) >= _PASSES_OF_A_FIX


def read_entries(path: Path) -> dict[str, ListEntry]:
    entries = {}
    for title, value in read_toml(path).items():
        try:
            entries[title] = ListEntry.parse(title, value)
        except ValueError as error:
            raise NormcheckError(f"{path}: '{title}' {error}") from None
    return entries


def adds_to_its_list(settings: Settings) -> bool:
    """Whether the run reads and writes one list, which then need not exist yet."""
    read, written = settings.known_failures, settings.write_known_failures
    return read is not None and written is not None and read.resolve() == written.resolve()


# A list is the user's to edit, as it is only ever added to. Any other file raises an error.
KNOWN_FAILURES_FILE = OutputKind("a list of failures", lambda path: read_entries(path) is not None)
