"""The key `define`: an op of the user's own."""

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from normcheck._core.case import Definition
from normcheck._core.dtypes import ALL_DTYPES, BOOL, DTYPES, FLOAT64
from normcheck._core.errors import CaseError, suggest
from normcheck._formula.expression import Expression, parts_of
from normcheck._formula.parser import parse_all, parse_number
from normcheck._ops import defined_op, find_op
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.nodes import KeyValue, Node, once

SECTIONS = {
    "inputs": "Each is over `all` of x's axes, the reduced `axes`, the `rest`, `none`, or letters.",
    "attrs": "Numbers, each with its default. The op also has `axes`.",
    "let": "A formula for each named step that is no output.",
    "outputs": "A formula for each. It may use the steps and the other outputs.",
}
FIXED_DTYPES = "Inputs and outputs that have one dtype in all cases, such as masks and indices."
SWITCHES = {
    "backward": "The op takes dNAME for each output too, and gives dNAME for each input.",
    "keep_brackets": "A kernel may not multiply out a sum while it rounds to a half type.",
}
OVER = ("all", "axes", "rest", "none")
DETAILS = {
    "sizes": "Its lengths along the axes where they are not x's, such as {C: C // 2}.",
    "optional": "A case may leave it out, and with it its term or factor.",
    "gradient": "With false, the backward pass gives none for it.",
    "values": "`positive`, or the least and the most of the whole numbers that it holds.",
    "also": "Further whole numbers that it may hold, such as an index that is ignored.",
    "rows": "Along its last axis, its `halves` or `pairs` are equal, or it has `probabilities`.",
}
ROWS = ("halves", "pairs", "probabilities", "log_probabilities")
_NAME = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
# A kernel gets these beside its op's own.
_KEYWORDS = ("axes", "axis_names", "options", "out", "rank", "strides", "scale_axes", "param_axes")
MOST_ENTRIES = 64


@once
def read_definition(node: Node, op: Node, keys: tuple[str, ...]) -> Op:
    """`keys` are those of a case, which share a namespace with the inputs and attributes."""
    name = _name(op, ["describe"], scalars.text(op, "a name for your op"))
    if built_in := find_op(name):
        raise op.error(
            f"{built_in.name} is built in. Give your op another name, such as my_{name}, "
            "or remove `define`."
        )
    sections = scalars.fields(node, [*SECTIONS, "dtypes", *SWITCHES])
    for key, example in (("inputs", "{x: all, gamma: axes}"), ("outputs", "{y: x * gamma}")):
        if key not in sections or sections[key].is_null or sections[key].entries == {}:
            raise node.error(f"the key '{key}' is missing. Add one, such as {key}: {example}.")
    taken = set(keys)
    sections |= {key: _rejoined(sections[key]) for key in ("let", "outputs") if key in sections}
    inputs, attrs, steps, outputs = (_entries(sections.get(key), taken) for key in SECTIONS)
    described = {name: _described(entry) for name, entry in inputs.items()}
    over = {name: _over(keys["over"]) for name, keys in described.items()}
    dtypes = _dtypes(sections.get("dtypes"), inputs, outputs)
    details = tuple(
        (name, key, _detail(key, entry, attrs))
        for name, keys in described.items()
        for key, entry in keys.items()
        if key != "over"
    )
    main = _main_input(sections["inputs"], over, dtypes, details)
    texts = {
        n: " ".join(scalars.text(e, "a formula").split()) for n, e in (steps | outputs).items()
    }
    try:
        formulas = parse_all(texts, inputs, attrs)
    except CaseError as error:
        raise (steps | outputs)[error.key].error(error.message) from None
    _check_use(formulas, inputs, attrs, steps, outputs, details)
    is_backward, keep_brackets = (k in sections and scalars.boolean(sections[k]) for k in SWITCHES)
    for clash in (name for name in (*inputs, *outputs) if is_backward and f"d{name}" in taken):
        problem = f"the gradient of {clash} is d{clash}, but that name has another meaning here."
        raise (inputs | outputs)[clash].error(f"{problem} Rename one of them.")
    definition = Definition(
        tuple({main: "all", **over}.items()),
        tuple((name, scalars.finite(entry)) for name, entry in attrs.items()),
        tuple((name, texts[name]) for name in outputs),
        is_backward,
        tuple((name, texts[name]) for name in steps),
        tuple(dtypes.items()),
        details,
        keep_brackets,
    )
    found = defined_op(name, definition)
    for attribute in found.attributes[1:]:
        read = scalars.integer if attribute.kind == "int" else scalars.finite
        read(attrs[attribute.name], attribute.minimum)
    for tensor in (tensor for tensor in found.inputs if tensor.meaning == "whole"):
        _check_whole_values(inputs[tensor.name], tensor.name, formulas, definition)
    if not found.outputs:
        raise sections["backward"].error("no output has a gradient for any input.")
    return found


def is_free(name: str, taken: Collection[str]) -> bool:
    """Whether an input, a step or an output may have this name."""
    has_meaning = name in taken or name in _KEYWORDS or set(name) <= set(scalars.AXIS_LETTERS)
    return bool(_NAME.fullmatch(name)) and not (has_meaning or keyword.iskeyword(name))


def _main_input(
    node: Node,
    over: Mapping[str, str],
    dtypes: Mapping[str, str],
    details: Collection[tuple[str, str, Any]],
) -> str:
    """The one that a case's shape and dtype describe: x, or else the first that can be."""
    special = {name for name, dtype in dtypes.items() if ALL_DTYPES[dtype].is_quantized}
    special |= {name for name, key, value in details if key == "optional" and value}
    sizes = ((name, value) for name, key, value in details if key == "sizes")
    special |= {name for name, own in sizes if not all(text.isdigit() for _, text in own)}
    fitting = [name for name in over if over[name] == "all" and name not in special]
    if not fitting:
        raise node.error(
            "`shape` describes the first input of floats that is over `all` and not optional, and "
            "there is none. Write one, such as x: all."
        )
    has_own_sizes = {name for name, key, _ in details if key == "sizes"}
    return "x" if "x" in fitting and "x" not in has_own_sizes else fitting[0]


def _check_use(
    formulas: Mapping[str, Expression],
    inputs: Mapping[str, Node],
    attrs: Mapping[str, Node],
    steps: Mapping[str, Node],
    outputs: Mapping[str, Node],
    details: Collection[tuple[str, str, Any]],
) -> None:
    parts = parts_of(formulas[name] for name in outputs)
    used = {str(part) for part in parts if not part.operands}
    used |= {name for name in steps if formulas[name] in parts}
    used |= set(re.findall(r"\w+", str([value for _, _, value in details])))
    if any("G" in part.axes for part in parts):
        if len(named := attrs.keys() & {"groups", "block"}) != 1:
            problem = (
                "G needs one of the attributes `groups` and `block`, as in attrs: {groups: 8}."
            )
            raise next(iter(outputs.values())).error(problem)
        used |= named
    for name, entry in outputs.items():
        if formulas[name].names.isdisjoint(inputs):
            raise entry.error("this depends on no input.")
    for name, entry in {**inputs, **attrs, **steps}.items():
        if name not in used:
            raise entry.error(f"no formula uses {name}. Use it, or remove it.")
    optional = {name for name, key, value in details if key == "optional" and value}
    for name in optional:
        if problem := _cannot_drop_out(name, parts, [formulas[each] for each in outputs], inputs):
            raise inputs[name].error(f"{name} cannot be optional: {problem}.")


def _cannot_drop_out(
    name: str, parts: list[Expression], outputs: list[Expression], inputs: Collection[str]
) -> str:
    """An absent input takes with it the term or the factor in which it is the only input."""

    def has_only_it(part: Expression) -> bool:
        return part.names & set(inputs) == {name}

    if any(map(has_only_it, outputs)):
        return "an output depends on nothing else"
    for step in (part for part in parts if not has_only_it(part)):
        is_term = step.applies("+", "*") or (
            step.applies("-", "/") and not has_only_it(step.operands[0])
        )
        if any(map(has_only_it, step.operands)) and not is_term:
            return f"it is no mere term or factor of {step.summary}"
    return ""


def _check_whole_values(
    node: Node, name: str, formulas: Mapping[str, Expression], definition: Definition
) -> None:
    indices = (p.operands[1] for p in parts_of(formulas.values()) if p.applies("gather"))
    is_known = "values" in definition.details_of(name) or (name, BOOL.name) in definition.dtypes
    if not (is_known or any(name in index.names for index in indices)):
        raise node.error(
            f"{name} is no index, so it needs a range, as in {{over: rest, values: [0, 9]}}."
        )


def _described(node: Node) -> dict[str, Node]:
    """An input's keys. A bare word says what it is over."""
    keys = {"over": node} if node.entries is None else scalars.fields(node, ["over", *DETAILS])
    if "over" not in keys:
        raise node.error("the key 'over' is missing. Add one, such as over: all.")
    return keys


def _detail(key: str, node: Node, attrs: Collection[str]) -> Any:
    def size(entry: Node) -> str:
        text = " ".join(scalars.text(entry, "a size, such as 3 or C // 2").split())
        with entry.blamed():
            parse_number(text, attrs)
        return text

    match key:
        case "sizes":
            entries = scalars.fields(node, [*scalars.AXIS_LETTERS], "axis")
            return tuple((letter, size(entry)) for letter, entry in entries.items())
        case "values" if node.items is None:
            return scalars.choice(node, ["positive"])
        case "values":
            return tuple(map(size, scalars.items(node, "[0, C - 1]", 2)))
        case "also":
            return tuple(map(scalars.integer, node.items or [node]))
        case "rows":
            return scalars.choice(node, ROWS)
    return scalars.boolean(node)


def _dtypes(node: Node | None, inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    entries = {} if node is None else scalars.fields(node, [*inputs, *outputs], "tensor")
    found = {}
    for name, entry in entries.items():
        dtype = ALL_DTYPES.get(entry.text or "") or scalars.dtype(entry)
        if (
            name in outputs
            and dtype.is_integer
            and (dtype.name not in DTYPES or dtype.itemsize > 2)
        ):
            raise entry.error(f"an output has floats, or codes of up to 16 bits, but not {dtype}.")
        if dtype == FLOAT64:
            raise entry.error("float64 is for a whole case. Write dtype: float64.")
        found[name] = dtype.name
    return found


def _rejoined(outputs: Node) -> Node:
    """Inside { }, YAML ends a formula at each comma, and takes what follows for a key."""
    entries: dict[str, KeyValue] = {}
    last = ""
    for key, entry in (outputs.entries or {}).items():
        start = (entries[last].value.text or "") if entries else ""
        if entry.value.text == "" and sum(map(start.count, "([")) > sum(map(start.count, ")]")):
            whole = replace(entries[last].value, text=f"{start}, {key}", memo=None)
            entries[last] = replace(entries[last], value=whole)
        else:
            entries[last := key] = entry
    return replace(outputs, entries=entries) if entries else outputs


def _entries(section: Node | None, taken: set[str]) -> dict[str, Node]:
    """Adds their names to `taken`."""
    if section is None:
        return {}
    entries = scalars.named(section, lambda key: _name(key, taken, key.text or ""), "{name: ...}")
    if len(entries) > MOST_ENTRIES:
        raise section.error(f"there are {len(entries)}, and at most {MOST_ENTRIES} are read.")
    taken.update(entries)
    return entries


def _name(node: Node, taken: Collection[str], name: str) -> str:
    if not _NAME.fullmatch(name):
        raise node.error(f"'{node}' is no name. Use a letter, then up to 39 letters, digits or _.")
    if not is_free(name, taken):
        raise node.error(f"the name '{name}' has another meaning here. Choose another.")
    return name


def _over(node: Node) -> str:
    text = scalars.text(node, "all, axes, rest, none, or axis letters")
    if text.lower() in OVER:
        return text.lower()
    letters = [scalars.axis_letter(letter) for letter in text]
    if None in letters or len(set(letters)) < len(letters):
        raise node.error(
            f"'{node}' names no axes. {suggest(text, OVER)} Or give letters, as in NW."
        )
    return "".join(letter for letter in scalars.AXIS_LETTERS if letter in letters)
