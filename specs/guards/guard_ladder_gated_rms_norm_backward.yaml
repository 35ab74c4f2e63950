# Written by tools/ladder_specs.py.
op: gated_rms_norm_backward
data: mixed
attrs: {epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: in_place, layout: NC, data: spike, in_place: true, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: float16_parameters_of_float32, layout: NC, dtype: float32, param_dtype: float16, shape: 3x256}
  - {name: bfloat16_parameters_of_float32, layout: NC, dtype: float32, param_dtype: bfloat16, shape: 3x256}
  - {name: bfloat16_parameters_of_float16, layout: NC, dtype: float16, param_dtype: bfloat16, shape: 3x256}
  - {name: float16_parameters_of_bfloat16, layout: NC, dtype: bfloat16, param_dtype: float16, shape: 3x256}
  - {name: padded_rows_3, layout: NC, data: spike, row_padding: 3, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: padded_rows_16, layout: NC, data: spike, row_padding: 16, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
