"""The key `define`: an op of the user's own."""

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from normcheck._core.case import Definition
from normcheck._core.dtypes import ALL_DTYPES, BOOL, DTYPES, FLOAT64
from normcheck._core.errors import CaseError, suggest
from normcheck._formula.expression import AXIS_LETTERS, Expression, parts_of
from normcheck._ops import defined_op, find_op
from normcheck._ops.base.defined import DefinedOp
from normcheck._ops.base.op import Op
from normcheck._spec import forms
from normcheck._spec.forms import Form, boolean, either, form
from normcheck._spec.keys import LETTERS, any_dtype, attribute_form
from normcheck._spec.nodes import KeyValue, Node, once

MOST_ENTRIES = 64
_OVER = ("all", "axes", "rest", "none")
_NAME = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
# A kernel gets these beside its op's own.
_KEYWORDS = ("axes", "axis_names", "options", "out", "rank", "strides", "scale_axes", "param_axes")


@form(either({"enum": list(_OVER)}, LETTERS))
def _over(node: Node) -> str:
    text = forms.text(node, "all, axes, rest, none, or axis letters")
    if text.lower() in _OVER:
        return text.lower()
    letters = [forms.axis_letter(letter) for letter in text]
    if None in letters or len(set(letters)) < len(letters):
        advice = f"{suggest(text, _OVER)} Or give letters, as in NW."
        raise node.error(f"'{node}' names no axes. {advice}")
    return "".join(letter for letter in AXIS_LETTERS if letter in letters)


def _formula(what: str) -> Form[str]:
    schema = {"type": ["string", "integer"]}
    return Form(lambda node: " ".join(forms.text(node, what).split()), schema)


_SIZE = _formula("a size, such as 3 or C // 2")
_RANGE, _POSITIVE = forms.list_of(_SIZE, "[0, C - 1]", 2), forms.choice(["positive"])


@form(either(_POSITIVE.schema, _RANGE.schema))
def _values(node: Node) -> str | tuple[str, ...]:
    return _POSITIVE.read(node) if node.items is None else _RANGE.read(node)


_SIZES = forms.by_axis(_SIZE).then(lambda _, sizes: tuple(sizes.items()))
_DETAILS = forms.record(
    {
        "over": _over,
        "sizes": _SIZES.about("Its lengths where they are not x's, such as {C: C // 2}."),
        "optional": boolean.about("A case may leave it out, and with it its term or factor."),
        "gradient": boolean.about("With false, the backward pass gives none for it."),
        "values": _values.about("`positive`, or the least and the most of its whole numbers."),
        "also": forms.one_or_more(forms.integer(), "[-100]").about(
            "Further whole numbers that it may hold, such as an index that is ignored."
        ),
        "rows": forms.choice(["halves", "pairs", "probabilities", "log_probabilities"]).about(
            "Along its last axis, its `halves` or `pairs` are equal, or it has `probabilities`."
        ),
    },
    required={"over": "all"},
)


@form(either(_over.schema, _DETAILS.schema))
def _input(node: Node) -> dict[str, Any]:
    """A bare word says what it is over."""
    return {"over": _over.read(node)} if node.entries is None else _DETAILS.read(node)


@form({"enum": list(ALL_DTYPES)})
def _fixed_dtype(node: Node) -> str:
    dtype = ALL_DTYPES.get(node.text or "") or any_dtype.read(node)
    if dtype == FLOAT64:
        raise node.error("float64 is for a whole case. Write dtype: float64.")
    return dtype.name


def _section(entry: Form[Any]) -> Form[dict[str, Any]]:
    """A mapping whose keys are names that the user chooses."""

    def read(node: Node) -> dict[str, Any]:
        entries = forms.named(_rejoined(node), lambda key: _name(key, key.text), "{name: ...}")
        if len(entries) > MOST_ENTRIES:
            raise node.error(f"there are {len(entries)}, and at most {MOST_ENTRIES} are read.")
        return {name: entry.read(value) for name, value in entries.items()}

    return Form(read, forms.object_of({}, entry.schema))


def _rejoined(section: Node) -> Node:
    """Inside { }, YAML ends a formula at each comma, and takes what follows for a key."""
    entries: dict[str, KeyValue] = {}
    last = ""
    for key, entry in (section.entries or {}).items():
        start = (entries[last].value.text or "") if entries else ""
        if entry.value.text == "" and sum(map(start.count, "([")) > sum(map(start.count, ")]")):
            whole = replace(entries[last].value, text=f"{start}, {key}", memo=None)
            entries[last] = entries[last]._replace(value=whole)
        else:
            entries[last := key] = entry
    return replace(section, entries=entries) if entries else section


def _name(node: Node, name: str | None) -> str:
    if not (name and _NAME.fullmatch(name)):
        raise node.error(f"'{node}' is no name. Use a letter, then up to 39 letters, digits or _.")
    return name


def is_free(name: str, taken: Collection[str]) -> bool:
    """Whether an input, a step or an output may have this name."""
    has_meaning = name in taken or name in _KEYWORDS or set(name) <= set(AXIS_LETTERS)
    return bool(_NAME.fullmatch(name)) and not (has_meaning or keyword.iskeyword(name))


_FORMULAS = _section(_formula("a formula"))
_REQUIRED = {"inputs": "{x: all, gamma: axes}", "outputs": "{y: x * gamma}"}
DEFINE = forms.record(
    {
        "inputs": _section(_input).about(
            "Each is over `all` of x's axes, the reduced `axes`, the `rest`, `none`, or letters."
        ),
        "attrs": _section(forms.number()).about("Numbers with defaults. The op also has `axes`."),
        "let": _FORMULAS.about("A formula for each named step that is no output."),
        "outputs": _FORMULAS.about("A formula for each, which may use steps and other outputs."),
        # The keys are tensors, which can be resolved only once the other sections are read.
        "dtypes": Form(lambda node: node, forms.object_of({}, _fixed_dtype.schema)).about(
            "Inputs and outputs that have one dtype in all cases, such as masks and indices."
        ),
        "backward": boolean.about(
            "The op takes dNAME for each output too, and gives dNAME for each input."
        ),
        "keep_brackets": boolean.about(
            "A kernel may not multiply out a sum while it rounds to a half type."
        ),
    },
    required=_REQUIRED,
)


@once
def read_definition(node: Node, op: Node, keys: tuple[str, ...]) -> Op:
    """Read and check the `define` in `node`, and return its op, whose name is in `op`.

    `keys` are those of a case, which share a namespace with the inputs and attributes.
    """
    name = _name(op, forms.text(op, "a name for your op"))
    if not is_free(name, ["describe"]):
        raise op.error(f"the name '{name}' has another meaning here. Choose another.")
    if built_in := find_op(name):
        raise op.error(
            f"{built_in.name} is built in. Give your op another name, such as my_{name}, "
            "or remove `define`."
        )
    sections: dict[str, Any] = {"attrs": {}, "let": {}} | DEFINE.read(node)
    for key in _REQUIRED:
        if not sections[key]:
            raise node.error(
                f"the key '{key}' is missing. Add one, such as {key}: {_REQUIRED[key]}."
            )
    tensors = forms.record(
        dict.fromkeys(sections["inputs"] | sections["outputs"], _fixed_dtype), "tensor"
    )
    sections["dtypes"] = tensors.read(sections["dtypes"]) if "dtypes" in sections else {}
    try:
        _check_names(sections, set(keys))
        definition = _definition(sections)
        _check_formulas(DefinedOp(name, definition), definition)
        found = defined_op(name, definition)
        if not found.outputs:
            raise CaseError("backward", "no output has a gradient for any input.")
    except CaseError as error:
        raise node.at(*error.key.split(".")).error(error.message) from None
    for attribute in found.attributes[1:]:  # only the op knows which are counts
        attribute_form(attribute).read(node.at("attrs", attribute.name))
    return found


def _check_names(sections: Mapping[str, Any], taken: set[str]) -> None:
    for section in ("inputs", "attrs", "let", "outputs"):
        for name in sections[section]:
            if not is_free(name, taken):
                problem = f"the name '{name}' has another meaning here."
                raise CaseError(f"{section}.{name}", f"{problem} Choose another.")
            taken.add(name)
    for section in ("inputs", "outputs") if sections.get("backward") else ():
        for name in sections[section]:
            if f"d{name}" in taken:
                problem = f"the gradient of {name} is d{name}, but that name has another meaning"
                raise CaseError(f"{section}.{name}", f"{problem} here. Rename one of them.")


def _definition(sections: Mapping[str, Any]) -> Definition:
    inputs, dtypes = sections["inputs"], sections["dtypes"]
    for output in (output for output in sections["outputs"] if output in dtypes):
        dtype = ALL_DTYPES[dtypes[output]]
        if dtype.is_integer and (dtype.name not in DTYPES or dtype.itemsize > 2):
            problem = f"an output has floats, or codes of up to 16 bits, but not {dtype}."
            raise CaseError(f"dtypes.{output}", problem)
    over = {_main_input(inputs, dtypes): "all"} | {n: keys["over"] for n, keys in inputs.items()}
    details = ((name, *item) for name in inputs for item in inputs[name].items())
    return Definition(
        inputs=tuple(over.items()),
        attrs=tuple(sections["attrs"].items()),
        outputs=tuple(sections["outputs"].items()),
        backward=sections.get("backward", False),
        let=tuple(sections["let"].items()),
        dtypes=tuple(dtypes.items()),
        details=tuple((name, key, value) for name, key, value in details if key != "over"),
        keep_brackets=sections.get("keep_brackets", False),
    )


def _main_input(inputs: Mapping[str, dict[str, Any]], dtypes: Mapping[str, str]) -> str:
    """The one that a case's shape and dtype describe: x, or else the first that can be."""
    fitting = [
        name
        for name, keys in inputs.items()
        if keys["over"] == "all" and not keys.get("optional")
        if not (name in dtypes and ALL_DTYPES[dtypes[name]].is_quantized)
        if all(size.isdigit() for _, size in keys.get("sizes", ()))
    ]
    if not fitting:
        raise CaseError(
            "inputs",
            "`shape` describes the first input of floats that is over `all` and not optional, and "
            "there is none. Write one, such as x: all.",
        )
    return "x" if "x" in fitting and "sizes" not in inputs["x"] else fitting[0]


def _check_formulas(op: DefinedOp, definition: Definition) -> None:
    """Refuse what no formula uses, and each input that a case could not make or leave out."""
    formulas, inputs = op.statements(op.formula), [tensor.name for tensor in op.inputs]
    results = [formulas[tensor.name] for tensor in op.outputs]
    parts = parts_of(results)
    used = {name for each in (*results, *op.numbers_of_inputs) for name in each.names}
    used |= {name for name, _ in definition.let if formulas[name] in parts}
    if any("G" in part.axes for part in parts):
        if len(named := dict(definition.attrs).keys() & {"groups", "block"}) != 1:
            problem = "G needs one of the attributes `groups` and `block`"
            raise CaseError("outputs", f"{problem}, as in attrs: {{groups: 8}}.")
        used |= named
    for name, _ in definition.outputs:
        if formulas[name].names.isdisjoint(inputs):
            raise CaseError(f"outputs.{name}", "this depends on no input.")
    for section in ("inputs", "attrs", "let"):
        for name, _ in getattr(definition, section):
            if name not in used:
                problem = f"no formula uses {name}. Use it, or remove it."
                raise CaseError(f"{section}.{name}", problem)
    indices = {name for part in parts if part.applies("gather") for name in part.operands[1].names}
    for tensor in op.inputs:
        name, values = tensor.name, definition.details_of(tensor.name).get("values")
        if tensor.optional and (problem := _cannot_drop_out(name, parts, results, inputs)):
            raise CaseError(f"inputs.{name}", f"{name} cannot be optional: {problem}.")
        is_bounded = name in indices or tensor.dtype == BOOL
        if tensor.meaning == "whole" and (values == "positive" or not (values or is_bounded)):
            why = "has whole numbers" if values else "is no index"
            advice = "so it needs a range, as in {over: rest, values: [0, 9]}"
            raise CaseError(f"inputs.{name}", f"{name} {why}, {advice}.")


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
