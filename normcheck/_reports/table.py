# isort: off
from normcheck._reports.document import TONE_OF_EXIT_STATUS as TONE_OF_EXIT_STATUS  # noqa: F401  MOVED
from normcheck._reports.document import Cell as Cell  # noqa: F401  MOVED
from normcheck._reports.document import Column as Column  # noqa: F401  MOVED
from normcheck._reports.document import Table as Table  # noqa: F401  MOVED
from normcheck._reports.document import TableRow as TableRow  # noqa: F401  MOVED
from normcheck._reports.document import Tone as Tone  # noqa: F401  MOVED
from normcheck._reports.files.page import print_table as print_table  # noqa: F401  MOVED
