"""Child processes, none of which outlives normcheck."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, TypeVar

Result = TypeVar("Result")

# Its input ends when normcheck does, even by SIGKILL.
_WATCHDOG = "trap '' HUP INT TERM TTIN TTOU TSTP; read _; kill -s KILL {}"
_OWN_GROUP = 0  # as `kill` and `setpgid` spell it
_SECONDS_TO_FINISH = 10
_SECONDS_TO_UNWIND = 2


class ChildDied(Exception):
    """`status` is an exit status, or minus the number of a signal."""

    def __init__(self, status: int) -> None:
        self.status = status


@contextmanager
def _watchdog(target: int) -> Iterator[int | None]:
    """Should this process die within the block, kill `target`.

    Gives a new process group, which is killed when the block ends.
    """
    if os.name != "posix":
        yield None
        return
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    command = ("/bin/sh", "-c", _WATCHDOG.format(target))
    with subprocess.Popen(
        command, stdin=pipe, stdout=nothing, stderr=nothing, process_group=_OWN_GROUP
    ) as watchdog:
        try:
            yield watchdog.pid
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(watchdog.pid, signal.SIGKILL)


@contextmanager
def child_program(
    command: Sequence[str], env: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """A program with three pipes. It ends with the block, and so does all that it started."""
    pipe = subprocess.PIPE
    with (
        _watchdog(_OWN_GROUP) as group,
        subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, process_group=group
        ) as child,
    ):
        try:
            yield child
        finally:
            child.kill()  # it may have left the group


@contextmanager
def child_generator(
    produce: Callable[[], Generator[Result, None, None]], method: Literal["fork", "spawn"]
) -> Iterator[Callable[[], Result]]:
    """Run `produce` in a child, which stays in the terminal's process group for Ctrl-Z.

    Gives a function that waits for its next result, or raises its error or ChildDied.
    """
    import multiprocessing

    def receive() -> Result:
        try:
            message: Result | Exception = ours.recv()
        except (EOFError, OSError):
            child.join()
            raise ChildDied(child.exitcode) from None
        if isinstance(message, Exception):
            raise message
        return message

    context: Any = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(produce, theirs, ours))
    child.start()
    try:
        theirs.close()
        with _watchdog(child.pid):
            yield receive
            child.join(_SECONDS_TO_FINISH)
    finally:
        # First a moment to remove its files, and to show the cursor that a progress bar hid.
        child.terminate()
        child.join(_SECONDS_TO_UNWIND)
        child.kill()
        child.join()
        ours.close()


def _serve(produce: Callable[[], Generator[object, None, None]], pipe: Any, parents: Any) -> None:
    # The parent decides when to stop. Unlike SIG_IGN, a handler is not inherited by a kernel.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    parents.close()  # an open copy would keep the pipe from breaking
    try:
        with closing(produce()) as results:
            for result in results:
                pipe.send(result)
    except Exception as error:
        error.add_note(traceback.format_exc())
        with suppress(OSError):
            pipe.send(error)
