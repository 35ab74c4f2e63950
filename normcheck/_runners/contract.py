"""What a kernel declares about its outputs: which it gives, and which it writes over inputs."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from normcheck._core.case import Case, Slot
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.spellings import meant_name
from normcheck._ops import op_for
from normcheck._ops.base.op import Op


@dataclass(frozen=True)
class Contract:
    """The declarations `gives` and `in_place` of one op's kernel."""

    gives: tuple[str, ...] = ()  # empty for the outputs that the op requires
    in_place: Mapping[str, str] = field(default_factory=dict)  # for an output, the input

    def omitted(self, op: Op) -> list[str]:
        """The op's outputs that the kernel has declared not to give."""
        return [t.name for t in op.outputs if self.gives and t.name not in self.gives]

    def words(self, op: Op) -> set[str]:
        """The names of a `Need` that this contract meets."""
        pairs = {f"{output}={name}" for output, name in self.in_place.items()}
        return pairs | {f"-{name}" for name in self.omitted(op)}

    def shares(self, case: Case) -> dict[str, str]:
        """The outputs that lie in the memory of an input, by the case's wish or the kernel's."""
        op = op_for(case)
        inputs, outputs = op.input_slots(case), op.output_slots(case)
        own = {
            out: name for out, name in self.in_place.items() if out in outputs and name in inputs
        }
        return asked_in_place(case) | own

    def refusal(self, case: Case) -> str:
        """Why a kernel with this contract cannot do the case; empty if it can."""
        if not (self.gives or self.in_place):
            return ""
        op, shares = op_for(case), self.shares(case)
        inputs, outputs = op.input_slots(case), op.output_slots(case)
        if self.gives and {*outputs, *(t.name for t in op.saved)}.isdisjoint(self.gives):
            return f"it gives only {', '.join(self.gives)}, which these cases do not have"
        for output, name in asked_in_place(case).items():
            others = (out for out in shares if shares[out] == name and out != output)
            if output in self.omitted(op) or shares[output] != name or any(others):
                return f"these cases have {output} over {name}, and it declares otherwise"
        for output, name in shares.items():
            if what := _difference(outputs[output], inputs[name]):
                return f"it writes {output} over {name}, which has another {what} here"
        return ""


def asked_in_place(case: Case) -> dict[str, str]:
    """What the spec key `in_place` stands for."""
    return {op_for(case).outputs[0].name: op_for(case).main} if case.in_place else {}


def _difference(output: Slot, source: Slot) -> str:
    """What keeps an output from lying in the memory of an input; empty if nothing does."""
    for trait in ("shape", "dtype", "layout"):
        if getattr(output, trait) != getattr(source, trait):
            return trait
    return "stride or offset" if output.spread != source.spread else ""


def read_contract(op: Op, gives: Sequence[str], in_place: Sequence[str]) -> Contract:
    """Read a contract from the words of the wire format, and refuse a name that does not fit."""
    for name in gives:
        _check_name(name, op.possible_outputs, f"{op.name}: `gives` names")
    place, inputs = f"{op.name}: `in_place` names", [tensor.name for tensor in op.inputs]
    shares: dict[str, str] = {}
    for output, _, name in (word.partition("=") for word in in_place):
        if output in inputs and name in op.possible_outputs:
            raise NormcheckError(f"{place} the input first. Write {name} and then {output}.")
        _check_name(output, [tensor.name for tensor in op.outputs], place)
        _check_name(name, inputs, place, "input")
        if gives and output not in gives:
            raise NormcheckError(f"{place} {output}, which `gives` leaves out. Name it in both.")
        if output in shares or name in shares.values():
            twice = output if output in shares else name
            raise NormcheckError(f"{place} {twice} twice. Each output has one input's memory.")
        shares[output] = name
    return Contract(tuple(gives), shares)


def _check_name(name: str, known: Collection[str], place: str, kind: str = "output") -> None:
    if name not in known:
        hint = suggest(meant_name(name, known) or name, known)
        raise NormcheckError(f"{place} '{name}', which is no {kind} that it can name. {hint}")


def how_to_declare(case: Case, contract: Contract, modified: Sequence[str], runner: str) -> str:
    """The declaration that would admit these changed inputs; empty if no output fits one."""
    op, shares = op_for(case), dict(contract.in_place)
    inputs, outputs = op.input_slots(case), op.output_slots(case)
    # An output that is named after an input, as residual_out is, has the first claim to it.
    for by_name in (True, False):
        for name in (name for name in modified if name in inputs and name not in shares.values()):
            fitting = (
                output
                for output, slot in outputs.items()
                if output not in (*shares, *contract.omitted(op))
                and not _difference(slot, inputs[name])
                and (f"_{name}_" in f"_{output}_" if by_name else name in op.like_x)
            )
            if output := next(fitting, None):
                shares[output] = name
    if not set(modified) <= set(shares.values()):
        return ""
    pairs = {output: shares[output] for output in op.possible_outputs if output in shares}
    if runner == "python":
        return f"{op.name}.in_place = {json.dumps(pairs)}"
    if runner == "c":
        return " ".join(f'nc_in_place(call, "{out}", "{name}");' for out, name in pairs.items())
    return "the line `in_place " + " ".join(f"{out}={name}" for out, name in pairs.items()) + "`"
