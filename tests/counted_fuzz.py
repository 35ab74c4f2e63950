"""`normcheck fuzz`, stopped after a number of calls and not by the clock.

A seed gives its cases in a fixed order, so such a search ends alike on any machine.
"""

import subprocess
import sys
from itertools import islice

AMPLE_SECONDS = 600


def fuzz_for(folder, calls, *arguments, status):
    """Run the command in a `Folder`, and return all that it printed."""
    command = [sys.executable, __file__, str(calls), *arguments]
    done = subprocess.run(command, cwd=folder.path, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


if __name__ == "__main__":
    from normcheck._cli import main
    from normcheck._diagnose import investigation
    from normcheck._jobs.fuzz import Fuzzer

    calls, endless = int(sys.argv[1]), Fuzzer._calls
    Fuzzer._calls = lambda fuzzer: islice(endless(fuzzer), calls)
    investigation.SECONDS = AMPLE_SECONDS
    sys.argv[1:2] = ["fuzz", f"--time={AMPLE_SECONDS}"]
    main()
