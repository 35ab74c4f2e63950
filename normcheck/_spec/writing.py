"""A case written out as a spec of its own."""

from dataclasses import asdict, astuple
from typing import Any

import yaml

from normcheck._ops import get_op
from normcheck._spec.fills import Recipe, sources
from normcheck._spec.plan import CasePlan


def as_document(plan: CasePlan, name: str) -> str:
    """A YAML document for a case whose inputs are all generated, none literal or from a file."""
    case, op = plan.case, get_op(plan.case.op)
    shown = [*(["axes"] if "axes" in case.attrs else []), *op.decisive_attributes(case)]
    inputs = [tensor.name for tensor in op.inputs if not tensor.offered]
    written = [case.sizes[axis] for axis in case.layout.order]
    document = {
        "name": name,
        "op": case.op,
        "dtype": case.dtype.name,
        "layout": case.layout.name,
        "shape": written,
        "output_layout": case.output_layout != case.layout and case.output_layout.name,
        "output_dtype": case.output_dtype != case.dtype and case.output_dtype.name,
        "param_dtype": case.param_dtype != case.dtype and case.param_dtype.name,
        "quantization": {key: asdict(value) for key, value in case.quantization.items()},
        "attrs": {key: case.attrs[key] for key in shown},
        "inputs": {
            key: _recipe(plan.fills[key].recipe) if key in plan.fills else None for key in inputs
        },
    }
    lines = []
    for key, value in document.items():
        if key == "inputs":
            assert isinstance(value, dict)
            lines += ["inputs:", *(f"  {_entry(*entry)}" for entry in value.items())]
        elif value:
            lines.append(_entry(key, value))
    return "\n".join(lines)


def _entry(key: str, value: object) -> str:
    return yaml.safe_dump(
        {key: value}, default_flow_style=True, sort_keys=False, width=1000
    ).strip()[1:-1]


def _recipe(recipe: Recipe) -> dict[str, Any]:
    source = recipe.source
    assert not isinstance(source, sources.Written)
    numbers = astuple(source)  # type: ignore[call-overload]
    parts = {
        "scale": dict(recipe.scale),
        "shift": dict(recipe.shift),
        "clip": recipe.clip,
        "set": [{"at": dict(entry.at), "value": entry.value} for entry in recipe.overwrites],
    }
    base = {type(source).__name__.lower(): numbers if len(numbers) > 1 else numbers[0]}
    return base | {key: value for key, value in parts.items() if value}
