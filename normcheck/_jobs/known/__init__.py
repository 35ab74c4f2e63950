"""The list of known failures: failing cases that do not fail the run while they stay as they were.

Each case is judged against the list by itself, so that a shard, a single case and a test of
pytest get the same verdict as the whole run.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.atomic import is_stream, write_text
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.outputs import FileKind
from normcheck._jobs.config import read_toml
from normcheck._jobs.known.describing import describe_failure
from normcheck._jobs.known.entry import Entry
from normcheck._jobs.known.writing import entries_for
from normcheck._judge.results import FAILING, CaseResult, Report, cause

_PREAMBLE = """\
# Known failures: a line for each case of your own, and for each op and cause in a shipped suite.
# A line stops excusing a case that gets clearly worse, or fails in another way.
"""
_NAMED_IN_A_NOTE = 3
_PASSES_OF_A_FIX = 20  # with fewer, a filter has most likely left out the cases that fail


class KnownFailures:
    """The entries of one list, by their titles."""

    def __init__(
        self,
        entries: Mapping[str, Entry] | None = None,
        path: Path | None = None,
        describes_all: bool = False,
    ) -> None:
        self.entries, self.path = dict(entries or {}), path
        self._describes_all = describes_all  # so that the run's failures can be written down
        # A list may have thousands of whole ids, so those are looked up and not tried in turn.
        self._by_id: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in self.entries.values():
            parts = entry.pattern.parts
            self._by_id[parts[0] if len(parts) == 1 else None].append(entry)

    @classmethod
    def read(cls, path: Path) -> "KnownFailures":
        entries = {}
        for title, value in read_toml(path).items():
            try:
                entries[title] = Entry.parse(title, value)
            except ValueError as error:
                raise NormcheckError(f"{path}: '{title}' {error}") from None
        return cls(entries, path)

    @classmethod
    def for_run(cls, read: Path | None, written: Path | None) -> "KnownFailures":
        """For --known-failures and --write-known-failures, which may both name one new file."""
        is_new = read and written and read.resolve() == written.resolve() and not read.exists()
        entries = cls.read(read).entries if read and not is_new else {}
        return cls(entries, read, describes_all=written is not None)

    def about(self, result: CaseResult, shipped: bool) -> list[Entry]:
        """The entries that are about a case, those that give its whole id first."""
        candidates = (*self._by_id.get(result.case.id, ()), *self._by_id.get(None, ()))
        return [entry for entry in candidates if entry.is_about(result, shipped)]

    def apply(
        self,
        result: CaseResult,
        data: CaseData,
        outputs: Mapping[str, Array],
        model: ErrorModel,
        shipped: bool,
    ) -> CaseResult:
        """Excuse a failure, or say why its entry no longer does. It must not be diagnosed yet."""
        if result.status == "pass" and (listed := self._listed_by_id(result)):
            return replace(result, reason=f"now passes, though listed as known: {listed.reason}")
        if result.status not in FAILING:
            return result
        entries = self.about(result, shipped)
        if self._describes_all or any(entry.has_limits for entry in entries):
            result = replace(
                result, failure=describe_failure(result, data, outputs, model, shipped)
            )
        if excuse := _excuse_among(entries, result):
            # A bare reason excuses anything, so it is told when a wrong value has become a crash.
            now = "" if excuse.has_limits or cause(result) in excuse.reason else cause(result)
            reason = f"{excuse.reason}; now: {now}" if now else excuse.reason
            return replace(result, status="known", reason=reason, clues=())
        if not entries:
            return result
        assert result.failure is not None
        objection = entries[0].objection(result, result.failure)
        remark = f"listed as known ({entries[0].reason}), but {objection}"
        return replace(result, reason="\n".join(filter(None, [result.reason, remark])))

    def notes(self, results: Sequence[CaseResult]) -> list[str]:
        """What the list and these results disagree on."""
        fixed, changed = [], []
        for result in results:
            if result.status == "pass" and self._listed_by_id(result):
                fixed.append(result.case.id)
            elif result.status in FAILING and result.failure:
                changed += [result.case.id] if self.about(result, result.failure.shipped) else []
        notes = []
        if changed:
            named = some_of(changed, _NAMED_IN_A_NOTE)
            notes.append(f"Listed in {self.path}, but got worse or failed in another way: {named}.")
        if fixed:
            named = some_of(fixed, _NAMED_IN_A_NOTE)
            verb = "now pass" if len(fixed) > 1 else "now passes"
            notes.append(
                f"Listed in {self.path}, but {verb}: {named}. Take what is fixed off the list."
            )
        if idle := [title for title, entry in self.entries.items() if _is_idle(entry, results)]:
            notes.append(
                f"Listed in {self.path}, but no case of this run fails so: "
                f"{some_of(idle, _NAMED_IN_A_NOTE)}. If no other case does, it is fixed."
            )
        return notes

    def _listed_by_id(self, result: CaseResult) -> Entry | None:
        """The entry that lists this very case. One for an op does not say that each case fails."""
        return next(iter(self.about(result, shipped=False)), None)


def _is_idle(entry: Entry, results: Sequence[CaseResult]) -> bool:
    """Whether an entry for an op and a cause met many cases that pass, and excused none."""
    if not entry.op:
        return False
    met = [result for result in results if entry.is_about(result, shipped=True)]
    is_needed = any(r.status == "known" and _excuse_among([entry], r) for r in met)
    return not is_needed and sum(r.status == "pass" for r in met) >= _PASSES_OF_A_FIX


def _excuse_among(entries: Iterable[Entry], result: CaseResult) -> Entry | None:
    failure = result.failure
    return next((e for e in entries if failure is None or not e.objection(result, failure)), None)


def _is_a_list(path: Path) -> bool:
    """A list is the user's to edit, as it is only ever added to. Any other file raises."""
    KnownFailures.read(path)
    return True


KNOWN_FAILURES_FILE = FileKind("a list of failures", _is_a_list)


def add_known_failures(path: Path, reports: Sequence[Report]) -> int:
    """Add entries for the failures that `path` does not excuse, and return their number."""
    has_list = path.exists() and not is_stream(path)
    listed = KnownFailures.read(path) if has_list else KnownFailures()
    text = path.read_text(encoding="utf-8") if has_list else _PREAMBLE
    # An entry may have been written as a [table], and lines after its heading would belong to it.
    top, *tables = re.split(r"(?m)^(?=[ \t]*\[)", text, maxsplit=1)
    lines = [top.rstrip("\n")]
    added = 0
    for report in reports:
        unlisted = [
            (result, result.failure)
            for result in report.cases
            if result.failure
            and not _excuse_among(listed.about(result, result.failure.shipped), result)
        ]
        entries = dict(listed.entries)
        for title, entry in entries_for(report, unlisted):
            titles = (f"{title} ({number})" if number > 1 else title for number in count(1))
            free = next(each for each in titles if each not in entries)
            entries[free] = entry
            lines.append(entry.line(free))
        listed = KnownFailures(entries)
        added += len(unlisted)
    write_text(path, "\n".join([*lines, "", *tables]))
    return added
