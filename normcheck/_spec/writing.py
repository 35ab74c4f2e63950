"""A case written out as a spec of its own."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from normcheck._core.case import KEYS, Case
from normcheck._core.dtypes import Quantization
from normcheck._core.layouts import Memory
from normcheck._ops import op_for
from normcheck._ops.base.op import Op


def case_keys(case: Case) -> dict[str, object]:
    """The keys of a spec that describe the call, but not its data."""
    shown = [
        *(["axes"] if "axes" in case.attrs else []),
        *op_for(case).decisive_attributes(case),
    ]
    entries: dict[str, object] = {"op": case.op}
    if case.define:
        entries["define"] = case.define.document()
    entries |= dict(_keys(case))
    if case.quantization:
        entries["quantization"] = {name: _scales(each) for name, each in case.quantization.items()}
    if case.dtypes:
        entries["dtypes"] = {name: dtype.name for name, dtype in case.dtypes.items()}
    if case.memory:
        entries["memory"] = {name: _memory(memory) for name, memory in case.memory.items()}
    if shown:
        entries["attrs"] = {key: case.attrs[key] for key in shown}
    return entries


def presence(op: Op, present: Collection[str]) -> dict[str, str | None]:
    """What `inputs` has to say for a case to have just these."""
    differing = (t for t in op.inputs if t.optional and (t.name in present) == t.is_variant)
    return {tensor.name: "random" if tensor.is_variant else None for tensor in differing}


def _scales(scaled: Quantization) -> dict[str, object]:
    if not scaled.axis:
        return {"scale": scaled.scale, "zero_point": scaled.zero_point}
    lists = {"scale": scaled.scales, "zero_point": scaled.zero_points}
    return {key: {scaled.axis: list(values)} for key, values in lists.items()}


def _memory(memory: Memory) -> dict[str, object]:
    parts = {key: part for key, part in vars(memory).items() if part}
    return {key: dict(part) if isinstance(part, tuple) else part for key, part in parts.items()}


def as_yaml(document: Mapping[str, Any]) -> str:
    """A line for each key, and within `define` for each input and each formula."""
    lines = []
    for key, value in document.items():
        lines.append("define:" if key == "define" else _entry(key, value))
        for section, entries in value.items() if key == "define" else ():
            if section in ("inputs", "let", "outputs"):
                lines += [f"  {section}:", *(f"    {_line(*entry)}" for entry in entries.items())]
            else:
                lines.append(f"  {_entry(section, entries)}")
    return "".join(f"{line}\n" for line in lines)


def _line(key: str, value: object) -> str:
    """Outside of braces, a formula needs no quotes for its commas."""
    if isinstance(value, str):
        return _dumped({key: value}, default_flow_style=False, width=math.inf)
    return _entry(key, value)


def on_one_line(document: Mapping[str, object]) -> str:
    return _dumped(document, default_flow_style=True, sort_keys=False, width=1000)


def _dumped(document: Mapping[str, object], **options: Any) -> str:
    import yaml  # slow to import, and a run that passes writes no spec

    return str(yaml.safe_dump(document, **options)).strip()


def without_definition(line: str) -> str:
    """A case that is written on one line, less its `define`, which is long and the user's own."""
    import yaml

    keys = yaml.safe_load(line)
    return on_one_line(keys) if keys.pop("define", None) else line


def _keys(case: Case) -> Iterator[tuple[str, object]]:
    """The keys of one value that differ from their defaults."""
    for name, key in KEYS.items():
        value = getattr(case, name)
        default = getattr(case, key.like) if key.like else getattr(Case, name, None)
        if key.kind == "shape":
            yield name, [case.sizes[axis] for axis in case.layout.order]
        elif value != default:
            yield name, value.name if key.kind in ("dtype", "layout") else value


def _entry(key: str, value: object) -> str:
    return on_one_line({key: value}).removeprefix("{").removesuffix("}")
