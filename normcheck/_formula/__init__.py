"""The one engine behind every numeric op. docs/internals/formulas.md describes it.

`parser` turns a text into an `Expression`. Run on values with error terms, that gives the reference
and its bound (`evaluation`). Run on ranges, it gives one-sided `limits`, and on a probe the
`dangers` for hard data. Differentiated, it gives the backward pass (`gradients`). What each
function contributes to all of these stands in `primitives`.
"""

import normcheck._formula.primitives  # noqa: F401  each enters itself in `PRIMITIVES`
