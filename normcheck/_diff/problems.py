"""Why less was compared than it would seem."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from normcheck._core.errors import some_of
from normcheck._diff.options import Options
from normcheck._diff.results import TensorDiff, Verdict
from normcheck._diff.running import Found
from normcheck._reports.text import count

Cases: TypeAlias = dict[str, dict[str, set[Verdict]]]  # the verdicts of outputs, by op and case

_WHOLE_NAMES = "It must match whole names; * is a wildcard."
_NAMED_PATHS = 3


def find_problems(
    found: Found, entries: Sequence[TensorDiff], cases: Cases, options: Options
) -> Iterator[str]:
    if not options.allow_unwritten:
        yield from _unwritten(found)
    if skipped := sum(entry.verdict == "skipped" for entry in entries):
        yield (
            f"the values of {count(skipped, 'object')} are in other files, and were not compared. "
            "Pass --follow-links, or leave them out with --exclude."
        )
    for text in options.include:
        if ("--include", text) not in found.filter_use.matched:
            yield f"--include '{text}' matches nothing. {_WHOLE_NAMES}"
    if not entries:
        cause = "the patterns leave" if options.include or options.exclude else "the files hold"
        yield f"nothing was compared: {cause} no dataset."
    elif all(entry.verdict == "unsupported" for entry in entries):
        yield "nothing was compared: every case is unsupported on both sides."
    yield from _undecided(cases)


def notes_on_patterns(found: Found, options: Options) -> Iterator[str]:
    """Where a pattern took less than its user may think."""
    use = found.filter_use
    for flag, texts in (("--include", options.include), ("--exclude", options.exclude)):
        for text in texts:
            if paths := use.nearly.get((flag, text)):
                yield (
                    f"{flag} '{text}' does not take {some_of(sorted(paths), _NAMED_PATHS)}, as a "
                    f"dot does not end a name. Use * for the rest, as in '*.bias' or 'conv1.*'."
                )
            elif flag == "--exclude" and (flag, text) not in use.matched:
                yield f"--exclude '{text}' left nothing out. {_WHOLE_NAMES}"


def _unwritten(found: Found) -> Iterator[str]:
    names: dict[Path, list[str]] = defaultdict(list)
    for _, holed in found.unwritten:
        if holed.passes_for_zeros:
            names[holed.path].append(holed.name)
    for path, (first, *others) in names.items():
        more = f" and of {len(others):,} more" if others else ""
        yield (
            f"{path}: all or part of '{first}'{more} was never written, and reads as zeros. "
            "If that is meant, pass --allow-unwritten."
        )


def _undecided(cases: Cases) -> Iterator[str]:
    for op, verdicts in cases.items():
        ran = [found for found in verdicts.values() if found != {"unsupported"}]
        if ran and all("inconclusive" in found for found in ran):
            yield (
                f"{op}: in every case, the allowed errors are too wide to mean anything. "
                "Give --atol, --rtol or --ulp, or add a case that is conclusive."
            )
