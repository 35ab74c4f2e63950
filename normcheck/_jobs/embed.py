"""`export --format c`: the cases that fit a budget of flash, as headers for a C kernel."""

from collections.abc import Callable
from pathlib import Path

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._jobs.selection import Selection
from normcheck._jobs.verification import Run
from normcheck._judge.results import grouped
from normcheck._runners.bundle import write_tools
from normcheck._runners.compiler import HEADER
from normcheck._runners.embedded import Image

CASES_HEADER = "normcheck_cases.h"
_HEADERS = (HEADER, HEADER.with_name("normcheck_embedded.h"))


def embed(run: Run, summary: str, folder: Path, advance: Callable[[], None]) -> Image:
    """Write the headers with which a kernel judges itself."""
    settings, selection, model = run.settings, run.selection, run.model
    for flag, given in (("--tight", settings.tight), ("--repeat", (settings.repeat or 1) > 1)):
        if given:
            raise NormcheckError(f"only `verify` can do {flag}. Leave it out of --format c.")
    budget, image = Limits.parse(settings.limit).flash_bytes, Image(model)
    for entry in selection.entries:
        # No case fits that has more elements than the budget has bytes.
        if entry.elements <= budget:
            is_required = not (entry.shipped or settings.allow_unsupported)
            family = "" if entry.shipped or settings.allow_inconclusive else entry.family
            image.add(entry.load(), is_required, family)
        if max(image.flash, entry.elements) > budget:
            fitting = _largest_that_fits(selection, Image(model), budget)
            narrower = f"--max-elements {fitting} fits" if fitting else "Select fewer cases"
            raise NormcheckError(
                f"the cases take more than {budget:,} bytes of flash. {narrower}; "
                "or move the budget with --limit flash_bytes=SIZE."
            )
        advance()
    rules = {"LEAST_PASSED": settings.min_passed or 1, "OPS_ARE_NAMED": int(bool(settings.op))}
    cases = image.text(summary, run.targets[0].options, rules)
    files = {header.name: header.read_bytes() for header in _HEADERS}
    write_tools(folder, files | {CASES_HEADER: cases.encode()})
    return image


def _largest_that_fits(selection: Selection, image: Image, budget: int) -> int:
    fitting = 0
    for size, entries in sorted(grouped(selection.entries, lambda entry: entry.elements).items()):
        for entry in entries:
            if size <= budget:
                image.add(entry.load(), is_required=False)
            if max(image.flash, size) > budget:
                return fitting
        fitting = size
    return fitting
