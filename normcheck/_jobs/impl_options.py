"""Keys of --impl-option that the kernel never read, so that it ran without what the user meant."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from normcheck._judge.results import CaseResult
from normcheck._runners.adapter import Adapter
from normcheck._runners.signatures import PLACEMENT, intended_name
from normcheck._runners.target import Target
from normcheck._runners.worker import EVERY_OPTION


class Unread(NamedTuple):
    """A key that resembles one which the kernel asked for in vain is a problem.

    Any other gets a note: it may be meant for another --impl, or for cases that did not run.
    """

    problems: Sequence[str] = ()
    notes: Sequence[str] = ()


def unread(target: Target, adapter: Adapter, results: Iterable[CaseResult]) -> Unread:
    """`results` may run cases, so they are taken only until every key has been asked for."""
    given = {key: value for key, value in target.options.items() if key not in PLACEMENT}
    name = adapter.implementation.name
    if not given:
        return Unread()
    if not adapter.takes_options:
        idle = ", ".join(f"{key}={value}" for key, value in given.items())
        note = f"--impl-option {idle} had no effect, as no function of {name} names the parameter"
        return Unread(notes=[f"{note} `options`."])
    asked = _asked(set(given), adapter, results)
    if asked is None:
        return Unread()
    lacking = sorted(asked - target.options.keys() - {EVERY_OPTION})
    problems, notes = [], []
    for key in (key for key in given if key not in asked):
        never = f"{name} never asked for --impl-option {key}"
        if meant := intended_name(key, lacking):
            problems.append(f"{never}, but for {meant}, and so ran without it. Write {meant}.")
        elif EVERY_OPTION not in asked:
            others = f" It asked for {', '.join(lacking)}." if lacking else ""
            notes.append(f"{never}, which so had no effect.{others}")
    return Unread(problems, notes)


def _asked(keys: set[str], adapter: Adapter, results: Iterable[CaseResult]) -> set[str] | None:
    """The keys that the kernel asked for in any of its processes; None if it does not tell."""
    tells, asked = adapter.options_asked is not None, set(adapter.options_asked or ())
    for result in results:
        if result.options_asked is not None:
            tells = True
            asked |= result.options_asked
        if keys <= asked or (result.status == "pass" and not tells):
            break
    return asked if tells else None
