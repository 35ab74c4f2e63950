# isort: off
from normcheck._reports.text import strict_json as dumps  # MOVED

__all__ = ["dumps"]  # MOVED
