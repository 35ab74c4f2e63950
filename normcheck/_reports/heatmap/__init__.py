# isort: off
from normcheck._reports import pictures as drawing  # MOVED

__all__ = ["drawing"]  # MOVED
