"""From a spec, as YAML or as Python values, to cases and their data.

`loader` leads through the steps. `nodes` parses the YAML, and `families` merges the top level into
each entry of `cases`. `reading` then reads each combination of the matrix into plain values, by
the `forms` that `keys`, `recipes` and `definitions` declare. `sampling` draws such values instead.
From either, `cases` makes a checked case. Its `plan` makes the tensors, by `fills`, on demand.
"""
