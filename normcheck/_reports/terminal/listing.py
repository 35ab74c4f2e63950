# isort: off
from normcheck._reports.listing import TOPICS as TOPICS  # MOVED
from normcheck._reports.listing import print_op as print_op  # MOVED
from normcheck._reports.listing import print_topic as print_topic  # MOVED
