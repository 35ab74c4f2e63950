op: gated_rms_norm_backward
shape: [9, 19]
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: hard
    data: hard
    matrix: {gate: [last, first], C: [19, 1031]}
  - name: over_channels
    shape: [2, 19, 3, 5]
    attrs: {axes: C}
    matrix: {layout: [NCHW, NHWC, NC4HW4]}
  # A spread near epsilon shows its value and its place.
  - name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {gate: [last, first], gamma: [random, null]}
