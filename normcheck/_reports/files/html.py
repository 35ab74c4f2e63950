# isort: off
from normcheck._reports.verify import render_page as render  # noqa: F401  MOVED
