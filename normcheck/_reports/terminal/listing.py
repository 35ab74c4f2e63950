# isort: off
from normcheck._reports.listing import TOPICS as TOPICS  # noqa: F401  MOVED
from normcheck._reports.listing import print_op as print_op  # noqa: F401  MOVED
from normcheck._reports.listing import print_topic as print_topic  # noqa: F401  MOVED
