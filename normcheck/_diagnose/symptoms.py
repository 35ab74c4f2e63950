"""What the wrong values themselves look like, whatever formula made them."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import FLOAT16, FLOAT32, Array, DType
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose.mistakes.layouts import LAYOUT_FIX
from normcheck._diagnose.mistakes.quantization import QUANTIZATION_FIX
from normcheck._diagnose.sample import Sample
from normcheck._formula.primitives.norm_mistakes import OVERFLOW_FIX
from normcheck._judge.comparison import check_pieces
from normcheck._ops import op_for
from normcheck._ops.base.op import WrongOutput

NARROW_TOLERANCE = Clue(
    Code.UNEXPLAINED,
    "the output is within the derived bound: the spec's tolerance asks for more than sound "
    "arithmetic guarantees",
    "Make the kernel more accurate if the tolerance is a requirement; if not, remove it.",
    Strength.NOTE,
)


def of_misfit(case: Case, outputs: Mapping[str, Array], reason: str) -> tuple[Clue, ...]:
    """Clues from an output that has the wrong shape or dtype, or is missing."""
    op = op_for(case)
    for name, slot in op.output_slots(case).items():
        shape = outputs[name].shape if name in outputs else slot.physical_shape
        if shape == slot.physical_shape:
            continue
        if Code.CROPS in op.features(case):
            fix = "Each entry is [start, end] of one spatial axis of the unblocked tensor."
            return (Clue(Code.CROPS, reason, fix, Strength.HINT, "shape"),)
        if sorted(shape) == sorted(slot.physical_shape) or shape == slot.shape:
            return (Clue(Code.LAYOUT, reason, LAYOUT_FIX, Strength.SIGN, "shape"),)
        if op.outputs[0].fault_code == Code.BLOCK_ORDER:
            fix = "Apply each block size to its own axis."
            return (Clue(Code.BLOCK_ORDER, reason, fix, Strength.HINT, "shape"),)
    fix = "Return every output, in its layout and dtype: nothing is cast or broadcast."
    return (Clue(Code.INTERFACE, reason, fix, Strength.OBSERVED, "misfit"),)


def of_overwritten(
    data: CaseData, outputs: Mapping[str, Array], shares: Mapping[str, str], model: ErrorModel
) -> Iterator[Clue]:
    """An output in place has no fill to show what was not written, but the input's values do."""
    stale: dict[str, bool] = {}
    for checked in check_pieces(data, {n: outputs[n] for n in shares if n in outputs}, model):
        name, wrong = checked.slot.name, checked.in_force.ratio > 1
        if wrong.any():
            before = data.inputs[shares[name]][checked.piece.box].astype(np.float64)
            same = np.array_equal(before[wrong], checked.actual[wrong], equal_nan=True)
            stale[name] = stale.get(name, True) and same
    for name in filter(stale.get, stale):
        message = f"the wrong elements of {name} still hold {shares[name]}, whose memory it has"
        fix = f"Write every element of {name} over {shares[name]}, the last rows and lanes too."
        yield Clue(Code.UNWRITTEN, message, fix, Strength.SIGN)


def clues(sample: Sample) -> Iterator[Clue]:
    name, scene, op = sample.wrong_names[0], sample.scene, sample.scene.op
    output, slot = sample.outputs[name], scene.slots[name]
    yield from op.symptoms(scene.case, scene.tensors, output)
    yield from (clue for shows, clue in _SYMPTOMS.items() if shows(sample, output))
    if slot.quantization is not None and not op.exact:
        yield from _of_codes(output, slot.dtype)
    code = op.possible_outputs[name].fault_code
    if code and (message := op.describe_fault(scene.tensors, output, sample.wrong_names)):
        yield Clue(code, message, f"Compute {op.formula}.", Strength.PLACE)


def _overflowed(sample: Sample, output: WrongOutput) -> bool:
    scene, at = sample.scene, sample.scene.norm
    size = scene.op.sum_of_squares(scene.case, scene.tensors)
    if size is None or output.wrong.shape != scene.case.shape:
        return False
    at_rest = np.zeros(1)
    if at:
        without_rstd = at.outputs(at.with_rstd, 0 * at.right.rstd)()[sample.main]
        at_rest = scene.stored(sample.main, without_rstd).value
    collapsed = ~np.isfinite(output.actual) | (np.abs(output.actual - at_rest) <= output.allowed)
    return bool(np.all((collapsed & (size > FLOAT16.highest)) | ~output.wrong))


def _only_large_groups_fail(sample: Sample, output: WrongOutput) -> bool:
    case, at = sample.scene.case, sample.scene.norm
    if not at or not at.norm.measures or output.wrong.shape != case.shape:
        return False
    count = at.norm.group.count
    largest = np.maximum(
        at.moments.variance * (count if at.norm.averages else 1), at.norm.group.max(np.abs(at.x))
    )
    large = (largest > FLOAT16.highest) | (case.dtype.is_half and count > FLOAT16.highest)
    return output.is_gross and bool(np.all(large | ~output.wrong))


def _is_zero(sample: Sample, output: WrongOutput) -> bool:
    normal = np.abs(output.expected[output.wrong]) >= FLOAT32.smallest_normal
    lost = not output.actual[output.wrong].any() and normal.any()
    return bool(lost) and Code.ACTIVATION not in sample.scene.op.features(sample.scene.case)


def _only_flat_groups_fail(sample: Sample, output: WrongOutput) -> bool:
    at = sample.scene.norm
    if not at or output.wrong.shape != sample.scene.case.shape:
        return False
    moments, epsilon = at.moments, at.norm.epsilon
    # A flat group far from zero is hard for other reasons.
    flat = (moments.variance < 100 * epsilon) & (np.square(moments.mean) < 1e6 * epsilon)
    return output.is_gross and not flat.all() and bool(np.all(flat | ~output.wrong))


def _is_shuffled(sample: Sample, output: WrongOutput) -> bool:
    if sample.scene.op.exact or output.wrong.sum() < 8 or not np.isfinite(output.allowed).all():
        return False
    order = np.argsort(output.expected, axis=None)
    gaps = np.abs(np.sort(output.actual, axis=None) - output.expected.ravel()[order])
    limit = 2 * np.maximum(output.allowed.ravel()[order], np.median(output.allowed))
    errors = np.abs(output.actual - output.expected)
    return bool(np.all(gaps <= limit) and errors.max() > 16 * limit.max())


def _of_codes(output: WrongOutput, dtype: DType) -> Iterator[Clue]:
    expected, actual = output.expected[output.wrong], output.actual[output.wrong]
    clue = partial(Clue, Code.QUANTIZATION, fix=QUANTIZATION_FIX)
    if np.all((expected <= dtype.lowest + 1) | (expected >= dtype.highest - 1)):
        yield clue("only codes that should saturate are wrong", strength=Strength.SIGN)
    elif expected.size > 3 and _is_clamped(output):
        message = f"codes are clamped at {np.abs(actual).max():g}, short of the format's range"
        yield clue(message, strength=Strength.SIGN, topic="clamped")
    elif np.all(np.abs(actual - expected) > 0.9 * (dtype.highest - dtype.lowest)):
        yield clue("codes at the ends of the range wrap round", strength=Strength.SIGN)
    elif np.all(np.abs(actual - expected) <= 3 * output.allowed[output.wrong]):
        yield clue("codes are off by about one step", strength=Strength.HINT)
    both = np.stack([output.actual, output.expected])
    free = np.all((both > dtype.lowest) & (both < dtype.highest), axis=0)
    expected, actual = output.expected[free], output.actual[free]
    if np.unique(expected).size > 8 and np.ptp(expected) > 1:
        slope, shift = np.polyfit(expected, actual, 1)
        if np.all(np.abs(slope * expected + shift - actual) <= output.allowed[free]):
            message = f"each code is {slope:.4g} times the right one, plus {shift:.3g}"
            yield clue(message, strength=Strength.SIGN, topic="linear")


def _is_clamped(output: WrongOutput) -> bool:
    limit = np.abs(output.actual).max()
    at_limit = (np.abs(output.actual) == limit) & (np.abs(output.expected) > limit)
    return bool(limit > 0 and np.all(at_limit | ~output.wrong))


_SYMPTOMS = {
    _overflowed: Clue(
        Code.OVERFLOW,
        "outputs collapse or turn non-finite just where squares or sums pass 65504",
        OVERFLOW_FIX,
        Strength.SIGN,
    ),
    _only_large_groups_fail: Clue(
        Code.OVERFLOW,
        "gross errors come only where values, squares, sums or counts pass 65504",
        OVERFLOW_FIX,
        Strength.HINT,
    ),
    _only_flat_groups_fail: Clue(
        Code.EPSILON,
        "only groups whose variance is near epsilon or below it are wrong",
        "Check what is done about a small variance.",
        Strength.SIGN,
    ),
    _is_zero: Clue(
        Code.UNWRITTEN,
        "the wrong elements are all zero, as if never written",
        "Check the loop bounds and the launch grid.",
        Strength.SIGN,
    ),
    _is_shuffled: Clue(
        Code.LAYOUT,
        "the output holds the right values in other places",
        LAYOUT_FIX,
        Strength.SIGN,
    ),
}
