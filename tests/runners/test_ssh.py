"""Real ssh, to a server of the test's own on the loopback address."""

import os
import pty
import socket
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest

from normcheck._runners import worker

pytestmark = pytest.mark.runtimes

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {home}/host_key
AuthorizedKeysFile {home}/user_key.pub
AuthenticationMethods publickey
DisableForwarding yes
PermitUserRC no
PidFile none
StrictModes no
SetEnv HOME={home}
"""
CLIENT = """
HostName 127.0.0.1
Port {port}
IdentityFile {home}/user_key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {home}/known_hosts
GlobalKnownHostsFile none
KexAlgorithms curve25519-sha256
"""


@pytest.fixture
def board(folder, build):
    home = folder.path
    for key in ("host_key", "user_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder.write("known_hosts", f"[127.0.0.1]:{port} {(home / 'host_key.pub').read_text()}")
    folder.write("ssh_config", CLIENT.format(port=port, home=home))
    config = folder.write("sshd_config", SERVER.format(port=port, home=home))
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103 (as root it starts only with this)

    def impl(runner=None, flags=""):
        return f"cmd:ssh -F ssh_config {flags} -T board 'cd; exec {runner or build('board.c')}'"

    def verify(*names, **how):
        cases = ", ".join(f"{{name: {name}}}" for name in names)
        folder.write("spec.yaml", f"{{op: l2_norm, shape: [3, 8], cases: [{cases}]}}")
        option = f"server={server.pid}"
        return "verify", "spec.yaml", "--impl", impl(**how), "--impl-option", option

    command = ["/usr/sbin/sshd", "-D", "-e", "-f", config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "Server listening" in server.stderr.readline()
            yield SimpleNamespace(verify=verify)
        finally:
            server.kill()


def statuses(report):
    return {case["id"].removeprefix("spec/"): case["status"] for case in report["cases"]}


@pytest.mark.parametrize("flags", ["", "-q"])
def test_a_lost_link_is_made_anew_and_told_of(folder, board, flags):
    _, *arguments = board.verify("first", "drop_once", "last", flags=flags)
    report = folder.verify(*arguments, status=0)
    assert set(statuses(report).values()) == {"pass"}
    assert "lost in spec/drop_once, which was run again" in " ".join(report["notes"])


def test_only_the_kernels_own_faults_are_listed_as_known(folder, board):
    """ssh ends with 255 in each of the first four."""
    _, *arguments = board.verify("drop_once", "segfault", "segfault_once", "killed", "exit", "last")
    report = folder.verify(*arguments, "--write-known-failures", "known.toml", status=1)
    assert [*statuses(report).values()] == ["pass", *["error"] * 4, "pass"]
    listed = tomllib.loads((folder.path / "known.toml").read_text())
    assert {id: entry["reason"] for id, entry in listed.items()} == {
        "spec/segfault": "crashed (Segmentation fault)",
        "spec/segfault_once": "crashed (Segmentation fault)",
        "spec/killed": "exited with status 255, as ssh does after a signal on the far side",
        "spec/exit": "exited with status 3",
    }
    assert not any("spec/drop_once" in finding["cases"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("power", "could not be started again for spec/power, in 3 attempts"),
        ("drop", "the link was lost twice in spec/drop"),
    ],
)
def test_a_board_out_of_reach_ends_the_run_without_a_verdict(folder, board, trouble, message):
    arguments = board.verify("first", trouble, "last")
    assert message in folder.run(*arguments, "--write-known-failures", "known.toml", status=2).text
    assert not (folder.path / "known.toml").exists()


def test_a_python_kernels_crash_is_no_lost_link_even_without_standard_error(folder, board):
    folder.write(
        "kernels.py",
        """
        import os
        def l2_norm(x):
            if not os.path.exists("died"):
                open("died", "w").close()
                os.abort()
            return x / (x * x).sum(-1, keepdims=True) ** 0.5
        """,
    )
    runner = f"{sys.executable} {worker.__file__} kernels.py 2>/dev/null"
    [case] = folder.verify(*board.verify("only", runner=runner)[1:4], status=1)["cases"]
    assert case["reason"] == "crashed (Aborted) at kernels.py:5"


def test_first_contact_is_refused_with_advice_and_never_waits_on_the_terminal(folder, board):
    folder.write("known_hosts", "")
    ours, terminal = pty.openpty()
    done = subprocess.run(
        [sys.executable, "-m", "normcheck", *board.verify("only")],
        cwd=folder.path,
        env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
        preexec_fn=lambda: os.login_tty(terminal),
        timeout=60,
    )
    printed = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(terminal)
    assert done.returncode == 2
    assert "Host key verification failed" in printed
    assert "once by hand" in printed
