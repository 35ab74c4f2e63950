"""The Python front ends: the functions that `normcheck` exports, and the pytest plugin's tests."""
