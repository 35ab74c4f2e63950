"""The Python front ends: the functions that `normcheck` exports, and the pytest plugin's tests."""

from normcheck._api.runs import generate

__all__ = ["generate"]
