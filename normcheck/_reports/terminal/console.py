# isort: off
from normcheck._reports.console import make_console as make_console  # noqa: F401  MOVED
from normcheck._reports.console import plain as plain  # noqa: F401  MOVED
from normcheck._reports.console import print_line as print_line  # noqa: F401  MOVED
from normcheck._reports.console import print_wrapped as print_wrapped  # noqa: F401  MOVED
