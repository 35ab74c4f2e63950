# The Arm Compute Library's batch normalization fixture: gamma and beta each present or absent,
# a fused activation, two layouts. The data's ranges and the tolerances are upstream's.
# Shapes, epsilons and the activations' limits are our choice.
op: batch_norm
layout: NCHW
shape: [2, 9, 2, 11]  # C and W each fill a vector of 4 or 8 lanes and leave a tail
# The variance comes close to 0. With a tiny epsilon, y would grow until merely rounding it
# to float16 exceeded the tolerance.
attrs: {epsilon: 0.1}
inputs:
  x: &signed {uniform: [-1, 1]}
  mean: *signed
  var: {uniform: [0, 1]}
  gamma: *signed
  beta: *signed
tolerance: {atol: 1e-4, float16: {atol: 0.015}}
matrix:
  dtype: [float32, float16]
  layout: [NCHW, NHWC]
  gamma: [&given {name: given, uniform: [-1, 1]}, null]
  beta: [*given, null]
cases:
  - name: plain
  - name: relu
    attrs: {activation: relu}
  - name: bounded_relu      # BOUNDED_RELU(0.75)
    attrs: {activation: clamp, activation_args: [0, 0.75]}
  - name: lu_bounded_relu   # LU_BOUNDED_RELU(1, -0.5)
    attrs: {activation: clamp, activation_args: [-0.5, 1]}
  - name: shapes
    attrs: {epsilon: 0.01}
    inputs: {gamma: *signed, beta: *signed}
    matrix:
      shape: [[1, 1, 1, 1], [3, 2, 5, 3], [1, 16, 2, 8]]
