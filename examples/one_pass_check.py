"""What the one-pass reproducers share. It needs only NumPy, on Python 3.7 or newer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

EPSILON = 1e-5


def show(kernels: dict[str, Callable[[np.ndarray], np.ndarray]]) -> None:
    """Print each kernel's largest error as one row of float32 data moves away from zero.

    Shifting a row leaves its answer as it is. A sound kernel's error grows with the mean; with
    E[x^2] - E[x]^2 for the variance, it grows with the mean's square.
    """
    kernels = {**kernels, "NumPy two-pass": _two_pass, "NumPy one-pass": _one_pass}
    noise = np.random.RandomState(0).standard_normal(64)
    rows = {f"N({mean}, 1)": mean + noise for mean in (0, 10, 100, 1000, 10000)}
    rows["all 100.1"] = np.full(64, 100.1)
    print(f"{'64 values':12}", *(f"{name:>15}" for name in kernels))
    for label, values in rows.items():
        row = values.astype(np.float32)
        exact = _two_pass(row.astype(np.float64))
        errors = [np.abs(kernel(row).ravel() - exact).max() for kernel in kernels.values()]
        print(f"{label:12}", *(f"{error:15.1e}" for error in errors))


def _two_pass(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / np.sqrt(x.var() + EPSILON)


def _one_pass(x: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (x - x.mean()) / np.sqrt((x * x).mean() - x.mean() * x.mean() + EPSILON)
