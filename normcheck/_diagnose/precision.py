"""Errors that a coarser arithmetic accounts for."""

from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.rounding import truncated
from normcheck._core.compare import error_ratio
from normcheck._core.dtypes import BFLOAT16, FLOAT16, DType
from normcheck._core.findings import Clue, Code, Strength, observation
from normcheck._diagnose.sample import Sample
from normcheck._formula.primitives.norm_mistakes import HALF_FIX, ONE_PASS_FIX
from normcheck._judge import reference
from normcheck._judge.verdict import TRUNCATED

ONE_PASS = ErrorModel(frozenset({"one-pass-variance"}))
_ONLY_TIGHT = Clue(
    Code.LOW_PRECISION,
    "the errors are within the standard bound but beyond the tight one, as are those of a long "
    "running sum, and of a statistic or a square in half precision",
    "Sum in several lanes, in blocks or pairwise, and round only the output to a half type.",
    Strength.SIGN,
)

# The relaxation, what it suggests, the fix, and how telling it is that it is enough.
_CAUSES = (
    ("flush-to-zero", "subnormal numbers are flushed to zero", "Keep subnormals.", Strength.SIGN),
    (
        "relaxed-math",
        "the errors are those of a division, a root or a power that is a few ulp off",
        "Use correctly rounded operations.",
        Strength.HINT,
    ),
    (
        "truncation",
        "the errors are those of conversions to the half type that truncate toward zero",
        "Round to nearest when converting to the half type.",
        Strength.HINT,
    ),
    (
        "approximate-rsqrt",
        "the scale is off as by an approximate reciprocal square root, or by one in half precision",
        "Refine rstd to float32 accuracy, with a Newton step or two.",
        Strength.HINT,
    ),
    (
        "half-statistics",
        "the errors are those of statistics kept in half precision",
        HALF_FIX,
        Strength.HINT,
    ),
    (
        "half-arithmetic",
        "the errors are those of arithmetic in half precision",
        HALF_FIX,
        Strength.HINT,
    ),
)
# Real roundings use a small part of a long sum's worst case, but never all of it nor none.
_LEAST_SHARE = 1e-3
_HALF_ARITHMETIC_LIMITS = (0.3, 0.25)  # the most share of the bound, and its most width
_MOSTLY_SMALLER = 0.8
_SHALLOW = 256  # a depth at which a gross error stands out, however long the sum


def clues(sample: Sample) -> list[Clue]:
    for dtype in (FLOAT16, BFLOAT16):
        if all(_is_rounded(sample, name, dtype) for name in sample.wrong_names):
            message = f"the output is the right one rounded to {dtype}"
            return [
                observation(Code.LOW_PRECISION, message, "Keep values in the tensor's own dtype.")
            ]
    if all(_is_truncated(sample, name) for name in sample.wrong_names):
        return [TRUNCATED]
    output = sample.outputs[sample.wrong_names[0]]
    # A formula's one norm gives better evidence for this, in `fits`.
    if not sample.scene.norm and _under(ONE_PASS, sample)[0] <= 1:
        message = "the errors are those of a variance that is taken as E[x^2] - E[x]^2"
        return [Clue(Code.ONE_PASS_VARIANCE, message, ONE_PASS_FIX, Strength.HINT)]
    for name, message, fix, strength in _CAUSES:
        if name == "flush-to-zero" and output.actual[output.wrong].any():
            continue
        if name == "truncation" and not _leans_toward_zero(sample):
            continue
        share, width = _under(ErrorModel(frozenset({name})), sample)
        if not share <= 1:
            continue
        limits = _HALF_ARITHMETIC_LIMITS if name == "half-arithmetic" else (1.0, 1.0)
        typical = _LEAST_SHARE < share <= limits[0] and width < limits[1]
        typical |= name == "flush-to-zero"  # all of a flushed value is error
        # Half precision leaves few float32 elements right, in any output.
        if name.startswith("half") and sample.scene.case.dtype.itemsize > 2:
            typical = typical and sample.outputs[sample.main].wrong.mean() > 0.1
        strength = strength if typical else Strength.NOTE
        return [Clue(Code.LOW_PRECISION, message, fix, strength, allowance=name)]
    return []


def narrow_model(model: ErrorModel) -> ErrorModel:
    """The one under which to examine errors that the standard bound admits."""
    assumes = model.assumptions or model.tight
    return model if assumes else replace(model, depth=_SHALLOW)


def beyond_assumptions(sample: Sample, model: ErrorModel) -> Clue:
    if not model.assumptions:
        return _ONLY_TIGHT
    if sample.wrong_names and all(_is_truncated(sample, name) for name in sample.wrong_names):
        return TRUNCATED
    causes, fixes = [], []
    if model.one_rounding and sample.scene.arithmetic.has_narrow_types:
        causes.append("a second rounding")
        fixes.append("round only the output")
    if model.depth:
        causes.append("a deeper sum")
        fixes.append("sum in more lanes, in blocks or pairwise")
    causes.append("a small fault in the formula")
    return Clue(
        Code.LOW_PRECISION,
        "the errors are within the standard bound but beyond that of "
        f"{' and '.join(model.assumptions)}, as are those of {' or '.join(causes)}",
        f"Check the formula{''.join(f'; {fix}' for fix in fixes)}. Or assume less.",
        Strength.HINT,
    )


def _is_truncated(sample: Sample, name: str) -> bool:
    """Whether every element, right or wrong, is an answer cut toward zero."""
    output, dtype = sample.outputs[name], sample.scene.slots[name].dtype
    if not dtype.is_half:
        return False
    exact = replace(sample.scene, model=ErrorModel(one_rounding=True))
    reach = exact.right[name].error + exact.arithmetic.unit * np.abs(output.expected)
    low, high = (truncated(output.expected + side, dtype) for side in (-reach, reach))
    cut = (low <= output.actual) & (output.actual <= high)
    return bool(np.all(cut | ~np.isfinite(output.allowed + output.expected) & ~output.wrong))


def _leans_toward_zero(sample: Sample) -> bool:
    name = sample.wrong_names[0]
    output = sample.outputs[name]
    smaller = np.abs(output.actual) < np.abs(output.expected)
    return sample.scene.slots[name].dtype.is_half and bool(smaller.mean() > _MOSTLY_SMALLER)


def _is_rounded(sample: Sample, name: str, dtype: DType) -> bool:
    output = sample.outputs[name]
    is_narrower = 0 < dtype.precision < sample.scene.slots[name].dtype.precision
    if not (is_narrower and output.actual[output.wrong].any()):  # zero lies on every grid
        return False
    near = (
        np.abs(output.actual - output.expected) <= dtype.spacing(output.expected) + output.allowed
    )
    on_grid = dtype.round(output.actual).astype(np.float64) == output.actual
    return bool(np.all((near & on_grid & (output.actual != output.expected)) | ~output.wrong))


def _under(model: ErrorModel, sample: Sample) -> tuple[float, float]:
    """The share of a relaxed bound that the errors use, and its size against the output's."""
    name = sample.wrong_names[0]
    output = sample.outputs[name]
    allowed = reference.estimates(sample.scene.case, sample.scene.tensors, model)[name].error
    _, ratio = error_ratio(output.actual, output.expected, np.nan_to_num(allowed, nan=np.inf))
    size = np.abs(output.expected[output.wrong]).max()
    return float(ratio[output.wrong].max()), float(np.median(allowed[output.wrong]) / size)
