"""Which datasets and cases take part: include and exclude patterns."""

from collections.abc import Iterable

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern

# A name ends with the path, at a slash, or where the [key=value] part of a case's id begins.
_ENDS_OF_A_NAME = ("", "/*", "[*")


class PathFilter:
    """A pattern matches whole names within a path, so `y` takes /y and /net/y but not /layer.

    Whatever lies under a match goes with it. A leading / anchors, and * is the only wildcard.
    """

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self._include = {text: _patterns("--include", text) for text in include}
        self._exclude = {text: _patterns("--exclude", text) for text in exclude}
        self._matched: set[str] = set()

    def includes(self, path: str) -> bool:
        return not self._include or self._matches(self._include, path)

    def excludes(self, path: str) -> bool:
        return bool(self._exclude) and self._matches(self._exclude, path)

    def takes_attribute(self, owner: str, name: str) -> bool:
        """It lies below its owner, and may also be named as in the report."""
        paths = (f"{owner}/{name}", f"{owner}@{name}", f"{owner}/@{name}")
        included = [self.includes(path) for path in paths]
        return any(included) and not any(map(self.excludes, paths))

    @property
    def idle_includes(self) -> list[str]:
        """The include patterns that have matched nothing so far."""
        return [text for text in self._include if text not in self._matched]

    def _matches(self, patterns: dict[str, list[Pattern]], path: str) -> bool:
        path = "/" + path.removeprefix("/")
        matching = [text for text in patterns if any(p.matches(path) for p in patterns[text])]
        self._matched.update(matching)
        return bool(matching)


def _patterns(option: str, text: str) -> list[Pattern]:
    if not text:
        raise NormcheckError(f"{option}: the pattern is empty. Write * for everything.")
    names = ("/" if text.startswith("/") else "*/") + (text.strip("/") or "*")
    return [Pattern(tuple((names + end).split("*"))) for end in _ENDS_OF_A_NAME]
