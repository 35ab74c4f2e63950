"""A C kernel has no signature. What it fetched during the call stands in for one."""

from functools import cache, lru_cache

from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import parse_layout
from normcheck._ops import all_ops, find_op, get_op
from normcheck._ops.base.op import REQUIRED, Op
from normcheck._runners.contract import Contract
from normcheck._runners.needs import CONTEXT, Need, known_names, late_names, needs
from normcheck._runners.reply import Reply
from normcheck._runners.request import Request
from normcheck._runners.signatures import intended_name
from normcheck._runners.target import Answer

# These come with every tensor, so there is no telling whether they were read.
_ALWAYS_AT_HAND = frozenset(CONTEXT) - {"row_padding"}
IGNORES_SCALES = "the kernel never reads the scales and zero points: others give the same output"


@lru_cache(maxsize=256)
def check_spelling(op: Op, fetched: str, compared: str) -> None:
    """Refuse a name that can never match, since it would pass for a lack of support."""
    names = fetched.split()
    for name in names:
        meant = None if name in _names_of_any_op() else intended_name(name, _names(op))
        if meant and meant not in names and name not in _names(op):
            raise NormcheckError(f'the kernel fetches "{name}" for {op.name}; write "{meant}".')
    for entry in compared.split():
        kind, _, word = entry.partition("=")
        if kind == "op" and word == op.name:
            continue
        if (proper := _proper_spelling(kind, word)) != word:
            raise NormcheckError(f'the kernel tests for the {kind} "{word}"; write "{proper}".')


def _names(op: Op) -> list[str]:
    return [*known_names(op, late=False), *op.possible_outputs]


@cache
def _names_of_any_op() -> frozenset[str]:
    return frozenset(name for op in all_ops().values() for name in (*_names(op), *late_names(op)))


def _proper_spelling(kind: str, word: str) -> str:
    try:
        if kind == "op":
            # One that resembles no built-in op may be the user's own, in a spec of another run.
            return get_op(word).name if find_op(word) or intended_name(word, all_ops()) else word
        if kind == "dtype":
            return parse_dtype(word).name
        return parse_layout(word).name if kind == "layout" and not _is_partial(word) else word
    except NormcheckError as error:
        raise NormcheckError(f"the kernel tests for an {error}") from None


def _is_partial(layout: str) -> bool:
    """Whether this can be the layout of a parameter or a statistic, which has only some axes."""
    return set(layout) <= set("NCDHWGI") and len(set(layout)) == len(layout)


def may_ignore_scales(request: Request, reply: Reply) -> bool:
    if "fetched" not in reply.message.lines or not request.needs_scales:
        return False
    return "scale_axes" not in reply.message.text("fetched").split()


def open_needs(request: Request) -> list[tuple[Need, bool]]:
    """Those that a kernel has to fetch something for, each with whether to miss it is an error."""
    op = request.op
    required = {tensor.name for tensor in op.inputs if not (tensor.optional or tensor.offered)}
    required |= {a.name for a in op.attributes if a.default is REQUIRED and a.kind != "axes"}
    own = (need for need in needs(op, request.case) if _ALWAYS_AT_HAND.isdisjoint(need.names))
    return [(need, need.names[0] in required) for need in own]


def unfetched(request: Request, fetched: str, contract: Contract) -> Answer | None:
    """The answer for a kernel that did not look at something that the result depends on."""
    seen = contract.words(request.op).union(fetched.split())
    missed = [pair for pair in open_needs(request) if seen.isdisjoint(pair[0].names)]
    if not missed:
        return None
    ((name, *_), why), is_error = max(missed, key=lambda pair: pair[1])
    if is_error:
        return Answer("error", reason=f"the kernel returned NC_OK, but never fetched `{name}`")
    return Answer("unsupported", reason=f"the kernel never {_lapse(name)}, {why}")


def _lapse(name: str) -> str:
    return {
        "dtypes": "asked each tensor's dtype, by nc_is, nc_get or nc_set",
        "strides": "called nc_offset or nc_stride",
        "scale_axes": "called nc_scale",
    }.get(name, f"fetched `{name}`")
