# isort: off
from normcheck._reports.commands import print_fault as print_fault  # noqa: F401  MOVED
from normcheck._reports.commands import print_outcome as print_outcome  # noqa: F401  MOVED
