# int8 with an int32 beta, and with scales for each channel. Each list repeats along its axis.
dtype: int8
data: mixed
dtypes: {beta: int32}
x-x: &x {scale: 0.05, zero_point: -5}
x-y: &y {scale: 0.03, zero_point: 9}
x-int32: &int32 {x: *x, y: *y, gamma: {scale: 0.01}, beta: {scale: 0.00001}}
x-parameters: &parameters
  x: *x
  y: *y
  gamma: {scale: {C: [0.01, 0.004, 0.013, 0.007, 0.002]}}
  beta: {scale: {C: [0.00001, 0.00002, 0.000015]}}
x-channels: &channels
  x: {scale: {C: [0.05, 0.08, 0.06]}, zero_point: {C: [-5, 0, 7, 2, -11]}}
  y: {scale: {C: [0.03, 0.05, 0.02, 0.04, 0.06]}, zero_point: {C: [9, -4, 0]}}
x-rows: &rows {shape: [3x16, 9x19, 9x128, 3x632]}
x-images: &images {shape: [2x4x3x5, 2x20x3x5, 1x136x2x3], layout: [NCHW, NHWC]}
cases:
  - {name: layer_norm_int32_beta, op: layer_norm, quantization: *int32, matrix: *rows}
  - {name: instance_norm_int32_beta, op: instance_norm, quantization: *int32, matrix: *images}
  - {name: layer_norm_parameters, op: layer_norm, quantization: *parameters, matrix: *rows}
  - {name: instance_norm_parameters, op: instance_norm, quantization: *parameters, matrix: *images}
  - {name: layer_norm_channels, op: layer_norm, quantization: *channels, dtypes: null, matrix: *rows}
  - {name: rms_norm_channels, op: rms_norm, quantization: *channels, dtypes: null, matrix: *rows}
  - {name: batch_norm_channels, op: batch_norm, quantization: *channels, dtypes: null, matrix: *images}
