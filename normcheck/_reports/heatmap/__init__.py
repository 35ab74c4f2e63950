# isort: off
from normcheck._reports import pictures as drawing  # noqa: F401  MOVED

__all__ = ["drawing"]  # MOVED
