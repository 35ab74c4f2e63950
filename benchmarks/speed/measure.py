"""Run commands, and take their wall time and peak memory. Linux only."""

import math
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

NORMCHECK = (sys.executable, "-m", "normcheck")
_ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
PROCESSOR_TIME = "BENCHMARK_PROCESSOR_TIME"  # the variable that chooses the clock
_POLL_SECONDS = 0.005

Command = tuple[str | Path, ...]
# What was measured, the figure, the most that it may be, and the times behind a ratio.
Line = tuple[str, float, float, str]


def ratio(what: str, times: list[float], target: float = math.inf) -> Line:
    return what, times[0] / times[1], target, f"{times[0]:.3g} s / {times[1]:.3g} s"


def _start(command: Command) -> subprocess.Popen[bytes]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=_ENVIRONMENT, **quiet)


def run(command: Command, status: int = 0) -> float:
    start = _now()
    if _start(command).wait() != status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return _now() - start


def _now() -> float:
    """Processor time counts all of a command's processes, and holds on a machine that is busy."""
    if os.environ.get(PROCESSOR_TIME):
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return time.perf_counter()


def race(
    *commands: Command, rounds: int, removing: str = "", statuses: Sequence[int] = ()
) -> list[float]:
    """Return each command's best time. They take turns, so that all meet the same conditions."""

    def afresh(command: Command, status: int) -> float:
        for file in Path().glob(removing) if removing else ():
            file.unlink()
        return run(command, status)

    statuses = statuses or [0] * len(commands)
    times = [list(map(afresh, commands, statuses)) for _ in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]


def race_in_process(*jobs: Callable[[], object], rounds: int) -> list[float]:
    """Return each function's best processor time, as `race` does for commands."""

    def seconds(job: Callable[[], object]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    times = [list(map(seconds, jobs)) for _ in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]


def peak_mebibytes(command: Command, status: int = 0) -> float:
    """The most that the whole process tree holds at one time, each shared page counted once."""
    process, peak = _start(command), 0
    while process.poll() is None:
        peak = max(peak, _kibibytes(process.pid))
        time.sleep(_POLL_SECONDS)
    if process.returncode != status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return peak / 1024


def _kibibytes(pid: int) -> int:
    held = 0
    with suppress(OSError, IndexError):  # it has just ended
        held = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            held += sum(_kibibytes(int(child)) for child in children.read_text().split())
    return held
