"""`check_model` and `capture`, for torch modules."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normcheck._api.runs import Names, PathLike
from normcheck._arrays.in_memory import is_torch_module
from normcheck._bounds.error_model import parse_model
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.keywords import advising_keywords
from normcheck._jobs.checker import Checker
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import from_flags
from normcheck._jobs.verification import Verification
from normcheck._judge.results import Implementation
from normcheck._models.layers import Layer, Missed, in_words
from normcheck._models.specs import SpecFolder, unproven
from normcheck._ops import op_name
from normcheck._reports.python_report import Report
from normcheck._reports.text import count

if TYPE_CHECKING:
    from normcheck._models.watching import Watcher

_NAMED = 8  # the most skipped layers that a note names


@advising_keywords()
def check_model(
    model: Any,
    /,
    *inputs: Any,
    skip: Any = (),
    allow: Names = (),
    assume: Names = (),
    tight: bool = False,
    allow_unsupported: bool = False,
    allow_inconclusive: bool = False,
    **keywords: Any,
) -> Report:
    """Run `model(*inputs, **keywords)` once, and judge each norm layer on what it saw.

    A case's id is its layer's name. A layer that looks like a norm and cannot be judged is among
    the report's `problems`. The model and the inputs are left as they were.
    """
    accepted = {"allow_unsupported": allow_unsupported, "allow_inconclusive": allow_inconclusive}
    settings = from_flags({"allow": allow, "assume": assume, "tight": tight, **accepted})
    checker = Checker(parse_model(settings.allow, settings.tight, settings.assume, op_name))
    layers = Selection("its norm layers")
    verification = Verification(settings, layers, checker, if_empty="No norm layer was judged.")
    readings = Counter[str]()

    def judge(layer: Layer) -> None:
        verification.add(layer.data, layer.outputs, gives=dict.fromkeys(["y", *layer.outputs]))
        if layer.reading:
            readings[f"{layer.kind} was read as {layer.reading}"] += 1

    watcher = _watch("check_model", model, inputs, keywords, skip, judge)
    import torch  # only now, so that what is no module gets its own error even without torch

    notes = [f"{reading} ({count(calls, 'call')})." for reading, calls in readings.items()]
    notes += [*in_words("Not judged", watcher.unseen), *watcher.notes()]
    if watcher.skipped:
        notes.append(f"Skipped: {some_of(dict.fromkeys(watcher.skipped), _NAMED)}.")
    problems = list(in_words("Not judged", watcher.missed))
    if allow_unsupported:
        notes, problems = notes + problems, []
    elif problems:
        problems.append("To accept that, name them in `skip`, or pass allow_unsupported=True.")
    tensors = (*model.parameters(), *inputs, *keywords.values())
    devices = dict.fromkeys(str(each.device) for each in tensors if torch.is_tensor(each))
    versions = {"torch": torch.__version__}
    report = verification.close(Implementation(type(model).__name__, versions, ", ".join(devices)))
    return Report.of(replace(report, problems=(*report.problems, *problems), notes=tuple(notes)))


def capture(
    model: Any, /, *inputs: Any, out: PathLike = "captured", skip: Any = (), **keywords: Any
) -> list[Path]:
    """Run the model as `check_model` does, and write a spec of each norm layer, with its data.

    Returns their paths. A layer that looks like a norm and gets no spec is named in a warning.

    A plain function is taken for a reference, and its formula is written as a spec with `define`.
    With `backward=True`, so is its backward pass.
    """
    if callable(model) and not is_torch_module(model) and not isinstance(model, type):
        from normcheck._api.references import capture_function

        backward = keywords.pop("backward", False)
        return capture_function(model, inputs, keywords, Path(out), backward)
    missed: list[Missed] = []
    with SpecFolder(Path(out)) as folder:

        def write(layer: Layer) -> None:
            if failure := unproven(layer):
                missed.append(failure)
            else:
                folder.add(layer)

        watcher = _watch("capture", model, inputs, keywords, skip, write)
        specs = folder.finish()
    sentences = list(in_words("Not captured", [*watcher.missed, *missed, *watcher.unseen]))
    if not specs:
        raise NormcheckError(" ".join(["no norm layer was captured.", *sentences]))
    for sentence in (*sentences, *watcher.notes()):
        warnings.warn(sentence, stacklevel=2)
    return specs


def _watch(
    caller: str, model: Any, args: Any, kwargs: Any, skip: Any, take: Callable[[Layer], None]
) -> "Watcher":
    """Run the model, and hand each of its norm layers to `take`."""
    if not is_torch_module(model):
        raise NormcheckError(
            f"{caller} takes a torch.nn.Module, not {type(model).__name__}. For an ONNX file, "
            "run `normcheck capture MODEL.onnx`; for a function, call `verify`."
        )
    from normcheck._models.watching import Watcher

    # A module that holds others can be iterated over, and is one value all the same.
    is_one = isinstance(skip, str) or is_torch_module(skip) or not isinstance(skip, Iterable)
    watcher = Watcher(model, [skip] if is_one else skip, take)
    watcher.run(args, kwargs)
    return watcher
