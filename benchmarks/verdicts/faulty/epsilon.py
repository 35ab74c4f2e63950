"""Epsilon in the wrong place or of the wrong size."""

import numpy as np

from ..blocks import ops
from ..blocks.memory import through
from ..blocks.steps import Steps
from ..registry import BF16, F16, F32, fault

OUTSIDE_ROOT = Steps(invert=lambda var, epsilon: 1 / (np.sqrt(var) + epsilon))


@fault("layer_norm", "epsilon", dtype=F32, layout="NC")
def epsilon_outside_root(x):
    return ops.layer_norm(x, steps=OUTSIDE_ROOT)


@fault("instance_norm", "epsilon", dtype=F16, layout="NC4HW4")
def blocked_epsilon_outside_root(x, gamma, beta, layout, shape):
    return ops.instance_norm(x, gamma, beta, steps=OUTSIDE_ROOT, layout=layout, shape=shape)


@fault("layer_norm", "epsilon", dtype=F16, layout="NC")
def epsilon_argument_ignored(x, gamma, beta, epsilon):
    return ops.layer_norm(x, gamma, beta, 1e-5)


@fault("layer_norm", "epsilon", dtype=BF16)
def epsilon_added_twice(x, gamma, beta, axes, epsilon):
    return ops.layer_norm(x, gamma, beta, 2 * epsilon, axes=axes)


@fault("rms_norm", "epsilon", dtype=BF16, layout="NC")
def epsilon_of_another_model(x, gamma):
    return ops.rms_norm(x, gamma, 1e-6)


@fault("rms_norm", "epsilon", dtype=F32, layout="NC")
def epsilon_added_to_the_sum(x, epsilon):
    return ops.rms_norm(x, None, epsilon / x.shape[-1])


@fault("rms_norm", "epsilon")
def machine_epsilon(epsilon, **case):
    return ops.rms_norm(epsilon=float(np.finfo(np.float32).eps), **case)


@fault("group_norm", "epsilon", dtype=F32, layout="NCHW")
def epsilon_as_a_floor(x, groups, epsilon):
    steps = Steps(invert=lambda var, epsilon: 1 / np.sqrt(np.maximum(var, epsilon)))
    return ops.group_norm(x, None, None, epsilon, steps, groups=groups)


@fault("instance_norm", "epsilon", dtype=F32, layout="NHWC")
def epsilon_squared_by_hypot(x, epsilon, layout):
    steps = Steps(invert=lambda var, epsilon: 1 / np.hypot(np.sqrt(var), epsilon))
    return ops.instance_norm(x, None, None, epsilon, steps, layout=layout)


@fault("batch_norm", "epsilon", dtype=F32, layout="NCHW")
def epsilon_left_out(x, mean, var, gamma, beta):
    return ops.batch_norm(x, mean, var, gamma, beta, 0.0)


@fault("batch_norm", "epsilon", dtype=F16, layout="NHWC")
def epsilon_of_arm_nn(x, mean, var, layout):
    return ops.batch_norm(x, mean, var, epsilon=1e-4, layout=layout)


@fault("mean_stddev_norm", "epsilon", dtype=F32, layout="NC")
def epsilon_only_for_zero_variance(x):
    steps = Steps(invert=lambda var, epsilon: 1 / np.sqrt(np.where(var == 0, epsilon, var)))
    return ops.mean_stddev_norm(x, steps=steps)


@fault("mean_stddev_norm", "epsilon", dtype=F16, layout="NC")
def epsilon_of_layer_norm(x):
    return ops.mean_stddev_norm(x, 1e-5)


@fault("l2_norm", "epsilon", dtype=F32, layout="NC")
def epsilon_floors_the_square(x):
    return ops.l2_norm(x, epsilon_mode="max_square")


@fault("l2_norm", "epsilon", dtype=F16, layout="NC")
def epsilon_vanishes_in_half(x, epsilon):
    return ops.l2_norm(x, float(through(F16, epsilon)))


@fault("l2_norm", "epsilon", dtype=F32)
def epsilon_added_to_the_norm(x, axes, epsilon):
    return x / (np.sqrt(np.square(x).sum(axes, keepdims=True)) + epsilon)


@fault("l2_norm", "epsilon")
def epsilon_mode_ignored(epsilon_mode, **case):
    return ops.l2_norm(**case)
