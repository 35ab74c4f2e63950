"""The report of `diff`, on the terminal and as a page.

Both show the same facts, table, sections, remarks and verdict, through the renderers that the
reports of `verify` use too.
"""

import decimal
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from normcheck._core.errors import some_of
from normcheck._diff import results
from normcheck._diff.results import (
    CLEAR_GROWTH,
    Change,
    ComparedFile,
    DiffReport,
    Figures,
    TensorDiff,
    WorstElement,
    literal,
)
from normcheck._reports.paragraphs import (
    Paragraph,
    Remark,
    Section,
    Verdict,
    print_remarks,
    print_section,
    print_verdict,
)
from normcheck._reports.table import (
    TONE_OF_EXIT_STATUS,
    Cell,
    Column,
    Table,
    TableRow,
    Tone,
    print_table,
)
from normcheck._reports.terminal.console import make_console, plain, print_line
from normcheck._reports.text import MISSING, amount, count, figure, pair, position, rounded, share

_COUNTED: dict[results.Verdict, str] = {
    "error": "ended in error",
    "missing": "on one side only",
    "shape": "of another shape",
    "type": "of another type",
    "differs": "over tolerance",
    "status": "with another status",
    "skipped": "not followed",
    "inconclusive": "inconclusive",
    "within": "within tolerance",
    "equal": "equal",
    "unsupported": "unsupported on both sides",
}
_TONE_OF_TREND: dict[str, Tone] = {"better": "good", "worse": "bad"}
_VERDICTS = {0: "SAME", 1: "DIFFERENT", 2: "INCOMPLETE"}  # by exit status
_NAMES_IN_A_LINE = 2
# Without -v, a comparison of thousands of datasets should fit on one screen.
_ROWS_ON_TERMINAL = 6
_ENTRIES_ON_TERMINAL = 3
_ENTRIES_ON_PAGE = 20
# A tolerance from these up would admit anything, and is not worth suggesting.
_USELESS_TOLERANCE = {"atol": math.inf, "rtol": 1.0, "ulp": 1e6}


Item = TypeVar("Item")
Group = tuple[str, list[str]]  # what is to be said, and the names of the entries that it is true of


def print_report(report: DiffReport, verbose: bool) -> None:
    console, unequal = make_console(), _unequal_entries(report)
    print_remarks(console, facts(report))
    rows = [e for e in report.entries if e.figures] if verbose else unequal[:_ROWS_ON_TERMINAL]
    if rows:
        console.line()
        print_table(console, table(report, rows))
    if len(rows) < len(unequal):
        print_line(console, plain(f"and {len(unequal) - len(rows):,} more; -v lists all", "dim"))
    for section in sections(report, None if verbose else _ENTRIES_ON_TERMINAL):
        print_section(console, section)
    console.line()
    print_remarks(console, remarks(report))
    print_verdict(console, outcome(report))


def render_page(report: DiffReport) -> str:
    """Make the page of --html, which needs no other file."""
    from normcheck._reports.files import page

    body = [page.verdict(*outcome(report))]
    body += page.remarks([*facts(report), *remarks(report)])
    if report.entries:
        body += [page.element("h2", "Results"), page.table(table(report, report.entries))]
    for section in reversed(sections(report, _ENTRIES_ON_PAGE)):
        body += page.section(section)
    return page.page(f"{report.a.path} against {report.b.path}", body)


def facts(report: DiffReport) -> list[Remark]:
    """Say what was compared, and by which rule."""
    files = (
        Remark(side, "", [_describe_file(f)]) for side, f in (("A", report.a), ("B", report.b))
    )
    return [*files, Remark("Tolerance", "", [_describe_rule(report)])]


def _describe_file(file: ComparedFile) -> str:
    kind = {"golden": "golden", "results": f"results of {file.origin}"}.get(file.kind)
    run = f", with {', '.join(file.apart)}" if file.apart else ""
    return f"{file.path} ({kind}){run}" if kind else file.path


def _describe_rule(report: DiffReport) -> str:
    if report.rule == "flags":
        terms = " + ".join(f"{name} {value:g}" for name, value in report.tolerance.items())
        return f"{terms}, with B as the expected side"
    if report.rule == "stored":
        both = report.a.kind == report.b.kind == "results"
        return "the allowed errors that the files hold" + (", summed" if both else "")
    return "equal bits" if report.rule == "exact" else "none"


def outcome(report: DiffReport) -> Verdict:
    counts = ", ".join(f"{n:,} {_COUNTED[verdict]}" for verdict, n in report.summary.items() if n)
    status, counts = report.exit_status, counts or "nothing was compared"
    if report.attributes and not any(entry.is_attribute for entry in report.entries):
        counts += (
            f"; {count(len(report.attributes), 'unequal attribute')}, which --attrs would count"
        )
    if report.is_with_itself:
        counts += "; but A and B are one and the same file"
    word, tone = _VERDICTS[status], TONE_OF_EXIT_STATUS[status]
    if status == 1 and not report.differences:
        word = "WORSE"
    elif status == 0 and report.regressions:
        tone = "doubtful"
    return Verdict(word, tone, counts + _how_much_worse(report))


def _how_much_worse(report: DiffReport) -> str:
    if not report.regressions:
        worse = sum(change.trend == "worse" for change in report.changes)
        is_same = report.exit_status == 0
        by = f"within --fail-worse {report.fail_worse:g}" if report.fail_worse else "only slightly"
        return f"; {count(worse, 'case')} worse in B, but {by}" if worse and is_same else ""
    most = max(change.growth or 0 for change in report.regressions)
    by = f"up to {share(most)}" if math.isfinite(most) else "from 0 or to infinity"
    growth = f"worse in B: the error of {count(len(report.regressions), 'case')} grew {by}"
    if report.exit_status:
        return f"; {growth}"
    return f"; but {growth}; --fail-worse X would fail that"


def remarks(report: DiffReport) -> list[Remark]:
    found = [Remark("Note", "", [note]) for note in report.notes]
    found += [Remark("Problem", "doubtful", [problem]) for problem in report.problems]
    needed = _tolerance_flags(report.smallest_tolerance)
    has_own_bounds = report.rule == "stored"
    if needed and len(_unequal_entries(report)) > 1 and not has_own_bounds:
        found.insert(0, Remark("Smallest tolerance for the values", "", [needed]))
    return found


def sections(report: DiffReport, limit: int | None) -> list[Section]:
    """List the sections, the most important last. Each has at most `limit` entries."""

    def section(
        title: str, tone: Tone, items: Sequence[Item], write: Callable[[Item], Paragraph]
    ) -> Section:
        shown = [write(item) for item in items[:limit]]
        return Section(title, tone, shown, len(items) - len(shown))

    def worst(entry: TensorDiff) -> Paragraph:
        lines, picture = list(_details(entry)), report.pictures.get(entry.name)
        return Paragraph(entry.name, _summary_of_sides(entry), lines, picture=picture)

    def group(item: tuple[str, list[str]]) -> Paragraph:
        text, names = item
        return Paragraph(text, some_of(names, _NAMES_IN_A_LINE if limit else len(names)))

    entries = _worst_entries(report) if limit else _unequal_entries(report)
    found = [section("Worst elements", "", entries, worst)]
    found += [section(title, tone, groups, group) for title, tone, groups in _groups(report, limit)]
    for trend, tone in _TONE_OF_TREND.items():
        changes = [change for change in report.changes if change.trend == trend]
        changes = [change for change in changes if limit is None or _is_clear(change)]
        title = f"{trend.capitalize()} in B: {count(len(changes), 'case')}"
        found.append(section(title, tone, changes, _change))
    return [each for each in found if each.entries]


def _unequal_entries(report: DiffReport) -> list[TensorDiff]:
    """List the entries whose values were compared, and are not simply equal."""
    return [entry for entry in report.entries if entry.figures and entry.verdict != "equal"]


def _worst_entries(report: DiffReport) -> list[TensorDiff]:
    """List the entries that have an element beyond the tolerance."""
    entries = [entry for entry in report.entries if entry.figures and entry.figures.worst]
    return [entry for entry in entries if entry.is_difference]


def table(report: DiffReport, entries: Iterable[TensorDiff]) -> Table:
    """Make the table. Under stored allowed errors, it shows their share and no relative error."""
    by_bound = report.rule == "stored"
    units = ("absolute", "/ allowed") if by_bound else ("absolute", "relative", "ulps")
    columns = [Column("dataset" if "plain" in (report.a.kind, report.b.kind) else "output")]
    columns += [Column(title, True, "out of tolerance") for title in ("elements", "share")]
    columns += [Column(unit, True, "largest difference") for unit in units]
    return Table([*columns, Column("verdict")], [_row(entry, units) for entry in entries])


def _row(entry: TensorDiff, units: Sequence[str]) -> TableRow:
    tone: Tone = "good" if entry.verdict in ("equal", "within") else "doubtful"
    verdict = Cell(entry.verdict, "bad" if entry.is_difference else tone, entry.severity[0])
    nothing = Cell(MISSING, order=-1)
    over, largest = [nothing] * 2, {}
    if found := entry.figures:
        part = found.over / max(1, found.elements)
        over = [Cell(f"{found.over:,}", order=found.over), Cell(_percent(part), order=part)]
    if found and entry.numeric:
        relative = found.max_rel_error
        largest = {
            "absolute": Cell(figure(found.max_abs_error), order=found.max_abs_error),
            "/ allowed": Cell(share(found.max_ratio), order=found.max_ratio),
            "relative": Cell(
                figure(relative) if relative < 1 else amount(relative), order=relative
            ),
            "ulps": Cell(amount(found.max_ulp_error), order=found.max_ulp_error),
        }
    cells = [Cell(entry.name), *over, *(largest.get(unit, nothing) for unit in units), verdict]
    return TableRow(cells, entry.reason)


def _percent(part: float) -> str:
    if 0 < part < 0.001 or 0.999 < part < 1:
        return "<0.1%" if part < 0.5 else ">99.9%"
    return f"{part:.0%}" if part in (0, 1) else f"{part:.1%}"


def _details(entry: TensorDiff) -> Iterator[str]:
    """Describe the worst element, any values that are not finite, and what would pass."""
    found = entry.figures
    if found is None or found.worst is None:
        return
    if entry.paired_with:
        yield f"against {entry.paired_with} in B"
    yield _worst_element(entry, found.worst)
    if any(found.non_finite):
        yield _non_finite(found)
    if found.unmatched and entry.numeric:
        rest = found.max_matched_error
        others = f"; the others are off by up to {figure(rest)}" if rest else ""
        yield f"no tolerance admits {count(found.unmatched, 'element')}{others}"
    elif found.over and (flags := _tolerance_flags(found.smallest_tolerance)):
        yield f"would pass with {flags}"


def _summary_of_sides(entry: TensorDiff) -> str:
    """Describe both tensors, as in "float16 vs float32 [2, 19, 5, 7] NHWC"."""
    if not (entry.a and entry.b):
        return ""
    shape = "null" if entry.b.shape is None else str(list(entry.b.shape) or "scalar")
    dtype, layout = (
        " vs ".join(dict.fromkeys(filter(None, both)))
        for both in ((entry.a.dtype, entry.b.dtype), (entry.a.layout, entry.b.layout))
    )
    return " ".join(filter(None, [dtype, shape, layout]))


def _worst_element(entry: TensorDiff, worst: WorstElement) -> str:
    where = f"at {list(worst.index)}: " if worst.index else ""
    if entry.axes and len(entry.axes) == len(worst.index):
        where = f"at {position(dict(zip(entry.axes, worst.index, strict=True)))}: "
    if isinstance(worst.a, float) and isinstance(worst.b, float):
        a, b = pair(worst.a, worst.b)
    else:
        a, b = literal(worst.a), literal(worst.b)
    return f"{where}A {a}, B {b}" + (f", allowed {figure(worst.allowed)}" if worst.allowed else "")


def _non_finite(found: Figures) -> str:
    nan_a, inf_a, nan_b, inf_b = found.non_finite
    kinds = (("NaN", nan_a, nan_b), ("infinite", inf_a, inf_b))
    return "; ".join(f"{kind}: {a:,} in A, {b:,} in B" for kind, a, b in kinds if a or b)


def _tolerance_flags(needed: Mapping[str, float]) -> str:
    """Write each tolerance as a flag, rounded up so that it can be pasted."""
    useful = {name: v for name, v in needed.items() if 0 < v < _USELESS_TOLERANCE[name]}
    return " or ".join(f"--{n} {rounded(v, decimal.ROUND_CEILING):g}" for n, v in useful.items())


def _groups(report: DiffReport, limit: int | None) -> list[tuple[str, Tone, list[Group]]]:
    """Gather under titles what the figures do not show, the most important last."""

    def having(verdict: results.Verdict) -> list[Group]:
        return _grouped((entry for entry in report.entries if entry.verdict == verdict), _reason)

    values = [entry for entry in report.entries if not entry.is_attribute]
    unmeasured = (e for e in values if e.is_difference and not e.figures and e.verdict != "status")
    compared = (entry for entry in values if entry.figures or entry.verdict == "equal")
    counted = len(values) < len(report.entries)
    found: list[tuple[str, Tone, list[Group]]] = [
        ("Unsupported on both sides", "", [] if limit else having("unsupported")),
        ("Notes", "", _grouped(compared, _notes)),
        ("Not followed", "doubtful", having("skipped")),
        ("Attributes", "bad" if counted else "doubtful", _grouped(report.attributes, _reason)),
        ("Not comparable", "bad", _grouped(unmeasured, _reason)),
        ("Another status, though the outputs are within the tolerance", "bad", having("status")),
    ]
    return [section for section in found if section[2]]


def _reason(entry: TensorDiff) -> list[str]:
    return [entry.reason] if entry.reason else []


def _notes(entry: TensorDiff) -> Iterator[str]:
    yield from _reason(entry)
    if not (entry.a and entry.b and entry.figures):
        return
    if entry.a.dtype != entry.b.dtype:
        yield f"{entry.a.dtype} in A, {entry.b.dtype} in B"
    if entry.a.layout and entry.b.layout and entry.a.layout != entry.b.layout:
        yield f"{entry.a.layout} in A, {entry.b.layout} in B; compared in logical order"
    if any(entry.figures.non_finite) and not entry.figures.unmatched:
        yield "NaN or infinity that counts as equal"
    if entry.figures.unjudged:
        yield "unequal where no allowed error exists, and not judged there"


def _grouped(
    entries: Iterable[TensorDiff], texts: Callable[[TensorDiff], Iterable[str]]
) -> list[Group]:
    names = defaultdict(list)
    for entry in entries:
        for text in texts(entry):
            names[text].append(entry.name)
    return list(names.items())


def _is_clear(change: Change) -> bool:
    """Whether a change is more than another order of the same sums would cause."""
    before, after = change.a.max_abs_error or 0.0, change.b.max_abs_error or 0.0
    has_shrunk = change.trend == "better" and before > CLEAR_GROWTH * after
    return change.by == "status" or bool(change.growth) or has_shrunk


def _change(change: Change) -> Paragraph:
    a, b = change.a, change.b
    parts = [f"{a.status} -> {b.status}"] if a.status != b.status else []
    if a.max_abs_error is not None and b.max_abs_error is not None:
        parts.append(f"largest error {figure(a.max_abs_error)} -> {figure(b.max_abs_error)}")
    if change.by != "max_abs_error" and share(a.max_ratio) != share(b.max_ratio):
        parts.append(f"error/allowed {share(a.max_ratio)} -> {share(b.max_ratio)}")
    return Paragraph(change.case, details=["; ".join(parts)])
