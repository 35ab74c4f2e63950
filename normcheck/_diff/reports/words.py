"""What the terminal and the page both say about a comparison of two files."""

import decimal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from normcheck._core.errors import some_of
from normcheck._diff.results import (
    Change,
    DiffReport,
    Figures,
    File,
    TensorDiff,
    Verdict,
    Worst,
    literal,
)
from normcheck._reports.table import TONE_OF_EXIT_STATUS, Cell, Column, Table, TableRow, Tone
from normcheck._reports.text import MISSING, amount, count, figure, pair, position, rounded, share

_COUNTED: dict[Verdict, str] = {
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
TONE_OF_TREND: dict[str, Tone] = {"better": "good", "worse": "bad"}
_VERDICTS = {0: "SAME", 1: "DIFFERENT", 2: "INCOMPLETE"}  # by exit status
_LEGEND = (
    "over, share: elements beyond the tolerance. max: each at its own element.",
    "used: error / allowed, at the element nearest to its limit, or furthest over it.",
)
_NAMES_IN_A_LINE = 3

Group = tuple[str, list[str]]  # what is to be said, and the names of the entries that it is true of


def listing(names: Sequence[str]) -> str:
    return some_of(names, _NAMES_IN_A_LINE)


def describe_file(file: File) -> str:
    kind = {"golden": "golden", "results": f"results of {file.origin}"}.get(file.kind)
    return f"{file.path} ({kind})" if kind else file.path


def describe_run(file: File) -> str:
    return f"with {', '.join(file.apart)}" if file.apart else ""


def describe_rule(report: DiffReport) -> str:
    if report.rule == "flags":
        terms = " + ".join(f"{name} {value:g}" for name, value in report.tolerance.items())
        return f"{terms}, with B as the expected side"
    if report.rule == "stored":
        both = report.a.kind == report.b.kind == "results"
        return "the allowed errors that the files hold" + (", summed" if both else "")
    return "equal bits" if report.rule == "exact" else "none"


def outcome(report: DiffReport) -> tuple[str, Tone, str]:
    counts = ", ".join(f"{n:,} {_COUNTED[verdict]}" for verdict, n in report.summary.items() if n)
    status, counts = report.exit_status, counts or "nothing was compared"
    if report.attributes and not any(entry.is_attribute for entry in report.entries):
        counts += (
            f"; {count(len(report.attributes), 'unequal attribute')}, which --attrs would count"
        )
    if report.is_with_itself:
        counts += "; but A and B are one and the same file"
    return _VERDICTS[status], TONE_OF_EXIT_STATUS[status], counts


def measured(report: DiffReport) -> list[TensorDiff]:
    """The entries whose values were compared and are not simply equal."""
    return [entry for entry in report.entries if entry.figures and entry.verdict != "equal"]


def worst_entries(report: DiffReport) -> list[TensorDiff]:
    """Those whose worst element is of interest: if nothing is wrong, the closest to it."""
    entries = [entry for entry in report.entries if entry.figures and entry.figures.worst]
    return (
        [entry for entry in entries if entry.is_difference] if report.differences else entries[:1]
    )


def table(report: DiffReport, entries: Iterable[TensorDiff]) -> Table:
    judged = report.rule == "stored" or any(report.tolerance.values())
    columns = [Column("dataset" if "plain" in (report.a.kind, report.b.kind) else "output")]
    columns += [Column(title, numeric=True) for title in ("over", "share", "used")[: 2 + judged]]
    columns.append(Column("verdict"))
    columns += [Column(f"max {unit}", numeric=True, aside=True) for unit in ("abs", "rel", "ulp")]
    rows = [_row(entry, judged) for entry in entries]
    return Table(columns, rows, legend=_LEGEND if judged else _LEGEND[:1])


def _row(entry: TensorDiff, judged: bool) -> TableRow:
    tone: Tone = "good" if entry.verdict in ("equal", "within") else "doubtful"
    verdict = Cell(entry.verdict, "bad" if entry.is_difference else tone, entry.severity[0])
    used = Cell(MISSING, order=-1)
    over, largest = [used] * 2, [used] * 3
    if found := entry.figures:
        part = found.over / max(1, found.elements)
        over = [Cell(f"{found.over:,}", order=found.over), Cell(_percent(part), order=part)]
    if found and entry.numeric:
        used = Cell(share(found.max_ratio), order=found.max_ratio)
        largest = [
            Cell(figure(found.max_abs_error), "faint", found.max_abs_error),
            Cell(figure(found.max_rel_error), "faint", found.max_rel_error),
            Cell(amount(found.max_ulp_error), "faint", found.max_ulp_error),
        ]
    cells = [Cell(entry.name), *over, *([used] if judged else []), verdict, *largest]
    return TableRow(cells, entry.reason)


def _percent(part: float) -> str:
    if 0 < part < 0.001 or 0.999 < part < 1:
        return "<0.1%" if part < 0.5 else ">99.9%"
    return f"{part:.0%}" if part in (0, 1) else f"{part:.1%}"


def details(entry: TensorDiff) -> Iterator[str]:
    """The worst element, the values that are not finite, and the tolerance that would do."""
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
    elif found.over and found.max_abs_error and found.smallest_tolerance:
        yield f"would pass with {tolerance_flags(found.smallest_tolerance)}"


def summary_of_sides(entry: TensorDiff) -> str:
    """float32 [2, 19, 5, 7] NHWC, with both sides' where they differ."""
    if not (entry.a and entry.b):
        return ""
    shape = "null" if entry.b.shape is None else str(list(entry.b.shape) or "scalar")
    dtype, layout = (
        " vs ".join(dict.fromkeys(filter(None, both)))
        for both in ((entry.a.dtype, entry.b.dtype), (entry.a.layout, entry.b.layout))
    )
    return " ".join(filter(None, [dtype, shape, layout]))


def _worst_element(entry: TensorDiff, worst: Worst) -> str:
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


def tolerance_flags(needed: Mapping[str, float]) -> str:
    """Rounded up, so that each can be pasted."""
    flags = (f"--{name} {rounded(v, decimal.ROUND_CEILING):g}" for name, v in needed.items())
    return " or ".join(flags)


def overall_tolerance(report: DiffReport) -> str:
    """Said only where it adds to what the entries say."""
    needed = report.smallest_tolerance
    alone = len(measured(report)) == 1 and report.summary["differs"] > 0
    if alone or not any(needed.values()):
        return ""
    return f"Smallest tolerance for the values: {tolerance_flags(needed)}"


def groups(report: DiffReport) -> list[tuple[str, Tone, list[Group]]]:
    """What the figures do not show, under titles, from what matters least."""

    def having(verdict: Verdict) -> list[Group]:
        return _grouped((entry for entry in report.entries if entry.verdict == verdict), _reason)

    values = [entry for entry in report.entries if not entry.is_attribute]
    unmeasured = (e for e in values if e.is_difference and not e.figures and e.verdict != "status")
    compared = (entry for entry in values if entry.figures or entry.verdict == "equal")
    counted = len(values) < len(report.entries)
    found: list[tuple[str, Tone, list[Group]]] = [
        ("Unsupported on both sides", "", having("unsupported")),
        ("Notes", "", _grouped(compared, _notes)),
        ("Not followed", "doubtful", having("skipped")),
        ("Attributes", "bad" if counted else "doubtful", _grouped(report.attributes, _reason)),
        ("Not comparable", "bad", _grouped(unmeasured, _reason)),
        ("Another status, though no output differs", "bad", having("status")),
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


def trends(report: DiffReport) -> Iterator[tuple[str, Tone, list[Change]]]:
    for trend, tone in TONE_OF_TREND.items():
        if changes := [change for change in report.changes if change.trend == trend]:
            yield f"{trend.capitalize()} in B: {count(len(changes), 'case')}", tone, changes


def describe_change(change: Change) -> str:
    a, b = change.a, change.b
    parts = [f"{a.status} -> {b.status}"] if a.status != b.status else []
    if change.by != "max_abs_error" and share(a.max_ratio) != share(b.max_ratio):
        parts.append(f"allowed error used {share(a.max_ratio)} -> {share(b.max_ratio)}")
    if a.max_abs_error is not None and b.max_abs_error is not None:
        parts.append(f"max abs {figure(a.max_abs_error)} -> {figure(b.max_abs_error)}")
    return "; ".join(parts)
