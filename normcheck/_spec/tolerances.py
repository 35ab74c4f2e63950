"""The key `tolerance`: terms, and rules that override them for a dtype, a layout or both."""

from normcheck._core.case import Tolerance
from normcheck._core.dtypes import DTYPES, DType, parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import COMMON_LAYOUTS, Layout, parse_layout
from normcheck._core.spellings import accepted_name
from normcheck._spec import scalars
from normcheck._spec.nodes import Node, once
from normcheck._spec.schema_parts import LAYOUT_PATTERN, NULL, either, mapping, number, ref

TERMS = ("atol", "rtol", "ulp")
_NESTED = either(ref("tolerance"), NULL)
TOLERANCE_SCHEMA = mapping(
    dict.fromkeys(TERMS, number(0)) | dict.fromkeys([*DTYPES, *COMMON_LAYOUTS], _NESTED)
) | {"patternProperties": {LAYOUT_PATTERN: _NESTED}}

# What a rule is limited to (a dtype, a layout, both or neither), and its terms. None asks for the
# derived bound.
_Rule = tuple[frozenset[str], dict[str, float] | None]


@once
def read_tolerance(node: Node, dtype: DType, layout: Layout) -> Tolerance | None:
    """The tolerance of one case; None where the derived bound decides.

    The rules that fit apply in this order, and each overrides the terms that it names: the general
    one, the layout's, the dtype's, and the one for both.
    """
    rules = _rules(node, frozenset(), len(layout.axes), dtype.itemsize)
    fitting = [(scope, given) for scope, given in rules if scope <= {dtype.name, layout.name}]
    terms: dict[str, float] = {}
    for _, given in sorted(fitting, key=lambda rule: (dtype.name in rule[0], len(rule[0]))):
        terms = {} if given is None else terms | given
    return Tolerance(**terms) if terms else None


def _rules(node: Node, scope: frozenset[str], rank: int, itemsize: int) -> list[_Rule]:
    if node.is_null:
        return [(scope, None)]
    parts = scalars.named(
        node, lambda key: _resolve(key, rank, itemsize), "{atol: 1e-5, rtol: 1e-3}"
    )
    terms = {name: scalars.finite(part, 0) for name, part in parts.items() if name in TERMS}
    rules: list[_Rule] = [(scope, terms)]
    for name, part in parts.items():
        if name in TERMS:
            continue
        # No case has two dtypes or two layouts, so neither may be nested in its own kind.
        if any((name in DTYPES) == (other in DTYPES) for other in scope):
            raise part.error("no case can match this. Nest only a dtype and a layout.")
        rules += _rules(part, scope | {name}, rank, itemsize)
    return rules


def _resolve(key: Node, rank: int, itemsize: int) -> str:
    spelling = key.text or ""
    if term := accepted_name(spelling, TERMS):
        return term
    # The rank gives channels_last its meaning; a layout of another rank is for other cases.
    for parse in (parse_dtype, lambda text: parse_layout(text, rank, itemsize), parse_layout):
        try:
            return str(parse(spelling))
        except NormcheckError:
            continue
    raise scalars.unknown_key(key, (*TERMS, *DTYPES, *COMMON_LAYOUTS), "term, dtype or layout")
