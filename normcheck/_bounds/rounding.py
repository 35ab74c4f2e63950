# isort: off
from normcheck._bounds.arithmetic import leading_bits as leading_bits  # MOVED
from normcheck._bounds.arithmetic import nearest_bits as nearest_bits  # MOVED
from normcheck._bounds.arithmetic import truncated as truncated  # MOVED
# isort: on
