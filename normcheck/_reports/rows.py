"""The tables of a `verify` report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import TypeAlias

from normcheck._bounds.error_model import ErrorModel
from normcheck._judge.ranking import magnitude
from normcheck._judge.results import CaseResult, Report, Status, strictest_model
from normcheck._reports.table import Cell, Column, Table, TableRow, Tone
from normcheck._reports.text import MISSING, amount, figure, share

RowKey: TypeAlias = tuple[str, str, str]
RowOf: TypeAlias = Callable[[CaseResult], RowKey]

# From the gravest: a row takes the first that any of its cases has.
VERDICTS: dict[Status, tuple[str, Tone]] = {
    "fail": ("FAIL", "bad"),
    "error": ("ERROR", "bad"),
    "known": ("known", "doubtful"),
    "pass": ("pass", "good"),
    "inconclusive": ("inconclusive", "doubtful"),
    "unsupported": ("unsupported", "faint"),
}
_SHORT_MODELS = {
    "standard": "std",
    "flush-to-zero": "ftz",
    "approximate-rsqrt": "rsqrt",
    "one-pass-variance": "1pass",
    "relaxed-math": "relax",
    "truncation": "trunc",
    "half-statistics": "hstat",
    "half-arithmetic": "hmath",
}
_KEY_COLUMNS = (Column("op"), Column("dtype"), Column("layout"))
_RESULT_COLUMNS = (
    Column("max err", numeric=True),
    Column("ulps", numeric=True),
    Column("allowed", numeric=True),
    Column("used", numeric=True),
    Column("rule", shared="rule: {}"),
    Column("meets"),
    Column("verdict"),
)
_LEGEND = "allowed, used: at the worst element. meets: the strictest error model met."
_MERGED = " Rows are merged to fit; --op or -v shows each."


def main_table(reports: Sequence[Report], room: int | None = None) -> Table:
    """With `room`, rows are merged until there are no more than that, or one for each op."""
    results = [result for report in reports for result in report.cases]
    labels = _row_labels(_by_row(results, _own_key), room)
    build = _summary_table if len(reports) == 1 else _comparison_table
    table = build(reports, lambda result: labels[_own_key(result)])
    merged = len(table.rows) < len(labels)
    return replace(table, legend=table.legend + (_MERGED if merged else ""))


def _own_key(result: CaseResult) -> RowKey:
    return result.case.op, result.case.dtype.name, result.case.layout.name


def _row_labels(rows: dict[RowKey, list[CaseResult]], room: int | None) -> dict[RowKey, RowKey]:
    """The row that each op, dtype and layout goes into. Those without a failure merge first."""
    failing = {key for key, own in rows.items() if any(r.status in ("fail", "error") for r in own)}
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
    rows = []
    for key, results in _by_row(report.cases, row_of).items():
        number = Cell(str(len(results)), order=len(results))
        rows.append(TableRow([*map(Cell, key), number, *_result_cells(results, report.model)]))
    columns = (*_KEY_COLUMNS, Column("cases", numeric=True), *_RESULT_COLUMNS)
    return Table(columns, rows, len(_KEY_COLUMNS), _LEGEND)


def case_table(results: Iterable[CaseResult], model: ErrorModel) -> Table:
    rows = [
        TableRow([Cell(result.case.id), *_result_cells([result], model)], cause(result))
        for result in results
    ]
    return Table((Column("case"), *(replace(c, shared="") for c in _RESULT_COLUMNS)), rows)


def _label(number: int) -> str:
    """What the implementation at this position is called side by side."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else str(number + 1)


def _comparison_table(reports: Sequence[Report], row_of: RowOf) -> Table:
    """One row for each op, dtype and layout that any implementation ran."""
    columns = list(_KEY_COLUMNS)
    for owner in map(_label, range(len(reports))):
        columns.append(Column("max err", numeric=True, owner=owner, optional=True))
        columns += [Column("used", numeric=True, owner=owner), Column("verdict", owner=owner)]
    sides = [_by_row(report.cases, row_of) for report in reports]
    rows = []
    for key in _by_row((result for report in reports for result in report.cases), row_of):
        cells = list(map(Cell, key))
        for side, report in zip(sides, reports, strict=True):
            error, _, _, used, _, _, verdict = _result_cells(side.get(key, []), report.model)
            cells += [error, used, verdict]
        rows.append(TableRow(cells))
    key_to_owners = (f"{_label(n)}: {r.implementation.name}. " for n, r in enumerate(reports))
    legend = "".join(key_to_owners) + "A dash for a verdict means unsupported."
    return Table(columns, rows, len(_KEY_COLUMNS), legend)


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


def cause(result: CaseResult) -> str:
    """The first line of a case's reason. An error's later lines are the kernel's last output."""
    return result.reason.strip().partition("\n")[0].removesuffix("; last output:")


def _result_cells(results: Sequence[CaseResult], model: ErrorModel) -> list[Cell]:
    if not results:
        return [Cell(MISSING, "faint", -1.0)] * len(_RESULT_COLUMNS)
    error = max(results, key=lambda result: magnitude(result.max_abs_error))
    ulps = max(results, key=lambda result: magnitude(result.max_ulp_error))
    used = max(results, key=lambda result: magnitude(result.max_ratio))
    return [
        _measure(error.max_abs_error, figure),
        _ulps(ulps),
        _measure(used.worst.allowed if used.worst else None, figure),
        _measure(used.max_ratio, share, "bad" if magnitude(used.max_ratio) > 1 else ""),
        _rule(results),
        _meets(results, model),
        _verdict(results),
    ]


def _measure(value: float | None, form: Callable[[float | None], str], tone: Tone = "") -> Cell:
    return Cell(form(value), "faint" if value is None else tone, magnitude(value))


def _ulps(result: CaseResult) -> Cell:
    cell = _measure(result.max_ulp_error, amount)
    if result.max_ulp_error is None or not result.case.output_dtype.is_integer:
        return cell
    return replace(cell, text=f"{cell.text} step{'' if cell.text == '1' else 's'}")


def _rule(results: Sequence[CaseResult]) -> Cell:
    rules = sorted({result.rule for result in results if result.max_ratio is not None})
    return Cell("+".join(rules) or MISSING, short="mixed" if len(rules) > 1 else "")


def _meets(results: Sequence[CaseResult], model: ErrorModel) -> Cell:
    if all(result.max_ratio is None for result in results):
        return Cell(MISSING, "faint")
    name = strictest_model(results, model) or "none"
    short = _SHORT_MODELS.get(name, "" if name in ("tight", "none") else "asked")
    return Cell(name, "" if name in ("tight", "standard") else "doubtful", short=short)


def _verdict(results: Sequence[CaseResult]) -> Cell:
    """With a count, unless it holds for every case."""
    counts = Counter(result.status for result in results)
    rank, status = next((n, status) for n, status in enumerate(VERDICTS) if counts[status])
    word, tone = VERDICTS[status]
    text = word if counts[status] == len(results) else f"{counts[status]} {word}"
    return Cell(text, tone, {"bad": 3, "doubtful": 2, "good": 1}.get(tone, 0) - rank / 10)
