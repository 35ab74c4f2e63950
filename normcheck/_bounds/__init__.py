"""References with error bounds, in pure NumPy on logical axes. See docs/internals/bound.md."""
