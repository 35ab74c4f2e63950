# Four ops that are written as formulas. defined_ops.py holds a kernel for each.
op: weight_norm
define:
  inputs: {x: all, g: rest}
  outputs:
    y: g * x / sqrt(sum(x * x))
    norm: sqrt(sum(x * x))
shape: [9, 7, 3, 3]
attrs: {axes: CHW}
data: hard
matrix:
  dtype: [float32, float16, bfloat16]
  C: [7, 64, 131]
---
op: dynamic_tanh
define:
  inputs: {x: all, alpha: none, gamma: axes, beta: axes}
  outputs:
    y: gamma * tanh(alpha * x) + beta
shape: [9, 64]
data: hard
matrix:
  dtype: [float32, float16, bfloat16]
  C: [19, 64, 1031]
---
# ConvNeXt V2's global response normalization: each channel's norm, over the mean of those norms.
op: grn
define:
  inputs: {x: all, gamma: C, beta: C}
  attrs: {epsilon: 1e-6}
  outputs:
    y: gamma * x * sqrt(sum(x * x)) / (mean(sqrt(sum(x * x)), C) + epsilon) + beta + x
layout: NHWC
shape: [2, 7, 7, 19]
attrs: {axes: HW}
data: hard
matrix:
  dtype: [float32, float16, bfloat16]
  C: [1, 19, 96]
---
op: rms_norm_with_bias
define:
  inputs: {x: all, gamma: axes, bias: axes}
  attrs: {epsilon: 1e-6}
  outputs:
    y: rms(x, epsilon) * gamma + bias
shape: [9, 64]
data: hard
matrix:
  dtype: [float32, float16, bfloat16]
  C: [19, 64, 1031]
  epsilon: [1e-6, 1e-3]
