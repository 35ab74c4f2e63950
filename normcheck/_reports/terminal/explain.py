# isort: off
from normcheck._reports.commands import print_explanation as print_explanation  # MOVED
