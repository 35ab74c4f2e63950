"""Measure speed and memory against their targets. Needs h5diff, torch and 14 GB of temporary space.

Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .daily import failures, one_op, result_files, small_cases, small_tensors
from .diff import diff
from .measure import NORMCHECK, PROCESSOR_TIME, Line, peak_mebibytes, race, ratio, run
from .memory import assertion, long_sums
from .others import calls, commands, plugin

PEERS = Path(__file__).with_name("peers.py")
BY_HAND = (sys.executable, PEERS)
SHAPE = (16, 64, 256, 256)  # 256 MiB of float32


def large_case(rounds: int) -> Iterator[Line]:
    def write_spec(scale: int) -> None:
        Path("big.yaml").write_text(f"op: instance_norm\nshape: {[scale * SHAPE[0], *SHAPE[1:]]}")

    write_spec(1)
    ours = (*NORMCHECK, "generate", "big.yaml", "--out", ".")
    peer = (*BY_HAND, "generate_by_hand", "peer.h5", *map(str, SHAPE))
    every, one, theirs = race(ours, (*ours, "--jobs", "1"), peer, rounds=rounds, removing="*.h5")
    yield ratio("generate 256 MiB, time / whole-array NumPy's", [every, theirs], 1)
    yield ratio("the same on one core", [one, theirs])
    yield "generate 256 MiB, MiB", peak_mebibytes(ours), 400, f"NumPy: {peak_mebibytes(peer):.0f}"
    verify = (*NORMCHECK, "verify", "big.h5", "--impl", PEERS)
    yield "verify 256 MiB, MiB beside x and y", peak_mebibytes(verify) - 512, 256, ""
    write_spec(10)
    yield "generate 2.5 GiB, MiB", peak_mebibytes(ours), 400, ""


def standard_suite(rounds: int) -> Iterator[Line]:
    ours = (*NORMCHECK, "verify", "--suite", "standard")
    every, one = race(ours, (*ours, "--jobs", "1"), rounds=rounds)
    yield "standard suite, seconds", every, 30, f"{one:.1f} on one core"
    yield "standard suite, MiB", peak_mebibytes(ours), math.inf, ""


def main() -> int:
    daily = (one_op, small_cases, failures, result_files, small_tensors)
    others = (commands, plugin, calls)
    jobs = (*daily, diff, large_case, long_sums, assertion, standard_suite, *others)
    parts = {part.__name__: part for part in jobs}
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts")
    parser.add_argument("--processor-time", action="store_true", help="in place of wall time")
    options = parser.parse_args()
    os.environ[PROCESSOR_TIME] = "1" if options.processor_time else ""
    run((*NORMCHECK, "list"))  # compiles the byte code, as an install would
    missed = False
    for name in options.only or parts:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for what, figure, target, detail in parts[name](options.rounds):
                word = "MISSES" if figure > target else "meets"
                verdict = f"{word} {target:g}" if target < math.inf else ""
                print(f"{what:<52}{figure:>8.3g}  {verdict:<12}{detail}".rstrip(), flush=True)
                missed |= figure > target
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
