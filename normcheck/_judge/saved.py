# isort: off
from normcheck._judge.verdict import with_saved as with_saved
from normcheck._judge.verdict import _dtype as _dtype
