"""The errors that users see, and phrases for their messages."""

import difflib
from collections.abc import Iterable

LFS_POINTER = b"version https://git-lfs"  # how a file starts that Git LFS has not fetched


class NormcheckError(Exception):
    """Wrong use or unreadable input. The message gives the place, the cause and the fix."""


class Inconclusive(AssertionError):
    """Nothing is wrong with an output, but its bound is too wide for that to mean anything."""


class CaseError(NormcheckError):
    """A case that makes no sense. `key` is the spec key to blame, so that its line can be found."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key = key
        self.message = message

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


def lfs_pointer(path: object) -> NormcheckError:
    return NormcheckError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")


def some_of(names: Iterable[str], shown: int = 1) -> str:
    """List the first names and count the rest, as in "a, b and 1,022 more"."""
    listed = list(names)
    hidden = len(listed) - shown
    return ", ".join(listed[:shown]) + (f" and {hidden:,} more" if hidden > 0 else "")


def suggest(name: str, valid: Iterable[str]) -> str:
    """Make a sentence that offers the valid name nearest to `name`, or else all of them."""
    by_folded = {option.casefold(): option for option in valid}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}."


def squash(name: str) -> str:
    """Drop case and separators, so that LayerNorm and layer_norm are one."""
    return "".join(letter for letter in name.casefold() if letter not in "_- ")
