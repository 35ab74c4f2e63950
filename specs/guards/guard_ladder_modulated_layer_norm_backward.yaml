# Written by tools/ladder_specs.py.
op: modulated_layer_norm_backward
data: mixed
attrs: {epsilon: 0.0003}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: in_place, layout: NC, data: spike, in_place: true, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: padded_rows_3, layout: NC, data: spike, row_padding: 3, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
  - {name: padded_rows_16, layout: NC, data: spike, row_padding: 16, matrix: {shape: [3x19, 3x128, 3x632, 3x2176, 3x4099, 1x128, 1x4224, 35x256]}}
