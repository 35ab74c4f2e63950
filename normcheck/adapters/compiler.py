"""Building a C or C++ kernel with the shipped header."""

import os
import shlex
import subprocess
from pathlib import Path

from normcheck.errors import NormcheckError

HEADER = Path(__file__).parent.parent / "include" / "normcheck.h"
SUFFIXES = (".c", ".cpp", ".cc", ".cxx")
_SHOWN_LINES = 30


def build(source: Path, folder: Path) -> tuple[Path, dict[str, str]]:
    """The program, and how it was built."""
    is_c = source.suffix == ".c"
    compiler = _words("CC") or ["cc"] if is_c else _words("CXX") or ["c++"]
    flags = ["-O2", *_words("CPPFLAGS"), *_words("CFLAGS"), *([] if is_c else _words("CXXFLAGS"))]
    program = folder / "runner"
    # The flags follow the source, so that a library named among them is linked.
    command = [*compiler, "-I", str(HEADER.parent), str(source.absolute()), *flags]
    command += [*_words("LDFLAGS"), *_words("LDLIBS"), "-lm", "-o", str(program)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise NormcheckError(
            f"{source}: cannot run the compiler '{compiler[0]}': {error.strerror}. "
            f"Install one, or name it in {'CC' if is_c else 'CXX'}."
        ) from None
    if done.returncode or not program.exists():
        printed = done.stdout.decode(errors="replace").splitlines()[:_SHOWN_LINES]
        raise NormcheckError(
            "\n".join((f"{source} does not compile with {compiler[0]}:", *printed))
        )
    return program, {"flags": shlex.join(flags)}


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise NormcheckError(f"cannot read the variable {variable}: {error}.") from None
