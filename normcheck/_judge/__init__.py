"""Outputs against what is expected of them."""

from normcheck._judge.comparison import actual_values, measure
from normcheck._judge.literals import check_literals
from normcheck._judge.verdict import criteria, judge, under_tolerance

__all__ = ["actual_values", "check_literals", "criteria", "judge", "measure", "under_tolerance"]
