# isort: off
from normcheck._reports.commands import print_audit as print_audit  # MOVED
