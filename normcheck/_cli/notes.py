"""For the commands that have no report to hold their notes."""

from collections.abc import Iterable

from normcheck._reports.text import printable


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}")
