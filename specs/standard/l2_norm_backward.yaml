op: l2_norm_backward
shape: [7, 19]
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: hard
    data: hard
    matrix: {shape: [[9, 19], [9, 1031]]}
  - name: over_channels
    shape: [2, 19, 3, 5]
    attrs: {axes: C}
    matrix: {layout: [NCHW, NHWC, NC4HW4]}
  # Rows of zeros, and rows below and above each floor. Below it, the divisor has no gradient.
  - name: floor
    inputs: {x: {normal: [0, 1], scale: {N: [1, 0, 0.001, 0.01, 0.002, 0.1, 0.015]}}}
    attrs: {epsilon: 0.01}
    matrix: {epsilon_mode: [max_norm, max_square, add]}
