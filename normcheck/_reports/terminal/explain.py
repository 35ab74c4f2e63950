"""What `explain` prints."""

import math
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from normcheck._jobs.explain import Explanation
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._reports.terminal.console import plain, print_line, print_wrapped
from normcheck._reports.text import figure, pair, position, share

_BAR_CELLS = 20


def print_explanation(console: Console, found: Explanation, result: CaseResult | None) -> None:
    case, model = found.arithmetic.case, found.arithmetic.model
    print_line(console, plain(case.id, "bold"))
    print_wrapped(console, op_for(case).written(case.attrs))
    console.line()
    which = "the kernel's worst element" if result else "the largest allowed error"
    print_wrapped(console, f"{found.slot.name} at {position(found.index)}: {which}")
    print_wrapped(console, _values(found, result), indent=2)
    console.line()
    if op_for(case).exact:
        print_wrapped(console, "This op moves data, so the derived rule is equal bits.")
    else:
        print_wrapped(console, Text(f"Derived bound, {model.name} model", "bold"))
        for assumption in _assumptions(found):
            print_wrapped(console, assumption, indent=2)
        console.line()
        _print_terms(console, found)
    if case.tolerance:
        print_wrapped(
            console, f"The spec's tolerance, {case.tolerance}, decides the verdict in its place."
        )


def _values(found: Explanation, result: CaseResult | None) -> str:
    if result is None or result.worst is None:
        return f"expected {found.expected:.9g}"
    worst = result.worst
    error = figure(abs(worst.actual - worst.expected))
    actual, expected = pair(worst.actual, worst.expected)
    values = f"actual {actual}, expected {expected}, error {error}"
    if result.status != "inconclusive":  # whose element is a typical one, and not the worst
        values += f", error/allowed {share(result.max_ratio)}"
    return f"{values}: {result.status}"


def _assumptions(found: Explanation) -> Iterator[str]:
    accumulator = found.arithmetic.accumulator
    yield f"arithmetic in {accumulator}, u = 2^-{accumulator.precision}"
    for axes, length, depth in found.sums:
        yield f"a sum over {axes}: {length:,} terms, at most {math.ceil(depth):,} additions deep"
    if scaled := found.slot.quantization:
        scales = scaled.starting_at(found.index).scales or (scaled.scale,)
        yield f"errors in codes, which are scaled by {scales[0]:g}"


def _print_terms(console: Console, found: Explanation) -> None:
    if math.isnan(found.derived):
        note = "Not judged: sound kernels differ here, after a NaN, an infinity or 0 / 0."
        print_wrapped(console, note, indent=2)
        return
    width = max(map(len, [*found.terms, "allowed"]))
    for name, size in sorted(found.terms.items(), key=lambda term: -term[1]):
        part = 1.0 if math.isinf(size) else 0.0
        if math.isfinite(found.derived):
            part = size / found.derived
        bar = Text("#" * round(part * _BAR_CELLS), "cyan")
        print_line(console, f"  {name:<{width}}  {figure(size):>9}  {min(part, 1):>4.0%}  ", bar)
    print_line(console, Text(f"  {'allowed':<{width}}  {figure(found.derived):>9}", "bold"))
