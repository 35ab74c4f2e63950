# isort: off
from normcheck._judge.results import Item as Item
from normcheck._judge.results import Key as Key
from normcheck._judge.results import magnitude as magnitude
from normcheck._judge.results import worst_first as worst_first
from normcheck._judge.results import _error_signature as _error_signature
from normcheck._judge.results import grouped as grouped
from normcheck._judge.results import in_turn as in_turn
from normcheck._judge.results import interleaved as interleaved
