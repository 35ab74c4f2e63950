# isort: off
from normcheck._core.spellings import Pattern as Pattern
