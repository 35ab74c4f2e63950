op: softmax
shape: [7, 19]
matrix:
  dtype: [float32, float16, bfloat16]
cases:
  - name: everyday
    inputs: {x: {normal: [0, 1], scale: {N: [1, 3, 0.5, 8]}, shift: {N: [3, -1, 0]}}}
    matrix: {C: [1, 2, 3, 8, 33, 130]}
  # exp overflows float32 above 88, and underflows below -104.
  - name: far_from_zero
    inputs: {x: {normal: [0, 2], shift: {N: [120, -150, 0, 1000, -1000]}}}
    matrix: {C: [19, 64]}
  # Attention masks the end of a row, with a large number or with an infinity.
  - name: masked
    inputs:
      x: {normal: [0, 2], set: [{at: {C: -1}, value: -10000}, {at: {C: -2}, value: -10000}]}
  - name: masked_by_infinity
    inputs:
      x: {normal: [0, 2], set: [{at: {C: -1}, value: -inf}, {at: {N: 1, C: -2}, value: -inf}]}
  # A running maximum changes at every element, or never.
  - name: rising
    inputs: {x: {ramp: [-20, 20]}}
    matrix: {shape: [[1, 1000], [2, 4099]]}
  - name: falling
    inputs: {x: {ramp: [20, -20]}}
    matrix: {shape: [[1, 1000], [2, 4099]]}
  # Every element counts alike, and is far below any absolute tolerance.
  - name: flat
    inputs: {x: {normal: [0, 0.1], scale: {N: [1, 0]}}}
    matrix: {shape: [[2, 67], [2, 8192]]}
  # A NaN must leave the other groups right.
  - name: non_finite
    inputs: {x: {normal: [0, 1], set: [{at: {N: 1, C: 1}, value: nan}]}}
  # 8-bit kernels fix the output's scale, so that its codes span 0 to 1.
  - name: int8
    dtype: int8
    inputs: {x: {normal: [0, 40], clip: [-128, 127]}}
    quantization: {x: {scale: 0.05, zero_point: -5}, y: {scale: 0.00390625, zero_point: -128}}
    matrix: {C: [3, 19, 64]}
