"""Which implementation to run, and what it says to a case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from normcheck._core.case import Definition
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.findings import Clue
from normcheck._judge.results import Unfetched
from normcheck._ops import all_ops, defined_op
from normcheck._ops.base.op import Op
from normcheck._runners.contract import Contract

Status = Literal["ok", "unsupported", "error"]


@dataclass(frozen=True)
class Target:
    """An implementation and how to start it. It is not one of the `targets` that hold cases."""

    impl: str = ""  # as given to --impl; unused with `answers_from`
    options: Mapping[str, str] = field(default_factory=dict)
    python: str | Path | None = None  # the interpreter for Python kernels
    in_process: bool = False
    timeout: float | None = None  # seconds for one call of the kernel
    repeat: int = 1  # runs of each case, which must agree bit for bit
    answers_from: str | Path | None = None  # a bundle's folder, or its file of answers
    defined: Mapping[str, Definition] = field(default_factory=dict)  # the ops of the user's own
    kernels: Mapping[str, Callable[..., Any]] | None = None  # by op; `impl` then only names them
    selected_ops: frozenset[str] | None = None  # those that the run has cases of; None for any

    def __post_init__(self) -> None:
        if self.timeout is not None and not self.timeout >= 0:
            raise NormcheckError(
                f"--timeout takes seconds, or 0 for no limit, not {self.timeout:g}."
            )
        if self.repeat < 1:
            raise NormcheckError(f"--repeat takes 1 run or more, not {self.repeat}.")

    @property
    def name(self) -> str:
        return self.impl if self.answers_from is None else f"answers in {self.answers_from}"

    @property
    def has_answered(self) -> bool:
        """Whether its outputs exist already, so that it cannot be asked anything else."""
        return self.answers_from is not None or self.impl.startswith("dump:")

    @property
    def ops(self) -> dict[str, Op]:
        """All that the kernel may be asked for."""
        return all_ops() | {name: defined_op(name, own) for name, own in self.defined.items()}


@dataclass(frozen=True)
class Answer:
    """What a kernel made of one case, over all the calls that the guards took."""

    status: Status
    outputs: Mapping[str, Array] = field(default_factory=dict)  # physical arrays, as returned
    reason: str = ""  # why the status is not "ok"
    raised_at: str = ""  # FILE:LINE, if the runner says where the kernel raised an error
    lacks_function: bool = False  # it is a Python kernel without a function for the op
    clues: tuple[Clue, ...] = ()  # the guards that tripped; any of them fails the case
    retried: bool = False  # after a lost link
    contract: Contract = field(default_factory=Contract)
    withheld: tuple[str, ...] = ()  # saved statistics that a C kernel asked for, undeclared
    unfetched: tuple[Unfetched, ...] = ()
