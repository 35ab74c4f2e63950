"""`diff` beside h5diff, on each kind of data. Both find every value within the tolerance."""

import math
from collections.abc import Iterator

import h5py
import numpy as np

from .measure import NORMCHECK, Line, peak_mebibytes, race, ratio

MEBIBYTE = 1 << 20
MOST_MEBIBYTES = 120
IMAGE = (64, 256, 256)


def close_values(dtype: str, mebibytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Floats that are up to 3 ulp apart, or integers that are up to 1 apart."""
    random, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    shape = (mebibytes * MEBIBYTE // size // math.prod(IMAGE), *IMAGE)
    if dtype == "int8":
        values = random.integers(-127, 127, shape, np.int8)
        return values, values + random.integers(0, 2, shape, np.int8)
    values = random.standard_normal(shape, np.float32).astype(dtype)
    steps = random.integers(0, 4, shape, np.int8)
    return values, (values.view(f"i{size}") + steps).view(dtype)


def write_large(pair: tuple[np.ndarray, np.ndarray], copies: int = 1, **storage: object) -> None:
    for name, part in zip(("a.h5", "b.h5"), pair, strict=True):
        with h5py.File(name, "w") as file:
            dataset = file.create_dataset("y", (copies * len(part), *IMAGE), part.dtype, **storage)
            for start in range(0, len(dataset), len(part)):
                dataset[start : start + len(part)] = part


def write_small(pair: tuple[np.ndarray, np.ndarray], datasets: int) -> None:
    for name, values in zip(("a.h5", "b.h5"), pair, strict=True):
        with h5py.File(name, "w") as file:
            for number, row in enumerate(values.reshape(-1, 512)[:datasets]):
                file[f"layer{number // 50}/t{number % 50}"] = row


def ours(atol: str, a: str = "a.h5", b: str = "b.h5") -> tuple[str, ...]:
    return (*NORMCHECK, "diff", a, b, "--atol", atol)


def against_h5diff(what: str, atol: str, target: float, rounds: int) -> Iterator[Line]:
    times = race(ours(atol), ("h5diff", "-d", atol, "a.h5", "b.h5"), rounds=rounds)
    yield ratio(f"diff, {what}, time / h5diff's", times, target)
    yield f"diff, {what}, MiB", peak_mebibytes(ours(atol)), MOST_MEBIBYTES, ""


def diff(rounds: int) -> Iterator[Line]:
    floats = close_values("float32", 256)
    write_large(floats)
    yield from against_h5diff("256 MiB of float32", "1e-4", 0.5, 2 * rounds)
    write_large((floats[0], floats[0]))
    yield from against_h5diff("the same, but equal", "1e-4", math.inf, rounds)
    write_large(close_values("float16", 256))
    yield from against_h5diff("256 MiB of float16", "0.1", 0.5, 1)  # h5diff takes long
    write_large(close_values("int8", 256))
    yield from against_h5diff("256 MiB of int8", "1", 0.7, rounds)
    write_large(close_values("float32", 64), compression="gzip")
    yield from against_h5diff("64 MiB of float32, gzip", "1e-4", 0.8, 2 * rounds)
    write_small(floats, 5000)
    yield from against_h5diff("5,000 datasets of 2 KiB", "1e-4", 2, 2 * rounds)
    np.save("a.npy", floats[0])
    np.savez("b.npz", y=floats[1])
    peak = peak_mebibytes(ours("1e-4", "a.npy", "b.npz"))
    yield "diff, 256 MiB as .npy and .npz, MiB", peak, MOST_MEBIBYTES, ""
    write_large(floats, copies=10)
    yield "diff, 2.5 GiB of float32, MiB", peak_mebibytes(ours("1e-4")), MOST_MEBIBYTES, ""
