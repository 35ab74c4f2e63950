"""What a comparison is asked to do, and on what."""

import os
from dataclasses import dataclass
from pathlib import Path

from normcheck._core.errors import NormcheckError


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
