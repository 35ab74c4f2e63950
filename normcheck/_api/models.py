"""`check_model` and `capture`, for torch modules."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from normcheck._api.runs import Names, PathLike
from normcheck._arrays.in_memory import is_torch_module
from normcheck._bounds.error_model import parse_model
from normcheck._core.errors import NormcheckError
from normcheck._jobs.settings import Settings
from normcheck._ops import op_name
from normcheck._reports.python_report import Report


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
    _require_module(model, "check_model")
    from normcheck._models.checking import check
    from normcheck._models.modules import Arguments

    error_model = parse_model(allow, tight, assume, op_name)
    call = Arguments(inputs, keywords)
    settings = Settings(allow_unsupported=allow_unsupported, allow_inconclusive=allow_inconclusive)
    return Report.of(check(model, call, error_model, _listed(skip), settings))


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
    _require_module(model, "capture")
    from normcheck._models.checking import capture_model
    from normcheck._models.modules import Arguments

    specs, remarks = capture_model(model, Arguments(inputs, keywords), _listed(skip), Path(out))
    for sentence in remarks:
        warnings.warn(sentence, stacklevel=2)
    return specs


def _require_module(model: Any, function: str) -> None:
    if not is_torch_module(model):
        raise NormcheckError(
            f"{function} takes a torch.nn.Module, not {type(model).__name__}. For an ONNX file, "
            "run `normcheck capture MODEL.onnx`; for a function, call `verify`."
        )


def _listed(skip: Any) -> list[object]:
    """A module that holds others can be iterated over, and is one value all the same."""
    is_one = isinstance(skip, str) or is_torch_module(skip) or not isinstance(skip, Iterable)
    return [skip] if is_one else list(skip)
