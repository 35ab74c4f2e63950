"""What became of a runner that gave no answer, and whether the kernel is to blame."""

import re
import signal
from enum import Enum, auto
from typing import NamedTuple

_LAST_LINES, _LAST_CHARACTERS = 8, 800
_LAST_WORDS = re.compile(
    r"Fatal (?:Python|kernel) error: (?P<what>[^\n]*)\n"
    r'(?:\s*Stack .*?\n\s*File "(?:[^"\n]*/)?(?P<file>[^"\n]*)", line (?P<line>\d+).*)?',
    re.S,
)
_SANITIZER_SUMMARY = re.compile(r"^SUMMARY: \w+Sanitizer.*$", re.M)
# What ssh and adb say of a broken link, and a runner of a request that was cut short.
_LINK_WORDS = re.compile(
    r"^(Connection to \S+ closed by remote host|Connection (closed|reset) by |client_loop: "
    r"|Read from remote host |Timeout, server \S+ not responding|Received disconnect from "
    r"|packet_write_wait: |ssh_dispatch_run_fatal: "
    r"|(adb|error): (closed|device offline|device .*not found|no devices)"
    r"|(worker\.py|normcheck\.h): cannot serve the cases: they end early)",
    re.M,
)
_CARRIER_FAILED = 255  # of ssh and adb. ssh also gives it for any signal on the far side
_SIGNALS_FROM_OUTSIDE = ("SIGHUP", "SIGKILL", "SIGPIPE", "SIGTERM")
_ADVICE = {
    "Host key verification failed": (
        "The command has no terminal to ask on. Run ssh to that host once by hand, and check "
        "its key."
    ),
    r"Permission denied \(": (
        "The command has no terminal to ask on. Give ssh a key that needs no passphrase, or one "
        "in its agent."
    ),
    "only supports allocating a pty|doesn't support PTY args": (
        "This device has no shell that leaves bytes as they are. Push a bundle from "
        "`normcheck export` to it instead."
    ),
}


class Blame(Enum):
    KERNEL = auto()
    LINK = auto()
    # For these two the kernel is to blame if the case ends so again.
    LIKELY_LINK = auto()
    EITHER = auto()


class Ending(NamedTuple):
    cause: str
    blame: Blame


def describe_exit(status: int | None, printed: str) -> str:
    if status is None:
        return "closed its output without an answer"
    known = _signal_of(status)
    name = f"{known.name} ({signal.strsignal(known)})" if known else ""
    if status < 0:
        return f"killed by {name or f'signal {-status}'}"
    if name:
        return f"exited with status {status}, which stands for {name}"
    if words := _LAST_WORDS.search(printed):
        return f"crashed ({words['what']})"
    if status == _CARRIER_FAILED and not printed.strip():
        return f"exited with status {status}, as ssh does after a signal on the far side"
    return f"exited with status {status}"


def blame_for_exit(command: str, status: int | None, printed: str, has_last_words: bool) -> Blame:
    """For a command, which may be a link to another machine."""
    known = _signal_of(status) if status else None
    crashed = known and known.name not in _SIGNALS_FROM_OUTSIDE
    if crashed or _LAST_WORDS.search(printed) or _SANITIZER_SUMMARY.search(printed):
        return Blame.KERNEL
    if _LINK_WORDS.search(printed):
        return Blame.LINK
    # An older adb ends with 0 when its device is gone.
    carrier_failed = status == _CARRIER_FAILED or (status == 0 and re.search(r"\badb\b", command))
    if (known or carrier_failed) and has_last_words and not printed.strip():
        return Blame.LIKELY_LINK
    return Blame.EITHER  # any other status may be the runner's, or that of the likes of nc


def _signal_of(status: int) -> signal.Signals | None:
    """A shell or adb in between reports a signal as 128 plus its number."""
    number = -status if status < 0 else status - 128
    return next((known for known in signal.Signals if known == number), None)


def last_output(printed: str) -> str:
    """The end of a sentence, with the place of a crash and what was printed before it."""
    place = ""
    if words := _LAST_WORDS.search(printed):
        printed = printed[: words.start()] + printed[words.end() :]
        place = f" at {words['file']}:{words['line']}" if words["file"] else ""
    if summary := _SANITIZER_SUMMARY.search(printed):
        printed = summary[0]
    lines = [line.rstrip() for line in printed.splitlines() if line.strip()][-_LAST_LINES:]
    return place + ("; last output:\n" + "\n".join(lines)[-_LAST_CHARACTERS:] if lines else "")


def advice_on_start(problem: str) -> str:
    return "".join(f"\n{advice}" for words, advice in _ADVICE.items() if re.search(words, problem))
