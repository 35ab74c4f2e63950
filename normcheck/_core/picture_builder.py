# isort: off
from normcheck._core.picture import MOST_CELLS as MOST_CELLS
from normcheck._core.picture import _EDGES as _EDGES
from normcheck._core.picture import _LABELS as _LABELS
from normcheck._core.picture import _UPPER_ENDS as _UPPER_ENDS
from normcheck._core.picture import HeatMapBuilder as HeatMapBuilder
from normcheck._core.picture import candidates as candidates
from normcheck._core.picture import most_telling as most_telling
from normcheck._core.picture import _pooled as _pooled
from normcheck._core.picture import HistogramBuilder as HistogramBuilder
