"""The jobs of a working day, on a layer norm: verifying it, failing it, and comparing its runs."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from .measure import NORMCHECK, Line, race, ratio, run

KERNEL = Path(__file__).with_name("layer_norms.py")
BY_HAND = (sys.executable, Path(__file__).with_name("peers.py"))
VERIFY = (*NORMCHECK, "verify", "--impl", KERNEL)


def write_golden(stem: str, cases: int) -> str:
    """Write that many small cases, or for 1 a case of 8M elements. Return the file's name."""
    sizes = {"N": [*range(1, 11)], "C": [*range(1, 11)], "W": [*range(9, 9 + cases // 100)]}
    spec = "shape: [2048, 4096]" if cases == 1 else f"shape: [1, 1, 1]\nmatrix: {sizes}"
    Path(f"{stem}.yaml").write_text(f"op: layer_norm\n{spec}\n")
    run((*NORMCHECK, "generate", f"{stem}.yaml", "--out", "."))
    return f"{stem}.h5"


def one_op(rounds: int) -> Iterator[Line]:
    bare, named, by_hand = race(
        VERIFY, (*VERIFY, "--op", "layer_norm"), (*BY_HAND, "test_by_hand"), rounds=rounds
    )
    yield ratio("verify one op, time / that with --op", [bare, named], 1.1)
    yield ratio("the same, time / a NumPy test of 400 shapes", [bare, by_hand], 2.5)


def small_cases(rounds: int) -> Iterator[Line]:
    ours = (*VERIFY, write_golden("many", 5000))
    peer = (*BY_HAND, "verify_by_hand", "many.h5", "many")
    every, one, theirs = race(ours, (*ours, "--jobs", "1"), peer, rounds=rounds)
    yield ratio("verify 5,000 cases, time / an h5py loop's", [every, theirs], 0.7)
    yield ratio("the same on one core", [one, theirs])
    [single] = race((*ours, "-k", "N=3,C=7,W=19"), rounds=2 * rounds)
    yield "verify one of them, seconds", single, 1, ""


def failures(rounds: int) -> Iterator[Line]:
    for what, cases in (("8M elements", 1), ("2,000 cases", 2000)):
        passing = (*VERIFY, write_golden(f"of_{cases}", cases))
        failing = (*passing, "--impl-option", "form=wrong")
        times = race(failing, passing, rounds=rounds, statuses=(1, 0))
        yield ratio(f"verify {what}, time to fail / to pass", times, 2)


def result_files(rounds: int) -> Iterator[Line]:
    """After most changes the outputs are equal. After some, they are rounded otherwise."""
    for what, cases, target in (("5,000 cases", 5000, 1), ("8M elements", 1, 1.3)):
        verify = (*VERIFY, write_golden(f"of_{cases}", cases))
        for name, form in (("a", "plain"), ("equal", "plain"), ("close", "reciprocal")):
            run((*verify, "--results", f"{name}{cases}.h5", "--impl-option", f"form={form}"))
        for other in ("equal", "close"):
            files = f"a{cases}.h5", f"{other}{cases}.h5"
            # The index is left out for h5diff, as the runs' flags and figures differ.
            h5diff = ("h5diff", "-d", "1e-4", *files, f"/of_{cases}")
            times = race((*NORMCHECK, "diff", *files), h5diff, rounds=2 * rounds)
            yield ratio(f"diff {other} results of {what}, time / h5diff's", times, target)


def small_tensors(rounds: int) -> Iterator[Line]:
    rows = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
    files = "a.safetensors", "b.safetensors"
    for file, values in zip(files, (rows, np.nextafter(rows, 9)), strict=True):
        save_file({f"layer{n // 50}.t{n % 50}": row for n, row in enumerate(values)}, file)
    ours = (*NORMCHECK, "diff", *files, "--atol", "1e-4")
    times = race(ours, (*BY_HAND, "diff_by_hand", *files), rounds=2 * rounds)
    yield ratio("diff 20,000 safetensors, time / a NumPy script's", times, 2)
