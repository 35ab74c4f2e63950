"""The reference for a case, and the verdict on a kernel's outputs.

Start at `verdict.judge`. `reference` computes the answers and their bounds, or reads them from a
golden file, in the pieces that `passes` cuts. `comparison` holds the outputs against each piece.
`bias` tests the errors as a whole. `strictness` and `advice` find which other error models the
outputs meet. `intervals` turns a bound into limits for a kernel that judges itself.
"""
