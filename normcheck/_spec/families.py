"""A document's top level merged into each of its cases, before the matrix is multiplied out.

Each entry of `cases` becomes a `Family`: one op, a value for some keys and a list for others.
Misspelt and misplaced keys are refused here, with a hint at what was meant.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from normcheck._core.limits import Limits
from normcheck._core.spellings import accepted_name
from normcheck._formula.expression import AXIS_LETTERS
from normcheck._ops import all_ops, get_op
from normcheck._ops.base.op import Op
from normcheck._spec import forms
from normcheck._spec.definitions import DEFINE, read_definition
from normcheck._spec.keys import MATRIX_KEYS, TERMS, VALUE_KEYS
from normcheck._spec.nodes import Node, SpecError, once
from normcheck._spec.suites import DRAWN_SUITES

# What a section may hold depends on the op, so only its type is declared here.
_SECTION = forms.Form(forms.named, {"type": ["object", "null"]})
CASE_KEYS: dict[str, forms.Form[Any]] = {
    "name": forms.any_name.about("Names the case in its id, and seeds its random data."),
    "op": forms.any_name.about("The operation under test."),
    "define": DEFINE.about("Makes `op` an op of your own: inputs, attributes, and formulas."),
    "attrs": _SECTION.about("The op's attributes."),
    "inputs": _SECTION.about(
        "A recipe for each input. One left out is random; null makes an optional one absent."
    ),
    "matrix": _SECTION.about(
        "Every combination of these lists is a case. For an axis, `ladder` lists many sizes."
    ),
    "combine": forms.choice(["all", "pairwise"]).about(
        "`pairwise` keeps a part of the matrix in which every pair of values occurs."
    ),
    **VALUE_KEYS,
}
TOP_KEYS = (*CASE_KEYS, "cases")
FREE_PREFIX = "x-"  # of top-level keys that only hold anchors
JOIN = "+"  # between inputs that share one key of the matrix
_SECTIONS = {"attrs": "attribute", "inputs": "input", "matrix": "matrix key"}
# Between two powers of two, where kernels change path, lie an odd size and multiples of 8 and of
# 128 that leave a remainder. The rest are the widths of models. Users' ids depend on this list.
_LADDER = (
    *(1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 17, 24, 31, 32, 37, 56, 63, 64, 67, 96, 100, 120, 128),
    *(131, 160, 248, 255, 256, 257, 352, 384, 512, 521, 632, 640, 768, 1023, 1024),
    *(1031, 1120, 1152, 1280, 1536, 2048, 2053, 2168, 2176, 2560, 4096, 4099, 4216, 4224, 5120),
    *(8192, 8209, 8320, 12288, 14336, 16384, 16411, 16512, 32771),
)


class Family(NamedTuple):
    """The cases of one name. Keys, attributes, inputs and axis letters share one namespace."""

    node: Node
    name: str
    op: Op
    values: dict[str, Node]
    matrix: dict[str, list[Node]]
    suite: str = ""  # the one whose rule draws the cases, in place of a matrix
    is_pairwise: bool = False
    inherited_axes: Collection[str] = ()  # that the top level's matrix sets in the case's own shape

    @property
    def size(self) -> int:
        """The least number of its cases."""
        lengths = sorted(map(len, self.matrix.values()))
        return math.prod(lengths[-2:] if self.is_pairwise else lengths)

    def combinations(self) -> Iterator[dict[str, Node]]:
        lists = self.matrix.items()
        for choice in choices([len(nodes) for _, nodes in lists], self.is_pairwise):
            yield {key: nodes[at] for (key, nodes), at in zip(lists, choice, strict=True)}


class Rung(Node):
    """A size of the ladder. It is raised to the next size that the op takes."""


def of_documents(documents: Sequence[Node], limits: Limits) -> list[Family]:
    """The families of a whole spec, which is refused here if it surely has too many cases."""
    families = [family for document in documents for family in read_families(document)]
    if not families:
        raise SpecError(1, "the spec is empty. It needs at least an op and a shape.")
    largest = max(families, key=lambda family: family.size)
    widest = max(largest.matrix.values(), key=len, default=[largest.node])
    with Node(widest[0].line, "matrix" if largest.matrix else "cases").blamed():
        limits.check("cases", sum(family.size for family in families), "the spec has")
    return families


def read_families(document: Node) -> list[Family]:
    """One family for each entry of `cases`, or a single one for a document without that key."""
    top = _keys(document, TOP_KEYS)
    entries: list[tuple[Node, dict[str, Node]]] = [(document, {})]
    suite = ""
    if "cases" in top and top["cases"].text and not top["cases"].is_null:
        suite = forms.choice(DRAWN_SUITES).read(top["cases"])
    elif "cases" in top:
        listed = forms.items(top["cases"], "[{name: plain}, {name: fused, ...}]")
        entries = [(node, _keys(node, CASE_KEYS)) for node in listed]
    ops = [_op(case, top, node) for node, case in entries]
    if "define" in top and not any(_definition(case, top) is top["define"] for _, case in entries):
        raise top["define"].error("no case has this op. Give `op` beside `define`, or remove it.")
    # A top-level key serves the cases whose op has it, and must serve some.
    _check_sections(top, list(dict.fromkeys(ops)))
    families = []
    for (node, case), op in zip(entries, ops, strict=True):
        _check_sections(case, [op])
        own, seen = _values(case, op), _as_seen_from_the_top(op, ops)
        own_matrix = _matrix(case, op)
        matrix = _merged_matrix(_matrix(top, seen), own_matrix, own)
        has_shape = "shape" in own and "shape" not in matrix
        axes = (matrix.keys() - own_matrix.keys()) & set(AXIS_LETTERS) if has_shape else ()
        name = _name(node, top if node is document else case, op, node is document)
        values = _values(top, seen) | own
        says_no_size = "shape" not in values and not matrix
        rule = "standard" if op.definition and says_no_size and not suite else suite
        combine = (top | case).get("combine")
        how = CASE_KEYS["combine"].read(combine) if combine and not combine.is_null else "all"
        families.append(Family(node, name, op, values, matrix, rule, how == "pairwise", axes))
    return families


def _as_seen_from_the_top(op: Op, ops: list[Op]) -> Op:
    """The op without those variants that another of `ops` has as an ordinary input or attribute.

    So a top-level `beta` goes to a layer norm, and gives no bias to an RMS norm beside it.
    """
    taken = {
        name for name in op.variants for other in ops if name in other.keywords - other.variants
    }
    if not taken:
        return op
    seen = copy(op)
    seen.inputs = tuple(tensor for tensor in op.inputs if tensor.name not in taken)
    seen.attributes = tuple(each for each in op.attributes if each.name not in taken)
    return seen


def _merged_matrix(
    top: dict[str, list[Node]], case: dict[str, list[Node]], values: Collection[str]
) -> dict[str, list[Node]]:
    """The top level's matrix without the keys that a case sets, and then the case's own."""
    taken = {*values, *(name for key in case for name in key.split(JOIN))}
    kept = {
        key: entries
        for key, entries in top.items()
        if taken.isdisjoint(key.split(JOIN)) or (key in case and key not in values)
    }
    return kept | case


def _keys(node: Node, known: Collection[str]) -> dict[str, Node]:
    def resolve(key: Node) -> str | None:
        spelling = key.text or ""
        if name := accepted_name(spelling, known):
            return name
        if spelling.startswith(FREE_PREFIX) and "cases" in known:
            return None
        for section in _SECTIONS:
            if any(_resolve(spelling, section, op) for op in all_ops().values()):
                raise key.error(f"unknown key '{key}' here. It belongs under {section}.")
        if accepted_name(spelling, TERMS):
            raise key.error(f"unknown key '{key}' here. It belongs under tolerance.")
        raise forms.unknown_key(key, known, "key")

    if node.entries is None:
        example = "op: layer_norm" if "cases" in known else "name: plain"
        raise node.error(f"expected keys and values, such as '{example}', not '{node}'.")
    return forms.named(node, resolve)


def _name(node: Node, keys: dict[str, Node], op: Op, is_document: bool) -> str:
    if "name" in keys:
        return forms.any_name.read(keys["name"])
    if not is_document:
        raise node.error("cases: this entry has no name. Add one, such as name: plain.")
    return op.name


def _op(case: dict[str, Node], top: dict[str, Node], place: Node) -> Op:
    node = case.get("op") or top.get("op")
    if node is None:
        raise place.error("the key 'op' is missing. Add one, such as op: layer_norm.")
    if definition := _definition(case, top):
        return read_definition(definition, node, TOP_KEYS)
    return _named_op(node)


def _definition(case: dict[str, Node], top: dict[str, Node]) -> Node | None:
    """A case's `define`: its own, or the top level's unless the case names another op."""
    has_other_op = "op" in case and ("op" not in top or case["op"].text != top["op"].text)
    return case.get("define") or (None if has_other_op else top.get("define"))


@once
def _named_op(node: Node) -> Op:
    with node.blamed():
        return get_op(forms.text(node, "the name of an op"))


def _known(section: str, op: Op) -> list[str]:
    attributes = [attribute.name for attribute in op.attributes]
    inputs = [tensor.name for tensor in op.inputs if not tensor.offered]
    if section == "matrix":
        return [*MATRIX_KEYS, *attributes, *inputs, *AXIS_LETTERS]
    return attributes if section == "attrs" else inputs


def _resolve(spelling: str, section: str, op: Op) -> str | None:
    if section != "matrix":
        return accepted_name(spelling, _known(section, op))
    if JOIN in spelling:
        names = (_resolve(part, "inputs", op) for part in spelling.split(JOIN))
        return JOIN.join(filter(None, names)) or None
    if spelling in op.keywords:  # a user's input may be named w
        return accepted_name(spelling, _known(section, op))
    return forms.axis_letter(spelling) or accepted_name(spelling, _known(section, op))


def _check_sections(level: dict[str, Node], ops: list[Op]) -> None:
    for section in _SECTIONS:
        entries = level[section].entries if section in level else None
        for spelling, entry in (entries or {}).items():
            joined = section == "matrix" and JOIN in spelling
            parts, kind = (spelling.split(JOIN), "inputs") if joined else ([spelling], section)
            for part in parts:
                if not any(_resolve(part, kind, op) for op in ops):
                    key = Node(entry.key.line, entry.key.key, part)
                    if joined and any(_resolve(part, section, op) for op in ops):
                        raise key.error(f"only inputs can be joined. Give '{key}' its own list.")
                    raise _unknown(key, kind, ops)


def _unknown(key: Node, section: str, ops: list[Op]) -> SpecError:
    spelling = key.text or ""
    known = list(dict.fromkeys(name for op in ops for name in _known(section, op)))
    unknown = f"unknown {_SECTIONS[section]} '{key}' for {' or '.join(op.name for op in ops)}"
    if any(tensor.offered and tensor.name == spelling for op in ops for tensor in op.inputs):
        return key.error(f"'{key}' is computed from the other inputs. Remove it.")
    for other in ("attrs", "inputs"):
        if any(_resolve(spelling, other, op) for op in ops):
            return key.error(f"{unknown}. It belongs under {other}.")
    if accepted_name(spelling, CASE_KEYS):
        return key.error(f"{unknown}. It belongs one level up, beside {section}.")
    if any(_resolve(spelling, section, op) for op in all_ops().values()):
        return key.error(f"{unknown}. Choose from: {', '.join(known)}.")
    return forms.unknown_key(key, known, _SECTIONS[section])


def _values(level: dict[str, Node], op: Op) -> dict[str, Node]:
    values = {key: node for key, node in level.items() if key in VALUE_KEYS}
    for section in ("attrs", "inputs"):
        if section in level:
            values |= _section(level[section], section, op)
    return values


@once
def _section(node: Node, section: str, op: Op) -> dict[str, Node]:
    return forms.named(node, lambda key: _resolve(key.text or "", section, op))


def _matrix(level: dict[str, Node], op: Op) -> dict[str, list[Node]]:
    return _lists(level["matrix"], op) if "matrix" in level else {}


@once
def _lists(section: Node, op: Op) -> dict[str, list[Node]]:
    reals = {attribute.name for attribute in op.attributes if attribute.kind == "float"}
    matrix = {}
    varied: set[str] = set()
    for key, node in _section(section, "matrix", op).items():
        if node.items == [] or node.text == "":
            raise node.error("no values are listed, so there would be no case. List some.")
        for name in key.split(JOIN):
            if name in varied:
                raise node.error(f"{name} is in the matrix twice. Keep one of them.")
            varied.add(name)
        if key in reals:
            forms.without_decimal_commas(node, None)
        matrix[key] = [entry for item in node.items or [node] for entry in _entries(key, item)]
    return matrix


def _entries(key: str, node: Node) -> list[Node]:
    if not (node.text or "").lower().startswith("lad"):
        return [node]
    if key not in AXIS_LETTERS:
        raise node.error("`ladder` lists the sizes of one axis. Write it as in C: ladder.")
    forms.choice(["ladder"]).read(node)
    return [Rung(node.line, node.key, str(size)) for size in _LADDER]


def choices(lengths: Sequence[int], pairwise: bool) -> Iterator[tuple[int, ...]]:
    """The combinations of lists of these lengths, as positions. The last list varies fastest."""
    if not pairwise or len(lengths) < 3:
        return itertools.product(*map(range, lengths))
    longest_first = sorted(range(len(lengths)), key=lambda key: -lengths[key])
    rows = _all_pairs([lengths[key] for key in longest_first])
    places = [longest_first.index(key) for key in range(len(lengths))]
    return iter(sorted({tuple(row[place] for place in places) for row in rows}))


def _all_pairs(lengths: Sequence[int]) -> list[list[int]]:
    """Combinations in which every two values of any two lists meet.

    It starts from the product of the first two lists, and adds one list at a time. Each row takes
    the new list's value that covers the most missing pairs, and new rows cover what is left.
    """
    rows = [list(pair) for pair in itertools.product(range(lengths[0]), range(lengths[1]))]
    for column, length in enumerate(lengths[2:], start=2):
        missing = {
            (earlier, theirs, own)
            for earlier in range(column)
            for theirs in range(lengths[earlier])
            for own in range(length)
        }

        def pairs(row: list[int], own: int) -> set[tuple[int, int, int]]:
            return {(earlier, theirs, own) for earlier, theirs in enumerate(row)}

        for row in rows:
            # Starting from another value in each row spreads those that add nothing new.
            values = [(sum(row) + step) % length for step in range(length)]
            gains = [len(pairs(row, own) & missing) for own in values]
            own = values[gains.index(max(gains))]
            missing -= pairs(row, own)
            row.append(own)
        while missing:
            own = min(missing)[2]
            row = [
                next((v for v in range(lengths[earlier]) if (earlier, v, own) in missing), 0)
                for earlier in range(column)
            ]
            missing -= pairs(row, own)
            rows.append([*row, own])
    return rows
