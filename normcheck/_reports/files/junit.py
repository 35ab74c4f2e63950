# isort: off
from normcheck._reports.junit import render as render  # MOVED
