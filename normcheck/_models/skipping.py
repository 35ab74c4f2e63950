"""Which layers `skip` names."""

from collections.abc import Iterable, Iterator, Mapping

import torch

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern
from normcheck._models.state import Module

# What may follow a module's name: one of its parts, a function that it calls, or a call's number.
_BELOW_A_NAME = ("", ".*", ":*", "#*")


class Skip:
    """A text is a whole name, with all that lies below it, or the whole name of a class.

    So `layers.1` takes `layers.1.norm` and not `layers.10`. `*` is the only wildcard. A class or a
    module of the model may stand in place of its name.
    """

    def __init__(self, given: Iterable[object], names: Mapping[Module, str]) -> None:
        self._texts = [_as_text(each, names) for each in given]
        self._used: set[str] = set()

    def takes(self, name: str, kind: str) -> bool:
        taking = [
            text
            for text in self._texts
            if Pattern.parse(text).matches(kind)
            or any(Pattern.parse(text + end).matches(name) for end in _BELOW_A_NAME)
        ]
        self._used.update(taking)
        return bool(taking)

    def notes(self) -> Iterator[str]:
        """On each value that has taken no layer so far."""
        for text in (text for text in self._texts if text not in self._used):
            yield (
                f"skip='{text}' names no norm layer. It must be a whole name or class; "
                f"* is a wildcard, as in '*{text.strip('*')}*'."
            )


def _as_text(given: object, names: Mapping[Module, str]) -> str:
    if isinstance(given, str) and given:
        return given
    if isinstance(given, type):
        return given.__name__
    if isinstance(given, torch.nn.Module) and given in names:
        return names[given]
    raise NormcheckError(
        f"`skip` takes names, classes and modules of the model, not {given!r}. "
        "A layer's name is its id in the report."
    )
