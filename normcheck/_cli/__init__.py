"""The command line."""

import gc
import os
import sys

from normcheck._cli.failures import prepare_streams, report_failure, unwind_on_signals


def main() -> None:
    # The idle threads of NumPy's BLAS and of torch's OpenMP would spin, on the cores that the
    # judge and the other kernels need. Every process that we start inherits these settings.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    prepare_streams()
    unwind_on_signals()
    try:
        from normcheck._cli.app import run

        status = run(sys.argv[1:])
    except (Exception, KeyboardInterrupt) as error:
        status = report_failure(error)
    gc.freeze()  # or Python ends by searching all that it has imported for cycles, for some 50 ms
    sys.exit(status)
