"""Scales, zero points, rounding and saturation."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import encode
from ..blocks.steps import Steps, sum_of_squares
from ..registry import BF16, CODES, F16, fault


def changed(quantization, tensor, **fields):
    return quantization | {tensor: quantization[tensor] | fields}


def when_coded(cast):
    """Steps that store a quantized output by `cast`, and any other as it should be."""
    return Steps(cast=lambda y, dtype, coding: (cast if coding else encode)(y, dtype, coding))


@fault("l2_norm", "quantization", dtype="uint8")
def input_zero_point_ignored(quantization, **case):
    return ops.l2_norm(**case, quantization=changed(quantization, "x", zero_point=0))


@fault("l2_norm", "quantization", dtype="int8")
def output_scale_of_127_steps(quantization, **case):
    def cast(y, dtype, coding):
        return encode(y * (127 / 128), dtype, coding)

    return ops.l2_norm(**case, quantization=quantization, steps=when_coded(cast))


@fault("batch_norm", "quantization", dtype="int8")
def zero_point_has_wrong_sign(quantization, **case):
    flipped = -quantization["x"]["zero_point"]
    return ops.batch_norm(**case, quantization=changed(quantization, "x", zero_point=flipped))


@fault("batch_norm", "quantization", dtype="uint8")
def codes_wrap_round(**case):
    def cast(y, dtype, coding):
        return encode(y, np.int32, coding).astype(dtype)

    return ops.batch_norm(**case, steps=when_coded(cast))


@fault("layer_norm", "quantization", dtype="int8")
def codes_truncated(**case):
    return ops.layer_norm(**case, steps=when_coded(lambda *output: encode(*output, np.trunc)))


@fault("layer_norm", "quantization", dtype=CODES)
def output_zero_point_of_the_input(quantization, **case):
    def cast(y, dtype, coding):
        return encode(y, dtype, coding | {"zero_point": quantization["x"]["zero_point"]})

    return ops.layer_norm(**case, quantization=quantization, steps=when_coded(cast))


@fault("rms_norm", "quantization", dtype=BF16)
def multiplied_by_the_scale(**case):
    def cast(y, dtype, coding):
        return encode(y, dtype, coding | {"scale": 1 / coding["scale"]})

    return ops.rms_norm(**case, steps=when_coded(cast))


@fault("rms_norm", "quantization", dtype=(F16, BF16))
def float8_not_saturated(**case):
    def cast(y, dtype, coding):
        return (
            encode(y, dtype, coding) if dtype.kind in "iu" else (y / coding["scale"]).astype(dtype)
        )

    return ops.rms_norm(**case, steps=when_coded(cast))


@fault("l2_norm", "overflow", "quantization", dtype="int8")
def squares_summed_in_16_bits(**case):
    step = np.float32(case["quantization"]["x"]["scale"])
    steps = Steps(squares=lambda x: sum_of_squares(np.rint(x / step)) % 65536 * step * step)
    return ops.l2_norm(**case, steps=steps)


@fault("space_to_batch_nd", "quantization", "padding", dtype=CODES)
def padded_with_code_zero(quantization, **case):
    return ops.space_to_batch_nd(**case)
