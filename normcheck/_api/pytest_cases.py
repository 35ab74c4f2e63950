"""The tests of the pytest plugin."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._jobs import coverage
from normcheck._jobs.config import with_defaults
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import is_self_test
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import REPORTS, Settings, from_flags
from normcheck._jobs.verify import Run, prepare, remembering
from normcheck._judge.results import CaseResult
from normcheck._reports.failure_text import explain_failure
from normcheck._reports.text import printable
from normcheck._reports.unjudged import not_judged
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target

_COLLECTOR = "normcheck"
_GUARD = "enough was checked"


class CaseCollection:
    """Adds the cases to a session, beside whatever else it collects."""

    def __init__(self, flags: Mapping[str, list[str] | None], node_ids: Sequence[str]) -> None:
        self._flags = {name.replace("-", "_"): values for name, values in flags.items()}
        self._flags["targets"] = self._flags.pop("target")
        self._node_ids = node_ids
        self._stack = ExitStack()
        self._suites: list[_Suite] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        if not self._only_other_tests(session.config):
            collector = _Cases.from_parent(session, name=_COLLECTOR, nodeid=_COLLECTOR)
            collector.make_tests = self._tests
            items.extend(session.genitems(collector))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Whatever has chosen among the cases, such as -k, the guard stays with those chosen."""
        selected = set(session.items)
        for runner, cases, guard in self._suites:
            chosen = [entry for test, entry in cases.items() if test in selected]
            if 0 < len(chosen) < len(cases):
                guard.check = partial(runner.check_part, chosen, and_all=guard in selected)
                if guard not in selected:
                    session.items.append(guard)

    def pytest_report_collectionfinish(self, config: pytest.Config) -> list[str]:
        passed_over = self._only_other_tests(config)
        return ["normcheck: no case runs, as the node ids name other tests"] if passed_over else []

    def pytest_unconfigure(self) -> None:
        self._stack.close()

    def _only_other_tests(self, config: pytest.Config) -> bool:
        return not self._node_ids and bool(config.args) and all("::" in str(a) for a in config.args)

    def _tests(self, parent: pytest.Collector) -> list[_Test]:
        # Reports are pytest's to write.
        settings = with_defaults(from_flags(self._flags)).without(REPORTS)
        run = self._stack.enter_context(prepare(settings))
        for target in run.targets:
            runner = _Runner(run, target, self._stack)
            whose = f"{target.impl}::" if len(run.targets) > 1 else ""
            whose = "self-test::" if is_self_test(settings) else whose
            cases = {
                _Test.of(parent, whose + entry.id, partial(runner.check, entry)): entry
                for entry in run.selection.entries
            }
            guard = _Test.of(parent, whose + _GUARD, runner.check_all)
            self._suites.append(_Suite(runner, cases, guard))
        tests = [test for suite in self._suites for test in (*suite.cases, suite.guard)]
        return _named(tests, self._node_ids) if self._node_ids else tests


class _Suite(NamedTuple):
    runner: _Runner
    cases: dict[_Test, CaseEntry]
    guard: _Test


def _named(tests: list[_Test], node_ids: Sequence[str]) -> list[_Test]:
    """As for any test, an id without its brackets stands for all that they may hold."""
    names = {test: {test.nodeid, test.nodeid.partition("[")[0]} for test in tests}
    if unknown := set(node_ids).difference(*names.values()):
        raise NormcheckError(
            f"not found: {min(unknown)}. Give the --normcheck flags of the run that named it."
        )
    return [test for test in tests if not names[test].isdisjoint(node_ids)]


class _Runner:
    """One implementation, started by the first test that this process runs of it."""

    def __init__(self, run: Run, target: Target, stack: ExitStack) -> None:
        self._run, self._target, self._stack = run, target, stack
        self._results: dict[str, CaseResult] = {}
        self._started: Adapter | NormcheckError | None = None

    def check(self, entry: CaseEntry) -> None:
        result = self._result_of(entry)
        if result.status == "known":
            pytest.xfail(result.reason)
        if result.status in ("fail", "error"):
            pytest.fail(explain_failure(result), pytrace=False)
        problems = [*coverage.own_cases_unsupported(self._run.settings, [entry], self._result_of)]
        if problems:
            pytest.fail("\n".join([result.reason, *problems]), pytrace=False)
        if result.status != "pass":
            pytest.skip(f"{result.status}: {result.reason}")
        for text in not_judged([result]):
            warnings.warn(f"Not judged: {text}", stacklevel=1)
        for note in self._run.known[self._target.impl].notes([result]):
            warnings.warn(note, stacklevel=1)

    def check_all(self) -> None:
        """Skips are green, so one test runs cases until it has seen that not all are skipped."""
        self._check_coverage(self._run.settings, self._run.selection)

    def check_part(self, entries: list[CaseEntry], and_all: bool) -> None:
        if and_all:
            self.check_all()
        # These two speak of the whole run.
        settings = self._run.settings.without("op", "min_passed")
        self._check_coverage(settings, Selection(self._run.selection.source, entries))

    def _check_coverage(self, settings: Settings, selection: Selection) -> None:
        adapter, model = self._adapter(), self._run.model
        covered = coverage.Coverage(settings, selection, adapter, model, self._result_of)
        for note in self._run.notes(self._target, adapter):
            warnings.warn(note, stacklevel=1)
        if problems := list(covered.problems()):
            pytest.fail("\n".join(problems), pytrace=False)

    def _result_of(self, entry: CaseEntry) -> CaseResult:
        return remembering(self._run.checker(self._target), self._adapter(), self._results)(entry)

    def _adapter(self) -> Adapter:
        if self._started is None:
            try:
                self._started = self._stack.enter_context(open_adapter(self._target))
            except NormcheckError as error:
                self._started = error
        if isinstance(self._started, NormcheckError):
            raise NormcheckError(str(self._started))
        return self._started


class _Cases(pytest.Collector):
    make_tests: Callable[[pytest.Collector], list[_Test]]

    def collect(self) -> list[pytest.Item]:
        try:
            return list(self.make_tests(self))
        except NormcheckError as error:
            raise self.CollectError(str(error)) from None


class _Test(pytest.Item):
    check: Callable[[], None]

    @classmethod
    def of(cls, parent: pytest.Collector, name: str, check: Callable[[], None]) -> _Test:
        name = printable(name)
        # Left to derive the id, pytest does not know it again in its cache, which --lf reads.
        test = cls.from_parent(parent, name=name, nodeid=f"{_COLLECTOR}::{name}")
        test.check = check
        test.add_marker("normcheck")
        return test

    def runtest(self) -> None:
        self.check()

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, NormcheckError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath, 0, self.name
