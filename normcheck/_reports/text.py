"""Names, figures and data as text. Whatever a spec, a file or a kernel says stays inert."""

import decimal
import html
import json
import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

MISSING = "-"
_VAST = 1e6  # a ratio or a number of ulps beyond this says only that the expected value is tiny

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Besides the usual types, it takes any mapping, and NumPy's numbers and arrays.
_encode = json.JSONEncoder(
    default=lambda v: dict(v) if isinstance(v, Mapping) else v.tolist()
).encode


def printable(text: str) -> str:
    """`text` on one line, with control and invisible characters spelled out (`\\x1b`)."""
    if text.isprintable():
        return text
    return "".join(c if _is_visible(c) else c.encode("unicode_escape").decode() for c in text)


def _is_visible(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"


def printable_lines(text: str) -> list[str]:
    """The lines of a message or of a kernel's output, less the colours that a compiler adds."""
    plain = _COLOUR_CODE.sub("", text).replace("\r\n", "\n").strip("\n")
    return [printable(line.expandtabs(4).rstrip()) for line in plain.split("\n")]


def as_html(text: str) -> str:
    return html.escape(printable(text))


def shell_command(words: Iterable[str]) -> str:
    """A one-line command that gives a shell back exactly these words."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\!" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(spelled)}'"


def figure(value: float | None) -> str:
    """An error, to three significant digits: 2.53e-05."""
    if value is None:
        return MISSING
    return f"{value:.2e}" if value else "0"


def error_and_limit(error: float, limit: float) -> tuple[str, str]:
    """The two figures. If they would look equal in a failure, they are rounded apart."""
    if error > limit and figure(error) == figure(limit):
        error, limit = rounded(error, decimal.ROUND_CEILING), rounded(limit, decimal.ROUND_FLOOR)
    return figure(error), figure(limit)


def rounded(value: float, direction: str) -> float:
    """The value to three significant digits, in one of `decimal`'s directions."""
    return float(decimal.Context(prec=3, rounding=direction).create_decimal(repr(value)))


def amount(value: float | None) -> str:
    """A number of ulps or a factor, to three significant digits: 0.5, 41.2, 1,234, >1e6."""
    if value is None:
        return MISSING
    if 100 <= value < math.inf:
        return f"{value:,.0f}" if value < _VAST else ">1e6"
    return f"{value:.3g}" if 0.01 <= abs(value) < 100 else figure(value)


def share(ratio: float | None) -> str:
    """An error over its allowed error: 0.37, or 41.2x beyond it. Only a full 1 is shown as 1.00."""
    if ratio is None or not math.isfinite(ratio):
        return amount(ratio)
    if ratio > 1:
        return f"{amount(max(ratio, 1.01))}x"
    return "<0.01" if 0 < ratio < 0.01 else f"{ratio if ratio == 1 else min(ratio, 0.99):.2f}"


def pair(actual: float, expected: float) -> tuple[str, str]:
    """Two values, with enough digits to show how they differ."""
    digits = 6
    gap, size = abs(actual - expected), max(abs(actual), abs(expected))
    if 0 < gap < math.inf:
        digits = min(17, max(digits, math.ceil(math.log10(size) - math.log10(gap)) + 3))
    return f"{actual:.{digits}g}", f"{expected:.{digits}g}"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 case" or "1,024 cases", for a sentence."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def position(index: Mapping[str, int]) -> str:
    """An index by its axis letters, such as N=1 C=3 H=0 W=9."""
    return " ".join(f"{axis}={at}" for axis, at in index.items())


def strict_json(document: Mapping[str, Any]) -> str:
    """JSON that every parser reads: non-finite numbers become the strings "nan", "inf" and "-inf".

    It has a line for each key and for each item of a list, which suits grep and diff.
    """

    def line(value: Any) -> str:
        text = _encode(value)
        if "NaN" in text or "Infinity" in text:
            return _encode(json.loads(text, parse_constant=lambda word: str(float(word))))
        return text

    def member(value: Any) -> str:
        if isinstance(value, list | tuple) and value:
            return "[\n  " + ",\n  ".join(map(line, value)) + "\n ]"
        return line(value)

    members = (f"{line(key)}: {member(value)}" for key, value in document.items())
    return "{\n " + ",\n ".join(members) + "\n}\n"
