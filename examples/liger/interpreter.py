"""Has Triton's interpreter treat bfloat16 as a GPU does. Import it before any kernel.

Left alone, it truncates casts to bfloat16, computes on that type's raw bits, and has no libdevice.
This replaces private parts of Triton 3.9.
"""

import os

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_cast, _binary_op = InterpreterBuilder.cast_impl, InterpreterBuilder.binary_op


def cast(self, source, dtype):
    if dtype.scalar != tl.bfloat16:
        return _cast(self, source, dtype)
    return TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)


def binary_op(self, left, right, op):
    if left.dtype.scalar != tl.bfloat16:
        return _binary_op(self, left, right, op)
    result = _binary_op(self, cast(self, left, tl.float32), cast(self, right, tl.float32), op)
    return result if result.data.dtype == bool else cast(self, result, tl.bfloat16)


InterpreterBuilder.cast_impl, InterpreterBuilder.binary_op = cast, binary_op
libdevice.rsqrt = lambda x: tl.rsqrt(x)  # looked up late, as the interpreter swaps it at a launch
