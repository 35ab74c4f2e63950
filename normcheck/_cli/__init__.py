"""The command line."""

import sys

from normcheck._cli.failures import exit_on_failure, prepare_streams, unwind_on_signals


def main() -> None:
    prepare_streams()
    unwind_on_signals()
    with exit_on_failure():
        from normcheck._cli.app import run
    run(sys.argv[1:])
