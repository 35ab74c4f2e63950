import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from urllib.parse import unquote

import pytest

from tests.conftest import Folder

MARKUP = '[red]<script>window.hit=1</script>|"it\'s" :smile: **b** `id` $(touch hit) &amp;'
NAME = MARKUP + "\x1b[2J\nend"

SPEC = f"""
op: instance_norm
shape: [2, 19, 3, 5]
inputs: {{gamma: null, beta: null}}
cases:
  - name: plain
  - name: tail
    layout: NC4HW4
  - name: tail2
    layout: NC4HW4
    dtype: float16
  - name: {json.dumps(NAME)}
    layout: NC8HW8
  - name: crash
    dtype: float64
  - name: last
    layout: NHWC
    shape: [2, 3, 5, 19]
"""

# Right, except in the last block of a blocked layout, where sample 1 is off by one half.
KERNEL = f"""
import numpy as np

def instance_norm(x, layout, epsilon):
    if x.dtype == np.float64:
        print({NAME!r}, flush=True)
        raise ValueError({MARKUP!r})
    if layout == "NHWC":
        raise NotImplementedError({MARKUP!r})
    wide = x.astype(np.float64)
    mean, var = wide.mean((2, 3), keepdims=True), wide.var((2, 3), keepdims=True)
    y = (wide - mean) / np.sqrt(var + epsilon)
    if x.ndim == 5:
        y[1, -1] += 0.5
    return y.astype(x.dtype)
"""


@dataclass
class Sample:
    """One failing run, with every kind of report."""

    folder: Folder
    stdout: str
    markup: str = MARKUP
    name: str = NAME

    def read(self, name):
        return (self.folder.path / name).read_text(encoding="utf-8")


def run_sample(path, *arguments):
    folder = Folder(path)
    folder.write("s.yaml", SPEC)
    folder.write("my kernel.py", KERNEL)
    files = ["--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    flags = [*arguments, "--impl", "my kernel.py", "-v"]
    done = folder.run("verify", "s.yaml", *flags, *files, status=1)
    return Sample(folder, done.stdout)


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return run_sample(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """The same run, with the built-in kernels first."""
    return run_sample(tmp_path_factory.mktemp("pair"), "--impl", "numpy")


@pytest.fixture(scope="session")
def browse(tmp_path_factory):
    """Open a page, unchanged, in Chromium; return what a function of its window gives."""
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")

    def evaluate(page, function):
        work = tmp_path_factory.mktemp("browser")
        (work / "driver.html").write_text(
            f"""<meta charset="utf-8"><pre id="out"></pre><script>
            function loaded(frame) {{
              const result = ({function})(frame.contentWindow);
              out.textContent = encodeURIComponent(JSON.stringify(result));
            }}
            </script><iframe src="{page.as_uri()}" onload="loaded(this)"></iframe>""",
            encoding="utf-8",
        )
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
        flags += " --disable-background-networking --disable-component-update"
        flags += " --allow-file-access-from-files --dump-dom"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [browser, *flags.split(), f"--user-data-dir={work / 'profile'}"]
        done = subprocess.run(
            [*command, (work / "driver.html").as_uri()], capture_output=True, text=True, timeout=300
        )
        answer = done.stdout.partition('<pre id="out">')[2].partition("</pre>")[0]
        assert answer, done.stdout + done.stderr
        return json.loads(unquote(answer))

    return evaluate
