"""Each norm layer of a torch model, judged or captured on what it really saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.errors import NormcheckError, some_of
from normcheck._jobs.checker import Checker
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import Settings
from normcheck._jobs.verification import Verification
from normcheck._judge.results import Implementation, Report
from normcheck._models.layers import Layer, Missed, in_words, proven
from normcheck._models.modules import Arguments, Module
from normcheck._models.specs import spec_folder
from normcheck._models.watching import watch
from normcheck._ops import get_op
from normcheck._reports.text import count

_NAMED = 8  # the most skipped layers that a note names


def capture_model(
    model: Module, call: Arguments, skip: Sequence[object], out: Path
) -> tuple[list[Path], list[str]]:
    """Write a spec of each norm layer. Return their paths, and sentences on what got none."""
    unproven = []
    with spec_folder(out) as folder:

        def take(layer: Layer) -> None:
            if isinstance(outcome := proven(layer), Missed):
                unproven.append(outcome)
            else:
                folder.add(layer)

        watched = watch(model, call, skip, take)
        specs = folder.finish()
    missed = in_words([*watched.missed, *unproven, *watched.unseen])
    sentences = [f"Not captured: {sentence}" for sentence in missed]
    if not specs:
        raise NormcheckError(" ".join(["no norm layer was captured.", *sentences]))
    return specs, sentences + watched.notes


def check(
    model: Module,
    call: Arguments,
    error_model: ErrorModel,
    skip: Sequence[object],
    settings: Settings,
) -> Report:
    verification = Verification(settings, Selection("its norm layers"), Checker(error_model))
    readings = Counter[tuple[str, str]]()

    def take(layer: Layer) -> None:
        first = get_op(layer.data.case.op).outputs[0].name
        verification.add(layer.data, layer.outputs, gives=dict.fromkeys([first, *layer.outputs]))
        if layer.reading:
            readings[layer.kind, layer.reading] += 1

    watched = watch(model, call, skip, take)
    missed = [f"Not judged: {sentence}" for sentence in in_words(watched.missed)]
    problems = []
    notes = [
        f"{kind} was read as {form} ({count(n, 'call')})." for (kind, form), n in readings.items()
    ]
    notes += [f"Not judged: {sentence}" for sentence in in_words(watched.unseen)]
    notes += watched.notes
    if watched.skipped:
        notes.append(f"Skipped: {some_of(dict.fromkeys(watched.skipped), _NAMED)}.")
    if settings.allow_unsupported:
        notes += missed
    elif missed:
        problems += [
            *missed,
            "To accept that, name them in `skip`, or pass allow_unsupported=True.",
        ]
    if not verification.results:
        problems.append("No norm layer was judged.")
    devices = dict.fromkeys(str(tensor.device) for tensor in (*model.parameters(), *call.tensors))
    report = verification.close(
        Implementation(type(model).__name__, {"torch": torch.__version__}, ", ".join(devices))
    )
    return replace(report, problems=(*report.problems, *problems), notes=tuple(notes))
