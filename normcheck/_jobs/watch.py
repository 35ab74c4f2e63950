"""Telling the user which case, or which start of a kernel, is taking long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TypeAlias

FIRST_AFTER_SECONDS = 10.0

OnSlow: TypeAlias = Callable[[str, float], None]  # what is waited for, and for how long so far


class Watch:
    """Times one thing after another."""

    def __init__(self, what: str) -> None:
        self.start(what)

    def start(self, what: str) -> None:
        self.current = what, monotonic()

    @property
    def seconds(self) -> float:
        return monotonic() - self.current[1]


@contextmanager
def watching(on_slow: OnSlow | None, what: str = "") -> Iterator[Watch]:
    """Call `on_slow` from a thread. That ends with the block, so that a later fork is safe."""
    watch, done = Watch(what), threading.Event()
    if on_slow is None:
        yield watch
        return
    thread = threading.Thread(target=_look, args=(watch, on_slow, done), daemon=True)
    thread.start()
    try:
        yield watch
    finally:
        done.set()
        thread.join()


def _look(watch: Watch, on_slow: OnSlow, done: threading.Event) -> None:
    """Speak up each time that a wait has doubled."""
    seen, due = watch.current, FIRST_AFTER_SECONDS
    while not done.wait(FIRST_AFTER_SECONDS / 20):
        if (current := watch.current) is not seen:
            seen, due = current, FIRST_AFTER_SECONDS
        if monotonic() - current[1] >= due:
            with suppress(OSError):
                on_slow(current[0], due)
            due *= 2
