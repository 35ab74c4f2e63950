"""Has Triton's interpreter run a kernel as a GPU would. Import it before any kernel.

Left alone, it truncates casts to bfloat16, computes on that type's raw bits, passes a float
argument as a Python number, has no libdevice, and needs a GPU to autotune.
This replaces private parts of Triton 3.9.
"""

import os

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle

_cast, _binary_op = InterpreterBuilder.cast_impl, InterpreterBuilder.binary_op
_reduce, _argument = ReduceOps.apply_impl, interpreter._implicit_cvt


def cast(self, source, dtype):
    """The interpreter holds a bfloat16 value as its bits, in a uint16."""
    if source.dtype.scalar == tl.bfloat16:
        source = TensorHandle(source.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32)
    if dtype.scalar != tl.bfloat16:
        return _cast(self, source, dtype)
    return TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)


def binary_op(self, left, right, op):
    if left.dtype.scalar != tl.bfloat16:
        return _binary_op(self, left, right, op)
    result = _binary_op(self, cast(self, left, tl.float32), cast(self, right, tl.float32), op)
    return result if result.data.dtype == bool else cast(self, result, tl.bfloat16)


def reduce(self, operands):
    """A bfloat16 sum is taken in float32 and rounded once, which is closer than a GPU's."""
    if operands[0].dtype != tl.bfloat16:
        return _reduce(self, operands)
    found = _reduce(self, (operands[0].to(tl.float32), *operands[1:]))
    value, *indices = found if isinstance(found, list | tuple) else [found]
    return value.to(tl.bfloat16), *indices


def argument(value):
    if not isinstance(value, float):
        return _argument(value)
    return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)


def elementwise(function):
    return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.handle.dtype), x.type)


def first_configuration(self, kwargs):
    """With one left to choose from, the autotuner times nothing."""
    return _prune(self, kwargs)[:1]


np.seterr(all="ignore")  # a GPU overflows in silence
_prune, Autotuner.prune_configs = Autotuner.prune_configs, first_configuration
InterpreterBuilder.cast_impl, InterpreterBuilder.binary_op = cast, binary_op
ReduceOps.apply_impl, interpreter._implicit_cvt = reduce, argument
libdevice.rsqrt = elementwise(lambda x: 1 / np.sqrt(x))
for name in "tanh", "log1p", "expm1", "exp", "log", "sqrt":
    setattr(libdevice, name, elementwise(getattr(np, name)))
