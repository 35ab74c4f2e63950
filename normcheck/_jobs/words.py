"""Phrases that notes and reports share."""

from collections.abc import Sequence

from normcheck._judge.results import CaseResult


def cause(result: CaseResult) -> str:
    """The first line of a case's reason. An error's later lines are the kernel's last output."""
    return result.reason.strip().partition("\n")[0].removesuffix("; last output:")


def some_of(names: Sequence[str], shown: int = 1) -> str:
    """a, b and 1,022 more"""
    hidden = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {hidden:,} more" if hidden > 0 else "")
