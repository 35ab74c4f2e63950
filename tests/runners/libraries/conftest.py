from dataclasses import dataclass

import pytest


@dataclass
class Outcome:
    report: dict

    def cases(self, status=None, name="", **fields):
        return [
            case
            for case in self.report["cases"]
            if status in (None, case["status"]) and name in case["id"]
            if fields.items() <= case.items()
        ]

    def assert_sound(self, at_least, **fields):
        wrong = self.cases("fail", **fields) + self.cases("error", **fields)
        assert [case["id"] for case in wrong] == []
        assert len(self.cases("pass", **fields)) >= at_least

    def finding(self, op):
        return next(finding for finding in self.report["findings"] if finding["op"] == op)

    def cause(self, op):
        return self.finding(op)["code"]


@pytest.fixture
def check(folder):
    """Run `verify` with arguments given as one string."""

    def run(arguments, status=None):
        return Outcome(folder.verify(*arguments.split(), status=status))

    return run
