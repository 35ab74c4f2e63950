"""Commands, flags, settings and environment variables. The fixtures are never regenerated."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import h5py
import pytest

COMMANDS = "generate verify diff init export schema show explain audit list"
RELAXATIONS = "flush-to-zero one-pass-variance approximate-rsqrt half-statistics half-arithmetic"
EVERY_KEY = """
targets = ["small.yaml"]
suite = ["guards"]
op = ["rms_norm"]
dtype = ["float32"]
layout = ["NC"]
k = ["bare"]
case = ["small/bare"]
seed = 3
limit = ["cases=1000", "spec_bytes=1MiB", "spec_values=100000", "tensor_bytes=1GiB"]
impl = "described.py"
impl-option = {threads = 2}
device = "cpu"
provider = "mine"
python = 'PYTHON'
in-process = false
timeout = 60
repeat = 2
jobs = 1
allow = ["flush-to-zero"]
tight = true
allow-unsupported = true
require-all = false
known-failures = "known.toml"
verbose = true
json = "out.json"
junit = "out.xml"
markdown = "out.md"
html = "out.html"
results = "out.h5"
"""


def usage(text):
    """From a help text: whether each flag takes a value, and the form of each argument."""
    flags = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", text, re.M)
    arguments = text.partition("[OPTIONS]")[2].partition("\n\n")[0].split()
    return {
        "takes_value": {names: bool(value) for names, value in flags},
        "arguments": [{"optional": word[0] == "[", "repeats": "..." in word} for word in arguments],
    }


@pytest.mark.parametrize("command", ["", *COMMANDS.split()])
def test_flags_and_arguments(folder, released, command):
    then = released("commands.json")[command]
    now = usage(folder.run(*command.split(), "--help", status=0).stdout)
    for names, takes_value in then["takes_value"].items():
        same = [n for n in now["takes_value"] if set(names.split(", ")) <= set(n.split(", "))]
        assert [now["takes_value"][n] for n in same] == [takes_value], names
    assert len(now["arguments"]) >= len(then["arguments"])
    for old, new in zip(then["arguments"], now["arguments"], strict=False):
        assert new["optional"] >= old["optional"] and new["repeats"] >= old["repeats"]
    assert all(new["optional"] for new in now["arguments"][len(then["arguments"]) :])


@pytest.mark.parametrize("language", ["python", "c"])
def test_init_languages(folder, language):
    folder.run("init", "--lang", language, "--source", "normcheck.whl", status=0)
    assert (folder.path / "normcheck.toml").is_file()


@pytest.mark.parametrize(
    "topic", ["ops", "dtypes", "layouts", "suites", "relaxations", "implementations", "lrn"]
)
def test_list_topics(folder, topic):
    assert folder.run("list", topic, status=0).stdout


def test_allow_names(project):
    flags = [f"--allow={name}" for name in RELAXATIONS.split()]
    report = project.verify("small.yaml", "--impl", "kernels.py", "-k", "bare", *flags, status=0)
    assert set(report["model"].split("+")) == set(RELAXATIONS.split())
    assert {"tight", "standard", *RELAXATIONS.split()} <= set(report["cases"][0]["meets"])


@pytest.mark.parametrize(
    ("file", "heading"), [("normcheck.toml", ""), ("pyproject.toml", "[tool.normcheck]")]
)
def test_every_key_of_the_settings(project, file, heading):
    project.write(file, heading + EVERY_KEY.replace("PYTHON", sys.executable))
    project.write("known.toml", '"small/b*" = "no epsilon"')
    project.write(
        "described.py",
        """
        from kernels import rms_norm

        def describe(options):
            return {"versions": options, "device": "a board"}
        """,
    )
    project.run("verify", status=0)
    report = json.loads((project.path / "out.json").read_text(encoding="utf-8"))
    assert [(case["id"], case["status"]) for case in report["cases"]] == [("small/bare", "pass")]
    assert (report["model"], report["device"]) == ("tight+flush-to-zero", "a board")
    options = {"threads": "2", "device": "cpu", "provider": "mine"}
    assert options.items() <= report["versions"].items()
    for suffix in ("xml", "md", "html", "h5"):
        assert (project.path / f"out.{suffix}").stat().st_size


def run_pytest(*arguments):
    """The names of the tests that the plugin adds, which all have to pass."""
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--junitxml=out.xml"]
    done = subprocess.run([*command, "-m", "normcheck", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {test.get("name") for test in ElementTree.parse("out.xml").iter("testcase")}


def test_pytest_with_the_settings(project):
    project.write("normcheck.toml", 'targets = "small.yaml"\nimpl = "kernels.py"')
    assert {"small/bare", "small/blocks"} <= run_pytest("--normcheck")


def test_pytest_flags(project):
    names = run_pytest(
        "--normcheck-target=small.yaml",
        "--normcheck-suite=upstream",
        "--normcheck-k=small/bare",
        "--normcheck-k=tflite_mean_stddev/",
        "--normcheck-impl=numpy",
        "--normcheck-impl-option=variance=two-pass",
    )
    assert "small/bare" in names and "small/blocks" not in names
    assert any(name.startswith("tflite_mean_stddev/") for name in names)


def test_kernel_output_variable(project):
    project.write("loud.py", 'from kernels import rms_norm\nprint("from the kernel")')
    arguments = ("verify", "small.yaml", "-k", "bare", "--impl", "loud.py")
    done = project.run(*arguments, status=0, env={"NORMCHECK_KERNEL_OUTPUT": "1"})
    assert "from the kernel" in done.text


@pytest.mark.parametrize("limit", ["UNWRITTEN_BYTES", "REPEATED_PATHS", "STALL_SECONDS"])
def test_limit_variables_are_read(folder, limit):
    with h5py.File(folder.path / "a.h5", "w") as file:
        file.create_dataset("y", (4,), "f4")
        file["group/y"] = 1.0
        file["link"] = file["group"]
    arguments, name = ("diff", "a.h5", "a.h5", "--allow-unwritten"), f"NORMCHECK_MAX_{limit}"
    folder.run(*arguments, status=0, env={name: "1000"})
    assert name in folder.run(*arguments, status=2, env={name: "plenty"}).text
