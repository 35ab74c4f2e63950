"""Run C kernels that were written without sight of normcheck through its standard suite.

Each file is a sound kernel, and with -DFAULT=N has the N-th fault that faults.toml lists for it.
Exits with 1 if a sound kernel does not pass, under 95% of the faults are caught, or a case
contradicts the trigger of its finding.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .triggers import contradictions

CAUGHT_SHARE = 0.95
NAMINGS = ("right", "unexplained", "wrong")


class Outcome(NamedTuple):
    status: int
    findings: list[dict[str, Any]]
    reruns: list[int]  # the status of each command that was printed
    contradictions: list[str]  # clauses of triggers, each with a failed case that breaks it


def verify(rerun: bool, reports: Path | None, job: tuple[Path, str, int]) -> Outcome:
    source, op, fault = job
    with tempfile.TemporaryDirectory() as folder:

        def run(*words: str) -> subprocess.CompletedProcess[str]:
            env = {**os.environ, "CFLAGS": f"-DFAULT={fault}", "COLUMNS": "1000"}
            command = [sys.executable, "-m", *words]
            return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

        flags = ["--suite", "standard", "--op", op, "--jobs", "1", "--json", "report.json"]
        done = run("normcheck", "verify", *flags, "--impl", str(source.resolve()))
        if done.returncode == 2:
            print(done.stderr, end="", file=sys.stderr)
        report = Path(folder, "report.json").read_text()
        if reports:
            (reports / f"{source.stem}_{fault}.json").write_text(report)
        findings = json.loads(report)["findings"]
        printed = re.findall(r"normcheck verify .*", done.stdout) if rerun else []
        reruns = [run(*shlex.split(command)).returncode for command in printed]
    return Outcome(done.returncode, findings, reruns, [*contradictions(op, findings)])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.blind", description=__doc__)
    parser.add_argument("names", nargs="*", help="of kernels (default: all)")
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("kernels"))
    parser.add_argument("--reruns", action="store_true", help="also run each printed command")
    parser.add_argument("--reports", type=Path, help="a folder for each run's JSON report")
    options = parser.parse_args()
    if options.reports:
        options.reports.mkdir(parents=True, exist_ok=True)
    kernels = tomllib.loads((options.folder / "faults.toml").read_text())
    trials: list[tuple[str, int, Any]] = [
        (name, number, fault)
        for name in options.names or kernels
        for number, fault in enumerate([None, *kernels[name]["faults"]])
    ]
    jobs = [(options.folder / f"{name}.c", kernels[name]["op"], n) for name, n, _ in trials]
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = pool.map(partial(verify, options.reruns, options.reports), jobs)
        for (name, number, fault), outcome in zip(trials, outcomes, strict=True):
            counts["faults" if fault else "sound"] += 1
            counts["reruns"] += len(outcome.reruns)
            counts["triggers"] += sum(bool(finding["trigger"]) for finding in outcome.findings)
            counts["contradicted"] += len(outcome.contradictions)
            for text in outcome.contradictions:
                print(f"contradicted: {name} {number}: {text}", flush=True)
            for event in events(fault, outcome):
                counts[event.partition(" as ")[0]] += 1
                if event not in ("caught", "right"):
                    what = fault["what"] if fault else f"status {outcome.status}"
                    print(f"{event}: {name} {number}: {what}", flush=True)
    print(f"Faults caught:    {counts['caught']} of {counts['faults']}")
    print(f"First finding:    {', '.join(f'{counts[word]} {word}' for word in NAMINGS)}")
    print(f"Triggers:         {counts['contradicted']} contradicted, of {counts['triggers']}")
    print(f"Offered --allow:  {counts['offered --allow']} logic bugs")
    print(f"False alarms:     {counts['false alarm']} of {counts['sound']} sound kernels")
    if options.reruns:
        print(f"Reruns not failed: {counts['rerun did not fail']} of {counts['reruns']}")
    enough = counts["caught"] >= CAUGHT_SHARE * counts["faults"]
    return 0 if enough and not (counts["false alarm"] or counts["contradicted"]) else 1


def events(fault: dict[str, Any] | None, outcome: Outcome) -> list[str]:
    if fault is None:
        return ["false alarm"] if outcome.status else []
    if outcome.status != 1:
        return ["missed"]
    code = outcome.findings[0]["code"] if outcome.findings else "unexplained"
    naming = "right" if code in fault["codes"] else code
    found = ["caught", naming if naming in NAMINGS else f"wrong as {code}"]
    if fault.get("logic") and any("--allow" in finding["fix"] for finding in outcome.findings):
        found.append("offered --allow")
    return found + ["rerun did not fail" for status in outcome.reruns if status != 1]


if __name__ == "__main__":
    sys.exit(main())
