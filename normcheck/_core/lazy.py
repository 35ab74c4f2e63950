"""An attribute that is computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Computed = TypeVar("Computed")


class lazy(Generic[Computed]):
    """A `cached_property` without a lock, for objects that the threads of a large case compute on.

    In Python 3.11, `cached_property` has one lock for all instances of a class, so the threads
    would take turns.
    """

    def __init__(self, compute: Callable[[Any], Computed]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Computed:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value
