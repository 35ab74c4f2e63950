"""From the text of --impl to a running implementation."""

import dataclasses
import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.processes import has_posix
from normcheck._runners import compiler, worker
from normcheck._runners.adapter import Adapter
from normcheck._runners.budget import Budget
from normcheck._runners.channels import Channel, ProcessChannel, StartError
from normcheck._runners.in_process import InProcessChannel
from normcheck._runners.target import Target

BUILT_IN = {
    "numpy": "normcheck._runners.numpy_kernels",
    "torch": "normcheck._runners.libraries.torch:KERNELS",
    "onnxruntime": "normcheck._runners.libraries.onnxruntime:KERNELS",
    "litert": "normcheck._runners.libraries.litert",
}
_MODULE = re.compile(r"\w+(\.\w+)*(:\w+(\.\w+)*)?")
_PYTHON_FILE = re.compile(r"(onnx:)?(?P<file>.+\.py)(:\w+(\.\w+)*)?", re.S)
_FORMS = (
    "kernels.py, kernels.py:object, package.module:object, kernel.c, kernel.cpp, cmd:COMMAND, "
    "onnx:FILE.py or dump:PATH"
)
_BY_BUNDLE = (
    "write the cases with `normcheck export`, run the kernel on that bundle yourself, and judge "
    "its answers with `verify --from`"
)


@contextmanager
def open_adapter(
    target: Target, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Adapter]:
    """Start the implementation. Raises NormcheckError if it cannot run any case.

    If it has a process of its own, `meanwhile` is called while that one loads.
    """
    with ExitStack() as cleanup:
        budget = Budget()
        channel, built_with = _channel(target, budget, cleanup)
        # After Ctrl-C or an error, there is no waiting for the kernel to end by itself.
        cleanup.push(lambda kind, *_: channel.close(patient=kind is None))
        try:
            if isinstance(channel, ProcessChannel):
                hello = channel.start(meanwhile)
            else:
                hello = channel.start()
            adapter = Adapter(target, channel, hello, budget, is_built_in(target.name))
        except NormcheckError as error:
            raise NormcheckError(_explained(target, error)) from None
        versions = {**adapter.implementation.versions, **built_with}
        adapter.implementation = dataclasses.replace(adapter.implementation, versions=versions)
        yield adapter


def is_built_in(impl: str) -> bool:
    """Whether its functions are normcheck's own."""
    return impl in BUILT_IN or (impl.startswith("onnx:") and impl.endswith(".py"))


def _explained(target: Target, error: NormcheckError) -> str:
    """Why the implementation did not start, with the fix where that is known."""
    name, problem = target.name, str(error)
    if missing := re.search(r"No module named '([\w.]+)'", problem):  # Python's own words
        # It may be the module that --impl names, or its package, and not one that it imports.
        is_the_named = f"{name.partition(':')[0]}.".startswith(f"{missing[1]}.")
        if is_the_named and not is_built_in(name):
            return _unknown(name)
        if is_built_in(name) and missing[1] == "normcheck" and target.python:
            return (
                f"--impl {name} is part of normcheck, which {target.python} does not have. "
                "Install it there, or leave out --python."
            )
    is_compiled = name.endswith(compiler.SUFFIXES) and not name.startswith("cmd:")
    if is_compiled and isinstance(error, StartError):
        if error.errno == errno.ENOEXEC:
            return (
                f"{name} was compiled for another machine. Build it yourself, with "
                '-I "$(normcheck init --include-dir)", and name what runs it, as in '
                '--impl "cmd:qemu-aarch64 ./runner".'
            )
        if error.status == 0:
            return f"{name}: {problem}\n{compiler.ENTRY_ADVICE}"
    return f"{name}: {problem}"


def _unknown(impl: str) -> str:
    hint = suggest(impl, BUILT_IN)
    return f"unknown implementation '{impl}'. {hint} Your own is given as {_FORMS}."


def _channel(target: Target, budget: Budget, cleanup: ExitStack) -> tuple[Channel, dict[str, str]]:
    """Choose the way to the kernel. For one that is compiled here, also say how that was done."""
    impl = target.impl
    if target.kernels is not None:
        return InProcessChannel(target.kernels, target, budget), {}
    if target.answers_from is not None:
        from normcheck._runners.bundle import BundleChannel

        return BundleChannel(Path(target.answers_from), target.options), {}
    if impl.startswith("dump:"):
        from normcheck._runners.dump import DumpChannel

        _refuse_python_flags(target, "a dump")
        return DumpChannel(Path(impl.removeprefix("dump:"))), {}
    if not impl.removeprefix("cmd:").strip():
        raise NormcheckError(f"the implementation is empty. Give --impl {_FORMS}.")
    if impl.startswith("cmd:"):
        _refuse_python_flags(target, "a command")
        _require_posix("running a command as the kernel", _BY_BUNDLE)
        return ProcessChannel(["/bin/sh", "-c", impl.removeprefix("cmd:")], target, budget), {}
    if impl.endswith(compiler.SUFFIXES):
        _refuse_python_flags(target, "a compiled kernel")
        _require_posix(f"building and running {impl}", _BY_BUNDLE)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="normcheck-"))
        program, built_with = compiler.build(_existing(impl), Path(folder))
        return ProcessChannel([str(program)], target, budget), built_with
    return _python_channel(target, budget), {}


def _python_channel(target: Target, budget: Budget) -> Channel:
    source = BUILT_IN.get(target.impl, target.impl)
    if found := _PYTHON_FILE.fullmatch(source):
        _existing(found["file"])
    elif source.endswith(".cu"):
        raise NormcheckError(
            f"normcheck does not compile CUDA. Build {source} yourself, with `nvcc -I "
            f'"$(normcheck init --include-dir)" {source} -o runner`, and give --impl cmd:./runner.'
        )
    elif Path(source).is_file() and ("." in source or not _MODULE.fullmatch(source)):
        raise NormcheckError(
            f"{source} is no Python, C or C++ source. If it is a program that speaks the wire "
            f"format, write --impl cmd:{source if '/' in source else './' + source}."
        )
    elif not _MODULE.fullmatch(source):
        raise NormcheckError(_unknown(source))
    if target.in_process:
        if target.python:
            raise NormcheckError("--in-process runs in this Python; leave out --python.")
        return InProcessChannel(source, target, budget)
    if target.python:
        _require_posix("--python", _BY_BUNDLE)
    _require_posix("running a kernel in a process of its own", "use `verify --in-process`")
    python = _interpreter(target.python) if target.python else sys.executable
    command = [python, "-u", worker.__file__, source]  # unbuffered, for the last output of a crash
    return ProcessChannel(command, target, budget)


def _require_posix(what: str, instead: str) -> None:
    if not has_posix():
        raise NormcheckError(
            f"{what} needs a POSIX system, such as Linux, macOS or WSL. On Windows, {instead}."
        )


def _interpreter(given: str | Path) -> str:
    """The program that --python names, itself or as the folder of its environment."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path raises for an unknown user)
    found = shutil.which(path / "bin" / "python" if path.is_dir() else str(given))
    found = found or shutil.which(path.absolute())
    if found is None:
        raise NormcheckError(f"--python {given}: there is no such program.")
    return str(found)


def _existing(file: str) -> Path:
    if not Path(file).is_file():
        raise NormcheckError(f"{file}: there is no such file. --impl is read from {Path.cwd()}.")
    return Path(file)


def _refuse_python_flags(target: Target, what: str) -> None:
    for flag, given in (("--python", target.python), ("--in-process", target.in_process)):
        if given:
            raise NormcheckError(f"{flag} is for Python kernels; leave it out for {what}.")
