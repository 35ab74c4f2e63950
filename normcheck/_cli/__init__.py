"""The command line."""

import gc
import os
import sys
from contextlib import suppress

from normcheck._cli.failures import prepare_streams, report_failure, unwind_on_signals
from normcheck._core.errors import NormcheckError


def main() -> None:
    # The idle threads of NumPy's BLAS and of torch's OpenMP would spin, on the cores that the
    # judge and the other kernels need. Every process that we start inherits these settings.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    prepare_streams()
    try:
        if _may_run_in_process(sys.argv[1:]):
            from normcheck._cli.supervision import supervised

            status = supervised(_run)
        else:
            status = _run()
    except (Exception, KeyboardInterrupt) as error:
        status = report_failure(error)
    gc.freeze()  # or Python ends by searching all that it has imported for cycles, for some 50 ms
    sys.exit(status)


def _run() -> int:
    unwind_on_signals()
    from normcheck._cli.app import run

    return run(sys.argv[1:])


def _may_run_in_process(arguments: list[str]) -> bool:
    """Whether a flag or the TOML file asks for --in-process. What is wrong there is found later."""
    from normcheck._jobs.config import with_defaults
    from normcheck._jobs.settings import BLANK

    if "--in-process" in arguments:
        return True
    if arguments[:1] in (["verify"], ["show"], ["explain"]):
        with suppress(NormcheckError, OSError):
            return with_defaults(BLANK, only=["in-process", "in_process"]).in_process
    return False
