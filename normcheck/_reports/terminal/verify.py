# isort: off
from normcheck._reports.verify import print_reports as print_reports  # MOVED
