"""The keys that say how a case's tensors are stored: their dtypes, scales and strides."""

from collections.abc import Iterable, Mapping, Sequence

from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType
from normcheck._core.memory import ByAxis, Memory
from normcheck._core.quantization import Quantization
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.nodes import Node, once
from normcheck._spec.schema_parts import either, integer, list_of, mapping, number

_SCALE_PARTS = ("scale", "zero_point")
_MEMORY_BY_AXIS = ("stride", "gap", "align")
_MEMORY_PARTS = (*_MEMORY_BY_AXIS, "offset")

_BY_LETTER = mapping(dict.fromkeys(scalars.AXIS_LETTERS, integer(0)))
_MEMORY = mapping(dict.fromkeys(_MEMORY_BY_AXIS, _BY_LETTER) | {"offset": integer(0)})
MEMORY_SCHEMA = _MEMORY | {"additionalProperties": _MEMORY}
QUANTIZATION_SCHEMA = mapping(
    {
        part: either(one, list_of(one), mapping(dict.fromkeys(scalars.AXIS_LETTERS, list_of(one))))
        for part, one in zip(_SCALE_PARTS, (number(0), integer()), strict=True)
    }
)


def read_dtypes(op: Op, values: Mapping[str, Node]) -> dict[str, DType]:
    """The dtypes of x, of the output and of the parameters, by their keys."""
    dtype = _dtype(op, values, "dtype", FLOAT32)
    if op.outputs[0].scaled_by:
        node = values.get("output_dtype")
        output_dtype = INT8 if node is None else scalars.dtype(node)
        if node and (output_dtype.itemsize > 1 or output_dtype == UINT8):
            raise node.error(f"{op.name} gives codes of int8 or of a float8 type.")
    else:
        output_dtype = _dtype(op, values, "output_dtype", dtype)
    if op.exact and output_dtype != dtype:
        raise values["output_dtype"].error(
            f"{op.name} only moves data, so its output is {dtype}, like x. Remove this key."
        )
    described = described_tensors(op, values)
    coded = any(tensor.role == "parameter" and tensor.name in described for tensor in op.inputs)
    default = FLOAT32 if dtype.is_quantized and not coded else dtype
    param_dtype = _dtype(op, values, "param_dtype", default)
    return {"dtype": dtype, "output_dtype": output_dtype, "param_dtype": param_dtype}


def _dtype(op: Op, values: Mapping[str, Node], key: str, default: DType) -> DType:
    node = values.get(key)
    if node is None:
        return default
    dtype = scalars.dtype(node)
    if dtype.is_quantized and not op.quantizable:
        raise node.error(f"{op.name} takes no quantized tensors. Use float32, float16 or bfloat16.")
    if dtype.is_quantized and not dtype.is_integer and key != "output_dtype":
        raise node.error(f"{dtype} is for outputs only. Write it as output_dtype.")
    if dtype == INT32 and key != "param_dtype":
        raise node.error(f"{dtype} is for parameters only. Write it as param_dtype.")
    return dtype


def own_dtypes(values: Mapping[str, Node], op: Op, case: Case) -> dict[str, DType]:
    """The key `dtypes`, and `output_dtype` for an op whose outputs are all reduced.

    Only what is merely stored may be narrowed, so the bound for the case's dtypes still holds.
    """
    entries = dict(_described(values["dtypes"], op)) if "dtypes" in values else {}
    if "output_dtype" in values and all(tensor.role == "statistic" for tensor in op.outputs):
        entries = dict.fromkeys((t.name for t in op.outputs), values["output_dtype"]) | entries
    if not entries:
        return {}
    slots, found = {**op.input_slots(case), **op.output_slots(case)}, {}
    parameters = [tensor.name for tensor in op.inputs if tensor.role == "parameter"]
    for name, entry in entries.items():
        dtype = scalars.dtype(entry)
        if name not in slots or dtype == slots[name].dtype:
            continue
        if name in parameters:
            if not (case.param_dtype.is_integer and (dtype.is_integer or dtype == FLOAT32)):
                raise entry.error(
                    "only integer parameters may differ, as an int32 beta does beside an int16 "
                    "gamma. Give them one type with param_dtype."
                )
        elif name == op.outputs[0].name and op.outputs[0].role == "output":
            raise entry.error("write this one as output_dtype.")
        elif name in _of_any_float_type(op):
            if dtype.is_quantized or (dtype == FLOAT64 and case.dtype != FLOAT64):
                raise entry.error(f"{name} can be float32, float16 or bfloat16, but not {dtype}.")
        elif op.exact or dtype != FLOAT32 or not slots[name].dtype.is_half:
            raise entry.error(
                f"{name} would be {slots[name].dtype}. Only a half type can be replaced here, "
                "and only by float32."
            )
        found[name] = dtype
    return found


def _of_any_float_type(op: Op) -> set[str]:
    """The reduced outputs, the gradients that arrive for those, and the gradients of inputs."""
    scales = {tensor.scaled_by for tensor in op.outputs}
    outputs = {t.name for t in op.outputs if t.over != "all" or t.gradient_of} - scales
    return outputs | {t.name for t in op.inputs if t.role == "statistic" and not t.offered}


def described_tensors(op: Op, values: Mapping[str, Node]) -> dict[str, Node]:
    return _described(values["quantization"], op) if "quantization" in values else {}


@once
def _described(node: Node, op: Op) -> dict[str, Node]:
    names = [tensor.name for tensor in (*op.inputs, *op.outputs)]
    return scalars.fields(node, names, "tensor")


def read_quantization(
    op: Op, described: Mapping[str, Node], slots: Iterable[Slot]
) -> dict[str, Quantization]:
    """The scale and zero point of each tensor of codes.

    An entry for any other tensor is passed over, as another case of the matrix may need it.
    """
    found: dict[str, Quantization] = {}
    for slot in slots:
        if slot.quantization is None:
            continue
        of_x = found.get("x") if op.exact else None
        node = described.get(slot.name)
        if node is None:
            found[slot.name] = of_x or Quantization()
            continue
        found[slot.name] = _read(node, slot.dtype)
        _check_axis(node, found[slot.name], slot, op)
        if of_x and found[slot.name] != of_x:
            raise node.error(
                f"{op.name} copies codes, so {slot.name} has the scale and zero point of x. "
                "Give them for x only."
            )
    return found


def _check_axis(node: Node, scaled: Quantization, slot: Slot, op: Op) -> None:
    if scaled.axis and op.exact:
        raise node.error(f"{op.name} copies codes, so it takes one scale and one zero point.")
    if scaled.axis not in slot.layout.axes:
        raise node.error(
            f"{slot.name} has no axis {scaled.axis}. Write the list under one of "
            f"{', '.join(slot.layout.axes)}, as in scale: {{{slot.layout.axes[0]}: [...]}}."
        )
    for part in scalars.fields(node, _SCALE_PARTS).values():
        if part.items and len(part.items) != (size := slot.shape[slot.layout.axes.index("C")]):
            raise part.error(
                f"{len(part.items):,} values do not fit {size:,} channels. Give one for each, or "
                "write {C: [...]} for a list that repeats."
            )


@once
def _read(node: Node, dtype: DType) -> Quantization:
    parts = {key: _along(part) for key, part in scalars.fields(node, _SCALE_PARTS).items()}
    scales = tuple(map(_scale, parts["scale"][1])) if "scale" in parts else (1.0,)
    zeros = [_zero_point(each, dtype) for each in parts.get("zero_point", ("", []))[1]] or [0]
    axes = {axis for axis, _ in parts.values() if axis}
    if len(axes) > 1:
        raise node.error("the scales and the zero points vary along different axes. Use one.")
    if not axes:
        return Quantization(scales[0], zeros[0])
    return Quantization(min(scales), max(zeros), axes.pop(), scales, tuple(zeros))


def _along(node: Node) -> tuple[str, list[Node]]:
    """The axis and the numbers of a scale or a zero point. A bare list lies along C."""
    if node.items is None and node.entries is None:
        return "", [node]
    lists = (
        {"C": node}
        if node.entries is None
        else scalars.fields(node, [*scalars.AXIS_LETTERS], "axis")
    )
    if len(lists) != 1:
        raise node.error("expected one axis with a list, such as {C: [0.5, 0.25]}.")
    [(axis, listed)] = lists.items()
    scalars.refuse_decimal_commas(listed)
    return axis, scalars.items(listed, "[0.5, 0.25]")


def _scale(node: Node) -> float:
    scale = scalars.finite(node)
    if not FLOAT32.smallest_normal <= scale <= FLOAT32.highest:
        raise node.error(f"must be positive and within float32's range, not {scale:g}.")
    return scale


def _zero_point(node: Node, dtype: DType) -> int:
    zero_point = scalars.integer(node)
    if zero_point and (not dtype.is_integer or dtype == INT32):
        raise node.error(f"{dtype} has no zero point. Remove it.")
    if not dtype.lowest <= zero_point <= dtype.highest:
        raise node.error(
            f"{zero_point} does not fit {dtype}. Use {dtype.lowest} to {dtype.highest}."
        )
    return zero_point


def read_memory(node: Node, op: Op, slots: Sequence[Slot]) -> dict[str, Memory]:
    """The key `memory`, by tensor. What stands outside any tensor is for all with x's axes."""
    shared, own = _memory_entries(node, op)
    found = {}
    for slot in slots:
        parts = (shared if slot.name in op.like_x else {}) | own.get(slot.name, {})
        offset = scalars.integer(parts.pop("offset"), 0) if "offset" in parts else 0
        memory = Memory(**{key: _by_axis(parts[key], key, slot) for key in parts}, offset=offset)
        if memory != Memory():
            found[slot.name] = memory
    return found


@once
def _memory_entries(node: Node, op: Op) -> tuple[dict[str, Node], dict[str, dict[str, Node]]]:
    tensors = [tensor.name for tensor in (*op.inputs, *op.outputs)]
    entries = scalars.fields(node, [*_MEMORY_PARTS, *tensors], "part or tensor")
    own = {
        name: scalars.fields(entry, _MEMORY_PARTS)
        for name, entry in entries.items()
        if name in tensors
    }
    return {key: entry for key, entry in entries.items() if key not in own}, own


def _by_axis(node: Node, key: str, slot: Slot) -> ByAxis:
    letters = "N" if slot.layout.compact else slot.layout.order

    def axis(name: Node) -> str:
        if (letter := scalars.axis_letter(name.text or "") or "?") not in letters:
            raise name.error(
                f"{slot.name} in {slot.layout} has no stride along '{name}'. "
                f"Choose from: {', '.join(letters)}."
            )
        return letter

    nodes = scalars.named(node, axis, f"{{{letters[0]}: 16}}")
    numbers = {letter: scalars.integer(entry, int(key != "gap")) for letter, entry in nodes.items()}
    for letter, given in numbers.items():
        if key == "align" and given.bit_count() != 1:
            raise nodes[letter].error(f"an alignment is a power of two, in bytes, not {given}.")
    return tuple(sorted(numbers.items()))
