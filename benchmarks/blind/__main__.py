"""Run C kernels that were written without sight of normcheck through its standard suite.

Each file is a sound kernel, and with -DFAULT=N has the N-th fault that faults.toml lists for it.
Exits with 1 if a sound kernel does not pass, or under 95% of the faults are caught.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CAUGHT_SHARE = 0.95


def verify(job: tuple[Path, str, int]) -> tuple[int, str]:
    """The exit status, and the first finding."""
    source, op, fault = job
    command = [sys.executable, "-m", "normcheck", "verify", "--suite", "standard", "--op", op]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, "--impl", str(source.resolve()), "--json", "report.json"],
            cwd=folder,
            env={**os.environ, "CFLAGS": f"-DFAULT={fault}"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        if not (report := Path(folder, "report.json")).exists():
            raise SystemExit(done.stderr)
        findings = json.loads(report.read_text())["findings"]
    return done.returncode, findings[0]["code"] if findings else "none"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.blind", description=__doc__)
    parser.add_argument("names", nargs="*", help="of kernels (default: all)")
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("kernels"))
    options = parser.parse_args()
    kernels = tomllib.loads((options.folder / "faults.toml").read_text())
    trials: list[tuple[str, int, Any]] = [
        (name, number, fault)
        for name in options.names or kernels
        for number, fault in enumerate([None, *kernels[name]["faults"]])
    ]
    jobs = [(options.folder / f"{name}.c", kernels[name]["op"], n) for name, n, _ in trials]
    sound = alarms = faults = caught = named = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (name, number, fault), (status, code) in zip(
            trials, pool.map(verify, jobs), strict=True
        ):
            if fault is None:
                sound += 1
                if status != 0:
                    alarms += 1
                    print(f"false alarm: {name} ends with status {status} ({code})", flush=True)
                continue
            faults += 1
            if status != 1:
                print(f"missed: {name} {number}: {fault['what']}", flush=True)
                continue
            caught += 1
            if code in fault["codes"]:
                named += 1
            else:
                print(f"called {code}: {name} {number}: {fault['what']}", flush=True)
    print(f"Faults caught:    {caught} of {faults}")
    print(f"Right code first: {named} of {caught}")
    print(f"False alarms:     {alarms} of {sound} sound kernels")
    return 0 if caught >= CAUGHT_SHARE * faults and not alarms else 1


if __name__ == "__main__":
    sys.exit(main())
