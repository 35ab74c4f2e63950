"""The known-failures file: TOML lines of `"pattern" = "reason"`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from normcheck._core.atomic import is_stream, write_text
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.outputs import FileKind
from normcheck._core.patterns import Pattern
from normcheck._jobs.config import read_toml
from normcheck._judge.results import FAILING, CaseResult, Report, cause

_PREAMBLE = """\
# Cases that are known to fail, as "pattern" = "reason".
# A pattern is a whole case id, in which * stands for any run of characters.
"""
_NAMED_IN_A_NOTE = 3


class KnownFailures:
    def __init__(self, reasons: Mapping[str, str] | None = None, path: Path | None = None) -> None:
        self.path = path
        self._patterns = {Pattern.parse(text): reason for text, reason in (reasons or {}).items()}
        self._wild = [pattern for pattern in self._patterns if len(pattern.parts) > 1]

    @classmethod
    def read(cls, path: Path) -> "KnownFailures":
        reasons = read_toml(path)
        for pattern, reason in reasons.items():
            if not isinstance(reason, str) or not reason.strip():
                raise NormcheckError(
                    f"{path}: '{pattern}' needs a reason. Each line of a known-failures file is "
                    '"pattern" = "reason", both in quotes.'
                )
        return cls(reasons, path)

    def reason_for(self, case_id: str) -> str | None:
        wild = (self._patterns[pattern] for pattern in self._wild if pattern.matches(case_id))
        return self._patterns.get(Pattern((case_id,))) or next(wild, None)

    def excuse(self, result: CaseResult) -> CaseResult:
        if result.status in FAILING and (reason := self.reason_for(result.case.id)):
            # What was listed as a wrong value may have become a crash since.
            if (now := cause(result)) and now not in reason:
                reason = f"{reason}; now: {now}"
            return replace(result, status="known", reason=reason, clues=())
        return result

    def notes(self, results: Iterable[CaseResult]) -> list[str]:
        ids = [r.case.id for r in results if r.status == "pass" and self.reason_for(r.case.id)]
        if not ids:
            return []
        named = some_of(ids, _NAMED_IN_A_NOTE)
        verb = "now pass" if len(ids) > 1 else "now passes"
        return [f"Listed in {self.path}, but {verb}: {named}. Take what is fixed off the list."]

    def mark(self, result: CaseResult) -> CaseResult:
        """Say on a passing case that it is listed, so that the JSON report names each one."""
        if result.status == "pass" and (reason := self.reason_for(result.case.id)):
            return replace(result, reason=f"now passes, though listed as known: {reason}")
        return result


# Reading any other file raises, with the line to blame.
KNOWN_FAILURES_FILE = FileKind("a list of failures", lambda path: bool(KnownFailures.read(path)))


def add_known_failures(path: Path, reports: Sequence[Report]) -> int:
    """List each failing case that `path` lacks, keeping all that it has. Returns how many."""
    has_list = path.exists() and not is_stream(path)
    listed = KnownFailures.read(path) if has_list else KnownFailures()
    new: dict[str, str] = {}
    for report in reports:
        # Findings come likeliest first, so the likeliest is written last.
        codes = {id: finding.code for finding in report.findings[::-1] for id in finding.cases}
        for result in report.cases:
            id = result.case.id
            if result.status in (*FAILING, "known") and not listed.reason_for(id):
                new.setdefault(id, cause(result) or codes.get(id) or "outside the allowed error")
    text = path.read_text(encoding="utf-8") if has_list else _PREAMBLE
    lines = [_quote(id.replace("*", "\\*")) + f" = {_quote(reason)}" for id, reason in new.items()]
    write_text(path, "\n".join([text.rstrip("\n"), *lines, ""]))
    return len(new)


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
