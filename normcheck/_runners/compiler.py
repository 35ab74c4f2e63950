"""Building a C or C++ kernel with the shipped header."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from normcheck._core.errors import NormcheckError

HEADER = Path(__file__).parent / "include" / "normcheck.h"
SUFFIXES = (".c", ".cpp", ".cc", ".cxx")
_SHOWN_LINES, _LINES_BEFORE_ERROR = 30, 3
_ERROR = re.compile(r"\berror:|undefined (reference|symbol)", re.I)
_NO_MAIN = re.compile(r"undefined (reference to .|symbol: )main\b|\"_main\", referenced")
ENTRY_ADVICE = (
    "The file must include normcheck.h, and its main must return nc_main(argc, argv, callback). "
    "`normcheck init demo --lang c` writes one to start from."
)


def build(source: Path, folder: Path) -> tuple[Path, dict[str, str]]:
    """The program, and how it was built."""
    is_c = source.suffix == ".c"
    variable, default = ("CC", "cc") if is_c else ("CXX", "c++")
    compiler = _words(variable) or [default]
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
            f"Install one, or name it in {variable}."
        ) from None
    if done.returncode or not program.exists():
        printed = done.stdout.decode(errors="replace")
        lines = [f"{source} does not compile with {compiler[0]}:", *_excerpt(printed.splitlines())]
        if _NO_MAIN.search(printed):
            lines.append(ENTRY_ADVICE)
        raise NormcheckError("\n".join(lines))
    return program, {"flags": shlex.join(flags)}


def _excerpt(lines: list[str]) -> list[str]:
    """The part with the first error, however many warnings come before it."""
    first = next((number for number, line in enumerate(lines) if _ERROR.search(line)), 0)
    start = max(0, min(first - _LINES_BEFORE_ERROR, len(lines) - _SHOWN_LINES))
    return lines[start : start + _SHOWN_LINES]


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise NormcheckError(f"cannot read the variable {variable}: {error}.") from None
