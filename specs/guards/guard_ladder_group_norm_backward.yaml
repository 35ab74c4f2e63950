# Written by tools/ladder_specs.py.
op: group_norm_backward
data: mixed
attrs: {groups: 8, epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: in_place, layout: NCHW, in_place: true, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: float16_parameters_of_float32, layout: NCHW, dtype: float32, param_dtype: float16, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bfloat16_parameters_of_float32, layout: NCHW, dtype: float32, param_dtype: bfloat16, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: bfloat16_parameters_of_float16, layout: NCHW, dtype: float16, param_dtype: bfloat16, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: float16_parameters_of_bfloat16, layout: NCHW, dtype: bfloat16, param_dtype: float16, shape: 2x32x4x4, matrix: {layout: [NCHW, NHWC]}}
  - {name: padded_rows_3, layout: NCHW, row_padding: 3, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: padded_rows_16, layout: NCHW, row_padding: 16, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NCHW, NHWC]}}
  - {name: poisoned_padding, layout: NCHW, input_padding: poison, matrix: {shape: [2x24x3x5, 1x128x1x1, 2x128x4x4, 1x16x35x37], layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_plain, layout: NCHW, output_padding: zero, shape: 2x24x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_groups_1, layout: NCHW, output_padding: zero, attrs: {groups: 1}, shape: 2x19x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_groups_2, layout: NCHW, output_padding: zero, attrs: {groups: 3}, shape: 2x21x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_groups_3, layout: NCHW, output_padding: zero, attrs: {groups: 32}, shape: 2x32x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_groups_4, layout: NCHW, output_padding: zero, attrs: {groups: 67}, shape: 2x67x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_epsilon_1, layout: NCHW, output_padding: zero, attrs: {epsilon: null}, shape: 2x24x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_epsilon_2, layout: NCHW, output_padding: zero, attrs: {epsilon: 1e-12}, shape: 2x24x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
  - {name: zero_padding_without_gamma, layout: NCHW, output_padding: zero, inputs: {gamma: null}, shape: 2x24x3x5, matrix: {layout: [NC4HW4, NC8HW8]}}
