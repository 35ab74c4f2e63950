"""Damaged messages are refused, or read: never a crash, a hang or a traceback.

FUZZ_RUNS sets the number of mutants, for a longer search.
"""

import io
import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._runners import bundle
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target
from normcheck._runners.worker import WireError, Worker

SPEC = """
op: rms_norm
layout: NCW
shape: [2, 5, 3]
attrs: {axes: C}
cases:
  - {name: plain}
  - {name: gaps, layout: NC4W4, row_padding: 1, in_place: true}
  - {name: compact, layout: NC4W4-compact, output_dtype: int8}
"""
NUMBERS = [b"0", b"-1", b"", b"1", b"7", b"1,1", b"1,1,1,1,1,1,1", b"4294967296", b"9" * 30, b"nan"]
WORDS = [b"", b"x", b"y", b"float64", b"object", b"NC", b"C", b"\\", b"\n", b"\0", b"\xff", b" "]


def mutants(whole, count, seed):
    generator = random.Random(seed)
    numbers = list(re.finditer(rb"(?<=[=, ])\d+\b", whole))
    words = list(re.finditer(rb"[A-Za-z_][\w-]*", whole))
    lines = list(re.finditer(rb"[a-z]+ [ -~]*\n", whole))
    for _ in range(count):
        kind = generator.randrange(5)
        start, stop = generator.choice([numbers, words, lines, lines, words][kind]).span()
        new = [
            generator.choice(NUMBERS),
            generator.choice(WORDS),
            whole[start:stop] * generator.choice([0, 2, 40]),
            whole[start:stop].replace(b" ", b"", 1),
            generator.randbytes(generator.choice([1, 3, 70_000])),
        ][kind]
        yield whole[:start] + new + whole[stop:]


@pytest.fixture
def cases(bench):
    bundle.write_bundle(Path("bundle"), bench.cases(SPEC).values(), Target(), "", "")
    return Path("bundle/cases.wire")


def test_the_c_reader_under_the_sanitizers(build, cases):
    runner, statuses = build("touch.c", sanitized=True), Counter()
    environment = {**os.environ, "ASAN_OPTIONS": "allocator_may_return_null=1"}
    for mutant in mutants(cases.read_bytes(), int(os.environ.get("FUZZ_RUNS", 120)), seed=1):
        cases.write_bytes(mutant)
        cases.with_name("answers").unlink(missing_ok=True)  # without a hello, it would be spared
        done = subprocess.run(
            [runner, cases, cases.with_name("answers")],
            capture_output=True,
            timeout=60,
            env=environment,
        )
        assert done.returncode in (0, 2), done.stderr.decode(errors="replace")
        statuses[done.returncode] += 1
    assert min(statuses[0], statuses[2]) > 20


def test_the_workers_reader(bench, cases):
    source = "def rms_norm(out, **given): out[...] = 0"
    bench.write("kernels.py", source)
    outcomes = Counter()
    for mutant in mutants(cases.read_bytes(), int(os.environ.get("FUZZ_RUNS", 500)), seed=2):
        worker, requests = Worker("kernels.py"), io.BytesIO(mutant)
        try:
            while worker.serve_one(requests, io.BytesIO()):
                pass
            outcomes["served"] += 1
        except (EOFError, WireError):
            outcomes["refused"] += 1
    assert min(outcomes["served"], outcomes["refused"]) > 50


@pytest.mark.parametrize("language", ["c", "python"])
def test_normchecks_own_reader(bench, build, cases, language):
    answers, data, outcomes = Path("answers"), bench.cases(SPEC).values(), Counter()
    if language == "c":
        subprocess.run([build("probe.c"), cases, answers], check=True, capture_output=True)
    else:
        source = "def rms_norm(out, **k): out[...] = 0\nrms_norm.supports = {'rank': [3]}"
        worker = Worker(bench.write("kernels.py", source))
        with cases.open("rb") as requests, answers.open("wb") as file:
            while worker.serve_one(requests, file):
                pass
    for mutant in mutants(answers.read_bytes(), int(os.environ.get("FUZZ_RUNS", 400)), seed=3):
        answers.write_bytes(mutant)
        try:
            with open_adapter(Target(answers_from=answers)) as adapter:
                outcomes.update(adapter.run(case).status for case in data)
        except NormcheckError:
            outcomes["refused"] += 1
    assert min(outcomes["ok"], outcomes["refused"]) > 50
