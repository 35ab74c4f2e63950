"""Each norm layer of a torch model, judged on what it really saw."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.errors import some_of
from normcheck._diagnose import conclude
from normcheck._judge.ranking import grouped
from normcheck._judge.results import CaseResult, Implementation, Report
from normcheck._models.holdings import Call
from normcheck._models.layers import Layer, in_words
from normcheck._models.state import Module
from normcheck._models.watching import watch
from normcheck._objects.cases import examine
from normcheck._ops import get_op
from normcheck._reports.text import count

_NAMED = 8  # layers, in one sentence


def check(
    model: Module,
    call: Call,
    error_model: ErrorModel,
    skip: Sequence[object],
    allow_unsupported: bool,
) -> Report:
    results: list[CaseResult] = []
    readings = Counter[tuple[str, str]]()

    def take(layer: Layer) -> None:
        further = [spec.name for spec in get_op(layer.data.case.op).outputs[1:]]
        results.append(examine(layer.data, layer.outputs, error_model, further))
        if layer.reading:
            readings[layer.kind, layer.reading] += 1

    watched = watch(model, call, skip, take)
    missed = [f"Not judged: {sentence}" for sentence in in_words(watched.missed)]
    problems = [*_too_wide(results)]
    notes = [
        f"{kind} was read as {form} ({count(n, 'call')})." for (kind, form), n in readings.items()
    ]
    notes += watched.notes
    if watched.skipped:
        notes.append(f"Skipped: {some_of(dict.fromkeys(watched.skipped), _NAMED)}.")
    if allow_unsupported:
        notes += missed
    elif missed:
        problems += [
            *missed,
            "To accept that, name them in `skip`, or pass allow_unsupported=True.",
        ]
    if not results:
        problems.append("No norm layer was judged.")
    devices = dict.fromkeys(str(tensor.device) for tensor in (*model.parameters(), *call.tensors))
    return Report(
        Implementation(type(model).__name__, {"torch": torch.__version__}, ", ".join(devices)),
        "its norm layers",
        tuple(results),
        error_model,
        # Layers need not share their code, so one that passes says nothing of one that fails.
        findings=conclude([result for result in results if result.status == "fail"]),
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _too_wide(results: Sequence[CaseResult]) -> Iterator[str]:
    undecided = [result for result in results if result.status == "inconclusive"]
    for reason, alike in grouped(undecided, lambda result: result.reason).items():
        yield f"Not decided: {some_of((result.case.id for result in alike), _NAMED)}: {reason}."
