# isort: off
from normcheck._reports.document import TONE_OF_EXIT_STATUS as TONE_OF_EXIT_STATUS  # MOVED
from normcheck._reports.document import Cell as Cell  # MOVED
from normcheck._reports.document import Column as Column  # MOVED
from normcheck._reports.document import Table as Table  # MOVED
from normcheck._reports.document import TableRow as TableRow  # MOVED
from normcheck._reports.document import Tone as Tone  # MOVED
from normcheck._reports.files.page import print_table as print_table  # MOVED
