# What a sound kernel need not promise. Select the promises that yours makes with -k.
op: rms_norm
layout: NCHW
shape: [3, 6, 5, 7]
attrs: {axes: C}
inputs: {x: {normal: [3, 1]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
  gamma: [random, null]
cases:
  - {name: in_place, in_place: true}
  - {name: poisoned_padding, input_padding: poison, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding, output_padding: zero, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: padded_rows, row_padding: 3, matrix: {layout: [NCHW, NHWC]}}
  - {name: float64, dtype: float64}
  - {name: in_place, in_place: true, layout: NC, shape: [5, 19]}
  - {name: padded_rows, row_padding: 3, layout: NC, shape: [5, 19]}
  - {name: float64, dtype: float64, layout: NC, shape: [5, 19]}
