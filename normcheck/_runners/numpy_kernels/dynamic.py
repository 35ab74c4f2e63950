"""The kernels that quantize with scales of their own."""

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._runners.numpy_kernels.rows import Rows, by_rows
from normcheck._runners.numpy_kernels.steps import affine, divide_by_rms, offset, standardize


def _quantized(rows: Rows, v: Array) -> dict[str, Array]:
    given, kept = rows.keywords, v.shape[: len(rows.kept)]
    dtype = parse_dtype(given["output_dtype"])
    qmax = given["qmax"] or dtype.highest
    width = given["block"] or rows.length
    # Zeros fill up a last block that is partial, and leave its maximum as it is.
    padding = [(0, 0)] * len(kept) + [(0, -rows.length % width)]
    blocks = np.pad(v.reshape(*kept, -1), padding).reshape(*kept, -1, width)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    if given["upper"] is not None:
        largest = np.minimum(largest, given["upper"])
    scale = np.maximum(largest / qmax, given["least"])
    codes = np.clip(blocks / np.where(scale > 0, scale, 1), -qmax, qmax)
    codes = codes.reshape(*kept, -1)[..., : rows.length].reshape(v.shape)
    return {
        "y": np.rint(np.nan_to_num(codes)) if dtype.is_integer else codes,
        "scale": scale.reshape(*kept, -1, *[1] * (v.ndim - len(kept) - 1)),
    }


@by_rows()
def rms_norm_quant(
    rows: Rows, x: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    divide_by_rms(rows, x, epsilon)
    return _quantized(rows, affine(x, offset(gamma, gamma_offset)))


@by_rows()
def add_rms_norm_quant(
    rows: Rows, x: Array, residual: Array, gamma: Array | None, epsilon: float, gamma_offset: float
) -> dict[str, Array]:
    residual += x
    x[...] = residual
    divide_by_rms(rows, x, epsilon)
    return {**_quantized(rows, affine(x, offset(gamma, gamma_offset))), "residual_out": residual}


@by_rows()
def layer_norm_quant(
    rows: Rows, x: Array, gamma: Array | None, beta: Array | None, epsilon: float
) -> dict[str, Array]:
    standardize(rows, x, epsilon)
    return _quantized(rows, affine(x, gamma, beta))
