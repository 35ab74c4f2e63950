"""The reference for a case, and the verdict on a kernel's outputs.

Start at `judge` in `verdict.py`. `reference.py` computes the answers and their bounds, or reads
them from a golden file, in the pieces that `passes.py` cuts. `comparison.py` holds the outputs
against each piece, and `bias.py` tests the errors as a whole. What a run found is in `results.py`.

The rest is optional. `strictness.py` and `advice.py` find which other error models the outputs
meet, `pictures.py` draws the worst cases, and `intervals.py` turns a bound into limits for a kernel
that judges itself.
"""
