"""What the wrong values themselves look like, whatever formula made them."""

from collections.abc import Iterator, Mapping

import numpy as np

from normcheck.case import Case
from normcheck.diagnose.sample import Output, Sample
from normcheck.dtypes import FLOAT16, Array
from normcheck.mistakes.layouts import LAYOUT_FIX
from normcheck.mistakes.precision import OVERFLOW_FIX
from normcheck.mistakes.quantization import QUANTIZATION_FIX
from normcheck.ops import get_op
from normcheck.ops.normalization import Normalization
from normcheck.results import Clue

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
        if any(map(sum, case.attrs.get("crops") or case.attrs.get("paddings") or ())):
            fix = "Each entry is [start, end] of one spatial axis of the unblocked tensor."
            return (Clue("crops", reason, fix, 0.6, "shape"),)
        if sorted(shape) == sorted(slot.physical_shape) or shape == slot.shape:
            return (Clue("layout", reason, LAYOUT_FIX, 0.8, "shape"),)
        if "block_shape" in case.attrs:
            return (
                Clue("block-order", reason, "Apply each block size to its own axis.", 0.6, "shape"),
            )
    fix = "Return each output in its layout and dtype: nothing is cast or broadcast."
    return (Clue("unexplained", reason, fix, topic="misfit"),)


def clues(sample: Sample, admitted: bool) -> Iterator[Clue]:
    scene, name = sample.scene, sample.wrong_names[0]
    output, slot = sample.outputs[name], scene.slots[name]
    wrong_values = output.actual[output.wrong]
    if _overflowed(sample, output):
        message = "outputs collapse or turn non-finite just where squares or sums pass 65504"
        yield Clue("overflow", message, OVERFLOW_FIX, 0.85)
    elif _only_large_groups_fail(sample, output):
        message = "gross errors come only where values, squares, sums or counts pass 65504"
        yield Clue("overflow", message, OVERFLOW_FIX, 0.6)
    if _only_flat_groups_fail(sample, output):
        message = "only groups whose variance is near epsilon or below it are wrong"
        yield Clue("epsilon", message, "Check what is done about a small variance.", 0.72)
    if _sum_slides(sample, output):
        message = "errors follow a much larger channel that has left the window: a sliding sum"
        yield Clue("window", message, "Sum each window afresh; never subtract a square.", 0.8)
    if (
        not wrong_values.any()
        and output.expected[output.wrong].any()
        and not scene.case.attrs.get("activation")
    ):
        message = f"the wrong elements of {name} are all zero, as if never written"
        yield Clue("unwritten", message, "Check the loop bounds and the launch grid.", 0.7)
    if not scene.op.exact and _is_shuffled(output):
        yield Clue("layout", f"{name} holds the right values in other places", LAYOUT_FIX, 0.8)
    if slot.quantization is not None and not scene.op.exact:
        yield from _of_codes(output, slot.dtype.lowest, slot.dtype.highest)
    tensor = next(tensor for tensor in scene.op.outputs if tensor.name == name)
    if tensor.fault_code and _fits_own_fault(sample, output):
        names = " and ".join(sample.wrong_names)
        message = f"no known formula fits, but the fault lies in {names}"
        if len(sample.outputs) == 1:
            message = (
                "the values are moved to wrong places"
                if scene.op.exact
                else "each x is divided by a wrong sum of squares, or a wrong power of it"
            )
        yield Clue(
            tensor.fault_code, message, f"Compute {scene.op.formula}.", 0.25 if admitted else 0.45
        )


def _fits_own_fault(sample: Sample, output: Output) -> bool:
    scene, actual = sample.scene, output.actual[output.wrong]
    if scene.op.exact:
        only_signs_of_zero = np.array_equal(actual, output.expected[output.wrong])
        return not only_signs_of_zero and bool(
            np.isin(actual, np.append(scene.tensors["x"], 0)).all()
        )
    if isinstance(scene.op, Normalization):
        return True
    # A window's divisor is positive, or NaN where its sum went negative.
    return not np.any(actual * output.expected[output.wrong] < 0)


def _overflowed(sample: Sample, output: Output) -> bool:
    scene = sample.scene
    if scene.op.exact or output.wrong.shape != scene.case.shape:
        return False
    finite = np.nan_to_num(scene.tensors["x"], posinf=0, neginf=0)
    size, at_rest = np.square(finite), np.zeros(1)
    if isinstance(scene.op, Normalization):
        at_rest = scene.stored(
            *next(iter(scene.with_rstd(0 * scene.normalized.rstd).items()))
        ).value
        size = np.maximum(scene.group.sum(size), scene.group.count)
    else:
        size = np.sum(size, axis=1, keepdims=True)
    collapsed = ~np.isfinite(output.actual) | (np.abs(output.actual - at_rest) <= output.allowed)
    return bool(np.all((collapsed & (size > FLOAT16.highest)) | ~output.wrong))


def _only_large_groups_fail(sample: Sample, output: Output) -> bool:
    scene = sample.scene
    if not scene.measures or output.wrong.shape != scene.case.shape:
        return False
    squares = scene.moments.variance * scene.group.count
    largest = np.maximum(
        np.maximum(squares, scene.group.max(np.abs(scene.x))),
        scene.group.count * scene.case.dtype.is_half,
    )
    return output.is_gross and bool(np.all((largest > FLOAT16.highest) | ~output.wrong))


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


def _is_shuffled(output: Output) -> bool:
    if output.wrong.sum() < 8 or not np.isfinite(output.allowed).all():
        return False
    order = np.argsort(output.expected, axis=None)
    gaps = np.abs(np.sort(output.actual, axis=None) - output.expected.ravel()[order])
    limit = 2 * np.maximum(output.allowed.ravel()[order], np.median(output.allowed))
    errors = np.abs(output.actual - output.expected)
    return bool(np.all(gaps <= limit) and errors.max() > 16 * limit.max())


def _of_codes(output: Output, lowest: float, highest: float) -> Iterator[Clue]:
    expected, actual = output.expected[output.wrong], output.actual[output.wrong]
    if np.all((expected <= lowest + 1) | (expected >= highest - 1)):
        yield Clue(
            "quantization", "only codes that should saturate are wrong", QUANTIZATION_FIX, 0.9
        )
    elif np.all(np.abs(actual - expected) <= 3 * output.allowed[output.wrong]):
        yield Clue("quantization", "codes are off by about one step", QUANTIZATION_FIX, 0.6)
    free = (np.minimum(output.actual, output.expected) > lowest) & (
        np.maximum(output.actual, output.expected) < highest
    )
    if np.unique(output.expected[free]).size > 8:
        expected, actual = output.expected[free], output.actual[free]
        slope, shift = np.polyfit(expected, actual, 1)
        if np.all(np.abs(slope * expected + shift - actual) <= output.allowed[free]):
            message = f"each code is {slope:.4g} times the right one, plus {shift:.3g}"
            yield Clue("quantization", message, QUANTIZATION_FIX, 0.8, "linear")
