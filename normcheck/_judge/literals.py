# isort: off
from normcheck._judge.comparison import check_literals as check_literals
from normcheck._judge.comparison import _written_precision as _written_precision
