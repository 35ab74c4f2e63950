"""Hold each blind kernel's own verdicts, under `export --format c`, against those of `verify`.

    python -m benchmarks.blind.embedded

Exits with 1 if they differ in any case.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")
CASES = ["--suite", "standard", "--max-elements", "700", "--no-config"]


def normcheck(folder: Path, *words: str) -> None:
    subprocess.run([sys.executable, "-m", "normcheck", *words], cwd=folder, capture_output=True)


def compare(folder: Path, op: str, source: Path, fault: int) -> Counter[str]:
    build = ["cc", "-O1", f"-DFAULT={fault}", source, "-lm", "-I", "c"]
    embedded = ["-DNORMCHECK_EMBEDDED", "-DNORMCHECK_VERBOSE"]
    subprocess.run([*build, *embedded, "-o", "judge"], cwd=folder, check=True)
    subprocess.run([*build, "-o", "runner"], cwd=folder, check=True)
    printed = subprocess.run("./judge", cwd=folder, capture_output=True, text=True).stdout
    normcheck(folder, "verify", *CASES, "--op", op, "--impl=cmd:./runner", "--json=report.json")
    own = dict(re.findall(r"(.*)\n  (\w+)", printed))
    counts: Counter[str] = Counter()
    for case in json.loads((folder / "report.json").read_text())["cases"]:
        verdict = own.get(case["id"], "not reached")
        counts[verdict if verdict == case["status"] else "different"] += 1
        if verdict != case["status"] and counts["different"] < 3:
            print(f"{source.stem} {fault}: {case['id']}: {verdict}, not {case['status']}")
    return counts


def try_kernel(kernels: dict, name: str) -> Counter[str]:
    op, faults = kernels[name]["op"], range(len(kernels[name]["faults"]) + 1)
    with tempfile.TemporaryDirectory() as path:
        normcheck(Path(path), "export", *CASES, "--op", op, "--format=c", "--out=c")
        return sum((compare(Path(path), op, KERNELS / f"{name}.c", n) for n in faults), Counter())


def main() -> int:
    kernels = tomllib.loads((KERNELS / "faults.toml").read_text())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = sum(pool.map(partial(try_kernel, kernels), sys.argv[1:] or kernels), Counter())
    print(f"{counts.total():,} verdicts: {dict(counts)}")
    return int(counts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
