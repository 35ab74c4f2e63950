"""The command line."""

import atexit
import gc
import sys

from normcheck._cli.failures import exit_on_failure, prepare_streams, unwind_on_signals


def main() -> None:
    # Going through the imported modules, as they load and again at exit, takes a tenth of a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    prepare_streams()
    unwind_on_signals()
    with exit_on_failure():
        from normcheck._cli.app import run
    run(sys.argv[1:])
