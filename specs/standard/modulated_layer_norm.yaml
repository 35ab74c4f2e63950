op: modulated_layer_norm
shape: [7, 3, 19]
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {modulation: [sample, token], W: [3, 8, 33, 128]}
  # A mean far above the spread, where a one-pass variance cancels.
  - name: offset
    inputs: {x: {normal: [0, 1], shift: {N: [0, 1000, -100]}}}
    matrix: {W: [19, 64]}
  # A spread near epsilon shows its value and its place.
  - name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {epsilon: [1e-5, 1e-3, 1e-6], modulation: [sample, token]}
  # Squares and sums beyond float16's range.
  - name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}}
  # Odd lengths with a mean away from zero, and most of the variance in the last element.
  - name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, W: -1}, value: 30}]}}
    matrix: {W: [17, 131]}
