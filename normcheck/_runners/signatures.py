"""Which cases a Python function supports, by its signature and its declarations.

A case whose keywords the function does not name is unsupported. A misspelt name would skip cases
in the same way, and quietly, so most of this module looks for those and refuses them.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from normcheck._core.case import KEYS, Case, keys_of
from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._core.layouts import AXES_BY_RANK, meanings
from normcheck._core.spellings import meant_name
from normcheck._ops import find_op
from normcheck._ops.base.op import Op
from normcheck._runners.contract import Contract, read_contract
from normcheck._runners.needs import (
    FACTS,
    by_name_only,
    checked_promises,
    fact,
    fact_names,
    known_names,
    needs,
)
from normcheck._runners.target import Target
from normcheck._runners.worker import Declaration, Message, support_word, unescape

PLACEMENT = ("device", "provider")  # the options that have flags of their own
_TYPO_SIMILARITY = 0.85  # one wrong letter in a name of seven or more


@dataclass(frozen=True)
class Signature:
    """A function's declaration, checked against its op."""

    op: Op
    declared: Declaration
    supports: Mapping[str, Mapping[str, list[str]]]  # what each declared value stands for
    contract: Contract

    @cached_property
    def _by_name(self) -> dict[str, bool]:
        """The keywords that **kwargs does not take, each as if a case used it."""
        return dict.fromkeys(by_name_only(self.op), True)

    def takes(self, keyword: str) -> bool:
        return self.declared.takes(keyword, self._by_name)

    def refusal(self, case: Case, shipped: bool) -> str:
        """Why this function cannot do the case; empty if it can."""
        if key := self._left_out(case):
            return f"`supports` leaves out {key} {fact(self.op, case, key)}"
        if reason := self.contract.refusal(case):
            return reason
        for need in needs(self.op, case):
            if not any(self.declared.meets(word, self._by_name) for word in need.names):
                lapse = "" if need.is_opt_in else f"the function does not name `{need.names[0]}`, "
                return lapse + need.why
        # Naming `quantization` may mean x and y alone. Who writes such a case knows that it fits.
        slots = self.op.input_slots(case) if shipped and case.quantization else {}
        coded = any(
            slots[t.name].quantization
            for t in self.op.inputs
            if t.role == "parameter" and t.name in slots
        )
        if coded and not (self.takes("param_dtype") or "param_dtype" in self.supports):
            return "the function does not name `param_dtype`, which is an integer type here"
        return ""

    def promises(self, case: Case) -> list[str]:
        """The declared dtypes and layouts that this case would put to the test, in words."""
        if self._left_out(case):
            return []
        return [
            f"{key} {word}"
            for key in keys_of("dtype", "layout")
            for word, meant in self.supports.get(key, {}).items()
            if fact(self.op, case, key) in meant
        ]

    def _left_out(self, case: Case) -> str | None:
        for key, declared in self.supports.items():
            word = support_word(fact(self.op, case, key))
            if not any(word in meant for meant in declared.values()):
                return key
        return None


def read_signatures(hello: Message, target: Target) -> dict[str, Signature]:
    """The functions that a Python worker declares. Raises NormcheckError for a slip.

    Only the ops that the run has cases of count. A function named for any other may be a helper.
    """
    ops = target.ops
    selected = [name for name in ops if name in (target.selected_ops or ops)]
    for line in hello.all("unreadable"):
        name, _, problem = line.partition(" ")
        if name in selected:
            raise NormcheckError(f"{unescape(problem)}.")
    declarations = list(Declaration.all_of_hello(hello))
    own_spelling_only = target.answers_from is not None
    signatures = {
        declared.name: _checked(ops[declared.name], declared, own_spelling_only)
        for declared in declarations
        if declared.name in selected
    }
    _check_function_names(hello.all("helper"), set(selected) - signatures.keys(), ops)
    if not declarations:
        raise NormcheckError(f"no function is named for an op. The ops are: {', '.join(ops)}.")
    return signatures


def _checked(op: Op, declared: Declaration, own_spelling_only: bool) -> Signature:
    supports = {
        key: _checked_support(op, key, words, own_spelling_only)
        for key, words in declared.supports.items()
    }
    contract = read_contract(op, declared.gives, declared.pairs)
    _check_parameters(op, declared)
    checked_promises(declared.promises, f"{op.name}.promises")
    spelt = {
        key: [name for meant in words.values() for name in meant] for key, words in supports.items()
    }
    return Signature(op, replace(declared, supports=spelt), supports, contract)


def takes_options(hello: Message, signatures: Mapping[str, Signature]) -> bool:
    listens = any(signature.takes("options") for signature in signatures.values())
    return listens or "describe" in hello.all("helper")


def check_placement(
    hello: Message, signatures: Mapping[str, Signature], options: Mapping[str, str]
) -> None:
    """Refuse a device or provider that no kernel can learn of: the run would seem to be on it."""
    if takes_options(hello, signatures) or hello.text("device"):
        return
    for key in PLACEMENT:
        if options.get(key, "cpu") != "cpu":
            torch = ', or set tensors = "torch" on it' if key == "device" else ""
            raise NormcheckError(
                f"--{key} {options[key]} would have no effect, as no function takes it. "
                f"Name the parameter `options` in a function{torch}; or leave out --{key}."
            )


def intended_name(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is another spelling of, or a typing error for."""
    return meant_name(name, known) or _mistyped(name, known)


def _mistyped(name: str, known: Iterable[str]) -> str | None:
    """A name one slip of the fingers away: not one with a word or a digit added or changed."""
    typed = squash(name)
    for candidate in known:
        right = squash(candidate)
        swapped = len(right) > 3 and sorted(typed) == sorted(right)
        close = difflib.SequenceMatcher(None, typed, right).ratio() >= _TYPO_SIMILARITY
        same_digits = [*filter(str.isdigit, typed)] == [*filter(str.isdigit, right)]
        if swapped or (close and same_digits and abs(len(typed) - len(right)) <= 1):
            return candidate
    return None


def _check_function_names(helpers: list[str], lacking: set[str], ops: Collection[str]) -> None:
    """Refuse a function whose name is another spelling of an op that is `lacking` one."""
    for helper in helpers:
        op = find_op(helper)
        meant = op.name if op else _mistyped(helper, ops)
        if meant in lacking:
            raise NormcheckError(
                f"the function `{helper}` would never be called: name it `{meant}`, "
                "or start its name with an underscore if it is no kernel."
            )


def _check_parameters(op: Op, declared: Declaration) -> None:
    known = known_names(op)
    for name, has_default, is_positional in declared.parameters:
        if name in known and is_positional:
            raise NormcheckError(
                f"{op.name}: `{name}` is positional-only, but kernels are called with keywords. "
                "Remove the `/`, or wrap the function."
            )
        if name in known:
            continue
        meant = intended_name(name, known_names(op, with_rare=not has_default))
        if meant and not (has_default and meant in declared.names):
            raise misnamed_parameter(op, name, meant)
        if not has_default:
            raise unknown_parameter(op, name)


def misnamed_parameter(op: Op, name: str, meant: str) -> NormcheckError:
    return NormcheckError(f"{op.name}: rename the parameter `{name}` to `{meant}`.")


def unknown_parameter(op: Op, name: str) -> NormcheckError:
    return NormcheckError(
        f"{op.name}: nothing can be passed for the parameter `{name}`. Remove it or give "
        f"it a default. {suggest(name, known_names(op))}"
    )


def _checked_support(
    op: Op, key: str, words: list[str], own_spelling_only: bool
) -> dict[str, list[str]]:
    place = f"{op.name}.supports"
    if key not in (keys := fact_names(op)):
        meant = intended_name(key, keys)
        hint = f"Did you mean '{meant}'?" if meant else suggest(key, keys)
        raise NormcheckError(f"{place}: unknown key '{key}'. {hint}")
    try:
        checked = {word: _checked_value(op, key, word) for word in words}
    except NormcheckError as error:
        raise NormcheckError(f"{place}: {error}") from None
    for word, proper in checked.items():
        if own_spelling_only and proper != [word]:
            raise NormcheckError(
                f"{place}: write {', '.join(map(repr, proper))} for '{word}', and answer the "
                "bundle again. On its own the worker knows no other spellings."
            )
    return checked


def _checked_value(op: Op, key: str, word: str) -> list[str]:
    """What a value of `supports` stands for, in normcheck's spelling."""
    choices: Sequence[object]
    if key in keys_of("dtype"):
        return [parse_dtype(word).name]
    if key in keys_of("layout"):
        return list(meanings(word))
    if key == "rank":
        choices = sorted(AXES_BY_RANK)
    elif key in FACTS:
        choices = KEYS[key].choices or (False, True)
    else:
        attribute = next(attribute for attribute in op.attributes if attribute.name == key)
        choices = attribute.choices
        if word == "None" or not (choices or word[:1].isalpha()):
            return [word]
    if word not in map(support_word, choices):
        hint = suggest(word, map(str, choices)) if choices else "Write numbers."
        raise NormcheckError(f"'{word}' is no value of {key}. {hint}")
    return [word]
