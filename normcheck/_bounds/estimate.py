# isort: off
from normcheck._bounds.reduction import Amount as Amount  # MOVED
from normcheck._bounds.values import Estimate as Estimate  # MOVED
from normcheck._bounds.values import Term as Term  # MOVED
from normcheck._bounds.values import total as total  # MOVED
# isort: on
