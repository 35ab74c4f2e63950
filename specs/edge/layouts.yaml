# Padded channels last, Ascend's blocks, and tiles. The inputs' padding is poisoned.
data: mixed
input_padding: poison
matrix:
  dtype: [float32, float16, bfloat16]
x-images: &images
  layout: NCHW
  matrix: {shape: [2x6x3x5, 1x16x4x4, 1x38x2x35], layout: [NHWC4, NHWC8, NC1HWC0, NCHW32h32w]}
x-rows: &rows
  layout: NC
  matrix: {shape: [9x19, 32x64, 35x131], layout: [NC32n32c, FRACTAL_NZ]}
cases:
  - {name: batch_norm, op: batch_norm, <<: *images}
  - {name: instance_norm, op: instance_norm, <<: *images}
  - {name: group_norm, op: group_norm, attrs: {groups: 2}, <<: *images}
  - {name: lrn, op: lrn, attrs: {size: 5, alpha: 0.1}, <<: *images}
  - {name: layer_norm, op: layer_norm, <<: *rows}
  - {name: rms_norm, op: rms_norm, <<: *rows}
  - {name: add_rms_norm, op: add_rms_norm, <<: *rows}
  - {name: l2_norm, op: l2_norm, <<: *rows}
  - {name: softmax, op: softmax, <<: *rows}
