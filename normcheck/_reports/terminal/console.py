# isort: off
from normcheck._reports.console import make_console as make_console  # MOVED
from normcheck._reports.console import plain as plain  # MOVED
from normcheck._reports.console import print_line as print_line  # MOVED
from normcheck._reports.console import print_wrapped as print_wrapped  # MOVED
