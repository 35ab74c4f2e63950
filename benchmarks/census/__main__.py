"""Verify three kernels against each reference of the census, forward and backward.

The reference run eagerly and its fused float32 form must pass. That form with a small fault must
fail, and so must one whose gradient alone has that fault. Exits with 1 unless 40 ops meet all that.
"""

import argparse
import sys
import time

import torch

import normcheck
from benchmarks.census.kernels import fused, with_fault, with_gradient_fault
from benchmarks.census.references import CENSUS, example_of

ENOUGH = 40
# A scale error in the last eighth of the elements. In bfloat16 it is 8 to 16 of its roundings.
FAULTS = {torch.float32: 1e-4, torch.bfloat16: 2**-5}


def shortfalls(name, dtype, is_verbose):
    reference, example = CENSUS[name][0], example_of(name, dtype)
    sound = fused(reference, example)
    kernels = {
        "eager": (reference, 0),
        "fused": (sound, 0),
        "fault": (with_fault(sound, FAULTS[dtype]), 1),
        "gradient fault": (with_gradient_fault(sound, FAULTS[dtype]), 1),
    }
    for kind, (kernel, status) in kernels.items():
        start = time.process_time()
        report = normcheck.verify(
            impl=kernel, reference=reference, example=example, backward=kind != "fault"
        )
        if kind == "fused":
            counts = ", ".join(f"{n} {word}" for word, n in report.summary.items() if n)
            print(f"{name}, {dtype}: {counts}, in {time.process_time() - start:.1f} s", flush=True)
        if report.exit_status != status:
            yield f"{name}, {dtype}, {kind}: {report!r}" + f"\n{report}" * is_verbose


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.census", description=__doc__)
    parser.add_argument("names", nargs="*", help="of ops (default: all)")
    parser.add_argument("-v", action="store_true", help="print each report that falls short")
    options = parser.parse_args()
    torch.set_num_threads(1)
    names, met = options.names or CENSUS, 0
    for name in names:
        found = [line for dtype in FAULTS for line in shortfalls(name, dtype, options.v)]
        print(*(f"FALLS SHORT: {line}\n" for line in found), sep="", end="", flush=True)
        met += not found
    print(f"Ops that meet all four, in both types: {met} of {len(names)}")
    return 0 if met >= min(ENOUGH, len(names)) else 1


if __name__ == "__main__":
    sys.exit(main())
