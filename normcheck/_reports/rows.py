"""The tables of a `verify` report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import TypeAlias

from normcheck._judge.results import FAILING, CaseResult, Report, cause
from normcheck._reports.cells import cells_of, unseen_cause
from normcheck._reports.table import Cell, Column, Table, TableRow

RowKey: TypeAlias = tuple[str, str, str]
RowOf: TypeAlias = Callable[[CaseResult], RowKey]

_KEY_COLUMNS = (Column("op"), Column("dtype"), Column("layout"))
_VERDICT = Column("verdict")
_WORST = "worst element"  # the one that uses the largest share of its allowed error
_RESULT_COLUMNS = (  # in the order of `Cells`
    *(Column(title, numeric=True, owner=_WORST) for title in ("error", "allowed", "ratio")),
    _VERDICT,
)


def main_table(reports: Sequence[Report], room: int | None = None) -> Table:
    """With `room`, rows are merged until there are no more than that, or one for each op."""
    results = [result for report in reports for result in report.cases]
    labels = _row_labels(_by_row(results, _own_key), room)
    build = _summary_table if len(reports) == 1 else _comparison_table
    return build(reports, lambda result: labels[_own_key(result)])


def _own_key(result: CaseResult) -> RowKey:
    return result.case.op, result.case.dtype.name, result.case.layout.name


def _row_labels(rows: dict[RowKey, list[CaseResult]], room: int | None) -> dict[RowKey, RowKey]:
    """The label of the row that each op, dtype and layout goes into.

    Rows are merged by dropping their last key, first the layout and then the dtype, until they fit
    the `room`. At each step the rows without a failure are merged before those with one.
    """
    failing = {key for key, own in rows.items() if any(r.status in FAILING for r in own)}
    for kept_if_failing, kept_otherwise in ((3, 3), (3, 2), (2, 2), (2, 1), (1, 1)):
        merged = defaultdict(list)
        for key in rows:
            kept = kept_if_failing if key in failing else kept_otherwise
            merged[key in failing, key[:kept]].append(key)
        if room is None or len(merged) <= room:
            break
    labels: dict[RowKey, RowKey] = {}
    for (fails, kept_keys), keys in merged.items():
        ops, dtypes, layouts = map(set, zip(*keys, strict=True))
        label = (min(ops), _one_or_count(dtypes, "dtypes"), _one_or_count(layouts, "layouts"))
        if (True, kept_keys) in merged and not fails and len(keys) > 1:
            label = (*label[:2], "others")  # or it might be the label of the failing ones too
        labels |= dict.fromkeys(keys, label)
    return labels


def _one_or_count(names: set[str], noun: str) -> str:
    return min(names) if len(names) == 1 else f"{len(names)} {noun}"


def names(reports: Sequence[Report]) -> list[str]:
    """For each report, what to append to a title to say whose it is. A single one needs nothing."""
    if len(reports) == 1:
        return [""]
    return [f" ({_label(n)}: {report.implementation.name})" for n, report in enumerate(reports)]


def _summary_table(reports: Sequence[Report], row_of: RowOf) -> Table:
    """One row for each op, dtype and layout in which a case ran."""
    [report] = reports
    rows = []
    for key, results in _by_row(report.cases, row_of).items():
        number = Cell(f"{len(results):,}", order=len(results))
        rows.append(TableRow([*map(Cell, key), number, *cells_of(results)], unseen_cause(results)))
    columns = (*_KEY_COLUMNS, Column("cases", numeric=True), *_RESULT_COLUMNS)
    return Table(columns, rows, len(_KEY_COLUMNS))


def case_table(results: Iterable[CaseResult]) -> Table:
    rows = [TableRow([Cell(r.case.id), *cells_of([r])], cause(r)) for r in results]
    return Table((Column("case"), *_RESULT_COLUMNS), rows)


def _label(number: int) -> str:
    """What the implementation at this position is called side by side."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else str(number + 1)


def _comparison_table(reports: Sequence[Report], row_of: RowOf) -> Table:
    """One row for each op, dtype and layout that any implementation ran."""
    columns = list(_KEY_COLUMNS)
    for owner in map(_label, range(len(reports))):
        columns += [Column("ratio", True, owner), replace(_VERDICT, owner=owner)]
    sides = [_by_row(report.cases, row_of) for report in reports]
    rows = []
    for key in _by_row((result for report in reports for result in report.cases), row_of):
        cells, remarks = list(map(Cell, key)), []
        for number, side in enumerate(sides):
            found = cells_of(side.get(key, []))
            cells += [found.ratio, found.verdict if key in side else Cell("declined", "faint", -1)]
            if reason := unseen_cause(side.get(key, [])):
                remarks.append(f"{_label(number)}: {reason}")
        rows.append(TableRow(cells, "; ".join(remarks)))
    owners = (f"{_label(n)}: {report.implementation.name}." for n, report in enumerate(reports))
    notes = [" ".join(owners), "The ratio is the worst element's error over its allowed error."]
    return Table(columns, rows, len(_KEY_COLUMNS), notes)


def _by_row(results: Iterable[CaseResult], row_of: RowOf) -> dict[RowKey, list[CaseResult]]:
    """The cases that ran, by row. Rows of one op, and of one dtype in it, stay together."""
    rows: dict[RowKey, list[CaseResult]] = {}
    seen: dict[tuple[str, ...], int] = {}
    for result in results:
        if result.status != "unsupported":
            key = row_of(result)
            rows.setdefault(key, []).append(result)
            for part in (key[:1], key[:2], key):
                seen.setdefault(part, len(seen))
    return {key: rows[key] for key in sorted(rows, key=lambda k: (seen[k[:1]], seen[k[:2]]))}
