"""What the wrong values themselves look like, whatever formula made them."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT16, Array, DType
from normcheck._diagnose.mistakes.layouts import LAYOUT_FIX
from normcheck._diagnose.mistakes.precision import OVERFLOW_FIX
from normcheck._diagnose.mistakes.quantization import QUANTIZATION_FIX
from normcheck._diagnose.sample import Output, Sample
from normcheck._judge.results import Clue
from normcheck._ops import get_op
from normcheck._ops.base.movement import has_margins
from normcheck._ops.base.normalization import Normalization

NARROW_TOLERANCE = Clue(
    "unexplained",
    "the output is within the derived bound: the spec's tolerance asks for more than sound "
    "arithmetic guarantees",
    "Make the kernel more accurate if the tolerance is a requirement; if not, remove it.",
)


def of_misfit(case: Case, outputs: Mapping[str, Array], reason: str) -> tuple[Clue, ...]:
    """Clues from an output that has the wrong shape or dtype, or is missing."""
    for name, slot in get_op(case.op).output_slots(case).items():
        shape = outputs[name].shape if name in outputs else slot.physical_shape
        if shape == slot.physical_shape:
            continue
        if has_margins(case):
            fix = "Each entry is [start, end] of one spatial axis of the unblocked tensor."
            return (Clue("crops", reason, fix, 0.6, "shape"),)
        if sorted(shape) == sorted(slot.physical_shape) or shape == slot.shape:
            return (Clue("layout", reason, LAYOUT_FIX, 0.8, "shape"),)
        if "block_shape" in case.attrs:
            fix = "Apply each block size to its own axis."
            return (Clue("block-order", reason, fix, 0.6, "shape"),)
    fix = "Return each output in its layout and dtype: nothing is cast or broadcast."
    return (Clue("unexplained", reason, fix, topic="misfit"),)


def clues(sample: Sample, admitted: bool) -> Iterator[Clue]:
    """`admitted` says that some relaxed arithmetic would account for the errors too."""
    name = sample.wrong_names[0]
    output, slot = sample.outputs[name], sample.scene.slots[name]
    yield from (clue for shows, clue in _SYMPTOMS.items() if shows(sample, output))
    if slot.quantization is not None and not sample.scene.op.exact:
        yield from _of_codes(output, slot.dtype)
    code = next(tensor.fault_code for tensor in sample.scene.op.outputs if tensor.name == name)
    if code and (message := _own_fault(sample, output)):
        yield Clue(code, message, f"Compute {sample.scene.op.formula}.", 0.25 if admitted else 0.45)


def _own_fault(sample: Sample, output: Output) -> str | None:
    """What speaks for the kind of fault that the op declares for this output."""
    scene, actual, expected = (
        sample.scene,
        output.actual[output.wrong],
        output.expected[output.wrong],
    )
    if isinstance(scene.op, Normalization):
        return f"no known formula fits, but the fault lies in {' and '.join(sample.wrong_names)}"
    if scene.op.exact:
        are_inputs = np.isin(actual, np.append(scene.tensors["x"], 0)).all()
        only_signs_of_zero = np.array_equal(actual, expected)
        return (
            "the values are moved to wrong places"
            if are_inputs and not only_signs_of_zero
            else None
        )
    # A window's divisor is positive, or NaN where its sum went negative.
    if np.any(actual * expected < 0):
        return None
    return "each x is divided by a wrong sum of squares, or a wrong power of it"


def _overflowed(sample: Sample, output: Output) -> bool:
    scene = sample.scene
    if scene.op.exact or output.wrong.shape != scene.case.shape:
        return False
    squares = np.square(np.nan_to_num(scene.tensors["x"], posinf=0, neginf=0))
    if isinstance(scene.op, Normalization):
        name, without_rstd = next(iter(scene.with_rstd(0 * scene.normalized.rstd).items()))
        at_rest = scene.stored(name, without_rstd).value
        size = np.maximum(scene.group.sum(squares), scene.group.count)
    else:
        at_rest, size = np.zeros(1), np.sum(squares, axis=1, keepdims=True)
    collapsed = ~np.isfinite(output.actual) | (np.abs(output.actual - at_rest) <= output.allowed)
    return bool(np.all((collapsed & (size > FLOAT16.highest)) | ~output.wrong))


def _only_large_groups_fail(sample: Sample, output: Output) -> bool:
    scene = sample.scene
    if not scene.measures or output.wrong.shape != scene.case.shape:
        return False
    count = scene.group.count
    largest = np.maximum(scene.moments.variance * count, scene.group.max(np.abs(scene.x)))
    large = np.maximum(largest, count * scene.case.dtype.is_half) > FLOAT16.highest
    return output.is_gross and bool(np.all(large | ~output.wrong))


def _is_zero(sample: Sample, output: Output) -> bool:
    lost = not output.actual[output.wrong].any() and output.expected[output.wrong].any()
    return bool(lost) and not sample.scene.case.attrs.get("activation")


def _only_flat_groups_fail(sample: Sample, output: Output) -> bool:
    scene = sample.scene
    if not isinstance(scene.op, Normalization) or output.wrong.shape != scene.case.shape:
        return False
    moments, epsilon = scene.moments, scene.case.attrs["epsilon"]
    # A flat group far from zero is hard for other reasons.
    flat = (moments.variance < 100 * epsilon) & (np.square(moments.mean) < 1e6 * epsilon)
    return output.is_gross and not flat.all() and bool(np.all(flat | ~output.wrong))


def _sum_slides(sample: Sample, output: Output) -> bool:
    """Adding the entering square and subtracting the leaving one keeps an old one's rounding."""
    attrs = sample.scene.case.attrs
    if "size" not in attrs or not attrs["beta"]:
        return False
    x, unit = sample.scene.tensors["x"], sample.scene.arithmetic.unit
    base = (x / output.expected) ** (1 / attrs["beta"])
    residue = 4 * unit * np.cumsum(np.square(x), axis=1) * attrs["alpha"] / attrs["size"] / base
    error = np.fmin(np.abs(output.actual / output.expected - 1), 1)
    return not np.any((residue < error) & output.wrong)


def _is_shuffled(sample: Sample, output: Output) -> bool:
    if sample.scene.op.exact or output.wrong.sum() < 8 or not np.isfinite(output.allowed).all():
        return False
    order = np.argsort(output.expected, axis=None)
    gaps = np.abs(np.sort(output.actual, axis=None) - output.expected.ravel()[order])
    limit = 2 * np.maximum(output.allowed.ravel()[order], np.median(output.allowed))
    errors = np.abs(output.actual - output.expected)
    return bool(np.all(gaps <= limit) and errors.max() > 16 * limit.max())


def _of_codes(output: Output, dtype: DType) -> Iterator[Clue]:
    expected, actual = output.expected[output.wrong], output.actual[output.wrong]
    clue = partial(Clue, "quantization", fix=QUANTIZATION_FIX)
    if np.all((expected <= dtype.lowest + 1) | (expected >= dtype.highest - 1)):
        yield clue("only codes that should saturate are wrong", weight=0.9)
    elif np.all(np.abs(actual - expected) <= 3 * output.allowed[output.wrong]):
        yield clue("codes are off by about one step", weight=0.6)
    both = np.stack([output.actual, output.expected])
    free = np.all((both > dtype.lowest) & (both < dtype.highest), axis=0)
    expected, actual = output.expected[free], output.actual[free]
    if np.unique(expected).size > 8 and np.ptp(expected) > 1:
        slope, shift = np.polyfit(expected, actual, 1)
        if np.all(np.abs(slope * expected + shift - actual) <= output.allowed[free]):
            message = f"each code is {slope:.4g} times the right one, plus {shift:.3g}"
            yield clue(message, weight=0.8, topic="linear")


_SYMPTOMS = {
    _overflowed: Clue(
        "overflow",
        "outputs collapse or turn non-finite just where squares or sums pass 65504",
        OVERFLOW_FIX,
        0.85,
    ),
    _only_large_groups_fail: Clue(
        "overflow",
        "gross errors come only where values, squares, sums or counts pass 65504",
        OVERFLOW_FIX,
        0.6,
    ),
    _only_flat_groups_fail: Clue(
        "epsilon",
        "only groups whose variance is near epsilon or below it are wrong",
        "Check what is done about a small variance.",
        0.72,
    ),
    _sum_slides: Clue(
        "window",
        "errors follow a much larger channel that has left the window: a sliding sum",
        "Sum each window afresh; never subtract a square.",
        0.8,
    ),
    _is_zero: Clue(
        "unwritten",
        "the wrong elements are all zero, as if never written",
        "Check the loop bounds and the launch grid.",
        0.7,
    ),
    _is_shuffled: Clue(
        "layout", "the output holds the right values in other places", LAYOUT_FIX, 0.8
    ),
}
