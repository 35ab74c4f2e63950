# More rows, channels and planes than a 16-bit index, a launch grid or one tile holds.
layout: NCHW
inputs: {x: {normal: [1, 1]}}
matrix:
  dtype: [float32, float16, bfloat16]
  layout: [NCHW, NHWC, NC4HW4]
x-rows: &rows
  layout: NC
  matrix: {shape: [[131075, 5], [3, 65540]]}
x-planes: &planes
  matrix: {shape: [[65540, 2, 1, 3], [2, 65540, 1, 3], [1, 2, 363, 363]]}
x-short-planes: &short_planes
  matrix: {shape: [[65540, 2, 1, 3], [2, 65540, 1, 3]]}
  inputs: {gamma: null}
cases:
  - {<<: *rows, name: layer_norm, op: layer_norm}
  - {<<: *rows, name: rms_norm, op: rms_norm}
  - {<<: *rows, name: mean_stddev_norm, op: mean_stddev_norm}
  - {<<: *rows, name: l2_norm, op: l2_norm}
  - {<<: *rows, name: add_layer_norm, op: add_layer_norm}
  - {<<: *rows, name: add_rms_norm, op: add_rms_norm}
  - {<<: *rows, name: layer_norm_backward, op: layer_norm_backward, inputs: {gamma: null}}
  - {<<: *rows, name: rms_norm_backward, op: rms_norm_backward, inputs: {gamma: null}}
  - {<<: *planes, name: batch_norm, op: batch_norm}
  - {<<: *planes, name: instance_norm, op: instance_norm}
  - {<<: *planes, name: group_norm, op: group_norm, attrs: {groups: 2}}
  - {<<: *planes, name: lrn, op: lrn, attrs: {size: 5, alpha: 1}}
  - {name: batch_norm_train, op: batch_norm_train, matrix: {shape: [[65540, 2, 1, 1], [2, 65540, 1, 3]]}}
  - name: batch_norm_backward
    op: batch_norm_backward
    inputs: {gamma: null}
    matrix: {shape: [[65540, 2, 1, 1], [2, 65540, 1, 3]]}
  - {<<: *short_planes, name: instance_norm_backward, op: instance_norm_backward}
  - {<<: *short_planes, name: group_norm_backward, op: group_norm_backward, attrs: {groups: 2}}
  - {name: batch_to_space_nd, op: batch_to_space_nd, shape: [262160, 2, 1, 1], attrs: {block_shape: [2, 2]}}
  - {name: space_to_batch_nd, op: space_to_batch_nd, shape: [65540, 2, 2, 2], attrs: {block_shape: [2, 2]}}
  # Indices beyond 2^24, which float32 cannot hold.
  - {name: many_elements, op: layer_norm, layout: NC, shape: [131075, 130], dtype: float32}
