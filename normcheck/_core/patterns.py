"""Wildcard patterns, for case ids and for paths."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Pattern:
    """Text in which `*` stands for any run of characters, and `\\*` for a star."""

    parts: tuple[str, ...]  # what stands between the wildcards

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        return cls(tuple(part.replace("\\*", "*") for part in re.split(r"(?<!\\)\*", text)))

    @classmethod
    def containing(cls, text: str) -> "Pattern":
        """Make a pattern that fits any text with `text` in it, as -k does."""
        return cls(("", *cls.parse(text).parts, ""))

    def matches(self, text: str) -> bool:
        """Whether all of `text` fits. A regular expression could take exponential time."""
        if len(self.parts) == 1:
            return text == self.parts[0]
        first, *middle, last = self.parts
        position = len(first)
        for part in middle:
            if (found := text.find(part, position)) < 0:
                return False
            position = found + len(part)
        return text.startswith(first) and text[position:].endswith(last)
