"""Run sound and faulty kernels through normcheck, and score its verdicts.

Exits with 1 if a fault is missed, a sound kernel fails, or under 90% of the faults are named.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from normcheck._reports.progress import progress

from . import awkward
from .kernels import select
from .registry import Kernel
from .score import Score
from .trial import Trial, run_trial


def plan(kernels: Sequence[Kernel], seeds: int, fault_seeds: int, longest: int) -> Iterator[Trial]:
    for op in dict.fromkeys(kernel.op for kernel in kernels):
        sound = tuple(k.name for k in kernels if k.op == op and not k.codes)
        faults = [k for k in kernels if k.op == op and k.codes]
        faulty = tuple(k.name for k in faults if k.suite == "standard")
        for number in range(max(seeds, fault_seeds)):
            if names := faulty * (number < fault_seeds) + sound * (number < seeds):
                yield Trial(op, names, seed=number or None)
        if guarded := tuple(k.name for k in faults if k.suite == "guards"):
            yield Trial(op, guarded + sound, suite="guards")
        if sound:
            yield from (Trial(op, sound, length=n) for n in awkward.lengths_for(op, longest))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("takes a number from 1 up")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="part of a kernel's name or of its code")
    add("--seeds", type=positive, default=20, help="for the sound kernels (default 20)")
    add("--fault-seeds", type=positive, default=1, help="for the faulty ones (default 1)")
    add("--longest", type=int, default=max(awkward.LENGTHS), help="awkward row; 0 for none")
    add("--only", choices=["sound", "faulty"], help="one kind of kernel")
    add("--jobs", type=positive, default=os.cpu_count(), help="processes (default: all cores)")
    add("--experiments", action="store_true", help="diagnose with experiments, which is slower")
    add("--list", action="store_true", help="print the kernels and their labels, and stop")
    options = parser.parse_args()
    kernels = [
        kernel
        for kernel in select(options.patterns)
        if options.only in (None, "faulty" if kernel.codes else "sound")
    ]
    if not kernels:
        parser.error("no kernel is selected; --list shows them all")
    if options.list:
        print("\n".join(f"{k.name:<60}{' or '.join(k.codes) or 'sound'}" for k in kernels))
        return 0
    planned = plan(kernels, options.seeds, options.fault_seeds, options.longest)
    trials = [replace(trial, experiments=options.experiments) for trial in planned]
    verdicts = []
    with (
        ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool,
        progress("verdicts", len(trials), unit="trial") as advance,
    ):
        for found in pool.map(run_trial, trials):
            verdicts += found
            advance()
    score = Score(verdicts)
    print("\n".join(score.lines()).strip("\n"))
    return 0 if score.holds else 1


if __name__ == "__main__":
    sys.exit(main())
