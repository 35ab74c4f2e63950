"""Which datasets and cases take part: include and exclude patterns."""

import re
from collections.abc import Iterable

from normcheck._core.errors import NormcheckError


class Selection:
    """A pattern matches whole names within a path, so `y` takes /y and /net/y but not /layer.

    Whatever lies under a match goes with it. A leading / anchors, and * is the only wildcard.
    """

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self._include = _compile("--include", include)
        self._exclude = _compile("--exclude", exclude)
        self._matched: set[re.Pattern[str]] = set()

    def includes(self, path: str) -> bool:
        return not self._include or self._matches(self._include, path)

    def excludes(self, path: str) -> bool:
        return self._matches(self._exclude, path)

    def takes(self, path: str) -> bool:
        return not self.excludes(path) and self.includes(path)

    @property
    def idle_includes(self) -> list[str]:
        """The include patterns that have matched nothing so far."""
        return [text for text, pattern in self._include.items() if pattern not in self._matched]

    def _matches(self, patterns: dict[str, re.Pattern[str]], path: str) -> bool:
        matching = [p for p in patterns.values() if p.search("/" + path.removeprefix("/"))]
        self._matched.update(matching)
        return bool(matching)


def _compile(option: str, texts: Iterable[str]) -> dict[str, re.Pattern[str]]:
    patterns = {}
    for text in texts:
        if not text:
            raise NormcheckError(f"{option}: the pattern is empty. Write * for everything.")
        body = ".*".join(map(re.escape, re.split(r"\*+", text.strip("/") or "*")))
        # A case's name ends where the [key=value] part of its id begins.
        patterns[text] = re.compile(f"{'^' * text.startswith('/')}/{body}(?=[/[]|\\Z)", re.DOTALL)
    return patterns
