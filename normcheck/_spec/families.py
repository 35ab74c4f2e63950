"""A document's top level merged into each of its cases, before the matrix is multiplied out.

Each entry of `cases` becomes a `Family`: one op, a value for some keys and a list for others.
Misspelt and misplaced keys are refused here, with a hint at what was meant.
"""

import math
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass

from normcheck._core.case import KEYS
from normcheck._core.spellings import accepted_name
from normcheck._ops import all_ops, get_op
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.definitions import read_definition
from normcheck._spec.matrix import COMBINATIONS, LADDER, choices
from normcheck._spec.nodes import Node, SpecError, once
from normcheck._spec.suites import DRAWN_SUITES
from normcheck._spec.tolerances import TERMS

# Each key with its help. Those that a matrix may vary are declared as fields of `Case`.
_HEAD = {
    "name": "Names the case in its id, and seeds its random data.",
    "op": "The operation under test.",
    "define": "Makes `op` an op of your own: inputs, attributes, and formulas.",
    "attrs": "The op's attributes.",
    "inputs": "A recipe for each input. One left out is random; null makes an optional one absent.",
    "matrix": "Every combination of these lists is a case. For an axis, `ladder` lists many sizes.",
}
VALUE_KEYS = {name: key.help for name, key in KEYS.items()} | {
    "data": "`hard` gives the inputs that are left out data made to expose faults.",
    "combine": "`pairwise` keeps a part of the matrix in which every pair of values occurs.",
    "seed": "Of the random data. Default: 0.",
    "tolerance": "atol + rtol * |expected| + ulp * spacing, in place of the derived bound.",
    "expected": "Literal answers, by output.",
    "quantization": "real = scale * (code - zero_point), for each tensor of codes.",
    "dtypes": "By tensor: float32 beside a narrower type, or an integer type for a parameter.",
    "memory": "Strides, gaps, alignments and an offset: of x and its like, or by tensor.",
}
MATRIX_KEYS = (*KEYS, "data", "seed")
CASE_KEYS = _HEAD | VALUE_KEYS
TOP_KEYS = CASE_KEYS | {
    "cases": "Each entry has a name and overrides the keys above. `standard` draws them by rule."
}
FREE_PREFIX = "x-"  # of top-level keys that only hold anchors
JOIN = "+"  # between inputs that share one key of the matrix
_SECTIONS = {"attrs": "attribute", "inputs": "input", "matrix": "matrix key"}


@dataclass(frozen=True)
class Family:
    """The cases of one name. Keys, attributes, inputs and axis letters share one namespace."""

    node: Node
    name: str
    op: Op
    values: dict[str, Node]
    matrix: dict[str, list[Node]]
    inherited_axes: Collection[str]  # that the top level's matrix sets in this case's own shape
    suite: str = ""  # the one whose rule draws the cases, in place of a matrix

    @property
    def is_pairwise(self) -> bool:
        node = self.values.get("combine")
        return bool(node and not node.is_null and scalars.choice(node, COMBINATIONS) == "pairwise")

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


def read_families(document: Node) -> list[Family]:
    """One family for each entry of `cases`, or a single one for a document without that key."""
    top = _keys(document, TOP_KEYS)
    entries: list[tuple[Node, dict[str, Node]]] = [(document, {})]
    suite = ""
    if "cases" in top and top["cases"].text and not top["cases"].is_null:
        suite = scalars.choice(top["cases"], DRAWN_SUITES)
    elif "cases" in top:
        listed = scalars.items(top["cases"], "[{name: plain}, {name: fused, ...}]")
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
        axes = (matrix.keys() - own_matrix.keys()) & set(scalars.AXIS_LETTERS) if has_shape else ()
        name = _name(node, top if node is document else case, op, node is document)
        values = _values(top, seen) | own
        says_no_size = "shape" not in values and not matrix
        rule = "standard" if op.definition and says_no_size and not suite else suite
        families.append(Family(node, name, op, values, matrix, axes, rule))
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
        raise scalars.unknown_key(key, known, "key")

    if node.entries is None:
        example = "op: layer_norm" if "cases" in known else "name: plain"
        raise node.error(f"expected keys and values, such as '{example}', not '{node}'.")
    return scalars.named(node, resolve)


def _name(node: Node, keys: dict[str, Node], op: Op, is_document: bool) -> str:
    if "name" in keys:
        return scalars.name(keys["name"])
    if not is_document:
        raise node.error("cases: this entry has no name. Add one, such as name: plain.")
    return op.name


def _op(case: dict[str, Node], top: dict[str, Node], place: Node) -> Op:
    node = case.get("op") or top.get("op")
    if node is None:
        raise place.error("the key 'op' is missing. Add one, such as op: layer_norm.")
    if definition := _definition(case, top):
        return read_definition(definition, node, tuple(TOP_KEYS))
    return _named_op(node)


def _definition(case: dict[str, Node], top: dict[str, Node]) -> Node | None:
    """A case's `define`: its own, or the top level's unless the case names another op."""
    has_other_op = "op" in case and ("op" not in top or case["op"].text != top["op"].text)
    return case.get("define") or (None if has_other_op else top.get("define"))


@once
def _named_op(node: Node) -> Op:
    with node.blamed():
        return get_op(scalars.text(node, "the name of an op"))


def _known(section: str, op: Op) -> list[str]:
    attributes = [attribute.name for attribute in op.attributes]
    inputs = [tensor.name for tensor in op.inputs if not tensor.offered]
    if section == "matrix":
        return [*MATRIX_KEYS, *attributes, *inputs, *scalars.AXIS_LETTERS]
    return attributes if section == "attrs" else inputs


def _resolve(spelling: str, section: str, op: Op) -> str | None:
    if section != "matrix":
        return accepted_name(spelling, _known(section, op))
    if JOIN in spelling:
        names = (_resolve(part, "inputs", op) for part in spelling.split(JOIN))
        return JOIN.join(filter(None, names)) or None
    if spelling in op.keywords:  # a user's input may be named w
        return accepted_name(spelling, _known(section, op))
    return scalars.axis_letter(spelling) or accepted_name(spelling, _known(section, op))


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
    return scalars.unknown_key(key, known, _SECTIONS[section])


def _values(level: dict[str, Node], op: Op) -> dict[str, Node]:
    values = {key: node for key, node in level.items() if key in VALUE_KEYS}
    for section in ("attrs", "inputs"):
        if section in level:
            values |= _section(level[section], section, op)
    return values


@once
def _section(node: Node, section: str, op: Op) -> dict[str, Node]:
    return scalars.named(node, lambda key: _resolve(key.text or "", section, op))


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
            scalars.refuse_decimal_commas(node)
        matrix[key] = [entry for item in node.items or [node] for entry in _entries(key, item)]
    return matrix


def _entries(key: str, node: Node) -> list[Node]:
    if not (node.text or "").lower().startswith("lad"):
        return [node]
    if key not in scalars.AXIS_LETTERS:
        raise node.error("`ladder` lists the sizes of one axis. Write it as in C: ladder.")
    scalars.choice(node, ["ladder"])
    return [Rung(node.line, node.key, str(size)) for size in LADDER]
