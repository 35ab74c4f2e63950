"""Progress of long work, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from normcheck._reports.text import count, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

BAR_AFTER_SECONDS = 0.7
LINE_EVERY_SECONDS = 10.0


@contextmanager
def progress(label: str, total: int, unit: str = "case") -> Iterator[Callable[..., None]]:
    """A bar on a terminal, a line now and then in a log, and nothing for short work."""
    with ExitStack() as stack:
        yield _Meter(printable(label), total, unit, stack).advance


class _Meter:
    """Draws only when told of progress: a thread of its own would not be safe across a fork."""

    def __init__(self, label: str, total: int, unit: str, stack: ExitStack) -> None:
        self.label, self.total, self.unit, self.stack = label, total, unit, stack
        self.done = 0.0
        self.started = monotonic()
        self.console = _interactive_console()
        self.due = BAR_AFTER_SECONDS if self.console else LINE_EVERY_SECONDS
        self.live: Live | None = None

    def advance(self, n: float = 1, /) -> None:
        self.done += n
        elapsed = monotonic() - self.started
        if elapsed < self.due or self.done >= self.total:
            return
        state = f"{int(self.done):,} of {count(self.total, self.unit)}, {elapsed:.0f} s"
        if self.console:
            self._draw(self.console, state)
            self.due = elapsed + 0.1
        else:
            print(f"{self.label}: {state}", file=sys.stderr, flush=True)
            self.due = elapsed + max(LINE_EVERY_SECONDS, elapsed / 10)

    def _draw(self, console: "Console", state: str) -> None:
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if self.live is None:
            live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self.live = self.stack.enter_context(live)
        line = Table.grid(padding=(0, 1))
        line.add_row(self.label, ProgressBar(self.total, self.done, width=30), state)
        self.live.update(line, refresh=True)


def _interactive_console() -> "Console | None":
    # FORCE_COLOR makes Rich take a CI log for a terminal.
    if not (sys.stderr and sys.stderr.isatty()):
        return None
    from normcheck._reports.console import make_console

    console = make_console(stderr=True)
    return console if console.is_interactive else None


def name_the_slow(what: str, seconds: float) -> None:
    # In one write, as several processes may have something to say.
    sys.stderr.write(f"Still waiting after {seconds:g} s for {printable(what)}\n")
    sys.stderr.flush()
