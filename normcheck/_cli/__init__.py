"""The command line."""

import atexit
import gc
import os
import sys

from normcheck._cli.failures import exit_on_failure, prepare_streams, unwind_on_signals


def main() -> None:
    # Cases leave no cycles, and the search for them among modules and results takes a twentieth.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # and would be made once more at exit
    # In every process that imports NumPy, idle threads would spin on each core for 2^28 cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    prepare_streams()
    unwind_on_signals()
    with exit_on_failure():
        from normcheck._cli.app import run
    run(sys.argv[1:])
