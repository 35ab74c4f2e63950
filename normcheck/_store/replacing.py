# isort: off
from normcheck._store.writer import GOLDEN_FILE as GOLDEN_FILE
from normcheck._store.writer import RESULT_FILE as RESULT_FILE
# isort: on
