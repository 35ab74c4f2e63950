"""The tables of a `verify` report. The figures beside a verdict are those that decided it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import TypeAlias

from normcheck._judge.results import FAILING, CaseResult, Report, Status, cause, grouped, magnitude
from normcheck._ops import op_for
from normcheck._reports.document import Cell, Column, Table, TableRow, Tone
from normcheck._reports.text import MISSING, error_and_limit, share

RowKey: TypeAlias = tuple[str, str, str]

# From the gravest: a row takes the first that any of its cases has. The number is what a page
# sorts by, and grows with the attention that the verdict needs.
_VERDICTS: dict[Status, Cell] = {
    "fail": Cell("FAIL", "bad", 5),
    "error": Cell("ERROR", "bad", 4),
    "known": Cell("known", "doubtful", 3),
    "pass": Cell("pass", "good", 1),
    "inconclusive": Cell("inconclusive", "doubtful", 2),
    "unsupported": Cell("unsupported", "faint", 0),
}
_EMPTY, _DECLINED = Cell(MISSING, "faint", -1), Cell("declined", "faint", -1)


class _Row:
    """What a table says of some cases, by the worst of those that have the gravest status."""

    def __init__(self, results: Sequence[CaseResult]) -> None:
        by_status = grouped(results, lambda result: result.status)
        status = next(status for status in _VERDICTS if status in by_status)
        gravest, self.verdict = by_status[status], _VERDICTS[status]
        if len(gravest) < len(results):
            self.verdict = self.verdict._replace(text=f"{len(gravest)} {self.verdict.text}")
        self.worst = max(
            gravest, key=lambda r: (magnitude(r.max_ratio), magnitude(r.max_abs_error))
        )
        # A case may go wrong with no element beyond its limit, as when a guard trips.
        lacks_element = status in (*FAILING, "known") and magnitude(self.worst.max_ratio) <= 1
        self.error, self.allowed, self.ratio = (
            [_EMPTY] * 3 if lacks_element else _figures(self.worst)
        )
        self.unseen_cause = cause(self.worst) if lacks_element and status == "fail" else ""

    def cells(self) -> list[Cell]:
        return [cell_of(self) for cell_of in _COLUMNS.values()]


_KEY_COLUMNS = (Column("op"), Column("dtype"), Column("layout"))
_WORST = "worst element"  # the one that uses the largest share of its allowed error
# The columns of results, in every format. The side-by-side table picks its own. The verdict has to
# be the last, as Markdown and HTML append a row's remark to its last cell.
_COLUMNS: dict[Column, Callable[[_Row], Cell]] = {
    Column("error", numeric=True, owner=_WORST): lambda row: row.error,
    Column("allowed", numeric=True, owner=_WORST): lambda row: row.allowed,
    Column("ratio", numeric=True, owner=_WORST): lambda row: row.ratio,
    Column("verdict"): lambda row: row.verdict,
}


def case_table(results: Iterable[CaseResult], title: str) -> Table:
    rows = [TableRow([Cell(r.case.id), *_Row([r]).cells()], cause(r)) for r in results]
    return Table([Column("case"), *_COLUMNS], rows, title=title)


def figures_table(result: CaseResult) -> Table:
    """One case's row, without its name."""
    return Table([*_COLUMNS], [TableRow(_Row([result]).cells())], keys=0)


def main_table(reports: Sequence[Report], room: int | None = None) -> Table:
    """A row for each op, dtype and layout in which a case ran.

    With `room`, rows are merged until there are no more than that, or one for each op.
    """
    ran = [[result for result in each.cases if result.status != "unsupported"] for each in reports]
    labels = _row_labels(grouped((result for results in ran for result in results), _key), room)
    sides = [grouped(results, lambda result: labels[_key(result)]) for results in ran]
    keys = _in_order(labels.values())
    if len(reports) > 1:
        return _side_by_side(reports, sides, keys)
    rows = []
    for key in keys:
        row, number = _Row(sides[0][key]), len(sides[0][key])
        cells = [*map(Cell, key), Cell(f"{number:,}", order=number), *row.cells()]
        rows.append(TableRow(cells, row.unseen_cause))
    return Table([*_KEY_COLUMNS, Column("cases", numeric=True), *_COLUMNS], rows, len(_KEY_COLUMNS))


def letter_of(number: int) -> str:
    """What the implementation at this position is called side by side."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else str(number + 1)


def _side_by_side(
    reports: Sequence[Report],
    sides: Sequence[Mapping[RowKey, list[CaseResult]]],
    keys: list[RowKey],
) -> Table:
    letters, columns, rows = [*map(letter_of, range(len(reports)))], [*_KEY_COLUMNS], []
    for letter in letters:
        columns += [Column("ratio", numeric=True, owner=letter), Column("verdict", owner=letter)]
    for key in keys:
        cells, remarks = [*map(Cell, key)], []
        for letter, side in zip(letters, sides, strict=True):
            row = _Row(side[key]) if key in side else None
            cells += [row.ratio, row.verdict] if row else [_EMPTY, _DECLINED]
            if row and row.unseen_cause:
                remarks.append(f"{letter}: {row.unseen_cause}")
        rows.append(TableRow(cells, "; ".join(remarks)))
    owners = (f"{letters[n]}: {report.implementation.name}." for n, report in enumerate(reports))
    notes = [" ".join(owners), "The ratio is the worst element's error over its allowed error."]
    return Table(columns, rows, len(_KEY_COLUMNS), notes)


def _key(result: CaseResult) -> RowKey:
    return result.case.op, result.case.dtype.name, result.case.layout.name


def _in_order(keys: Iterable[RowKey]) -> list[RowKey]:
    """The distinct keys as they come, except that those of an op, and of a dtype, stay together."""
    by_dtype = grouped(dict.fromkeys(keys), lambda key: key[:2]).values()
    by_op = grouped((key for own in by_dtype for key in own), lambda key: key[0]).values()
    return [key for own in by_op for key in own]


def _row_labels(rows: dict[RowKey, list[CaseResult]], room: int | None) -> dict[RowKey, RowKey]:
    """The label of the row that each op, dtype and layout goes into.

    Rows are merged by dropping their last key, first the layout and then the dtype, until they fit
    the `room`. At each step the rows without a failure are merged before those with one.
    """
    failing = {key for key, own in rows.items() if any(r.status in FAILING for r in own)}
    # How many of the three keys are kept, from the least merging to the most.
    for kept_if_failing, kept_otherwise in ((3, 3), (3, 2), (2, 2), (2, 1), (1, 1)):
        merged = defaultdict(list)
        for key in rows:
            kept = kept_if_failing if key in failing else kept_otherwise
            merged[key in failing, key[:kept]].append(key)
        if room is None or len(merged) <= room:
            break
    labels = {key: key for key in rows}
    for (fails, kept_keys), keys in merged.items():
        ops, dtypes, layouts = map(set, zip(*keys, strict=True))
        label = (min(ops), _one_or_count(dtypes, "dtypes"), _one_or_count(layouts, "layouts"))
        if (True, kept_keys) in merged and not fails and len(keys) > 1:
            label = (*label[:2], "others")  # or it might be the label of the failing ones too
        labels |= dict.fromkeys(keys, label)
    return labels


def _one_or_count(names: set[str], noun: str) -> str:
    return min(names) if len(names) == 1 else f"{len(names)} {noun}"


def _figures(result: CaseResult) -> tuple[Cell, Cell, Cell]:
    """The error at the worst element, its allowed error, and the one over the other."""
    worst, ratio = result.worst, result.max_ratio
    if worst is None or ratio is None:
        return _EMPTY, _EMPTY, _EMPTY
    if result.status == "inconclusive":
        is_empty = result.indecision and result.indecision.has_nothing_to_compare
        return _EMPTY, Cell("no answer" if is_empty else "too wide", "doubtful", math.inf), _EMPTY
    error, allowed = abs(worst.actual - worst.expected), worst.allowed
    if ratio == 0 and not (math.isfinite(error) and math.isinf(allowed)):
        error = 0.0  # also for NaNs on both sides, and for an overflow that is excused
    elif math.isnan(error):
        error = math.inf
    if result.rule == "exact" or (ratio > 1 and not math.isfinite(worst.expected)):
        allowed = 0.0
    shown, limit = error_and_limit(error, allowed)
    if not math.isfinite(allowed):
        limit = "finite" if ratio > 1 else "any"
    if op_for(result.case).output_slots(result.case)[worst.output].judged.dtype.is_integer:
        shown, limit = (_in_steps(text) for text in (shown, limit))
    if result.rule == "spec":
        limit += " (spec)"
    if ratio > 1 and error == 0:
        shown = "sign of 0"
    tone: Tone = "bad" if ratio > 1 else ""
    return (
        Cell(shown, tone, error),
        Cell(limit, order=magnitude(allowed)),
        Cell(share(ratio), tone, magnitude(ratio)),
    )


def _in_steps(figure: str) -> str:
    return f"{float(figure):g} steps" if figure[0].isdigit() else figure
