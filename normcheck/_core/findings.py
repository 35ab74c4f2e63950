"""The kinds of fault that normcheck can name, and the evidence for one."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple


class Code(StrEnum):
    """The kinds of fault. The values are public: reports and their readers use them."""

    EPSILON = "epsilon"
    BESSEL = "bessel"
    ONE_PASS_VARIANCE = "one-pass-variance"
    LOW_PRECISION = "low-precision"
    OVERFLOW = "overflow"
    TAIL = "tail"
    WRONG_STATISTICS = "wrong-statistics"
    AFFINE = "affine"
    ACTIVATION = "activation"
    LAYOUT = "layout"
    WINDOW = "window"
    BLOCK_ORDER = "block-order"
    CROPS = "crops"
    GRADIENT = "gradient"
    PARAMETER_GRADIENT = "parameter-gradient"
    RUNNING_STATISTICS = "running-statistics"
    RESIDUAL = "residual"
    QUANTIZATION = "quantization"
    UNWRITTEN = "unwritten"
    PADDING = "padding"
    INPUT_MODIFIED = "input-modified"
    OUT_OF_BOUNDS = "out-of-bounds"
    NONDETERMINISTIC = "nondeterministic"
    FORMULA = "formula"
    STATE = "state"
    INTERFACE = "interface"
    UNEXPLAINED = "unexplained"


STATE_FIX = "Keep nothing from one call to the next, or key it on all that it depends on."


class Strength(IntEnum):
    """How much a clue says for its cause, from nothing to certainty."""

    NOTE = 0  # describes the errors, and speaks for no cause
    PLACE = 1  # says only which output is wrong
    LOOSE = 2  # a hint, unless coarse arithmetic would account for the errors too
    HINT = 3  # fits the cause, but would fit others too
    SIGN = 4  # hardly another cause leaves this mark
    PROOF = 5  # a wrong formula reproduces the outputs
    OBSERVED = 6  # seen as such, as by a guard, so that a single case settles it


@dataclass(frozen=True)
class Clue:
    """One case's evidence for a finding."""

    code: Code
    message: str  # equal messages are counted together
    fix: str
    strength: Strength
    topic: str = ""  # counts clues together whose messages differ only in their figures
    formula: str = ""  # the name of the wrong formula that was tried
    allowance: str = ""  # the relaxation that would admit the errors


def observation(code: Code, message: str, fix: str, allowance: str = "") -> Clue:
    return Clue(code, message, fix, Strength.OBSERVED, allowance=allowance)


@dataclass(frozen=True)
class Finding:
    """One fault of a kernel, as the report states it."""

    op: str
    code: str
    message: str
    fix: str
    cases: tuple[str, ...]
    # A formula or a guard; what the errors look like; or only which cases fail.
    evidence: Literal["proof", "signs", "contrast"] = "signs"
    trigger: str = ""  # what experiments showed that the fault needs
    spec: str = ""  # the smallest case that was seen to fail, as one line of YAML
    calls: tuple[tuple[str, str], ...] = ()  # for `state`: ids, of which the second then fails
    formula: str = ""  # the name of the wrong formula that explains the cases
    allowance: str = ""  # in a report, a value for --allow with which all the cases passed


class Trigger(NamedTuple):
    """Something without which a failing case was seen to pass."""

    # Of sizes: all above a `limit` fail, a `remainder` has passing ones on both sides, and with
    # `few` the smallest fail.
    kind: Literal["limit", "remainder", "few", "feature", "dtype", "layout", "data"]
    text: str
    step: Code | None = None  # the optional step of the op that it switches on
