# isort: off
from normcheck._reports.verify import headline as headline  # noqa: F401  MOVED
