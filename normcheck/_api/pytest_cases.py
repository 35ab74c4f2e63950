"""The items that the plugin adds to a pytest session.

Each case is a test. A skipped test is green, so each kernel also gets a test that enough was
checked, which fails where `verify` would end with status 2.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import is_self_test
from normcheck._jobs.settings import REPORTS, from_flags
from normcheck._jobs.verification import KernelVerification, Run
from normcheck._jobs.verify import prepare
from normcheck._judge.results import FAILING
from normcheck._reports.case_text import explain_failure, not_judged
from normcheck._reports.text import count, printable
from normcheck._runners.target import Target

_COLLECTOR = "normcheck"
_LEFT_OUT = "left_out_elements"
_ENOUGH = "enough was checked"


class CaseCollection:
    """Adds the cases to a session, beside whatever else it collects."""

    def __init__(self, flags: Mapping[str, list[str] | None], node_ids: Sequence[str]) -> None:
        self._flags = {name.replace("-", "_"): values for name, values in flags.items()}
        self._flags["targets"] = self._flags.pop("target")
        self._node_ids = node_ids
        self._stack = ExitStack()
        self._runners: list[_Runner] = []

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
        """Keep the test that enough was checked, if -k or the like has chosen only some cases."""
        selected = set(session.items)
        for runner in self._runners:
            chosen = [entry for test, entry in runner.cases.items() if test in selected]
            if 0 < len(chosen) < len(runner.cases):
                runner.chosen, runner.speaks_of_all = chosen, runner.enough in selected
                session.items += [] if runner.speaks_of_all else [runner.enough]

    def pytest_report_collectionfinish(self, config: pytest.Config) -> list[str]:
        passed_over = self._only_other_tests(config)
        return ["normcheck: no case runs, as the node ids name other tests"] if passed_over else []

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Count the elements that passing cases left out, also in the workers of xdist."""
        reports = terminalreporter.getreports("passed")
        counts = [n for each in reports for name, n in each.user_properties if name == _LEFT_OUT]
        if counts:
            elements, cases = count(sum(counts), "element"), count(len(counts), "passing case")
            terminalreporter.write_line(f"normcheck: not judged: {elements} in {cases}")

    def pytest_unconfigure(self) -> None:
        self._stack.close()

    def _only_other_tests(self, config: pytest.Config) -> bool:
        return not self._node_ids and bool(config.args) and all("::" in str(a) for a in config.args)

    def _tests(self, parent: pytest.Collector) -> list[_Test]:
        # Reports are pytest's to write.
        settings = with_defaults(from_flags(self._flags)).without(REPORTS)
        try:
            # Ops that the kernel lacks then get no tests, which spares thousands of skips.
            run = self._stack.enter_context(prepare(settings, greet=True))
        except NormcheckError:
            # A kernel that cannot start should fail its own tests, and not stop the collection.
            run = self._stack.enter_context(prepare(settings))
        self._runners = [_Runner(run, target, parent, self._stack) for target in run.targets]
        tests = [test for runner in self._runners for test in (*runner.cases, runner.enough)]
        return _named(tests, self._node_ids) if self._node_ids else tests


def _named(tests: list[_Test], node_ids: Sequence[str]) -> list[_Test]:
    """As for any test, an id without its brackets stands for all that they may hold."""
    names = {test: {test.nodeid, test.nodeid.partition("[")[0]} for test in tests}
    if unknown := set(node_ids).difference(*names.values()):
        raise NormcheckError(
            f"not found: {min(unknown)}. Give the --normcheck flags of the run that named it."
        )
    return [test for test in tests if not names[test].isdisjoint(node_ids)]


class _Runner:
    """The tests of one implementation. Its kernel starts when the first of them runs."""

    def __init__(
        self, run: Run, target: Target, parent: pytest.Collector, stack: ExitStack
    ) -> None:
        self._start = partial(stack.enter_context, run.verifying(target))
        self._started: KernelVerification | NormcheckError | None = None
        whose = f"{target.impl}::" if len(run.targets) > 1 else ""
        whose = "self-test::" if is_self_test(run.settings) else whose
        self.cases = {
            _Test.of(parent, whose + entry.id, partial(self._check, entry)): entry
            for entry in run.selection.entries
        }
        self.enough = _Test.of(parent, whose + _ENOUGH, self._check_enough)
        # If pytest has chosen some of the cases, `enough` speaks of those. If it has chosen that
        # test too, it also speaks of them all.
        self.chosen: list[CaseEntry] = []
        self.speaks_of_all = True

    def _check(self, entry: CaseEntry, test: _Test) -> None:
        verification = self._verification()
        result = verification.results[entry]
        if result.status == "known":
            pytest.xfail(result.reason)
        if result.status in FAILING:
            pytest.fail(explain_failure(result), pytrace=False)
        if problems := list(verification.problems_of_own([entry])):
            _fail_on([result.reason, *problems])
        if result.status != "pass":
            pytest.skip(f"{result.status}: {result.reason}")
        if result.left_out_elements:
            test.user_properties.append((_LEFT_OUT, result.left_out_elements))
        _warn(f"Not judged: {text}" for text in not_judged([result]))
        _warn(verification.checker.known.notes([result]))

    def _check_enough(self, test: _Test) -> None:
        """Run as many cases as it takes to see that the run has no problem."""
        verification = self._verification()
        _warn(verification.notes_on_settings())
        if self.speaks_of_all:
            _, notes = verification.unread_options(verification.selection.entries)
            _warn(notes)
            _fail_on(list(verification.problems_of_whole()))
        if self.chosen:
            _fail_on(verification.problems_of_part(self.chosen))

    def _verification(self) -> KernelVerification:
        if self._started is None:
            try:
                self._started = self._start()
            except NormcheckError as error:
                self._started = error
        if isinstance(self._started, NormcheckError):
            raise NormcheckError(str(self._started))
        return self._started


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=1)


def _fail_on(problems: Sequence[str]) -> None:
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


class _Cases(pytest.Collector):
    make_tests: Callable[[pytest.Collector], list[_Test]]

    def collect(self) -> list[pytest.Item]:
        try:
            return list(self.make_tests(self))
        except NormcheckError as error:
            raise self.CollectError(str(error)) from None


class _Test(pytest.Item):
    check: Callable[[_Test], None]

    @classmethod
    def of(cls, parent: pytest.Collector, name: str, check: Callable[[_Test], None]) -> _Test:
        name = printable(name)
        # Left to derive the id, pytest does not know it again in its cache, which --lf reads.
        test = cls.from_parent(parent, name=name, nodeid=f"{_COLLECTOR}::{name}")
        test.check = check
        test.add_marker("normcheck")
        return test

    def runtest(self) -> None:
        self.check(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, NormcheckError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath, 0, self.name
