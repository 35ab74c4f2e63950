"""One way to compute, as a kernel for each of several ops."""

from ..blocks import ops
from ..registry import sound


def family(name, op_names, *, dtype, tight=False, repeat=1, **choices):
    """Register `name` for each op: its sound form, called with `choices` such as `steps`."""
    for op in op_names.split():
        sound(op, dtype=dtype, tight=tight, repeat=repeat)(_kernel(name, getattr(ops, op), choices))


def _kernel(name, compute, choices):
    def kernel(**case):
        return compute(**case, **choices)

    kernel.__name__ = name
    return kernel
