"""The built-in kernels: `--impl numpy`.

They are written apart from the reference and share neither its arithmetic nor its packing, so
that each checks the other. `memory` addresses their tensors, and `rows` cuts those into tiles.
To add one, write a function of `Rows` in `formulas`, and give it the op's name here. If the op has
a new tensor with all of x's axes, add its name to `memory.LIKE_X`: any other is taken for a
parameter, or for a parameter's gradient.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from normcheck._core.errors import NormcheckError, suggest
from normcheck._runners.numpy_kernels import formulas, movement
from normcheck._runners.numpy_kernels.memory import kernel
from normcheck._runners.numpy_kernels.rows import by_rows

# A norm and its fused forms differ only in the tensors that they are given.
_standardized = partial(formulas.norm, centred=True)
layer_norm = add_layer_norm = layer_norm_quant = mean_stddev_norm = by_rows(_standardized)
instance_norm = group_norm = by_rows(_standardized, "DHW")
rms_norm = add_rms_norm = by_rows(partial(formulas.norm, centred=False))
rms_norm_quant = add_rms_norm_quant = rms_norm
batch_norm = by_rows(formulas.batch_norm, "")
batch_norm_train = by_rows(formulas.batch_norm_train, "NDHW")
gated_rms_norm = by_rows(formulas.gated_rms_norm)
modulated_layer_norm = by_rows(formulas.modulated_layer_norm)
l2_norm = by_rows(formulas.l2_norm)
lrn = by_rows(formulas.lrn, "C")
softmax = by_rows(formulas.softmax)
log_softmax = by_rows(formulas.log_softmax)

_standardized_backward = partial(formulas.norm_backward, centred=True)
layer_norm_backward = add_layer_norm_backward = by_rows(_standardized_backward)
instance_norm_backward = group_norm_backward = by_rows(_standardized_backward, "DHW")
batch_norm_backward = by_rows(_standardized_backward, "NDHW")
rms_norm_backward = add_rms_norm_backward = by_rows(partial(formulas.norm_backward, centred=False))
gated_rms_norm_backward = by_rows(formulas.gated_rms_norm_backward)
modulated_layer_norm_backward = by_rows(formulas.modulated_layer_norm_backward)
l2_norm_backward = by_rows(formulas.l2_norm_backward)
softmax_backward = by_rows(formulas.softmax_backward)
log_softmax_backward = by_rows(formulas.log_softmax_backward)

batch_to_space_nd = kernel(movement.batch_to_space)
space_to_batch_nd = kernel(movement.space_to_batch)


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    for name, form in options.items():
        if name != "variance":
            hint = suggest(name, ["variance"])
            raise NormcheckError(f"the numpy kernels have no option '{name}'. {hint}")
        if form not in ("two-pass", "one-pass"):
            raise NormcheckError(f"unknown variance '{form}'. Choose from: two-pass, one-pass.")
    return {"versions": {"numpy": np.__version__}, "device": "cpu"}
