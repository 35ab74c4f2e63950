import subprocess
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from normcheck._bounds.error_model import STANDARD
from normcheck._jobs.checker import ask
from normcheck._judge.verdict import judge
from normcheck._runners.compiler import HEADER
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target
from normcheck._spec.loader import load_spec


@dataclass
class Outcome:
    status: str
    reason: str
    codes: list[str]
    messages: list[str]
    outputs: dict


@dataclass
class Bench:
    """Runs kernels over a spec through a real adapter, without the command line's start-up."""

    path: Path

    def write(self, name, text):
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    def cases(self, spec):
        plans = load_spec(self.path / self.write("spec.yaml", spec)).cases
        return {plan.case.id.removeprefix("spec/"): plan.data() for plan in plans}

    def run(self, impl, spec, **settings):
        """The outcome of each case, by its id without the spec's stem."""
        with open_adapter(Target(impl, **settings)) as adapter:
            self.implementation = adapter.implementation
            return {name: _outcome(adapter, data) for name, data in self.cases(spec).items()}

    def python(self, source, spec, **settings):
        source = "import os, sys\nimport numpy as np\n" + textwrap.dedent(source)
        return self.run(self.write("kernels.py", source), spec, **settings)


def _outcome(adapter, data):
    answer = ask(adapter, adapter.request(data), STANDARD)
    status, reason = answer.status, answer.reason
    if status == "ok":
        result = judge(data, answer.outputs, STANDARD)
        status, reason = result.status, result.reason
    codes = [clue.code for clue in answer.clues]
    return Outcome(status, reason, codes, [c.message for c in answer.clues], answer.outputs)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS"):
        monkeypatch.delenv(variable, raising=False)
    return Bench(tmp_path)


STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file of kernels/ as strict C99, once, and gives the program."""

    @cache
    def compiled(name, sanitized):
        program = tmp_path_factory.mktemp("build") / "runner"
        flags = ["-std=c99", *STRICT, *(SANITIZERS if sanitized else []), "-I", HEADER.parent]
        source = Path(__file__).parent / "kernels" / name
        subprocess.run(["cc", *flags, source, "-lm", "-o", program], check=True)
        return program

    return lambda name, sanitized=False: compiled(name, sanitized)
