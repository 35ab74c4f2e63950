"""The verdict on one case: a kernel's outputs against the bound, or the spec's tolerance."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from normcheck import reference
from normcheck.bias import LEAST_MISROUNDING, MAX_BIAS, misrounding, rounding_bias
from normcheck.bounds.arithmetic import Arithmetic
from normcheck.case import Case, CaseData, Slot
from normcheck.compare import error_ratio, unequal_bits, worst_position
from normcheck.dtypes import Array
from normcheck.errors import CaseError
from normcheck.model import LADDER, RELAXATIONS, STANDARD, TIGHT, Model
from normcheck.ops import get_op
from normcheck.reference import Piece
from normcheck.results import CaseResult, Clue, Rule, Status, Worst

_GROSS = 1 / 8
_WIDEST = Model(frozenset(RELAXATIONS))


def judge(data: CaseData, outputs: Mapping[str, Array], model: Model = STANDARD) -> CaseResult:
    """`outputs` are the arrays that the kernel returned, in their physical layout."""
    case = data.case
    op = get_op(case.op)
    slots = op.output_slots(case)
    rule: Rule = "spec" if case.tolerance else "exact" if op.exact else "derived"
    if misfit := _misfit(outputs, slots):
        return CaseResult(case, "fail", misfit, rule)

    tally, derived_ratio, conclusiveness = _Tally(), 0.0, reference.Conclusiveness()
    for piece in reference.pieces(data, model):
        slot = slots[piece.output]
        actual = actual_values(outputs, slot, piece)
        error, ratio = measure(actual, piece, slot, op.exact)
        if case.tolerance:
            derived_ratio = max(derived_ratio, float(ratio.max()))
            piece = under_tolerance(piece, slot, data)
            error, ratio = measure(actual, piece, slot)
        tally.add(piece, slot, actual, error, ratio)
        conclusiveness.add(piece)
    derived_ratio = derived_ratio if case.tolerance else tally.ratio

    may_lean = tally.misrounding >= LEAST_MISROUNDING or bool(data.literals)
    bias = (
        rounding_bias(data, outputs, model)
        if model.tight and may_lean and derived_ratio <= 1
        else None
    )
    faults = [] if case.tolerance or bias is None else [_bias_clue(bias)]
    faults += _padding_clues(case, outputs, slots)
    status: Status = "fail" if tally.ratio > 1 or faults else "pass"
    reason = "; ".join(clue.message for clue in faults)
    if status == "pass" and not conclusiveness.holds:
        status, reason = "inconclusive", "the allowed error is too wide to mean anything"
    return CaseResult(
        case,
        status,
        reason,
        rule,
        tally.error,
        tally.ulps,
        tally.ratio,
        derived_ratio,
        tally.worst,
        tally.elements,
        tally.wrong,
        _models_met(data, outputs, model, derived_ratio if bias is None else np.inf, may_lean),
        tuple(faults),
    )


def criteria(data: CaseData, model: Model = STANDARD) -> Iterator[Piece]:
    """The expected values and allowed errors that decide the verdict."""
    slots = get_op(data.case.op).output_slots(data.case)
    for piece in reference.pieces(data, model):
        yield under_tolerance(piece, slots[piece.output], data) if data.case.tolerance else piece


def actual_values(outputs: Mapping[str, Array], slot: Slot, piece: Piece) -> Array:
    values = slot.layout.unpack(outputs[slot.name], slot.shape, piece.box)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64)


def measure(actual: Array, piece: Piece, slot: Slot, exact: bool = False) -> tuple[Array, Array]:
    """Each element's error, and its share of the allowed error."""
    error, ratio = error_ratio(actual, piece.expected, piece.allowed)
    if exact:
        return error, np.where(unequal_bits(actual, piece.expected), np.inf, 0.0)
    if ratio.max() > 1 and not slot.dtype.is_quantized:
        # Where the answer may leave the dtype's range, an infinity and the largest value are right.
        size, highest = np.abs(piece.expected), slot.dtype.highest
        with np.errstate(all="ignore"):
            overflows = (size + np.minimum(piece.allowed, size) > highest) & np.isfinite(size)
            excused = overflows & (actual * np.sign(piece.expected) >= highest)
        return np.where(excused, 0.0, error), np.where(excused, 0.0, ratio)
    return error, ratio


def check_literals(data: CaseData) -> None:
    """Refuse a literal answer that the reference contradicts."""
    if not data.literals:
        return
    case = data.case
    slots = get_op(case.op).output_slots(case)
    for piece in reference.pieces(data):
        if piece.output not in data.literals:
            continue
        slot, literal = slots[piece.output], data.literals[piece.output][piece.box]
        allowed = piece.allowed + _written_precision(data.literals[piece.output])
        if get_op(case.op).exact:
            # Literal inputs are rounded to their dtype; their copies in the answer are not.
            literal = (
                slot.dtype.round(literal).astype(np.float64)
                if not slot.dtype.is_integer
                else literal
            )
            allowed = piece.allowed
        if case.tolerance:
            allowed = allowed + case.tolerance.allowed(literal, slot.dtype)
        error, ratio = error_ratio(literal, piece.expected, allowed)
        if ratio.max() > 1:
            worst = _worst(piece, slot, literal, error, ratio)
            place = " ".join(f"{axis}={position}" for axis, position in worst.index.items())
            raise CaseError(
                "expected",
                f"the reference contradicts {piece.output} at {place}: the spec says "
                f"{worst.actual:.9g}, the reference {worst.expected:.9g}. Correct the value or "
                "the attributes, or give a `tolerance` that covers the difference.",
            )


def _written_precision(literal: Array) -> float:
    """Half a unit of the last decimal, for an answer that is written to three decimals or more."""
    finite = literal[np.isfinite(literal)]
    decimals = next((n for n in range(16) if np.array_equal(finite.round(n), finite)), 0)
    return 0.5 * 10.0**-decimals if decimals >= 3 else 0.0


@dataclass
class _Tally:
    error: float = 0.0
    ulps: float = 0.0
    ratio: float = 0.0
    worst: Worst | None = None
    elements: int = 0
    wrong: int = 0
    misrounding: float = 0.0

    def add(self, piece: Piece, slot: Slot, actual: Array, error: Array, ratio: Array) -> None:
        largest_error, largest_ratio = float(error.max()), float(ratio.max())
        if self.worst is None or (largest_ratio, largest_error) > (self.ratio, self.error):
            self.worst = _worst(piece, slot, actual, error, ratio)
        self.error, self.ratio = max(self.error, largest_error), max(self.ratio, largest_ratio)
        with np.errstate(over="ignore"):
            ulps = error / slot.dtype.spacing(piece.expected)
        self.ulps = max(self.ulps, float(ulps.max()))
        if slot.dtype.is_half and self.ulps >= 0.5:
            self.misrounding += misrounding(ulps)
        self.elements += error.size
        if largest_ratio > 1:
            self.wrong += int(np.count_nonzero(ratio > 1))


def _worst(piece: Piece, slot: Slot, actual: Array, error: Array, ratio: Array) -> Worst:
    at = worst_position(error, ratio)
    index = tuple(cut.start + position for cut, position in zip(piece.box, at, strict=True))
    return Worst(
        slot.name,
        dict(zip(slot.layout.axes, index, strict=True)),
        slot.layout.offset(index, slot.shape),
        float(actual[at]),
        float(piece.expected[at]),
        float(piece.allowed[at]),
    )


def under_tolerance(piece: Piece, slot: Slot, data: CaseData) -> Piece:
    assert data.case.tolerance is not None
    literal = data.literals.get(piece.output)
    expected = piece.expected if literal is None else literal[piece.box]
    allowed = data.case.tolerance.allowed(expected, slot.dtype)
    if literal is None:
        allowed[np.isnan(piece.allowed)] = np.nan
    judged = int(np.count_nonzero(np.isfinite(allowed)))
    return replace(piece, expected=expected, allowed=allowed, informative=judged)


def _misfit(outputs: Mapping[str, Array], slots: Mapping[str, Slot]) -> str:
    for name, slot in slots.items():
        if name not in outputs:
            return f"output {name} is missing"
        array = outputs[name]
        if array.shape != slot.physical_shape:
            return f"{name} has shape {list(array.shape)}, not {list(slot.physical_shape)}"
        if array.dtype != slot.dtype.numpy:
            return f"{name} has dtype {array.dtype}, not {slot.dtype}"
    return ""


def _padding_clues(
    case: Case, outputs: Mapping[str, Array], slots: Mapping[str, Slot]
) -> list[Clue]:
    if case.output_padding != "zero":
        return []
    fix = "Write zeros to the lanes of the last block that lie beyond C."
    return [
        Clue("padding", f"the padding of {name} is not zero", fix)
        for name, slot in slots.items()
        if np.any(slot.layout.padding(outputs[name], slot.shape) != 0)
    ]


def _bias_clue(bias: float) -> Clue:
    direction = "towards zero: the output is truncated" if bias < 0 else "away from zero"
    message = f"the errors lean by over {MAX_BIAS} ulp on average {direction}"
    return Clue("low-precision", message, "Round to nearest when converting to the half type.")


def _models_met(
    data: CaseData, outputs: Mapping[str, Array], model: Model, ratio: float, may_lean: bool
) -> frozenset[str]:
    """The names of the models that the outputs satisfy, given their `ratio` under `model`."""
    verdicts = {model: ratio <= 1}

    def meets(other: Model) -> bool:
        for known, met in verdicts.items():
            if _implies(known, other) if met else _implies(other, known):
                return met
        if other.tight and model == STANDARD and ratio <= _least_tight_share(data.case):
            within = True
        else:
            within = _within(data, outputs, other)
        verdicts[other] = within and not (
            other.tight and may_lean and rounding_bias(data, outputs, other)
        )
        return verdicts[other]

    if not meets(_WIDEST):
        return frozenset()
    return frozenset(other.name for other in (*LADDER, model) if meets(other))


def _implies(strict: Model, wide: Model) -> bool:
    return strict.allow <= wide.allow and strict.tight >= wide.tight


def _least_tight_share(case: Case) -> float:
    """The share of the standard bound that the tight one keeps: it is quadratic in the depth."""
    tight, standard = Arithmetic(case, TIGHT), Arithmetic(case, STANDARD)
    reductions = [r for r in get_op(case.op).reductions(case) if r.count > 1]
    return min((tight.depth(r) / standard.depth(r) for r in reductions), default=1.0) ** 2


def _within(data: CaseData, outputs: Mapping[str, Array], model: Model) -> bool:
    op = get_op(data.case.op)
    slots = op.output_slots(data.case)
    for piece in reference.pieces(data, model):
        slot = slots[piece.output]
        error, ratio = measure(actual_values(outputs, slot, piece), piece, slot, op.exact)
        if ratio.max() > 1:
            return False
        # On any long row this model's bound admits everything, which is not to meet it.
        if model.allow == {"half-arithmetic"} and error.max() > _GROSS * np.fmax.reduce(
            abs(piece.expected), None
        ):
            return False
    return True
