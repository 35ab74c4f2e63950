"""The command line."""

import sys

from normcheck._cli.failures import exit_on_failure, prepare_streams, unwind_on_signals


def main() -> None:
    prepare_streams()
    unwind_on_signals()
    arguments, status = sys.argv[1:], None
    with exit_on_failure():
        if arguments[:1] == ["diff"]:
            from normcheck._cli.diff_run import run_if_plain

            status = run_if_plain(arguments[1:])
        if status is None:
            from normcheck._cli.app import run
    if status is not None:
        sys.exit(status)
    run(arguments)
