"""The tests of the pytest plugin."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._jobs import coverage
from normcheck._jobs.config import with_defaults
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import is_self_test
from normcheck._jobs.settings import REPORTS, from_flags
from normcheck._jobs.verify import Run, prepare, remembering
from normcheck._judge.results import CaseResult
from normcheck._reports.failure_text import explain_failure
from normcheck._reports.text import printable
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target


class CaseCollection:
    """Adds the cases to a session, beside whatever else it collects."""

    def __init__(self, flags: Mapping[str, list[str] | None]) -> None:
        self._flags = {name.replace("-", "_"): values for name, values in flags.items()}
        self._flags["targets"] = self._flags.pop("target")
        self._stack = ExitStack()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        collector = _Cases.from_parent(session, name="normcheck", nodeid="normcheck")
        collector.make_tests = self._tests
        items.extend(session.genitems(collector))

    def pytest_unconfigure(self) -> None:
        self._stack.close()

    def _tests(self, parent: pytest.Collector) -> Iterator[pytest.Item]:
        # Reports are pytest's to write.
        settings = with_defaults(from_flags(self._flags)).without(REPORTS)
        run = self._stack.enter_context(prepare(settings))
        for target in run.targets:
            runner = _Runner(run, target, self._stack)
            whose = f"{target.impl}::" if len(run.targets) > 1 else ""
            whose = "self-test::" if is_self_test(settings) else whose
            checks: dict[str, Callable[[], None]] = {
                entry.id: partial(runner.check, entry) for entry in run.selection.entries
            }
            checks["enough was checked"] = runner.check_coverage
            for name, check in checks.items():
                test = _Test.from_parent(parent, name=printable(whose + name))
                test.check = check
                test.add_marker("normcheck")
                yield test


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
        for note in self._run.known.notes([result]):
            warnings.warn(note, stacklevel=1)

    def check_coverage(self) -> None:
        """Skips are green, so one test runs cases until it has seen that not all are skipped."""
        run = self._run
        covered = coverage.Coverage(
            run.settings, run.selection, self._adapter(), run.model, self._result_of
        )
        problems = list(covered.problems())
        if problems:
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
    make_tests: Callable[[pytest.Collector], Iterator[pytest.Item]]

    def collect(self) -> list[pytest.Item]:
        try:
            return list(self.make_tests(self))
        except NormcheckError as error:
            raise self.CollectError(str(error)) from None


class _Test(pytest.Item):
    check: Callable[[], None]

    def runtest(self) -> None:
        self.check()

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, NormcheckError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
