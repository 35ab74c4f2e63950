"""--write-known-failures: add a run's failures to a list, in entries as narrow as they allow."""

import json
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from normcheck._core.findings import Failure
from normcheck._core.output_files import is_stream, write_text
from normcheck._jobs.known import KnownFailures, read_entries
from normcheck._jobs.known.entry import ListEntry
from normcheck._jobs.known.when import Facts, clauses_for, facts_of
from normcheck._judge.results import CaseResult, Report, cause

_PREAMBLE = """\
# Known failures: a line for each case of your own, and for each op and cause in a shipped suite.
# A line stops excusing a case that gets clearly worse, or fails in another way.
"""
_TELLING_SHARE = 0.2  # of a cause's failures; a formula that reproduces fewer does so by chance

_Failed = tuple[CaseResult, Failure]


def add_known_failures(path: Path, reports: Sequence[Report]) -> int:
    """Add entries for the failures that `path` does not excuse, and count those failures."""
    has_list = path.exists() and not is_stream(path)
    entries = read_entries(path) if has_list else {}
    text = path.read_text(encoding="utf-8") if has_list else _PREAMBLE
    top, tables = _split_at_first_table(text)
    lines, added = [top.rstrip("\n")], 0
    for report in reports:
        about = KnownFailures(entries).about
        failed = ((result, result.failure) for result in report.cases if result.failure)
        unlisted = [(r, f) for r, f in failed if all(e.objection(r) for e in about(r, f.shipped))]
        for title, entry in _entries_for(report, unlisted):
            titles = (f"{title} ({number})" if number > 1 else title for number in count(1))
            free = next(each for each in titles if each not in entries)
            entries[free] = entry
            lines.append(_line(free, entry))
        added += len(unlisted)
    write_text(path, "\n".join(lines) + "\n" + (tables and f"\n{tables}"))
    return added


def _split_at_first_table(text: str) -> tuple[str, str]:
    """New lines must go before any [table], as those after its heading would belong to it.

    A line within a long string may start with a bracket too. What precedes that is no whole TOML.
    """
    for bracket in re.finditer(r"(?m)^[ \t]*\[", text):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(top := text[: bracket.start()])
            return top, text[bracket.start() :]
    return text, ""


def _entries_for(report: Report, unlisted: Sequence[_Failed]) -> Iterator[tuple[str, ListEntry]]:
    """Titles and entries: one for each case of the user's own, and for each op and cause."""
    # A case of several findings gets the code of the first, which is the likeliest.
    codes = {id: finding.code for finding in report.findings[::-1] for id in finding.cases}
    of_a_cause: dict[tuple[str, str], list[_Failed]] = defaultdict(list)
    for result, failure in unlisted:
        reason = codes.get(result.case.id) or min(failure.symptoms, default="wrong values")
        if failure.shipped:
            of_a_cause[result.case.op, reason].append((result, failure))
        else:
            entry = _entry_by_id(result, failure, reason)
            yield entry.case, entry
    for (op, reason), failed in of_a_cause.items():
        passed = [facts_of(r.case) for r in report.cases if r.case.op == op and r.status == "pass"]
        yield f"{op}: {reason}", _entry_by_cause(op, reason, failed, passed)


def _entry_by_id(result: CaseResult, failure: Failure, reason: str) -> ListEntry:
    return ListEntry(
        cause(result) if result.status == "error" and cause(result) else reason,
        case=result.case.id.replace("*", "\\*"),
        symptoms=tuple(sorted(failure.symptoms)),
        formulas=failure.formulas[:1],
        errors=_largest_errors([failure]) or None,
        share=failure.share or None,
    )


def _entry_by_cause(
    op: str, reason: str, failed: Sequence[_Failed], passed: Sequence[Facts]
) -> ListEntry:
    """The formulas excuse what they reproduce, so the errors have to cover only the other cases."""
    failures = [failure for _, failure in failed]
    formulas: list[str] = []
    unproved = failures
    while counts := Counter(name for failure in unproved for name in failure.formulas):
        [(name, cases)] = counts.most_common(1)
        if cases < _TELLING_SHARE * len(failures):
            break
        formulas.append(name)
        unproved = [failure for failure in unproved if name not in failure.formulas]
    when = clauses_for([facts_of(result.case) for result, _ in failed], passed)
    return ListEntry(
        reason,
        op=op,
        when=tuple(when),
        symptoms=tuple(sorted({symptom for failure in failures for symptom in failure.symptoms})),
        formulas=tuple(formulas),
        errors=_largest_errors(unproved) or None,
        share=max((failure.share for failure in unproved), default=0) or None,
    )


def _largest_errors(failures: Sequence[Failure]) -> dict[str, dict[str, float]]:
    errors: dict[str, dict[str, float]] = {}
    for failure in failures:
        for (output, kind), excess in failure.values.items():
            row = errors.setdefault(output, {})
            row[kind] = max(row.get(kind, 0.0), excess.error)
    return errors


def _line(title: str, entry: ListEntry) -> str:
    """The entry as one line of TOML, which `ListEntry.parse` reads back."""
    keys = {field.name: getattr(entry, field.name) for field in fields(entry)}
    if entry.case == title:
        del keys["case"]
    members = ", ".join(f"{key} = {_as_toml(value)}" for key, value in keys.items() if value)
    return f"{_as_toml(title)} = {{{members}}}"


def _as_toml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_as_toml(str(item)) for item in value)}]"
    if isinstance(value, dict):
        figures = (
            f"{output if output.isascii() else _as_toml(output)}.{kind} = {_as_toml(error)}"
            for output, row in value.items()
            for kind, error in row.items()
        )
        return f"{{{', '.join(figures)}}}"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return f"{value:.3g}" if isinstance(value, float) else str(value)
