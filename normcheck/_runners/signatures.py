"""Which cases a Python function supports, by its signature and its declarations.

A case whose keywords the function does not name is unsupported. A misspelt name would skip cases
in the same way, and quietly, so most of this module looks for those and refuses them.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence

from normcheck._core.case import KEYS, Case, keys_of
from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._core.layouts import AXES_BY_RANK, meanings
from normcheck._core.spellings import meant_name
from normcheck._ops import find_op
from normcheck._ops.base.op import Op
from normcheck._runners import needs
from normcheck._runners.contract import read_contract
from normcheck._runners.target import Target
from normcheck._runners.worker import Declaration, Message, by_key, support_word, unescape

PLACEMENT = ("device", "provider")  # the options that have flags of their own
_TYPO_SIMILARITY = 0.85  # one wrong letter in a name of seven or more


class Signature(Declaration):
    """A function's declaration, checked against its op. Raises NormcheckError for a slip."""

    def __init__(self, op: Op, hello: Message, own_spelling_only: bool) -> None:
        """`own_spelling_only` is for a bundle, whose worker has applied `supports` as written."""
        super().__init__(op.name, hello.lines)
        self.op = op
        # The keywords that **kwargs does not take, each as if a case used it.
        self.by_name = dict.fromkeys(needs.by_name_only(op), True)
        # For each key and value of `supports`, what the value stands for in normcheck's spelling.
        self._proper_names: dict[tuple[str, str], Sequence[str]] = {}
        try:
            for key, words in self.supports.items():
                if key not in (keys := needs.fact_names(op)):
                    hint = suggest(intended_name(key, keys) or key, keys)
                    raise NormcheckError(f"unknown key '{key}'. {hint}")
                meant = {(key, word): _meanings(op, key, word) for word in words}
                self._proper_names |= meant
                self.supports[key] = [name for names in meant.values() for name in names]
        except NormcheckError as error:
            raise NormcheckError(f"{op.name}.supports: {error}") from None
        for (_, word), proper in self._proper_names.items():
            if own_spelling_only and list(proper) != [word]:
                raise NormcheckError(
                    f"{op.name}.supports: write {', '.join(map(repr, proper))} for '{word}', and "
                    "answer the bundle again. On its own the worker knows no other spellings."
                )
        self.contract = read_contract(op, self.gives, self.pairs)
        _check_parameters(op, self)
        needs.checked_promises(self.promised, f"{op.name}.promises")

    def refusal(self, case: Case, shipped: bool) -> str:
        """Why this function cannot do the case; empty if it can."""
        if reason := self._left_out(case) or self.contract.refusal(case):
            return reason
        for need in needs.needs(self.op, case):
            if not any(self.meets(word, self.by_name) for word in need.names):
                lapse = "" if need.is_opt_in else f"the function does not name `{need.names[0]}`, "
                return lapse + need.why
        # A function that names `quantization` may expect it of x and y alone, so a shipped case
        # with quantized parameters waits for `param_dtype`. A user's own case is sent anyway.
        if shipped and case.quantization and not self.takes("param_dtype", self.by_name):
            slots = self.op.input_slots(case)
            given = (t.name for t in self.op.inputs if t.role == "parameter" and t.name in slots)
            if "param_dtype" not in self.supports and any(slots[n].quantization for n in given):
                return "the function does not name `param_dtype`, which is an integer type here"
        return ""

    def support_tested_by(self, case: Case) -> list[str]:
        """The dtypes and layouts in `supports` that this case has, as in "dtype float16"."""
        if self._left_out(case):
            return []
        return [
            f"{key} {word}"
            for (key, word), meant in self._proper_names.items()
            if key in keys_of("dtype", "layout") and needs.fact(self.op, case, key) in meant
        ]

    def _left_out(self, case: Case) -> str:
        for key, words in self.supports.items():
            if support_word(value := needs.fact(self.op, case, key)) not in words:
                return f"`supports` leaves out {key} {value}"
        return ""


def read_signatures(hello: Message, target: Target) -> dict[str, Signature]:
    """The functions that a Python worker declares. Raises NormcheckError for a slip.

    Only the ops that the run has cases of count. A function named for any other may be a helper.
    """
    ops = target.ops
    selected = [name for name in ops if name in (target.selected_ops or ops)]
    for name, problems in by_key(hello.all("unreadable")).items():
        if name in selected:
            raise NormcheckError(f"{unescape(problems[0])}.")
    declared, on_its_own = by_key(hello.all("function")), target.answers_from is not None
    signatures = {op: Signature(ops[op], hello, on_its_own) for op in selected if op in declared}
    for helper in hello.all("helper"):
        meant = op.name if (op := find_op(helper)) else _mistyped(helper, ops)
        if meant in selected and meant not in signatures:
            raise NormcheckError(
                f"the function `{helper}` would never be called: name it `{meant}`, "
                "or start its name with an underscore if it is no kernel."
            )
    if not declared:
        raise NormcheckError(f"no function is named for an op. The ops are: {', '.join(ops)}.")
    # A run must not seem to be on a device or a provider of which no kernel can learn.
    can_learn = takes_options(hello, signatures) or hello.text("device")
    for key in PLACEMENT:
        if target.options.get(key, "cpu") != "cpu" and not can_learn:
            torch = ', or set tensors = "torch" on it' if key == "device" else ""
            raise NormcheckError(
                f"--{key} {target.options[key]} would have no effect, as no function takes it. "
                f"Name the parameter `options` in a function{torch}; or leave out --{key}."
            )
    return signatures


def takes_options(hello: Message, signatures: Mapping[str, Signature]) -> bool:
    """Whether any of the functions, or `describe`, is given the values of --impl-option."""
    listens = any(signature.takes("options", {}) for signature in signatures.values())
    return listens or "describe" in hello.all("helper")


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


def _check_parameters(op: Op, declared: Declaration) -> None:
    """Refuse a parameter that can get no value, or that looks like a slip for one that can."""
    known = needs.known_names(op)
    for name, has_default, is_positional in declared.parameters:
        if name in known and is_positional:
            raise NormcheckError(
                f"{op.name}: `{name}` is positional-only, but kernels are called with keywords. "
                "Remove the `/`, or wrap the function."
            )
        if name in known:
            continue
        meant = intended_name(name, needs.known_names(op, with_rare=not has_default))
        if meant and not (has_default and meant in declared.names):
            raise misnamed_parameter(op, name, meant)
        if not has_default:
            raise unknown_parameter(op, name)


def misnamed_parameter(op: Op, name: str, meant: str) -> NormcheckError:
    return NormcheckError(f"{op.name}: rename the parameter `{name}` to `{meant}`.")


def unknown_parameter(op: Op, name: str) -> NormcheckError:
    return NormcheckError(
        f"{op.name}: nothing can be passed for the parameter `{name}`. Remove it or give "
        f"it a default. {suggest(name, needs.known_names(op))}"
    )


def _meanings(op: Op, key: str, word: str) -> Sequence[str]:
    """What a value of `supports` stands for, in normcheck's spelling."""
    choices: Sequence[object]
    if key in keys_of("dtype"):
        return [parse_dtype(word).name]
    if key in keys_of("layout"):
        return meanings(word)
    if key == "rank":
        choices = sorted(AXES_BY_RANK)
    elif key in needs.FACTS:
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
