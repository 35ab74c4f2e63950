# Written by tools/ladder_specs.py.
op: lrn
data: mixed
attrs: {size: 5, alpha: 0.3}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: in_place, layout: NCHW, in_place: true, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: padded_rows_3, layout: NCHW, row_padding: 3, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: padded_rows_16, layout: NCHW, row_padding: 16, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: poisoned_padding, layout: NCHW, input_padding: poison, matrix: {shape: [2x19x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_plain, layout: NCHW, output_padding: zero, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_1, layout: NCHW, output_padding: zero, attrs: {size: 1}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_2, layout: NCHW, output_padding: zero, attrs: {size: 2}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_3, layout: NCHW, output_padding: zero, attrs: {size: 3}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_4, layout: NCHW, output_padding: zero, attrs: {size: 4}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_5, layout: NCHW, output_padding: zero, attrs: {size: 9}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_size_6, layout: NCHW, output_padding: zero, attrs: {size: 17}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_alpha_1, layout: NCHW, output_padding: zero, attrs: {alpha: null}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_beta_1, layout: NCHW, output_padding: zero, attrs: {beta: 0.5}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_beta_2, layout: NCHW, output_padding: zero, attrs: {beta: 0.6}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_beta_3, layout: NCHW, output_padding: zero, attrs: {beta: 1}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_bias_1, layout: NCHW, output_padding: zero, attrs: {bias: 0.5}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_bias_2, layout: NCHW, output_padding: zero, attrs: {bias: 2}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_before_1, layout: NCHW, output_padding: zero, attrs: {size: 4, before: 2}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_before_2, layout: NCHW, output_padding: zero, attrs: {before: 0}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
