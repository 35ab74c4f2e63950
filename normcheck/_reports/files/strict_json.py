# isort: off
from normcheck._reports.text import strict_json as dumps  # noqa: F401  MOVED

__all__ = ["dumps"]  # MOVED
