"""A case written out as a spec of its own."""

from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

import yaml

from normcheck._core.case import KEYS, Case
from normcheck._ops import get_op
from normcheck._spec.fills import Recipe, sources
from normcheck._spec.plan import CasePlan


def as_document(plan: CasePlan, name: str) -> str:
    """A YAML document for a case whose inputs are all generated, none literal or from a file."""
    case, op = plan.case, get_op(plan.case.op)
    shown = [*(["axes"] if "axes" in case.attrs else []), *op.decisive_attributes(case)]
    inputs = [tensor.name for tensor in op.inputs if not tensor.offered]
    entries: dict[str, object] = {"name": name, "op": case.op, **dict(_keys(case))}
    if case.quantization:
        entries["quantization"] = {key: asdict(value) for key, value in case.quantization.items()}
    if shown:
        entries["attrs"] = {key: case.attrs[key] for key in shown}
    recipes = {key: _recipe(fill.recipe) for key, fill in plan.fills.items()}
    lines = [_entry(key, value) for key, value in entries.items()]
    return "\n".join([*lines, "inputs:", *(f"  {_entry(key, recipes.get(key))}" for key in inputs)])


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
    mapping = yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=1000)
    return mapping.strip().removeprefix("{").removesuffix("}")


def _recipe(recipe: Recipe) -> dict[str, Any]:
    source = recipe.source
    assert not isinstance(source, sources.Listed)
    numbers = astuple(source)  # type: ignore[call-overload]
    parts = {
        "scale": dict(recipe.scale),
        "shift": dict(recipe.shift),
        "clip": recipe.clip,
        "set": [{"at": dict(entry.at), "value": entry.value} for entry in recipe.overwrites],
    }
    base = {type(source).__name__.lower(): numbers if len(numbers) > 1 else numbers[0]}
    return base | {key: value for key, value in parts.items() if value}
