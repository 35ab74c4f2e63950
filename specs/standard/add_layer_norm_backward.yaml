op: add_layer_norm_backward
shape: [7, 19]
inputs: {dy: {normal: [0.5, 1]}}
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 2]}, shift: {N: [3, -1, 0]}}}
    matrix: {gamma: [random, null], C: [8, 33, 128]}
  # A spread near epsilon shows its value and its place.
  - name: near_epsilon
    inputs: {x: {normal: [0, 0.003], scale: {N: [1, 0.3, 3, 0.1, 10, 1]}}}
    matrix: {epsilon: [1e-5, 1e-3]}
  # Squares and sums beyond float16's range. A small dresidual_out leaves the norm's dx in sight.
  - name: large_values
    inputs: {x: {normal: [100, 400], scale: {N: [1, 20]}}, dresidual_out: {normal: [0, 0.001]}}
  # Most of the variance in the last element.
  - name: heavy_tail
    inputs: {x: {normal: [3, 1], set: [{at: {N: 0, C: -1}, value: 30}]}}
    matrix: {C: [17, 131]}
