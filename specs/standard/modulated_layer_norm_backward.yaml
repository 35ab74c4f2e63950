op: modulated_layer_norm_backward
shape: [7, 3, 19]
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: hard
    data: hard
    matrix: {modulation: [sample, token], W: [19, 1031]}
  # dscale and dshift sum over the tokens of a sample, and many addends stall a narrow accumulator.
  - name: many_tokens
    shape: [2, 1500, 8]
    inputs:
      x: {normal: [0, 0.3], shift: {W: [2, -1, 1, -2]}}
      dy: {normal: [1, 0.3], shift: {W: [1, 0.5, 2]}}
  # A spread near epsilon shows its value and its place.
  - name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {modulation: [sample, token]}
