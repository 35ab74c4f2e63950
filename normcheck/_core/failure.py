"""How one case fails, in the terms that a list of known failures records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, get_args

# What x is like in the group that an element belongs to. Many faults need one of the last three.
DataKind: TypeAlias = Literal["everyday", "offset", "large", "small"]
DATA_KINDS: tuple[DataKind, ...] = get_args(DataKind)


class Excess(NamedTuple):
    """How far the wrong elements of one output are off, on one kind of data."""

    error: float  # over the output's largest answer, and at most 1; infinite for a NaN or an inf
    ratio: float  # over the allowed error


@dataclass(frozen=True)
class Failure:
    """Nothing here depends on a case's id, so that like failures of other cases compare equal."""

    shipped: bool  # the case is of a shipped suite
    symptoms: frozenset[str]  # the codes of guards, or the opening words of an error
    values: Mapping[tuple[str, DataKind], Excess] = field(default_factory=dict)  # by output first
    # The share of wrong elements. In a shipped case it is of those on everyday data, since a
    # suite may come to have any amount of the other kinds.
    share: float = 0.0
    formulas: tuple[str, ...] = ()  # the wrong formulas that reproduce the outputs
