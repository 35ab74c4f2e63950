"""What a comparison is asked to do, and on what."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.keywords import many_values, one_value
from normcheck._core.spellings import Pattern

# A name ends with the path, at a slash, or where the [key=value] part of a case's id begins.
_ENDS_OF_A_NAME = ("", "/*", "[*")
# Nobody expects the pattern `y` to take `expected.y`, so these need no note that it does not.
_PART_OF_A_GOLDEN_CASE = re.compile(r"/(expected|allowed|literal)\.[^/]*$")
_WHOLE_NAMES = "It must match whole names; * is a wildcard."


@dataclass(frozen=True)
class DiffOptions:
    atol: float | None = None
    rtol: float | None = None
    ulp: float | None = None
    exact: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    as_stored: bool = False
    allow_unwritten: bool = False
    attrs: bool = False
    follow_links: bool = False
    fail_worse: float | None = None

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        """Take the options from the arguments of the command or the function, and check them."""

        def checked(name: str, default: object) -> Any:
            if default is None:
                return None if given[name] is None else one_value(name, given[name], float)
            if default == ():
                return many_values(name, given[name], str)
            return one_value(name, given[name], bool)

        return cls(**{field.name: checked(field.name, field.default) for field in fields(cls)})

    def __post_init__(self) -> None:
        if self.fail_worse is not None and not self.fail_worse >= 1:
            raise NormcheckError(f"--fail-worse takes a factor from 1 up, not {self.fail_worse:g}.")
        for name, value in self.tolerance.items():
            if not value >= 0:
                raise NormcheckError(f"--{name} must be zero or more, not {value:g}.")
            if self.exact:
                raise NormcheckError(f"--exact and --{name} contradict each other. Drop one.")

    @property
    def tolerance(self) -> dict[str, float]:
        """The terms that were given."""
        terms = {"atol": self.atol, "rtol": self.rtol, "ulp": self.ulp}
        return {name: float(value) for name, value in terms.items() if value is not None}

    @property
    def by_bound(self) -> bool:
        """Whether the flags ask for nothing, so that the files' own allowed errors apply."""
        return not self.tolerance and not self.exact


@dataclass(frozen=True)
class FilePart:
    """What is compared: a file, or with FILE:/path one object in it."""

    path: Path
    inside: str | None = None  # "/group/name", or "" for the root

    @classmethod
    def parse(cls, given: str | os.PathLike[str]) -> "FilePart":
        """Split FILE:/path. A colon may also be part of either name, as in C:/a.h5."""
        text = os.fspath(given)
        drive = len(os.path.splitdrive(text)[0])
        colons = [at for at in range(drive + 1, len(text)) if text[at] == ":"]
        # Unlike Path's, these say no to a name that the system refuses.
        if os.path.exists(text):  # noqa: PTH110
            return cls(Path(text))
        cuts = [at for at in colons if os.path.exists(text[:at])]  # noqa: PTH110
        cuts = cuts or [at for at in colons if text[at + 1 : at + 2] == "/" and at > 1]
        if not cuts:
            return cls(Path(text))
        inside = text[cuts[-1] + 1 :]
        if isinstance(given, os.PathLike):
            inside = inside.replace(os.sep, "/")
        names = (name for name in inside.split("/") if name not in ("", "."))
        return cls(Path(text[: cuts[-1]]), "".join(f"/{name}" for name in names))

    def __str__(self) -> str:
        return str(self.path) if self.inside is None else f"{self.path}:{self.inside or '/'}"


class _PathPattern:
    """One --include or --exclude, and what it has met so far."""

    def __init__(self, flag: str, text: str) -> None:
        if not text:
            raise NormcheckError(f"{flag}: the pattern is empty. Write * for everything.")
        self.label = f"{flag} '{text}'"
        self._whole, self._between_dots = _forms(text), _forms(text.strip(".").replace(".", "/"))
        self.has_matched = False
        # The paths that no pattern took, and that this one would if a dot ended a name.
        self.nearly: set[str] = set()

    def takes(self, path: str) -> bool:
        matches = any(form.matches(path) for form in self._whole)
        self.has_matched |= matches
        return matches

    def note_if_near(self, path: str, shown: str) -> None:
        if any(form.matches(path.replace(".", "/")) for form in self._between_dots):
            self.nearly.add(shown)


def _forms(text: str) -> list[Pattern]:
    names = ("/" if text.startswith("/") else "*/") + (text.strip("/") or "*")
    return [Pattern(tuple((names + end).split("*"))) for end in _ENDS_OF_A_NAME]


class PathFilter:
    """A pattern matches whole names within a path, so `y` takes /y and /net/y but not /layer.

    Whatever lies under a match goes with it. A leading / anchors, and * is the only wildcard.
    """

    def __init__(self, options: DiffOptions) -> None:
        self._include = [_PathPattern("--include", text) for text in options.include]
        self._exclude = [_PathPattern("--exclude", text) for text in options.exclude]
        self.patterns = self._include + self._exclude

    def includes(self, path: str) -> bool:
        return not self._include or _any_takes(self._include, path)

    def excludes(self, path: str) -> bool:
        return bool(self._exclude) and _any_takes(self._exclude, path)

    def takes_attribute(self, owner: str, name: str) -> bool:
        """An attribute lies below its owner, and may also be named as in the report: /y@units."""
        paths = (f"{owner}/{name}", f"{owner}@{name}", f"{owner}/@{name}")
        included = [self.includes(path) for path in paths]
        return any(included) and not any(map(self.excludes, paths))

    def learn_from(self, copy: "PathFilter") -> None:
        """Take over what the patterns have met in another process."""
        for ours, theirs in zip(self.patterns, copy.patterns, strict=True):
            ours.has_matched |= theirs.has_matched
            ours.nearly |= theirs.nearly

    def problems(self) -> list[str]:
        idle = (pattern for pattern in self._include if not pattern.has_matched)
        return [f"{pattern.label} matches nothing. {_WHOLE_NAMES}" for pattern in idle]

    def notes(self) -> Iterator[str]:
        """Say where a pattern took less than its user may think."""
        for pattern in self.patterns:
            if pattern.nearly:
                yield (
                    f"{pattern.label} does not take {some_of(sorted(pattern.nearly), 3)}, as a "
                    "dot does not end a name. Use * for the rest, as in '*.bias' or 'conv1.*'."
                )
            elif pattern in self._exclude and not pattern.has_matched:
                yield f"{pattern.label} left nothing out. {_WHOLE_NAMES}"


def _any_takes(patterns: list[_PathPattern], path: str) -> bool:
    rooted = "/" + path.removeprefix("/")
    takers = [pattern for pattern in patterns if pattern.takes(rooted)]
    if not takers and "." in path and not _PART_OF_A_GOLDEN_CASE.search(rooted):
        for pattern in patterns:
            pattern.note_if_near(rooted, path)
    return bool(takers)
