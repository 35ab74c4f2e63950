"""The tables of a `verify` report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import TypeAlias

from normcheck._judge.results import FAILING, CaseResult, Report, cause
from normcheck._reports.cells import Summarizer, unseen_cause
from normcheck._reports.table import Cell, Column, Table, TableRow

RowKey: TypeAlias = tuple[str, str, str]
RowOf: TypeAlias = Callable[[CaseResult], RowKey]

_KEY_COLUMNS = (Column("op"), Column("dtype"), Column("layout"))
_USED = Column("used", numeric=True)
_VERDICT = Column("verdict")
_LARGEST = Column("max err", numeric=True, aside=True)
_RESULT_COLUMNS = (  # in the order of `Cells`
    Column("error", numeric=True),
    Column("allowed", numeric=True),
    _USED,
    Column("rule", shared="rule: {}"),
    Column("meets"),
    _VERDICT,
    _LARGEST,
)
_WORST = "the element nearest to its limit, or furthest over it."
_ABOUT_LARGEST = "max err: the largest error anywhere. It decides nothing: limits vary by element."
_ABOUT_MEETS = "meets: the strictest error model met. The best is tight, then standard."
_MERGED = "Rows are merged to fit; --op or -v shows each."


def main_table(reports: Sequence[Report], room: int | None = None) -> Table:
    """With `room`, rows are merged until there are no more than that, or one for each op."""
    results = [result for report in reports for result in report.cases]
    labels = _row_labels(_by_row(results, _own_key), room)
    build = _summary_table if len(reports) == 1 else _comparison_table
    table = build(reports, lambda result: labels[_own_key(result)])
    merged = len(table.rows) < len(labels)
    return replace(table, legend=[*table.legend, _MERGED]) if merged else table


def _own_key(result: CaseResult) -> RowKey:
    return result.case.op, result.case.dtype.name, result.case.layout.name


def _row_labels(rows: dict[RowKey, list[CaseResult]], room: int | None) -> dict[RowKey, RowKey]:
    """The row that each op, dtype and layout goes into. Those without a failure merge first."""
    failing = {key for key, own in rows.items() if any(r.status in FAILING for r in own)}
    for kept_if_failing, kept_otherwise in ((3, 3), (3, 1), (2, 1), (1, 1)):
        merged = defaultdict(list)
        for key in rows:
            kept = kept_if_failing if key in failing else kept_otherwise
            merged[key in failing, key[:kept]].append(key)
        if room is None or len(merged) <= room:
            break
    labels: dict[RowKey, RowKey] = {}
    for (fails, _), keys in merged.items():
        ops, dtypes, layouts = map(set, zip(*keys, strict=True))
        if not fails and len(keys) > 1 and any(key[0] in ops for key in failing):
            label = (min(ops), "others", "others")
        else:
            label = (min(ops), _one_or_count(dtypes, "dtypes"), _one_or_count(layouts, "layouts"))
        labels |= dict.fromkeys(keys, label)
    return labels


def _one_or_count(names: set[str], noun: str) -> str:
    return min(names) if len(names) == 1 else f"{len(names)} {noun}"


def names(reports: Sequence[Report]) -> list[str]:
    """What to append to a title to say whose it is: nothing, unless there are several."""
    if len(reports) == 1:
        return [""]
    return [f" ({_label(n)}: {report.implementation.name})" for n, report in enumerate(reports)]


def _summary_table(reports: Sequence[Report], row_of: RowOf) -> Table:
    """One row for each op, dtype and layout in which a case ran."""
    [report] = reports
    summarizer, rows = Summarizer(report), []
    for key, results in _by_row(report.cases, row_of).items():
        number = Cell(str(len(results)), order=len(results))
        cells = [*map(Cell, key), number, *summarizer.cells(results)]
        rows.append(TableRow(cells, unseen_cause(results)))
    columns = (*_KEY_COLUMNS, Column("cases", numeric=True), *_RESULT_COLUMNS)
    return Table(columns, rows, len(_KEY_COLUMNS), _legend([report]))


def case_table(report: Report, results: Iterable[CaseResult]) -> Table:
    summarizer = Summarizer(report)
    rows = [TableRow([Cell(r.case.id), *summarizer.cells([r])], cause(r)) for r in results]
    columns = (Column("case"), *(replace(column, shared="") for column in _RESULT_COLUMNS))
    return Table(columns, rows, legend=_legend([report]))


def _legend(reports: Sequence[Report]) -> list[str]:
    lines = [f"used: error / allowed, at {_WORST}"]
    if len(reports) == 1:
        lines = [f"error, allowed, used: at {_WORST}", _ABOUT_MEETS]
    lines.append(_ABOUT_LARGEST)
    if any(r.worst and r.case.output_dtype.is_integer for each in reports for r in each.cases):
        lines.append("The errors of an integer output are in steps.")
    return lines


def _label(number: int) -> str:
    """What the implementation at this position is called side by side."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else str(number + 1)


def _comparison_table(reports: Sequence[Report], row_of: RowOf) -> Table:
    """One row for each op, dtype and layout that any implementation ran."""
    columns = list(_KEY_COLUMNS)
    for owner in map(_label, range(len(reports))):
        own = (_USED, _VERDICT, replace(_LARGEST, optional=True))
        columns += [replace(column, owner=owner) for column in own]
    sides = [(Summarizer(report), _by_row(report.cases, row_of)) for report in reports]
    rows = []
    for key in _by_row((result for report in reports for result in report.cases), row_of):
        cells, remarks = list(map(Cell, key)), []
        for number, (summarizer, side) in enumerate(sides):
            found = summarizer.cells(side.get(key, []))
            cells += [found.used, found.verdict, found.largest]
            if reason := unseen_cause(side.get(key, [])):
                remarks.append(f"{_label(number)}: {reason}")
        rows.append(TableRow(cells, "; ".join(remarks)))
    key_to_owners = (f"{_label(n)}: {r.implementation.name}. " for n, r in enumerate(reports))
    owners = "".join(key_to_owners) + "A dash for a verdict means unsupported."
    return Table(columns, rows, len(_KEY_COLUMNS), [owners, *_legend(reports)])


def _by_row(results: Iterable[CaseResult], row_of: RowOf) -> dict[RowKey, list[CaseResult]]:
    """The cases that ran. Rows of one op, and of one dtype in it, stay together."""
    rows: dict[RowKey, list[CaseResult]] = {}
    seen: dict[tuple[str, ...], int] = {}
    for result in results:
        if result.status != "unsupported":
            key = row_of(result)
            rows.setdefault(key, []).append(result)
            for part in (key[:1], key[:2], key):
                seen.setdefault(part, len(seen))
    return {key: rows[key] for key in sorted(rows, key=lambda k: (seen[k[:1]], seen[k[:2]]))}
