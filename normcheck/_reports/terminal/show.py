# isort: off
from normcheck._reports.commands import print_case as print_case  # MOVED
