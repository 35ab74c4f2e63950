"""Outputs against what is expected of them."""

from normcheck.judge.errors import actual_values, measure
from normcheck.judge.literals import check_literals
from normcheck.judge.verdict import criteria, judge, under_tolerance

__all__ = ["actual_values", "check_literals", "criteria", "judge", "measure", "under_tolerance"]
