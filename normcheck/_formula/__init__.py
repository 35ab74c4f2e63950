"""The one engine behind every numeric op. docs/internals/formulas.md describes it.

Run on values with error terms, a formula gives the reference and its bound (`evaluation`).
Differentiated, it gives the backward pass (`gradients`). Changed in one place, it gives a wrong
kernel to recognise (`mistakes`). What each function contributes to these stands in `primitives`.
"""
