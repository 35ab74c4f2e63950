"""One line of a list of known failures: which cases it is about, and how they may fail."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from normcheck._core.errors import suggest
from normcheck._core.findings import DATA_KINDS, Failure
from normcheck._core.spellings import Pattern
from normcheck._jobs.known.when import Clause, facts_of
from normcheck._judge.results import CaseResult

# How far a failure may outgrow its record before it is clearly worse. A case of the user's own
# keeps its data, so only another compiler or machine moves its figures. A shipped suite may get
# other data, and the largest error of an unchanged fault then moves further.
_GROWTH_ON_THE_SAME_DATA, _GROWTH_ON_OTHER_DATA = 2, 4
# A few elements that lie at their bound may cross it either way.
_MARGINAL_ELEMENTS = 4
# Errors up to this many times the allowed error come and go with the data, so are never "worse".
_MARGINAL_RATIO = 3
_SAME_ERROR = 0.05  # errors are written with three digits, and roundings move them a little

_TEXT, _TEXTS, _NUMBER = "text in quotes", "a list of texts in quotes", "a number, 0 or more"
_TABLE = "a table of numbers by output and kind of data, as in {y.everyday = 0.001, y.offset = inf}"
_KEYS = {
    "reason": _TEXT,
    "case": _TEXT,
    "op": _TEXT,
    "when": _TEXTS,
    "symptoms": _TEXTS,
    "formulas": _TEXTS,
    "errors": _TABLE,
    "share": _NUMBER,
}


@dataclass(frozen=True)
class ListEntry:
    """An entry is about the shipped cases of `op`, or else about the ids that fit `case`.

    One without any limit excuses every failure. With a limit, it excuses only what it names.
    """

    reason: str
    case: str = ""
    op: str = ""
    when: tuple[Clause, ...] = ()
    # The limits, in the terms of `Failure`:
    symptoms: tuple[str, ...] = ()
    formulas: tuple[str, ...] = ()  # with `op`, what one of these reproduces may have any error
    errors: Mapping[str, Mapping[str, float]] | None = None  # by output and kind of data
    share: float | None = None

    @classmethod
    def parse(cls, title: str, value: Any) -> "ListEntry":
        """Read a key and its value. A ValueError has a sentence that follows the title."""
        keys = dict(value) if isinstance(value, dict) else {"reason": value}
        if not isinstance(keys.get("reason"), str) or not keys["reason"].strip():
            raise ValueError(
                'needs a reason. Each line of a known-failures file is "pattern" = "reason", '
                'both in quotes, or "pattern" = {reason = "...", ...}.'
            )
        for key, given in keys.items():
            if key not in _KEYS:
                raise ValueError(f"has the unknown key '{key}'. {suggest(key, _KEYS)}")
            if _kind_of(given) != _KEYS[key]:
                raise ValueError(f"needs {_KEYS[key]} for {key}.")
            keys[key] = tuple(given) if isinstance(given, list) else given
        keys["when"] = tuple(map(Clause.parse, keys.get("when", ())))
        return cls(**{"case": "" if "op" in keys else title, **keys})

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.parse(self.case or "*")

    @property
    def has_limits(self) -> bool:
        return bool(self.symptoms or self.formulas) or (self.errors, self.share) != (None, None)

    def is_about(self, result: CaseResult, shipped: bool) -> bool:
        case = result.case
        if (self.op and not (shipped and case.op == self.op)) or not self.pattern.matches(case.id):
            return False
        facts = facts_of(case) if self.when else {}
        return all(clause.holds(facts) for clause in self.when)

    def objection(self, result: CaseResult) -> str:
        """Why the entry does not excuse a failure that it is about; empty if it does."""
        if not self.has_limits or (failure := result.failure) is None:
            return ""
        if new := failure.symptoms.difference(self.symptoms):
            return f"now fails in another way: {', '.join(sorted(new))}"
        is_reproduced = not set(self.formulas).isdisjoint(failure.formulas)
        if is_reproduced and (self.op or self.errors is None):
            return ""
        if growth := self._growth(result, failure):
            return growth
        # On the same data the diagnosis is the same, unless a release has other formulas. So it
        # counts only where the errors have moved too.
        is_otherwise = (self.formulas or failure.formulas) and not is_reproduced
        if is_otherwise and not self.op and self._has_moved(failure):
            now = next(iter(failure.formulas), "no listed formula reproduces it")
            return f"now fails in another way: {now}"
        return ""

    def _growth(self, result: CaseResult, failure: Failure) -> str:
        """How the wrong values exceed the recorded ones; empty if they do not."""
        factor = _GROWTH_ON_OTHER_DATA if self.op else _GROWTH_ON_THE_SAME_DATA
        # Where no wrong values are on record, even the slightest is new.
        least = _MARGINAL_RATIO if self.errors or self.formulas else 1
        clear = {key: each.error for key, each in failure.values.items() if each.ratio > least}
        for (output, kind), error in clear.items():
            recorded = self._recorded(output, kind)
            if recorded is None:
                return f"now fails in another way: {output} is {_off(error)} on {kind} data"
            if error > factor * recorded:
                return f"got worse: {output} is {_off(error)}, and was {_off(recorded)}"
        share_counts = not self.op or any(kind == "everyday" for _, kind in clear)
        slack = _MARGINAL_ELEMENTS / max(result.elements, 1)
        if share_counts and self.share is not None and failure.share > factor * self.share + slack:
            now, before = _percent(failure.share), _percent(self.share)
            return f"got worse: {now} of the elements are wrong, and {before} were"
        return ""

    def _has_moved(self, failure: Failure) -> bool:
        """Whether any error differs from its record, be it larger or smaller."""
        return not all(
            math.isclose(excess.error, self._recorded(*key) or 0, rel_tol=_SAME_ERROR)
            for key, excess in failure.values.items()
        )

    def _recorded(self, output: str, kind: str) -> float | None:
        return (self.errors or {}).get(output, {}).get(kind)


def _off(error: float) -> str:
    if error < 1:
        return f"{_percent(error)} off"
    return "off by a NaN or an infinity" if math.isinf(error) else "far off"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _kind_of(value: Any) -> str | None:
    """Which of the kinds in `_KEYS` a value of TOML has, if any."""
    if isinstance(value, list):
        return _TEXTS if all(isinstance(item, str) for item in value) else None
    if isinstance(value, dict):
        rows = value.values()
        fits = all(isinstance(row, dict) and row.keys() <= set(DATA_KINDS) for row in rows)
        figures = (figure for row in rows for figure in row.values())
        return _TABLE if fits and all(_kind_of(each) == _NUMBER for each in figures) else None
    if type(value) in (int, float):
        return _NUMBER if value >= 0 else None
    return _TEXT if isinstance(value, str) else None
