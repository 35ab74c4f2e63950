"""The dtypes of a case's tensors, and the scales of the 8-bit ones."""

from collections.abc import Iterable, Mapping

from normcheck._core.case import Quantization, Slot
from normcheck._core.dtypes import FLOAT32, DType
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.nodes import Node, once


def read_dtypes(op: Op, values: Mapping[str, Node]) -> dict[str, DType]:
    """Those of x, of the output and of the parameters, by key."""
    dtype = _dtype(op, values, "dtype", FLOAT32)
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
        raise node.error(f"{op.name} takes no 8-bit tensors. Use float32, float16 or bfloat16.")
    if dtype.is_quantized and not dtype.is_integer and key != "output_dtype":
        raise node.error(f"{dtype} is for outputs only. Write it as output_dtype.")
    return dtype


def described_tensors(op: Op, values: Mapping[str, Node]) -> dict[str, Node]:
    return _described(values["quantization"], op) if "quantization" in values else {}


@once
def _described(node: Node, op: Op) -> dict[str, Node]:
    names = [tensor.name for tensor in (*op.inputs, *op.outputs)]
    return scalars.fields(node, names, "tensor")


def read_quantization(
    op: Op, described: Mapping[str, Node], slots: Iterable[Slot]
) -> dict[str, Quantization]:
    """An entry for each 8-bit tensor. Other tensors may be 8-bit in the matrix's other cases."""
    found: dict[str, Quantization] = {}
    for slot in slots:
        if not slot.dtype.is_quantized:
            continue
        of_x = found.get("x") if op.exact else None
        node = described.get(slot.name)
        if node is None:
            found[slot.name] = of_x or Quantization()
            continue
        found[slot.name] = _read(node, slot.dtype)
        if of_x and found[slot.name] != of_x:
            raise node.error(
                f"{op.name} copies codes, so {slot.name} has the scale and zero point of x. "
                "Give them for x only."
            )
    return found


@once
def _read(node: Node, dtype: DType) -> Quantization:
    parts = scalars.fields(node, ("scale", "zero_point"))
    scale = scalars.finite(parts["scale"]) if "scale" in parts else 1.0
    if not FLOAT32.smallest_normal <= scale <= FLOAT32.highest:
        raise parts["scale"].error(f"must be positive and within float32's range, not {scale:g}.")
    zero_point = scalars.integer(parts["zero_point"]) if "zero_point" in parts else 0
    if not dtype.is_integer and zero_point:
        raise parts["zero_point"].error(f"{dtype} has no zero point. Remove it.")
    if not dtype.lowest <= zero_point <= dtype.highest:
        raise parts["zero_point"].error(
            f"{zero_point} does not fit {dtype}. Use {dtype.lowest} to {dtype.highest}."
        )
    return Quantization(scale, zero_point)
