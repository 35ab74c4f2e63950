# isort: off
from normcheck._reports.verify import headline as headline  # MOVED
