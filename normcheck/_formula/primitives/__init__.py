"""The operators and functions of formulas. Each states its bound, gradient and mistakes once.

A function under `@declare` is the bound of a primitive. `Primitive` explains the other arguments.
"""

from normcheck._formula.primitives import (  # noqa: F401
    arithmetic,
    choices,
    exponentials,
    functions,
    movement,
    norms,
    quantization,
    sums,
    window,
)
