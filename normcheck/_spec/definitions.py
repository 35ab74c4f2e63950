"""The key `define`: an op of the user's own."""

import keyword
import re
from collections.abc import Collection
from dataclasses import replace

from normcheck._core.case import Definition
from normcheck._core.errors import suggest
from normcheck._formula.parser import leaves_named, parse
from normcheck._formula.primitives import PUBLIC_FUNCTIONS
from normcheck._ops import defined_op, find_op
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.nodes import KeyValue, Node, once

SECTIONS = {
    "inputs": "Each is over `all` of x's axes, the reduced `axes`, the `rest`, `none`, or letters.",
    "attrs": "Numbers, each with its default. The op also has `axes`.",
    "outputs": "A formula for each. It may use the earlier outputs.",
}
BACKWARD = "The op takes dNAME for each output too, and gives dNAME for each input in their place."
OVER = ("all", "axes", "rest", "none")
_NAME = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
# A kernel gets these beside its op's own.
_KEYWORDS = ("axes", "axis_names", "options", "out", "rank", "strides", "scale_axes", "param_axes")
_MOST_ENTRIES = 16


@once
def read_definition(node: Node, op: Node, keys: tuple[str, ...]) -> Op:
    """`keys` are those of a case, which share a namespace with the inputs and attributes."""
    name = _name(op, ["describe"], scalars.text(op, "a name for your op"))
    if built_in := find_op(name):
        raise op.error(
            f"{built_in.name} is built in. Give your op another name, such as my_{name}, "
            "or remove `define`."
        )
    sections = scalars.fields(node, [*SECTIONS, "backward"])
    for key, example in (("inputs", "{x: all, gamma: axes}"), ("outputs", "{y: x * gamma}")):
        if key not in sections or sections[key].is_null or sections[key].entries == {}:
            raise node.error(f"the key '{key}' is missing. Add one, such as {key}: {example}.")
    taken = {*keys, *_KEYWORDS, *PUBLIC_FUNCTIONS}
    sections["outputs"] = _rejoined(sections["outputs"])
    inputs, attrs, outputs = (_entries(sections.get(key), taken) for key in SECTIONS)
    over = {name: _over(entry) for name, entry in inputs.items()}
    if over.get("x") != "all":
        problem = "the tensor that `shape` describes is named x. Write x: all."
        raise inputs.get("x", sections["inputs"]).error(problem)

    # What depends on no tensor of x's shape would be the same in every box.
    data, used = {name for name in over if over[name] == "all"}, set[str]()
    formulas: dict[str, str] = {}
    for output, entry in outputs.items():
        text = scalars.text(entry, "a formula")
        with entry.blamed():
            formula = parse(text, leaves_named([*inputs, *attrs, *formulas]), attrs)
        if not formula.names & data:
            raise entry.error("this depends on no input that is over `all`. Use x in it.")
        formulas[output] = " ".join(text.split())
        data.add(output)
        used |= formula.names
    for unused, entry in (inputs | attrs).items():
        if unused not in used:
            raise entry.error(f"no formula uses {unused}. Use it, or remove it.")
    is_backward = "backward" in sections and scalars.boolean(sections["backward"])
    for clash in (name for name in (*inputs, *outputs) if is_backward and f"d{name}" in taken):
        problem = f"the gradient of {clash} is d{clash}, but that name has another meaning here."
        raise (inputs | outputs)[clash].error(f"{problem} Rename one of them.")
    definition = Definition(
        tuple({"x": "all", **over}.items()),
        tuple((name, scalars.finite(entry)) for name, entry in attrs.items()),
        tuple(formulas.items()),
        is_backward,
    )
    found = defined_op(name, definition)
    for attribute in found.attributes[1:]:
        scalars.finite(attrs[attribute.name], attribute.minimum)
    return found


def _rejoined(outputs: Node) -> Node:
    """Inside { }, YAML ends a formula at each comma, and takes what follows for a key."""
    entries: dict[str, KeyValue] = {}
    last = ""
    for key, entry in (outputs.entries or {}).items():
        start = (entries[last].value.text or "") if entries else ""
        if entry.value.text == "" and start.count("(") > start.count(")"):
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
    if len(entries) > _MOST_ENTRIES:
        raise section.error(f"there are {len(entries)}, and at most {_MOST_ENTRIES} are read.")
    taken.update(entries)
    return entries


def _name(node: Node, taken: Collection[str], name: str) -> str:
    if not _NAME.fullmatch(name):
        raise node.error(f"'{node}' is no name. Use a letter, then up to 39 letters, digits or _.")
    if name in taken or keyword.iskeyword(name) or set(name) <= set(scalars.AXIS_LETTERS):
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
