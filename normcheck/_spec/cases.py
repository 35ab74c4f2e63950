"""From the values of a case, as a spec gives them or the rule draws them, to a checked `Case`.

The values stand in one mapping, under the keys of a spec, with the attributes and the inputs among
them. None asks for the default, and makes an input absent. What does not fit raises a `CaseError`,
whose key is a path such as "quantization.x.zero_point".
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from normcheck._core.case import Case, Slot, keys_of
from normcheck._core.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType, Quantization
from normcheck._core.errors import CaseError
from normcheck._core.layouts import Memory
from normcheck._ops.base.op import Op

Values: TypeAlias = Mapping[str, Any]

_TAKEN_AS_GIVEN = (*keys_of("choice", "count", "switch"), "layout", "shape", "tolerance")


def make_case(op: Op, values: Values, id: str = "", suite: str = "") -> Case:
    """`values` must have a `layout`, and a `shape` in logical order."""
    attrs = all_attributes(op, values)
    for attribute in op.attributes:
        if attribute.is_variant and attrs[attribute.name] == attribute.default:
            del attrs[attribute.name]
    keys = {key: values[key] for key in _TAKEN_AS_GIVEN if values.get(key) is not None}
    keys |= main_dtypes(op, values)
    case = Case(
        id=id,
        op=op.name,
        output_layout=values.get("output_layout") or values["layout"],
        attrs=op.complete(attrs, values["shape"]),
        inputs=_present_inputs(op, values),
        define=op.definition,
        suite=suite,
        **keys,
    )
    # Each of these depends on which tensors the case has, and on the types that they have so far.
    if dtypes := _own_dtypes(op, case, values):
        case = replace(case, dtypes=dtypes)
    has_codes = any(d.is_quantized for d in (case.dtype, case.output_dtype, case.param_dtype))
    if has_codes or values.get("quantization") is not None:
        case = replace(case, quantization=_scales(op, case, values.get("quantization") or {}))
    if values.get("memory"):
        case = replace(case, memory=_memory(op, case, values["memory"]))
    if case.in_place:
        _check_in_place(op.input_slots(case)[op.main], next(iter(op.output_slots(case).values())))
    return case


def all_attributes(op: Op, values: Values) -> dict[str, Any]:
    """An op may declare a trial with lists and whole numbers. A case has tuples and floats."""

    def typed(value: Any, kind: str) -> Any:
        if isinstance(value, list | tuple):
            return tuple(typed(entry, kind) for entry in value)
        return float(value) if kind in ("float", "floats") else value

    return {
        a.name: a.default if values.get(a.name) is None else typed(values[a.name], a.kind)
        for a in op.attributes
    }


def _present_inputs(op: Op, values: Values) -> tuple[str, ...]:
    present = tuple(t.name for t in op.inputs if values.get(t.name, not t.is_variant))
    for tensor in op.inputs:
        if not (tensor.name in present or tensor.optional):
            problem = f"{op.name} cannot do without {tensor.name}."
            advice = "Give a recipe, or leave the key out for random data."
            raise CaseError(tensor.name, f"{problem} {advice}")
    return present


def misplaced_dtype(dtype: DType, key: str) -> str:
    """Say why this key cannot have this dtype, if it cannot."""
    if dtype.is_quantized and not dtype.is_integer and key != "output_dtype":
        return f"{dtype} is for outputs only. Write it as output_dtype."
    if dtype == INT32 and key != "param_dtype":
        return f"{dtype} is for parameters only. Write it as param_dtype."
    return ""


def main_dtypes(op: Op, values: Values) -> dict[str, DType]:
    """The dtypes of x, of the output and of the parameters, by their keys."""

    def given(key: str) -> DType | None:
        dtype: DType | None = values.get(key)
        if dtype and dtype.is_quantized and not op.quantizable:
            advice = "Use float32, float16 or bfloat16."
            raise CaseError(key, f"{op.name} takes no quantized tensors. {advice}")
        if dtype and (problem := misplaced_dtype(dtype, key)):
            raise CaseError(key, problem)
        return dtype

    dtype = given("dtype") or FLOAT32
    if op.outputs[0].scaled_by:
        output_dtype = values.get("output_dtype") or INT8
        if output_dtype.itemsize > 1 or output_dtype == UINT8:
            raise CaseError("output_dtype", f"{op.name} gives codes of int8 or of a float8 type.")
    else:
        output_dtype = given("output_dtype") or dtype
    if op.exact and output_dtype != dtype:
        problem = f"{op.name} only moves data, so its output is {dtype}, like x."
        raise CaseError("output_dtype", f"{problem} Remove this key.")
    scaled = values.get("quantization") or ()
    are_codes = any(tensor.role == "parameter" and tensor.name in scaled for tensor in op.inputs)
    default = FLOAT32 if dtype.is_quantized and not are_codes else dtype
    param_dtype = given("param_dtype") or default
    return {"dtype": dtype, "output_dtype": output_dtype, "param_dtype": param_dtype}


def _own_dtypes(op: Op, case: Case, values: Values) -> dict[str, DType]:
    """The key `dtypes`, and `output_dtype` for an op whose outputs are all reduced."""
    asked = listed = values.get("dtypes") or {}
    if values.get("output_dtype") and all(tensor.role == "statistic" for tensor in op.outputs):
        asked = {tensor.name: case.output_dtype for tensor in op.outputs} | listed
    slots = op.slots(case) if asked else {}
    found = {name: new for name, new in asked.items() if name in slots and new != slots[name].dtype}
    for name, dtype in found.items():
        if problem := _cannot_have(op, case, slots[name], dtype):
            raise CaseError(f"dtypes.{name}" if name in listed else "output_dtype", problem)
    return found


def _cannot_have(op: Op, case: Case, slot: Slot, dtype: DType) -> str:
    """Only what is merely stored may be narrowed, so the bound for the case's dtypes still holds.

    That is a reduced output, the gradient that arrives for one, or the gradient of an input.
    """
    name, first = slot.name, op.outputs[0]
    stored = {t.name for t in op.outputs if t.over != "all" or t.gradient_of}
    stored -= {tensor.scaled_by for tensor in op.outputs}
    stored |= {t.name for t in op.inputs if t.role == "statistic" and not t.offered}
    if any(tensor.name == name and tensor.role == "parameter" for tensor in op.inputs):
        if not (case.param_dtype.is_integer and (dtype.is_integer or dtype == FLOAT32)):
            return (
                "only integer parameters may differ, as an int32 beta does beside an int16 "
                "gamma. Give them one type with param_dtype."
            )
    elif name == first.name and first.role == "output":
        return "write this one as output_dtype."
    elif name in stored:
        if dtype.is_quantized or (dtype == FLOAT64 and case.dtype != FLOAT64):
            return f"{name} can be float32, float16 or bfloat16, but not {dtype}."
    elif op.exact or dtype != FLOAT32 or not slot.dtype.is_half:
        return f"{name} would be {slot.dtype}. Only a half type can be replaced, and by float32."
    return ""


def _scales(op: Op, case: Case, given: Mapping[str, Quantization]) -> dict[str, Quantization]:
    """The scale and zero point of each tensor of codes.

    An entry for any other tensor is passed over, as another case of the matrix may need it.
    """
    found: dict[str, Quantization] = {}
    for name, slot in op.slots(case).items():
        if slot.quantization is None:
            continue
        of_x = found.get("x") if op.exact else None
        found[name] = scaled = given.get(name) or of_x or Quantization()
        _check_scales(scaled, slot)
        if op.exact and (scaled.axis or scaled != (of_x or scaled)):
            problem = f"{op.name} copies codes, so it takes one scale and one zero point."
            raise CaseError(f"quantization.{name}", f"{problem} Give them for x only.")
    return found


def _check_scales(scaled: Quantization, slot: Slot) -> None:
    key, dtype, axes = f"quantization.{slot.name}", slot.dtype, slot.layout.axes
    for zero_point in filter(None, scaled.zero_points or [scaled.zero_point]):
        if not dtype.is_integer or dtype == INT32:
            raise CaseError(f"{key}.zero_point", f"{dtype} has no zero point. Remove it.")
        if not dtype.lowest <= zero_point <= dtype.highest:
            advice = f"Use {dtype.lowest} to {dtype.highest}."
            raise CaseError(f"{key}.zero_point", f"{zero_point} does not fit {dtype}. {advice}")
    if scaled.axis not in axes:
        advice = (
            f"Write the list under one of {', '.join(axes)}, as in scale: {{{axes[0]}: [...]}}."
        )
        raise CaseError(key, f"{slot.name} has no axis {scaled.axis}. {advice}")


def _memory(op: Op, case: Case, given: Values) -> dict[str, Memory]:
    """The key `memory`, by tensor. What stands outside any tensor is for all with x's axes."""
    tensors = {tensor.name for tensor in op.tensors}
    shared = {key: part for key, part in given.items() if key not in tensors}
    found = {}
    for name, slot in op.slots(case).items():
        own = given.get(name, {})
        parts = (shared if name in op.like_x else {}) | own
        letters = "N" if slot.layout.compact else slot.layout.order
        for key in sorted(parts.keys() - {"offset"}):
            if strays := "".join(letter for letter in parts[key] if letter not in letters):
                raise CaseError(
                    f"memory.{name}.{key}" if key in own else f"memory.{key}",
                    f"{name} in {slot.layout} has no stride along '{strays[0]}'. "
                    f"Choose from: {', '.join(letters)}.",
                )
            parts[key] = tuple(sorted(parts[key].items()))
        if any(parts.values()):
            found[name] = Memory(**parts)
    return found


def _check_in_place(x: Slot, output: Slot) -> None:
    problem = f"{output.name} cannot share x's memory"
    for what in ("shape", "dtype", "layout"):
        own, of_x = getattr(output, what), getattr(x, what)
        if own != of_x:
            advice = "Make them equal."
            raise CaseError(
                "in_place", f"{problem}: its {what} is {own}, and x's is {of_x}. {advice}"
            )
    if x.spread != output.spread:
        raise CaseError("in_place", f"{problem}, as `memory` sets them apart.")
