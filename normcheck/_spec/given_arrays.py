"""A case made of arrays that the caller already has, as `assert_correct` and `check_model` do."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from normcheck._core.case import CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._ops.base.op import Op, TensorSpec
from normcheck._spec.loader import plan_case
from normcheck._spec.writing import presence

NO_LIMITS = Limits(tensor_bytes=1 << 62)  # the arrays exist already


def is_needed(tensor: TensorSpec, outputs: Collection[str]) -> bool:
    """Whether these outputs cannot be judged without this input."""
    if tensor.only_for:
        return any(name in outputs for name in tensor.only_for)
    return not (tensor.optional or tensor.offered or tensor.inert)


def case_of(op: Op, arrays: Mapping[str, Array], name: str = "", /, **keys: Any) -> CaseData:
    """`arrays` are in their physical layout, and `keys` are a spec's.

    They go through the spec language, so that attributes are read and checked as they are there.
    """
    parameters = [t.name for t in op.inputs if t.role == "parameter" and t.name in arrays]
    keys = {
        "op": op.name,
        "shape": arrays[op.main].shape,
        "dtype": arrays[op.main].dtype.name,
        "param_dtype": arrays[parameters[0]].dtype.name if parameters else None,
    } | keys
    document = {key: value for key, value in keys.items() if value is not None}
    document["inputs"] = presence(op, arrays)
    try:
        case = plan_case(document, NO_LIMITS).case
    except NormcheckError as error:
        raise NormcheckError(f"{op.name}: {error}") from None
    slots = op.input_slots(case)
    # Any values will do for an input that bears on no output that is given.
    idle = (slots[t.name] for t in op.inputs if (t.only_for or t.inert) and t.name not in arrays)
    inputs = {slot.name: np.ones(slot.shape, slot.dtype.numpy) for slot in idle}
    inputs |= {name: _logical(array, slots[name]) for name, array in arrays.items()}
    return CaseData(replace(case, id=name or case.id), inputs)


def _logical(array: Array, slot: Slot) -> Array:
    if (array.shape, array.dtype.name) != (slot.physical_shape, slot.dtype.name):
        raise NormcheckError(
            f"{slot.name} is {array.dtype} {list(array.shape)}, where this case takes "
            f"{slot.dtype} {list(slot.physical_shape)}. Pass it as the kernel saw it; "
            "nothing is cast or broadcast."
        )
    return slot.layout.unpack(array, slot.shape)
