"""The stand-in for a sum whose other boxes have not been seen yet."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_PURE_FUNCTIONS = (np.where, np.clip, np.max)


class NotYet(BaseException):
    """Ends the work on a box until the next pass. No `except Exception` may swallow it."""


class _Pending(NDArrayOperatorsMixin):
    """Arithmetic with it costs nothing and gives it again, so one pass reaches many sums.

    Any other use raises NotYet: no number is ever made from it.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or any(out is not self for out in options.get("out", ())):
            raise NotYet
        return self

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function not in _PURE_FUNCTIONS or "out" in options:
            raise NotYet
        return self

    def __getitem__(self, index: Any) -> Any:
        return self

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotYet

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse
    __iter__ = __len__ = __setitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NotYet


PENDING: Any = _Pending()


def may_hold(mask: Any) -> bool:
    """Whether any element of `mask` is true, or may turn out to be. It never ends a turn."""
    return mask is PENDING or bool(mask.any())
