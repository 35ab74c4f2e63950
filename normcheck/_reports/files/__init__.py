# isort: off
from normcheck._reports import json_report as json_report  # MOVED
