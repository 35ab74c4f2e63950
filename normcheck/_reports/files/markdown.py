# isort: off
from normcheck._reports.verify import render_markdown as render  # noqa: F401  MOVED
