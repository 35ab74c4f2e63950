# isort: off
from normcheck._reports.commands import print_fault as print_fault  # MOVED
from normcheck._reports.commands import print_outcome as print_outcome  # MOVED
