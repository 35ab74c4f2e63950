# isort: off
from normcheck._reports.progress import name_the_slow as name_the_slow  # noqa: F401  MOVED
from normcheck._reports.progress import progress as progress  # noqa: F401  MOVED
