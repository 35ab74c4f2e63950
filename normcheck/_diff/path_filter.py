"""Which datasets and cases take part: include and exclude patterns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern

# A name ends with the path, at a slash, or where the [key=value] part of a case's id begins.
_ENDS_OF_A_NAME = ("", "/*", "[*")
# `y` is not meant to take these.
_PART_OF_A_GOLDEN_CASE = re.compile(r"/(expected|allowed|literal)\.[^/]*$")


@dataclass
class FilterUse:
    """What the patterns have met so far, each by its flag and its text."""

    matched: set[tuple[str, str]] = field(default_factory=set)
    # The paths that it did not take, and would if a dot ended a name, as in `conv1.bias`.
    nearly: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def add(self, other: "FilterUse") -> None:
        self.matched |= other.matched
        for key, paths in other.nearly.items():
            self.nearly.setdefault(key, set()).update(paths)


class _Filter(NamedTuple):
    key: tuple[str, str]
    whole: list[Pattern]
    between_dots: list[Pattern]

    @classmethod
    def of(cls, flag: str, text: str) -> "_Filter":
        if not text:
            raise NormcheckError(f"{flag}: the pattern is empty. Write * for everything.")
        return cls((flag, text), _patterns(text), _patterns(text.strip(".").replace(".", "/")))


class PathFilter:
    """A pattern matches whole names within a path, so `y` takes /y and /net/y but not /layer.

    Whatever lies under a match goes with it. A leading / anchors, and * is the only wildcard.
    """

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self._include = [_Filter.of("--include", text) for text in include]
        self._exclude = [_Filter.of("--exclude", text) for text in exclude]
        self.use = FilterUse()

    def includes(self, path: str) -> bool:
        return not self._include or self._matches(self._include, path)

    def excludes(self, path: str) -> bool:
        return bool(self._exclude) and self._matches(self._exclude, path)

    def takes_attribute(self, owner: str, name: str) -> bool:
        """An attribute lies below its owner, and may also be named as in the report: /y@units."""
        paths = (f"{owner}/{name}", f"{owner}@{name}", f"{owner}/@{name}")
        included = [self.includes(path) for path in paths]
        return any(included) and not any(map(self.excludes, paths))

    def _matches(self, filters: list[_Filter], path: str) -> bool:
        rooted = "/" + path.removeprefix("/")
        matching = [each.key for each in filters if _any_fits(each.whole, rooted)]
        self.use.matched.update(matching)
        if not matching and "." in path and not _PART_OF_A_GOLDEN_CASE.search(rooted):
            for each in filters:
                if _any_fits(each.between_dots, rooted.replace(".", "/")):
                    self.use.nearly.setdefault(each.key, set()).add(path)
        return bool(matching)


def _any_fits(patterns: list[Pattern], path: str) -> bool:
    return any(pattern.matches(path) for pattern in patterns)


def _patterns(text: str) -> list[Pattern]:
    names = ("/" if text.startswith("/") else "*/") + (text.strip("/") or "*")
    return [Pattern(tuple((names + end).split("*"))) for end in _ENDS_OF_A_NAME]
