"""Child processes, none of which outlives normcheck."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Literal, TypeVar

Result = TypeVar("Result")

# A shell that waits for the end of its input, and then kills a process. That input is a pipe from
# normcheck, which ends when normcheck does, even by SIGKILL.
_WATCHDOG = "trap '' HUP INT TERM TTIN TTOU TSTP; read _; kill -s KILL -- {}"
_SECONDS_TO_FINISH = 10  # for a child to end by itself, once all its results have been taken
_SECONDS_TO_UNWIND = 2  # between SIGTERM and SIGKILL


class ChildDied(Exception):
    """A child ended early. `status` is its exit status, or minus the number of a signal."""

    def __init__(self, status: int) -> None:
        self.status = status


def has_posix() -> bool:
    """Whether there are process groups, and with them pipes that can be waited on."""
    return hasattr(os, "killpg")


@contextmanager
def _watchdog(target: int) -> Iterator[None]:
    """Should this process die within the block, kill `target`: a process, or minus a group."""
    if not has_posix():
        yield
        return
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    command = ("/bin/sh", "-c", _WATCHDOG.format(target))
    with subprocess.Popen(
        command, stdin=pipe, stdout=nothing, stderr=nothing, process_group=0
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


@contextmanager
def child_program(
    command: Sequence[str], env: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program with three pipes. It ends with the block, and so does all that it started."""
    pipe = subprocess.PIPE
    # It gets a session of its own. In ours, it would be stopped without a word if it prompted on
    # the terminal, as ssh may.
    with (
        subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=env,
            start_new_session=True,
        ) as child,
        ExitStack() as watched,
    ):
        try:
            watched.enter_context(_watchdog(-child.pid))
            yield child
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)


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
    """Be the child of `child_generator`: send each result, or the error that ends them."""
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
