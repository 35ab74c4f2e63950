"""The operators and functions of formulas. Each states its bound, gradient and mistakes once."""

from normcheck._formula.primitives import (
    arithmetic,
    exponentials,
    functions,
    norm_gradients,
    norms,
    quantization,
    statistics,
    sums,
    window,
)

_MODULES = (
    sums,
    exponentials,
    norms,
    functions,
    arithmetic,
    norm_gradients,
    statistics,
    window,
    quantization,
)
PRIMITIVES = {each.name: each for module in _MODULES for each in module.PRIMITIVES}
# The functions that a spec may use. The others serve the built-in ops and the gradients.
PUBLIC_FUNCTIONS = (
    *("sum", "mean", "max", "logsumexp", "softmax", "log_softmax", "standardize", "rms"),
    *("abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sigmoid", "silu", "gelu", "relu"),
)
