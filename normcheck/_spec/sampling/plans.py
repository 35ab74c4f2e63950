"""The key `cases: standard`: what the rule draws, made into cases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.errors import CaseError
from normcheck._core.layouts import AXES_BY_RANK, Layout, default_layout
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.attributes import read_attributes
from normcheck._spec.cases import MAX_SEED, CaseBuilder, Context
from normcheck._spec.families import Family
from normcheck._spec.nodes import Node, SpecError, from_value
from normcheck._spec.plan import CasePlan, DrawnData
from normcheck._spec.sampling.drawing import Given
from normcheck._spec.sampling.rule import draw_cases
from normcheck._spec.sampling.shapes import Frame

# A spec may also settle attributes and inputs.
_SETTLED_BY_A_SPEC = ("dtype", "param_dtype", "layout", "shape", "seed", "tolerance")
_KEPT = ("param_dtype", "tolerance")  # each drawn case has these as the spec does
_IN_THE_ID = ("dtype", "output_dtype", "layout", "shape", "seed", "call")
_CASES_OF_A_SEED = 10_000  # more than have one name, so that no two seeds share any data


def sampled_plans(family: Family, context: Context, draw: int = 0) -> Iterator[CasePlan]:
    """The cases of `family.suite`. Another `draw` gives other cases; a seed gives other data."""
    op, own = family.op, family.values
    seed = scalars.integer(own["seed"], 0, MAX_SEED) if "seed" in own else 0
    seed = seed if context.seed is None else context.seed
    kept = {key: node for key, node in own.items() if key in {*op.keywords, *_KEPT}}
    try:
        drafts = draw_cases(op, family.suite, draw, _given(family, context))
    except CaseError as error:
        raise family.node.error(str(error)) from None
    # One file may have several ops.
    prefix = "" if context.stem.endswith(family.name) else f"{family.name}_"
    for draft in drafts:
        layout, number = draft.frame.layout, draft.keys["seed"]
        keys = {
            **draft.keys,
            **({"axes": draft.frame.axes} if draft.frame.axes else {}),
            "dtype": draft.dtype.name,
            "layout": layout.name,
            "shape": [draft.sizes[letter] for letter in layout.order],
            "seed": (seed * _CASES_OF_A_SEED + number) % MAX_SEED,
        }
        values = {key: _node(key, value) for key, value in keys.items()}
        values |= {key: node for key, node in kept.items() if key != "axes"}
        name = prefix + draft.name
        drawn = Family(family.node, name, op, values, {}, (), family.suite)
        labels = {**keys, "shape": scalars.joined(keys["shape"], "x"), "seed": number}
        labels |= {"call": draft.call} if draft.call > 1 else {}
        label = ",".join(f"{key}={labels[key]}" for key in _IN_THE_ID if key in labels)
        builder = _Builder(drawn, f"{context.stem}/{name}[{label}]", context)
        try:
            [plan] = builder.plans()
        except SpecError as error:
            raise family.node.error(f"{error.message.rstrip()} (in case {builder.label})") from None
        data = DrawnData(name, keys["data"], keys["seed"])
        yield replace(plan, tensors_key=(name, number, draft.call), drawn=data)


def standard_families(families: Sequence[Family]) -> list[Family]:
    """For each op that these define and write cases of, the family that the rule draws instead.

    It keeps what the op's first case says about the meaning of a call: the attributes, the rank if
    axes are named, and each input that is a choice among a few values, as a mask is.
    """
    drawn = {family.op.name for family in families if family.suite}
    found = []
    for family in (family for family in families if family.op.definition):
        op, values = family.op, family.values
        if op.name in drawn:
            continue
        drawn.add(op.name)
        kept = {each.name for each in op.attributes}
        kept |= {key for key, node in values.items() if "choice" in (node.entries or ())}
        if "axes" in values or op.named_axes:
            kept |= {"shape", "layout"}
        settled = {key: node for key, node in values.items() if key in kept}
        found.append(Family(family.node, op.name, op, settled, {}, (), "standard"))
    return found


class _Builder(CaseBuilder):
    def __init__(self, family: Family, label: str, context: Context) -> None:
        # The seed is in the keys already, and a scale is drawn only for a tensor of codes.
        super().__init__(family, {}, replace(context, seed=None, scales_used={}))
        self.label = label

    def id(self, *_: object) -> str:
        return self.label


def _node(key: str, value: Any) -> Node:
    """A node remembers what was read from it, so cases share those that many of them have."""
    return from_value(value, key) if isinstance(value, list | dict) else _scalar_node(key, value)


@lru_cache(maxsize=4096, typed=True)
def _scalar_node(key: str, value: Any) -> Node:
    return from_value(value, key)


def _given(family: Family, context: Context) -> Given:
    op, values = family.op, family.values
    if family.matrix:
        raise next(iter(family.matrix.values()))[0].error(
            f"`cases: {family.suite}` varies the cases itself. Remove the matrix."
        )
    for key in values.keys() - {*_SETTLED_BY_A_SPEC, *op.keywords, "data"}:
        raise values[key].error(
            f"`cases: {family.suite}` chooses this for each case. Beside it, a spec may settle "
            f"attrs, inputs, {', '.join(_SETTLED_BY_A_SPEC)}."
        )
    dtype = scalars.dtype(values["dtype"]).name if "dtype" in values else ""
    layout = _named_layout(op, values.get("axes"))
    shape: Shape = ()
    if "shape" in values:
        builder = CaseBuilder(family, {}, context)
        layout, shape = builder.outer, builder.shape()
    elif "layout" in values:
        layout = scalars.layout(values["layout"], None)
    read = [each for each in op.attributes if each.name in values or each.name == "axes"]
    attrs = read_attributes(op, values, layout or default_layout(2), family.node, read)
    frame = Frame(layout, attrs.get("axes", "")) if layout else None
    named = (tensor.name for tensor in op.inputs if tensor.name in values)
    inputs = {name: None if values[name].is_null else "random" for name in named}
    attrs = {name: value for name, value in attrs.items() if name != "axes"}
    return Given(dtype, frame, attrs, inputs, shape, "param_dtype" in values)


def _named_layout(op: Op, axes: Node | None) -> Layout | None:
    """Letters, in `axes` or in a definition, mean what they do in the least rank that has them."""
    letters = op.named_axes | set((axes.text or "").upper() if axes else "")
    if not letters and axes is None:
        return None
    ranks = (rank for rank, own in AXES_BY_RANK.items() if rank > 1 and letters <= set(own))
    return default_layout(next(ranks, 2))
