import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

from normcheck._cli.app import COMMANDS, build_app

NORMCHECK = [sys.executable, "-m", "normcheck"]
VERIFY = ["verify", "s.yaml", "--impl", "k.py"]


@pytest.fixture
def failing(folder):
    folder.write("s.yaml", "op: l2_norm\nshape: [2, 8]\ncases: [{name: größe-日本}]")
    folder.write("k.py", "def l2_norm(x): return x")
    return folder


def on_a_terminal(folder, arguments, **env):
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    environment = {**inherited, "TERM": "xterm", **env}
    with subprocess.Popen(
        [*NORMCHECK, *arguments], cwd=folder.path, stdout=theirs, env=environment
    ):
        os.close(theirs)
        written = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                written += chunk
    os.close(ours)
    return written.decode()


def test_the_version_is_the_changelogs_newest(folder, repository):
    newest = re.findall(r"^## (\S+)", (repository / "CHANGELOG.md").read_text(), re.M)[0]
    assert folder.run("--version", status=0).stdout == f"normcheck {newest}\n"


def test_help_lists_every_command_and_loads_nothing_heavy(folder):
    done = folder.run("--help", status=0, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert re.findall(r"^  (\w+)  ", done.stdout.partition("Commands:")[2], re.M) == [*COMMANDS]
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "h5py", "yaml", "rich"}


def test_the_flags_of_verify_stand_in_short_groups(folder):
    text = folder.run("verify", "--help", status=0).stdout
    groups = {
        heading: re.findall(r"^  (?:-\w, )?(-[\w-]+)", lines, re.M)
        for heading, lines in re.findall(r"^(\w.*):\n((?:  .*\n)+)", text, re.M)
    }
    assert groups["The allowed error"] == ["--allow", "--assume", "--tight"]
    assert "Options" not in groups and max(map(len, groups.values())) <= 10


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_of_each_command_has_an_example_that_parses(name):
    command = typer.main.get_command(build_app(COMMANDS)).commands[name]
    text = command.get_help(typer.Context(command, info_name=name))
    examples = re.findall(rf"^ +normcheck {name}\b([^>#\n]*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: normcheck"),
        (["verfy"], "No such command 'verfy'"),
        (["verify", "--tigth"], "--tight"),
        (["verify", "--seed", "x"], "--seed"),
        (["verify", "[red]\x1b[2J.yaml"], r"error: [red]\x1b[2J.yaml: no such file"),
        (["verify", "x" * 300], "File name too long"),
    ],
)
def test_wrong_use_is_status_2_with_a_message_on_stderr(folder, arguments, message):
    done = folder.run(*arguments, status=2)
    assert message in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("bug", "debug"), [("KeyError('k')", "1"), ("EOFError()", ""), ("SystemExit(0)", "")]
)
def test_a_bug_never_looks_like_a_verdict(bug, debug):
    script = f"""
import normcheck._cli, normcheck._jobs.settings
def broken(flags): raise {bug}
normcheck._jobs.settings.from_flags = broken
normcheck._cli.main()
"""
    done = subprocess.run(
        [sys.executable, "-c", script, "generate"],
        env={**os.environ, "NORMCHECK_DEBUG": debug},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "internal error" in done.stderr and bug.partition("(")[0] in done.stderr
    assert ("Traceback" in done.stderr) == bool(debug)


def test_a_closed_pipe_is_quiet_and_changes_neither_the_verdict_nor_the_files(failing):
    for arguments, status in (["--help"], 0), ([*VERIFY, "--json", "r.json"], 1):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(
            [*NORMCHECK, *arguments], cwd=failing.path, stdout=writer, stderr=subprocess.PIPE
        )
        os.close(writer)
        assert (done.returncode, done.stderr) == (status, b"")
    assert json.loads((failing.path / "r.json").read_text())["summary"]["fail"] == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--version"], VERIFY])
def test_output_to_a_full_disk_is_status_2(failing, arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*NORMCHECK, *arguments], cwd=failing.path, stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2
    assert done.stderr == b"error: standard output: No space left on device\n"


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stopped_run_is_quiet_and_leaves_no_file(failing, stop, status):
    os.mkfifo(failing.path / "started")
    failing.write("k.py", "import time\ndef l2_norm(x): open('started', 'w'); time.sleep(600)")
    with subprocess.Popen(
        [*NORMCHECK, *VERIFY, "--results", "r.h5"],
        cwd=failing.path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        (failing.path / "started").read_text()
        process.send_signal(stop)
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert not [path for path in failing.path.iterdir() if "r.h5" in path.name]


def test_no_color(failing):
    colour = re.compile(r"\x1b\[(\d;)*3\dm")
    assert colour.search(on_a_terminal(failing, VERIFY))
    plain = on_a_terminal(failing, VERIFY, NO_COLOR="1")
    assert "FAILED" in plain and not colour.search(plain)


def test_a_width_of_zero_is_no_width(failing):
    assert "FAILED: 1 failed" in failing.run(*VERIFY, status=1, env={"COLUMNS": "0"}).stdout


def test_a_terminal_that_is_not_utf8(failing):
    done = failing.run(*VERIFY, status=1, env={"PYTHONIOENCODING": "ascii"})
    assert r"s/gr\xf6\xdfe-\u65e5\u672c" in done.stdout and "-----" in done.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ver", ["verify"]),
        ("verify --ti", ["--timeout", "--tight"]),
        ("verify --op add_l", ["add_layer_norm", "add_layer_norm_backward"]),
        ("verify --suite up", ["upstream"]),
        ("verify --dtype bf", ["bfloat16"]),
        ("verify --layout NH", ["NHWC", "NHWC4"]),
        ("verify --allow one", ["one-pass-variance"]),
        ("verify --impl to", ["torch"]),
        ("verify --impl k", ["k.py"]),
        ("show --impl k", ["k.py"]),
    ],
)
def test_shell_completion(failing, typed, offered):
    words = {"COMP_WORDS": f"normcheck {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = failing.run(status=0, env={"_NORMCHECK_COMPLETE": "complete_bash", **words})
    assert done.stdout.split() == offered


@pytest.mark.parametrize(
    "command",
    [
        "generate s.yaml --out --check",
        "export s.yaml --out --tight",
        "diff a.h5 b.h5 --exclude --exact",
        "init --source --upgrade",
        "capture m.onnx --out --help",
    ],
)
def test_no_flag_is_lost_as_the_value_of_another(failing, command):
    *_, flag = arguments = command.split()
    assert f"{flag} would be taken" in failing.run(*arguments, status=2).text
    assert not (failing.path / flag).exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--min-passed=-1", "--min-passed takes a number of cases"),
        (f"--min-passed={10**20}", "--min-passed takes a number of cases"),
        ("--python=~no-such-user/python", "there is no such program"),
    ],
)
def test_an_odd_value_is_no_internal_error(failing, flag, message):
    assert message in failing.run(*VERIFY, flag, status=2).text


def test_a_word_of_a_command_need_not_be_a_possible_file_name(failing):
    done = failing.run("verify", "s.yaml", "--impl", f"cmd:true {'é' * 200}", status=2)
    assert "exited with status 0 at start-up" in done.text
