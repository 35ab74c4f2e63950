"""From a spec, as YAML or as Python values, to cases and their data.

`loader` leads through the steps. `nodes` parses the YAML, `families` merges the top level into each
entry of `cases`, `matrix` or `sampling` says which cases there are, and `cases` builds each of
them. Their tensors are made only when they are read, by `fills`.
"""
