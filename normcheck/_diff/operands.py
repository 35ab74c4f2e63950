"""What is compared: a file, or with FILE:/path one object in it."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Operand:
    path: Path
    inside: str | None = None  # "/group/name", or "" for the root

    @classmethod
    def parse(cls, given: str | os.PathLike[str]) -> "Operand":
        """A colon may also be part of the file's name, as in C:/a.h5, or of the object's."""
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
