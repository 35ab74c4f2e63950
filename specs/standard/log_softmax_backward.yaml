op: log_softmax_backward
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
  # Attention masks the end of a row, with a large number or with an infinity.
  - name: masked
    inputs:
      x: {normal: [0, 2], set: [{at: {C: -1}, value: -10000}, {at: {C: -2}, value: -10000}]}
  - name: masked_by_infinity
    inputs:
      x: {normal: [0, 2], set: [{at: {C: -1}, value: -inf}, {at: {N: 1, C: -2}, value: -inf}]}
