import io
import re

import pytest

from normcheck._reports import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def work(monkeypatch):
    """What is written to a stream during 100 steps of the given length."""

    def run(stream, seconds):
        clock = (step * seconds for step in range(101))
        monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
        monkeypatch.setattr("sys.stderr", stream)
        monkeypatch.setenv("TERM", "xterm")
        with progress.progress("verify", 100) as advance:
            for _ in range(100):
                advance()
        return stream.getvalue()

    return run


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_short_work_is_silent(work, stream):
    assert work(stream(), 0.005) == ""


def test_a_log_gets_a_plain_line_now_and_then(work, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert work(io.StringIO(), 0.25).splitlines() == [
        "verify: 40 of 100 cases, 10 s",
        "verify: 80 of 100 cases, 20 s",
    ]


def test_a_terminal_gets_a_bar_that_is_erased(work):
    written = work(Terminal(), 0.25)
    assert re.search("━.*50 of 100 cases", written)
    assert written.endswith("\x1b[2K") and "\x1b[?25h" in written
