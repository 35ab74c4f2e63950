"""The reference for a case, and the verdict on a kernel's outputs.

Start at `verdict.judge`. It has `measure` go over the outputs once, in the pieces that `reference`
computes or reads from a golden file, and `comparison` holds each piece against its bound. `passes`
cuts a large case into those pieces. `bias` tests the errors as a whole, and `inconclusive` explains
a bound that is too wide. `strictness` and `advice` find which other error models the outputs meet.
"""
