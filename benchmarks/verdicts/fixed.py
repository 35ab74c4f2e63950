"""The fixed tolerances that other projects test with."""

from collections.abc import Callable, Iterable

import numpy as np

# (atol, rtol) for an output's dtype. torch and Paddle Lite compare codes exactly.
TORCH = {
    "float64": (1e-7, 1e-7),
    "float32": (1e-5, 1.3e-6),
    "float16": (1e-5, 1e-3),
    "bfloat16": (1e-5, 1.6e-2),
}
RULES: dict[str, Callable[[str], tuple[float, float]]] = {
    "torch assert_close": lambda dtype: TORCH.get(dtype, (0, 0)),
    "ONNX backend test": lambda dtype: (1e-7, 2**-6 if dtype == "bfloat16" else 1e-3),
    "Paddle Lite 1e-2": lambda dtype: (1e-2, 0),
}


def broken_rules(
    rules: Iterable[str], actual: np.ndarray, expected: np.ndarray, promised: np.ndarray
) -> set[str]:
    """The `rules` under which `actual` fails, among the elements that have a `promised` answer.

    Such a test compares with an answer in the output's own dtype, so `expected` is rounded to it.
    """
    dtype = actual.dtype
    expected = expected[promised]
    rounded = np.rint(expected) if dtype.kind in "iu" else expected.astype(dtype)
    actual, rounded = actual[promised].astype(np.float64), rounded.astype(np.float64)
    tolerances = {name: RULES[name](dtype.name) for name in rules}
    return {
        name
        for name, (atol, rtol) in tolerances.items()
        if not np.allclose(actual, rounded, rtol, atol, equal_nan=True)
    }
