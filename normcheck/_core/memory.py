# isort: off
from normcheck._core.layouts import ByAxis as ByAxis
from normcheck._core.layouts import Memory as Memory
from normcheck._core.layouts import Spread as Spread
from normcheck._core.layouts import spread_out as spread_out
