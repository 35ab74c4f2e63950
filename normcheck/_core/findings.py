"""The kinds of fault that normcheck can name, the evidence for one, and how a case fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple, TypeAlias, get_args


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


class Strength(IntEnum):
    """How much a clue says for its cause."""

    NOTE = 0  # it describes the errors, and speaks for no cause
    PLACE = 1  # the errors lie at the end of an axis, or beyond a round position
    FIT = 2  # a step explains them if it is given a free factor or offset in each row or column
    ADMITTED = 3  # they are within the bound of an allowance
    SIGN = 4  # hardly another cause leaves this mark
    PROOF = 5  # a wrong formula without any free number reproduces the outputs
    OBSERVED = 6  # the fault itself was seen, as by a guard


@dataclass(frozen=True)
class Clue:
    """One case's evidence for a cause."""

    code: Code
    message: str  # what was seen, with this case's figures
    fix: str  # empty if there is nothing to add to the message
    strength: Strength
    topic: str = ""  # the name of the test that gave it, which is the same in every case
    figure: str = ""  # a fitted number or a size limit, on which the cases of one cause must agree
    formula: str = ""  # the name of the wrong formula that reproduces the outputs
    allowance: str = ""  # the name of the allowance that is made for this cause
    needs_hard_data: bool = False  # this cause could not make plain random data fail


def observation(code: Code, message: str, fix: str, allowance: str = "") -> Clue:
    """Make the clue for a fault that was seen itself, and not inferred from the errors."""
    return Clue(code, message, fix, Strength.OBSERVED, code.value, allowance=allowance)


@dataclass(frozen=True)
class Finding:
    """One fault of a kernel, as the report states it."""

    op: str
    code: str
    message: str
    fix: str
    cases: tuple[str, ...]
    # What the code rests on. A "proof" is a wrong formula or a guard, "signs" are what the errors
    # look like, and a "contrast" is which cases fail and which pass.
    evidence: Literal["proof", "signs", "contrast"] = "signs"
    trigger: str = ""  # what experiments showed that the fault needs
    spec: str = ""  # the smallest case that was seen to fail, as one line of YAML
    calls: tuple[tuple[str, str], ...] = ()  # for `state`: ids, of which the second then fails
    formula: str = ""  # the name of the wrong formula that explains the cases
    allowance: str = ""  # a value for --allow, under which none of the cases failed


# What x is like in the group that an element belongs to. Many faults need one of the last three.
DataKind: TypeAlias = Literal["everyday", "offset", "large", "small"]
DATA_KINDS: tuple[DataKind, ...] = get_args(DataKind)


class Excess(NamedTuple):
    """How far the wrong elements of one output are off, on one kind of data."""

    error: float  # over the output's largest answer, and at most 1; infinite for a NaN or an inf
    ratio: float  # over the allowed error


@dataclass(frozen=True)
class Failure:
    """How a case fails, for comparison with a list of known failures.

    Nothing here depends on a case's id, so that like failures of other cases compare equal.
    """

    shipped: bool  # the case is of a shipped suite
    symptoms: frozenset[str]  # the codes of guards, or the opening words of an error
    values: Mapping[tuple[str, DataKind], Excess] = field(default_factory=dict)  # by output first
    # The share of wrong elements. In a shipped case it is of those on everyday data, since a
    # suite may come to have any amount of the other kinds.
    share: float = 0.0
    formulas: tuple[str, ...] = ()  # the wrong formulas that reproduce the outputs
