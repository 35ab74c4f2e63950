"""What follows from the names that a C kernel fetched, which stand in for a signature.

A kernel opts into a feature, such as other axes or an activation, by fetching it, and cases with
a feature that it never fetched are unsupported. The core of an op is no such feature: a kernel
that returns NC_OK is judged with gamma, beta, epsilon and the scales, whether it read them or not.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from normcheck._core.case import Case
from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.findings import Code, Finding
from normcheck._core.layouts import parse_layout
from normcheck._judge.results import CaseResult, Unfetched
from normcheck._ops import all_ops, find_op, get_op
from normcheck._ops.base.op import REQUIRED, Op
from normcheck._runners.contract import Contract, read_contract
from normcheck._runners.messages import Reply, Request
from normcheck._runners.needs import CONTEXT, Need, by_name_only, known_names, needs
from normcheck._runners.signatures import intended_name
from normcheck._runners.target import Answer

# These come with every tensor, so there is no telling whether they were read.
_ALWAYS_AT_HAND = frozenset(CONTEXT) - {"row_padding"}
# The keywords that a kernel fetches by calling a function.
_CALLS = {
    "dtypes": "asked each tensor's dtype, by nc_is, nc_get or nc_set",
    "strides": "called nc_offset or nc_stride",
    "scale_axes": "called nc_scale",
}
# The findings that an ignored scale or epsilon gets where no formula proves it.
_VAGUE = (Code.UNEXPLAINED, Code.WRONG_STATISTICS, Code.AFFINE)


def read_answer(request: Request, reply: Reply, promises: Iterable[str]) -> Answer:
    """What a reply comes to, given what the kernel fetched and declared in it.

    A runner that does not tell what was fetched is taken to have read all of its case.
    """
    op, fetched, tells = request.op, reply.text("fetched").split(), "fetched" in reply.lines
    contract = read_contract(op, reply.text("gives").split(), reply.text("in_place").split())
    _check_spelling(op, reply.text("fetched"), reply.text("compared"))
    if reason := contract.refusal(request.case):
        return Answer("unsupported", reason=reason)
    if reply.status != "ok":
        return Answer(reply.status, reason=reply.reason)
    seen = contract.words(op).union(fetched, (f"+{way}" for way in (*fetched, *promises)))
    due = (need for need in open_needs(op, request.case) if tells or need.is_opt_in)
    if missed := [need for need in due if seen.isdisjoint(need.names)]:
        return _refusal(op, missed)
    withheld = tuple(reply.text("withheld").split())
    unfetched = tuple(_unfetched_core(request, seen, contract)) if tells else ()
    return Answer("ok", reply.outputs, contract=contract, withheld=withheld, unfetched=unfetched)


@lru_cache(maxsize=256)
def _check_spelling(op: Op, fetched: str, compared: str) -> None:
    """Refuse a name that can never match, since it would pass for a lack of support."""
    names = fetched.split()
    for name in (name for name in names if ":" not in name):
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
    return [*known_names(op, with_rare=False), *op.possible_outputs]


@cache
def _names_of_any_op() -> frozenset[str]:
    return frozenset(name for op in all_ops().values() for name in (*_names(op), *by_name_only(op)))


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


def core_names(op: Op) -> list[str]:
    """The optional inputs and the attributes that a kernel cannot opt out of by ignoring them."""
    inputs = (t.name for t in op.inputs if t.name in ("gamma", "beta") and t.optional)
    attributes = (a.name for a in op.attributes if a.name == "epsilon")
    return [name for name in (*inputs, *attributes) if name not in op.variants]


def open_needs(op: Op, case: Case) -> list[Need]:
    """The needs that a C kernel meets by fetching."""
    judged_anyway = _ALWAYS_AT_HAND.union(core_names(op))
    return [need for need in needs(op, case) if judged_anyway.isdisjoint(need.names)]


def is_required(op: Op, need: Need) -> bool:
    """Whether to miss this need is an error, as no case of the op can be right without it."""
    inputs = (t.name for t in op.inputs if not (t.optional or t.offered))
    attributes = (a.name for a in op.attributes if a.default is REQUIRED and a.kind != "axes")
    return need.names[0] in (*inputs, *attributes)


def _refusal(op: Op, missed: Sequence[Need]) -> Answer:
    """The answer for a kernel that missed a required input, or did not opt into a feature."""
    for need in missed:
        if is_required(op, need):
            reason = f"the kernel returned NC_OK, but never fetched `{need.names[0]}`"
            return Answer("error", reason=reason)
    need, name = missed[0], missed[0].names[0]
    lapse = "" if need.is_opt_in else f"the kernel never {_CALLS.get(name, f'fetched `{name}`')}, "
    return Answer("unsupported", reason=lapse + need.why)


def _unfetched_core(request: Request, seen: set[str], contract: Contract) -> Iterator[Unfetched]:
    """The parts of the op's core that this case has, and that the kernel was not seen to read."""
    op, case = request.op, request.case
    unseen = [name for name in core_names(op) if name not in seen]
    omitted = set(contract.omitted(op))
    for tensor in op.inputs:
        is_idle = bool(tensor.only_for) and omitted.issuperset(tensor.only_for)
        if (name := tensor.name) in unseen and name in case.inputs and not is_idle:
            decline = _declining(f'nc_input(call, "{name}")', f"no {name}")
            yield Unfetched(Code.AFFINE, f"never fetched `{name}`", decline, is_suspect=True)
    # A backward kernel that takes the saved rstd has no use for epsilon.
    if "epsilon" in unseen and not any(t.offered and t.name in seen for t in op.inputs):
        default = next(a.default for a in op.attributes if a.name == "epsilon")
        decline = _declining(f'nc_float(call, "epsilon") != {default!r}', "fixed epsilon")
        is_set = case.attrs["epsilon"] != default
        yield Unfetched(Code.EPSILON, "never fetched `epsilon`", decline, is_suspect=is_set)
    # The fields `scale` and `zero_point` are read unseen.
    if case.quantization and op.needs_quantization(case) and "scale_axes" not in seen:
        tensors = (op.inputs[0].name, op.outputs[0].name)
        scaled = " || ".join(f"{name}->scale != 1 || {name}->zero_point" for name in tensors)
        lapse = "may not apply the scales and zero points of the quantized tensors that it took"
        yield Unfetched(Code.QUANTIZATION, lapse, _declining(scaled, "no scales"), is_suspect=False)


def _declining(condition: str, reason: str) -> str:
    return f'if ({condition}) return nc_unsupported(call, "{reason}");'


def with_unfetched(findings: Iterable[Finding], results: Iterable[CaseResult]) -> list[Finding]:
    """Let each finding say what the kernel did not fetch in its cases, and how to decline them."""
    unfetched = {result.case.id: result.unfetched for result in results}
    return [_with_lapses(f, [unfetched.get(id, ()) for id in f.cases]) for f in findings]


def _with_lapses(finding: Finding, by_case: Sequence[Sequence[Unfetched]]) -> Finding:
    """A lapse belongs to a finding of its own kind, and to any other whose cases mostly have it."""
    counts = Counter(lapse for lapses in by_case for lapse in lapses)
    declines = {}
    for each, number in counts.items():
        may_explain = each.is_suspect or (finding.code in _VAGUE and finding.evidence != "proof")
        if each.code == finding.code or (may_explain and 2 * number > len(by_case)):
            declines[each.lapse] = each.decline
    if not declines:
        return finding
    message = f"{finding.message}; the kernel returned NC_OK, but {' and '.join(declines)}"
    fix = f"{finding.fix} To decline such cases instead: {' '.join(declines.values())}"
    return replace(finding, message=message, fix=fix.strip())
