"""A C kernel that never reads the scales is `unsupported`; one that sometimes does is wrong."""

from collections.abc import Iterable, Iterator, Sequence

from normcheck._jobs.checker import Checker, Outcome, ask
from normcheck._jobs.entries import CaseEntry, is_large
from normcheck._runners.adapter import Adapter
from normcheck._runners.fetches import IGNORES_SCALES


def settled(
    outcomes: Iterable[Outcome], checker: Checker, adapter: Adapter, kin: Sequence[CaseEntry]
) -> Iterator[Outcome]:
    """Cases that were excused come last, and are judged if any of `kin` shows a reading."""
    excused, declined = {}, set()
    for outcome in outcomes:
        result = outcome[0]
        if result.status == "unsupported":
            declined.add(result.case.id)
        if result.reason == IGNORES_SCALES:
            excused[result.case.id] = outcome
        else:
            yield outcome
    ops = {result.case.op for result, _ in excused.values()}
    for entry in kin:
        in_doubt = entry.op in ops and entry.op not in adapter.reads_scales
        if (
            in_doubt
            and entry.id not in declined
            and not is_large(entry)
            and entry.case.quantization
        ):
            ask(adapter, adapter.request(entry.load(), entry.shipped), checker.model)
    for entry in kin:
        if entry.id in excused and entry.op in adapter.reads_scales:
            yield from checker.check(adapter, [entry])
        elif entry.id in excused:
            yield excused[entry.id]
