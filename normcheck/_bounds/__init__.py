"""The mathematics of allowed errors, which docs/internals/bound.md derives.

`error_model` says what a kernel may do, and `arithmetic` turns that into roundings for one case.
A step of a formula gives a `Value` (`values`), which is an exact result with named error terms.
`norms` bounds a norm, `real_roundings` sharpens half types, and `output` adds the last store.
Every sum goes through a `Reduction`, so that `ledger` can split it.
"""
