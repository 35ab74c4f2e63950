# isort: off
from normcheck._reports.progress import name_the_slow as name_the_slow  # MOVED
from normcheck._reports.progress import progress as progress  # MOVED
