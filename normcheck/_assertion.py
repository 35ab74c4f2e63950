"""One output against the user's own inputs, with the derived bound in place of atol and rtol."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from normcheck._bounds.error_model import parse_model
from normcheck._core.boxes import Shape
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import BFLOAT16, Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.layouts import Layout, default_layout, parse_layout
from normcheck._core.limits import Limits
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._diagnose import with_clues
from normcheck._judge.verdict import judge
from normcheck._ops import get_op
from normcheck._ops.base.op import Op
from normcheck._reports.failure_text import explain_failure
from normcheck._spec.loader import plan_case

_LIMITS = Limits(tensor_bytes=1 << 62)  # the arrays exist already


def assert_correct(
    op: str,
    actual: Any,
    /,
    *,
    layout: str | None = None,
    shape: Sequence[int] | None = None,
    output_layout: str | None = None,
    output_dtype: str | None = None,
    quantization: Mapping[str, Mapping[str, float]] | None = None,
    allow: str | Iterable[str] = (),
    assume: str | Iterable[str] = (),
    tight: bool = False,
    **arguments: Any,
) -> None:
    """Raise AssertionError unless `actual` is `op` of these inputs, within the derived bound.

        assert_correct("layer_norm", y, x=x, gamma=gamma, beta=beta, epsilon=1e-5)

    `arguments` are the op's inputs, as the kernel saw them, and its attributes. For an op with
    several outputs, `actual` is a dict. A blocked `layout` needs x's `shape`: N, C, spatial.
    """
    __tracebackhide__ = True
    definition = get_op(op)
    model = parse_model(allow, tight, assume)
    arrays, attrs = _sort_arguments(definition, arguments)
    memory = parse_layout(layout) if layout else None
    if layout and memory and not memory.block:
        memory = parse_layout(layout, arrays["x"].ndim)  # channels_last depends on the rank
    case = _make_case(
        definition,
        arrays,
        attrs=attrs,
        layout=memory.name if memory else None,
        shape=_written_shape(arrays["x"], memory, shape),
        output_layout=output_layout,
        output_dtype=output_dtype,
        quantization=quantization,
    )
    slots = definition.input_slots(case)
    data = CaseData(case, {name: _logical(array, slots[name]) for name, array in arrays.items()})
    returned = actual if isinstance(actual, Mapping) else {definition.outputs[0].name: actual}
    outputs = {name: _as_array(value) for name, value in returned.items() if value is not None}
    result = with_clues(data, outputs, judge(data, outputs, model), model)
    if result.status != "pass":
        raise AssertionError(f"{case.op}: {explain_failure(result)}")


def _sort_arguments(op: Op, given: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, Any]]:
    inputs = [tensor.name for tensor in op.inputs]
    known = [*inputs, *(attribute.name for attribute in op.attributes)]
    named: dict[str, Any] = {}
    for spelling, value in given.items():
        name = accepted_name(spelling, known)
        if name is None:
            hint = suggest(meant_name(spelling, known) or spelling, known)
            raise NormcheckError(f"{op.name} has no input or attribute '{spelling}'. {hint}")
        if name in named:
            raise NormcheckError(f"'{spelling}' gives {name} a second time. Give it once.")
        named[name] = value
    arrays = {name: _as_array(named[name]) for name in inputs if named.get(name) is not None}
    for tensor in op.inputs:
        if not (tensor.optional or tensor.offered or tensor.name in arrays):
            raise NormcheckError(f"{op.name} needs the input {tensor.name}. Add {tensor.name}=...")
    return arrays, {name: value for name, value in named.items() if name not in inputs}


def _as_array(value: Any) -> Array:
    if hasattr(value, "detach"):  # a torch tensor, wherever it is
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float()).astype(BFLOAT16.numpy)
    return np.asarray(value)


def _written_shape(x: Array, layout: Layout | None, shape: Sequence[int] | None) -> Shape:
    if layout and layout.block and not shape:
        raise NormcheckError(f"layout {layout} hides x's sizes. Add shape=(N, C, ...).")
    if not shape:
        return x.shape
    layout = layout or default_layout(len(shape))
    return tuple(shape) if layout.block else layout.physical_shape(tuple(shape))


def _make_case(op: Op, arrays: Mapping[str, Array], **keys: Any) -> Case:
    """Through the spec language, so that attributes are read and checked as they are there."""
    parameters = [t.name for t in op.inputs if t.role == "parameter" and t.name in arrays]
    keys |= {
        "op": op.name,
        "dtype": arrays["x"].dtype.name,
        "param_dtype": arrays[parameters[0]].dtype.name if parameters else None,
    }
    document = {key: value for key, value in keys.items() if value is not None}
    document["inputs"] = {t.name: None for t in op.inputs if t.optional and t.name not in arrays}
    try:
        return plan_case(document, _LIMITS).case
    except NormcheckError as error:
        raise NormcheckError(f"{op.name}: {error}") from None


def _logical(array: Array, slot: Slot) -> Array:
    if (array.shape, array.dtype.name) != (slot.physical_shape, slot.dtype.name):
        raise NormcheckError(
            f"{slot.name} is {array.dtype} {list(array.shape)}, where this case takes "
            f"{slot.dtype} {list(slot.physical_shape)}. Pass it as the kernel saw it; "
            "nothing is cast or broadcast."
        )
    return slot.layout.unpack(array, slot.shape)
