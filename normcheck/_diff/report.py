"""The report of `diff`: as a document for the terminal or a page, and as JSON."""

import decimal
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from normcheck._core.errors import some_of
from normcheck._diff.results import (
    CLEAR_GROWTH,
    Change,
    ComparedFile,
    DiffReport,
    Figures,
    PlainValue,
    TensorDiff,
    WorstElement,
    literal,
)
from normcheck._reports.document import (
    TONE_OF_EXIT_STATUS,
    Cell,
    Column,
    Document,
    Paragraph,
    Remark,
    Section,
    Table,
    TableRow,
    Tone,
    Verdict,
)
from normcheck._reports.text import (
    MISSING,
    amount,
    count,
    figure,
    pair,
    position,
    rounded,
    share,
    strict_json,
)
from normcheck._version import __version__

_JSON_FORMAT = 1
_COUNTED = {  # what follows "3 datasets" or "1 case", by their verdict
    "error": "with an error",
    "missing": "missing on one side",
    "shape": "of another shape",
    "type": "of another type",
    "differs": "over tolerance",
    "status": "with another status",
    "skipped": "not followed into other files",
    "inconclusive": "inconclusive",
    "within": "within tolerance",
    "equal": "equal",
    "unsupported": "unsupported on both sides",
}
_TONE_OF_TREND: dict[str, Tone] = {"better": "good", "worse": "bad"}
_VERDICTS = {0: "SAME", 1: "DIFFERENT", 2: "INCOMPLETE"}  # by exit status
_OTHER_STATUS = "Another status, though the outputs are within the tolerance"
_NAMES_IN_A_LINE = 2
# Without -v, a comparison of thousands of datasets should fit on one screen.
_ROWS_ON_TERMINAL = 6
_ENTRIES_ON_TERMINAL = 3
_ENTRIES_ON_PAGE = 20
# A tolerance from these up would admit anything, and is not worth suggesting.
_USELESS_TOLERANCE = {"atol": math.inf, "rtol": 1.0, "ulp": 1e6}


def for_terminal(report: DiffReport, verbose: bool) -> Document:
    unequal = _unequal_entries(report)
    rows = [e for e in report.entries if e.figures] if verbose else unequal[:_ROWS_ON_TERMINAL]
    hidden = len(unequal) - len(rows)
    return [
        *_facts(report),
        _table(report, rows),
        *([f"and {hidden:,} more; -v lists all"] if hidden > 0 else []),
        *_sections(report, None if verbose else _ENTRIES_ON_TERMINAL),
        "",
        *_remarks(report),
        _verdict(report),
    ]


def as_page(report: DiffReport) -> str:
    from normcheck._reports import page

    table, sections = _table(report, report.entries), _sections(report, _ENTRIES_ON_PAGE)
    return page.render(
        f"{report.a.path} against {report.b.path}",
        [_verdict(report), *_facts(report), *_remarks(report), table, *reversed(sections)],
    )


def _facts(report: DiffReport) -> list[Remark]:
    """Say what was compared, and by which rule."""
    return [
        Remark("A", "", [_describe_file(report.a)]),
        Remark("B", "", [_describe_file(report.b)]),
        Remark("Tolerance", "", [_describe_rule(report)]),
    ]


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


def _verdict(report: DiffReport) -> Verdict:
    kinds = Counter((entry.verdict, entry.subject) for entry in report.entries)
    counts = ", ".join(
        f"{count(n, noun)} {_COUNTED[verdict]}" for (verdict, noun), n in kinds.items()
    )
    status, counts = report.exit_status, counts or "nothing was compared"
    if report.attributes and all(subject != "attribute" for _, subject in kinds):
        unequal = count(len(report.attributes), "unequal attribute")
        counts += f"; {unequal}, which --attrs would count"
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


def _remarks(report: DiffReport) -> list[Remark]:
    found = [Remark("Note", "", [note]) for note in report.notes]
    found += [Remark("Problem", "doubtful", [problem]) for problem in report.problems]
    needed = _tolerance_flags(report.smallest_tolerance)
    has_own_bounds = report.rule == "stored"
    if needed and len(_unequal_entries(report)) > 1 and not has_own_bounds:
        found.insert(0, Remark("Smallest tolerance that passes all values", "", [needed]))
    return found


def _sections(report: DiffReport, limit: int | None) -> list[Section]:
    """List the sections, the most important last. Each has at most `limit` entries."""

    def section(
        title: str, tone: Tone, items: Sequence[Any], write: Callable[[Any], Paragraph]
    ) -> Section:
        shown = [write(item) for item in items[:limit]]
        return Section(title, tone, shown, len(items) - len(shown))

    def worst(entry: TensorDiff) -> Paragraph:
        lines, picture = list(_details(entry)), report.pictures.get(entry.name)
        return Paragraph(entry.name, _summary_of_sides(entry), lines, picture=picture)

    def by_remark(title: str, tone: Tone, entries: Iterable[TensorDiff]) -> Section:
        """Say once what the figures do not show, and name the entries that it is true of."""
        names = defaultdict(list)
        for entry in entries:
            for text in _notes(entry):
                names[text].append(entry.name)

        def write(text: str) -> Paragraph:
            shown = _NAMES_IN_A_LINE if limit else len(names[text])
            return Paragraph(text, some_of(names[text], shown))

        return section(title, tone, list(names), write)

    def having(verdict: str) -> list[TensorDiff]:
        return [entry for entry in report.entries if entry.verdict == verdict]

    unequal = [entry for entry in _unequal_entries(report) if entry.is_difference or not limit]
    values = [entry for entry in report.entries if entry.subject != "attribute"]
    unmeasured = (e for e in values if e.is_difference and not e.figures and e.verdict != "status")
    do_attributes_count = len(values) < len(report.entries)
    found = [
        section("Worst elements", "", unequal, worst),
        by_remark("Unsupported on both sides", "", [] if limit else having("unsupported")),
        by_remark("Notes", "", (e for e in values if e.figures or e.verdict == "equal")),
        by_remark("Not followed", "doubtful", having("skipped")),
        by_remark("Attributes", "bad" if do_attributes_count else "doubtful", report.attributes),
        by_remark("Not comparable", "bad", unmeasured),
        by_remark(_OTHER_STATUS, "bad", having("status")),
    ]
    for trend, tone in _TONE_OF_TREND.items():
        changes = [c for c in report.changes if c.trend == trend and (not limit or _is_clear(c))]
        title = f"{trend.capitalize()} in B: {count(len(changes), 'case')}"
        found.append(section(title, tone, changes, _change))
    return found


def _unequal_entries(report: DiffReport) -> list[TensorDiff]:
    """List the entries whose values were compared, and are not simply equal."""
    return [entry for entry in report.entries if entry.figures and entry.verdict != "equal"]


def _table(report: DiffReport, entries: Iterable[TensorDiff]) -> Table:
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
        relative_text = figure(relative) if relative < 1 else amount(relative)
        largest = {
            "absolute": Cell(figure(found.max_abs_error), order=found.max_abs_error),
            "/ allowed": Cell(share(found.max_ratio), order=found.max_ratio),
            "relative": Cell(relative_text, order=relative),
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
    nan_a, inf_a, nan_b, inf_b = found.non_finite
    if any(found.non_finite):
        kinds = ("NaN", nan_a, nan_b), ("infinite", inf_a, inf_b)
        yield "; ".join(f"{kind}: {a:,} in A, {b:,} in B" for kind, a, b in kinds if a or b)
    if found.unmatched and entry.numeric:
        rest = found.max_matched_error
        others = f"; the others are off by up to {figure(rest)}" if rest else ""
        yield f"no tolerance admits {count(found.unmatched, 'element')}{others}"
    elif found.over and (flags := _tolerance_flags(found.smallest_tolerance)):
        yield f"smallest tolerance that passes: {flags}"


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


def _tolerance_flags(needed: Mapping[str, float]) -> str:
    """Write each tolerance as a flag, rounded up so that it can be pasted."""
    useful = {name: v for name, v in needed.items() if 0 < v < _USELESS_TOLERANCE[name]}
    return " or ".join(f"--{n} {rounded(v, decimal.ROUND_CEILING):g}" for n, v in useful.items())


def _notes(entry: TensorDiff) -> Iterator[str]:
    if entry.reason:
        yield entry.reason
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


def as_json(report: DiffReport) -> str:
    """The keys are public, and docs/reference/diff.md lists them."""
    return strict_json(
        {
            "format": _JSON_FORMAT,
            "version": __version__,
            "a": asdict(report.a),
            "b": asdict(report.b),
            "rule": report.rule,
            "tolerance": report.tolerance,
            "exit_status": report.exit_status,
            "summary": report.summary,
            "smallest_tolerance": report.smallest_tolerance,
            "datasets": [_json_entry(entry) for entry in report.entries],
            "attributes": [_json_entry(entry) for entry in report.attributes],
            "changes": [asdict(change) for change in report.changes],
            "fail_worse": report.fail_worse,
            "problems": report.problems,
            "notes": report.notes,
        }
    )


def _json_entry(entry: TensorDiff) -> dict[str, Any]:
    def plain(value: PlainValue) -> Any:
        return {"real": value.real, "imag": value.imag} if isinstance(value, complex) else value

    found = entry.figures or Figures()
    nan_a, inf_a, nan_b, inf_b = found.non_finite
    figures = vars(found) | {
        "non_finite": {"a": {"nan": nan_a, "inf": inf_a}, "b": {"nan": nan_b, "inf": inf_b}},
        "smallest_tolerance": found.smallest_tolerance,
    }
    if worst := found.worst:
        values = {"axes": entry.axes or None, "a": plain(worst.a), "b": plain(worst.b)}
        figures["worst"] = vars(worst) | values
    return {
        "name": entry.name,
        "status": entry.verdict,
        "reason": entry.reason or None,
        "a": vars(entry.a) if entry.a else None,
        "b": vars(entry.b) if entry.b else None,
        "paired_with": entry.paired_with or None,
        **(figures if entry.figures else dict.fromkeys(figures)),
    }
