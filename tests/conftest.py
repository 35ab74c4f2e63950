import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pytest
from hypothesis import settings

from normcheck._bounds.error_model import STANDARD
from normcheck._judge import reference
from normcheck._ops import op_for
from normcheck._spec.loader import load_spec

# Idle threads of these libraries spin, on cores that other tests need.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime themselves

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SPEC = """
op: rms_norm
shape: [3, 8]
matrix:
  dtype: [float32, float16]
  C: [4, 8, 9]
"""

# Sound; the other objects differ from it in one way each.
KERNELS = """
import types
import numpy as np

def rms_norm(x, gamma, epsilon):
    wide = x.astype(np.float32)
    root = np.sqrt((wide * wide).mean(-1, keepdims=True) + np.float32(epsilon))
    return (wide / root * gamma.astype(np.float32)).astype(x.dtype)

def variant(when, instead):
    def kernel(x, gamma, epsilon):
        y = rms_norm(x, gamma, epsilon)
        return instead(y) if when(x) else y
    return types.SimpleNamespace(rms_norm=kernel)

def refuse(y):
    raise NotImplementedError("not yet")

wrong_tail = variant(lambda x: x.shape[-1] == 9, lambda y: y * y.dtype.type(1.5))
raises = variant(lambda x: x.shape[-1] == 9, lambda y: {}["oops"])
no_half = variant(lambda x: x.dtype == np.float16, refuse)
nothing = variant(lambda x: True, refuse)
"""


PYTHONPATH = os.environ.get("PYTHONPATH")


def spawned(folder, arguments, env):
    return subprocess.run(
        [sys.executable, "-m", "normcheck", *arguments],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )


@cache
def command_server():
    command = [sys.executable, Path(__file__).with_name("command_server.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def forked(folder, arguments, env):
    server = command_server()
    with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as err:
        streams = [os.devnull, out.name, err.name]
        command = {"folder": str(folder), "arguments": arguments, "env": env, "streams": streams}
        print(json.dumps(command), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())


@dataclass
class Folder:
    """An empty folder in which the real command line runs."""

    path: Path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def cases(self, spec):
        """The cases of a spec's text, with their tensors."""
        return [plan.data() for plan in load_spec(self.write("spec.yaml", spec)).cases]

    def run(self, *arguments, status=None, env=None):
        """Run normcheck. The result's `text` is all that it printed, on one line."""
        variables = {**os.environ, "COLUMNS": "80", "NORMCHECK_DEBUG": "1", **(env or {})}
        # Variables of a test's own may bear on the start of the interpreter.
        start = forked if not env and os.environ.get("PYTHONPATH") == PYTHONPATH else spawned
        done = start(self.path, [*map(str, arguments)], variables)
        done.text = " ".join((done.stdout + done.stderr).split())
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def verify(self, *arguments, status=None, env=None):
        """Run `verify` and return its JSON report."""
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        done = self.run("verify", *arguments, "--json", report, status=status, env=env)
        assert report.exists(), done.text
        return json.loads(report.read_text(encoding="utf-8"))


def golden(data, model=STANDARD):
    """Whole expected values and allowed errors, each by output name, in logical order."""
    slots = op_for(data.case).output_slots(data.case)
    expected, allowed = ({n: np.full(s.shape, -1.0) for n, s in slots.items()} for _ in range(2))
    for piece in reference.pieces(data, model):
        expected[piece.output][piece.box] = piece.expected
        allowed[piece.output][piece.box] = piece.allowed
    return expected, allowed


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def project(folder, monkeypatch):
    """The current folder, with a spec of six cases and kernels for it."""
    monkeypatch.delitem(sys.modules, "kernels", raising=False)  # of an earlier in-process run
    folder.write("specs/rms.yaml", SPEC)
    folder.write("kernels.py", KERNELS)
    monkeypatch.chdir(folder.path)
    return folder


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent
