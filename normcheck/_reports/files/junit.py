# isort: off
from normcheck._reports.junit import render as render  # noqa: F401  MOVED
