"""The kernels of the backward ops. They take the statistics afresh from x."""

from normcheck._core.dtypes import Array
from normcheck._runners.numpy_kernels.rows import Rows, by_rows
from normcheck._runners.numpy_kernels.steps import divide_by_rms, standardize


def _standardized_backward(
    rows: Rows, x: Array, dy: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    deviation = standardize(rows, x, epsilon)
    scaled = dy if gamma is None else dy * (gamma + gamma_offset)
    dx = (scaled - rows.mean(scaled) - x * rows.mean(scaled * x)) / deviation
    return {"dx": dx, "dgamma": dy * x, "dbeta": dy}


layer_norm_backward = by_rows(None, "layer_norm_backward")(_standardized_backward)
group_norm_backward = by_rows("DHW", "group_norm_backward")(_standardized_backward)
instance_norm_backward = by_rows("DHW", "instance_norm_backward")(_standardized_backward)
batch_norm_backward = by_rows("NDHW", "batch_norm_backward")(_standardized_backward)


@by_rows()
def add_layer_norm_backward(
    rows: Rows,
    x: Array,
    dy: Array,
    dresidual_out: Array,
    gamma: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> dict[str, Array]:
    own = _standardized_backward(rows, x, dy, gamma, epsilon, gamma_offset)
    return _with_stream(own, dresidual_out)


def _rms_backward(
    rows: Rows, x: Array, dy: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    rms = divide_by_rms(rows, x, epsilon)
    scaled = dy if gamma is None else dy * (gamma + gamma_offset)
    return {"dx": (scaled - x * rows.mean(scaled * x)) / rms, "dgamma": dy * x}


rms_norm_backward = by_rows(None, "rms_norm_backward")(_rms_backward)


@by_rows()
def add_rms_norm_backward(
    rows: Rows,
    x: Array,
    dy: Array,
    dresidual_out: Array,
    gamma: Array | None,
    epsilon: float,
    gamma_offset: float,
) -> dict[str, Array]:
    return _with_stream(_rms_backward(rows, x, dy, gamma, epsilon, gamma_offset), dresidual_out)


def _with_stream(gradients: dict[str, Array], dresidual_out: Array) -> dict[str, Array]:
    gradients["dx"] += dresidual_out
    return {**gradients, "dresidual": gradients["dx"]}
