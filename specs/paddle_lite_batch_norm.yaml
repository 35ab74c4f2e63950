# Paddle Lite's batch_norm test of its NPU bridge: 324 cases.
# The sizes, the attributes, the variance's range and the tolerance are upstream's.
# The range of the other inputs is our choice.
op: batch_norm
layout: NCHW
shape: [1, 1, 1, 1]
dtype: float32
inputs:
  x: {uniform: [-2, 2]}
  mean: {uniform: [-2, 2]}
  var: {uniform: [1, 5]}
  gamma: {uniform: [-2, 2]}
  beta: {uniform: [-2, 2]}
tolerance: {atol: 1e-2}
matrix:
  N: [1, 4, 7]
  C: [1, 4, 7]
  H: [1, 4, 7]
  W: [1, 4, 7]
  epsilon: [1e-4, 1e-5]
  momentum: [0.9, 0.99]
