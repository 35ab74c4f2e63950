"""The `memory` key."""

from collections.abc import Sequence

from normcheck._core.case import Slot
from normcheck._core.memory import ByAxis, Memory
from normcheck._ops.base.op import Op
from normcheck._spec import scalars
from normcheck._spec.nodes import Node, once

BY_AXIS = ("stride", "gap", "align")
PARTS = (*BY_AXIS, "offset")


def read_memory(node: Node, op: Op, slots: Sequence[Slot]) -> dict[str, Memory]:
    """By tensor. Parts that stand outside any tensor are for all that have x's axes."""
    shared, own = _entries(node, op)
    found = {}
    for slot in slots:
        parts = (shared if slot.name in op.like_x else {}) | own.get(slot.name, {})
        offset = scalars.integer(parts.pop("offset"), 0) if "offset" in parts else 0
        memory = Memory(**{key: _by_axis(parts[key], key, slot) for key in parts}, offset=offset)
        if memory != Memory():
            found[slot.name] = memory
    return found


@once
def _entries(node: Node, op: Op) -> tuple[dict[str, Node], dict[str, dict[str, Node]]]:
    tensors = [tensor.name for tensor in (*op.inputs, *op.outputs)]
    entries = scalars.fields(node, [*PARTS, *tensors], "part or tensor")
    own = {name: scalars.fields(entry, PARTS) for name, entry in entries.items() if name in tensors}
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
    for letter, number in numbers.items():
        if key == "align" and number.bit_count() != 1:
            raise nodes[letter].error(f"an alignment is a power of two, in bytes, not {number}.")
    return tuple(sorted(numbers.items()))
